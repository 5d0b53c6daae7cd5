"""dvc.yaml and the imports, held to the code."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from imports import REPOSITORY, imported, module_file, stage_files
from pictures import fill_shapes, rows

from coreshift.app.process import EXTRAS
from coreshift.app.stages import PACKAGES
from coreshift.config.schema import read_yaml
from coreshift.pipeline.stages import STAGES
from coreshift.trainer.detectors.base.registry import BUILT_IN
from coreshift.trainer.stages import RUN_STAGES

DECLARED = read_yaml(REPOSITORY / "dvc.yaml")["stages"]
SIDES = {stage.__name__: "pipeline" for stage in STAGES} | {stage.__name__: "trainer" for stage in RUN_STAGES}
SIDES["report"] = "trainer"
# These decide no result: messages, progress bars, and how rows are dealt out, which only training does.
PLUMBING = {Path("coreshift/errors.py"), Path("coreshift/progress.py"), Path("trainer/training/ranks.py")}


def declared_code(stage):
    folders = {name: package.rpartition(".")[2] for name, package in PACKAGES.items()}
    parts = (Path(dependency).parts for dependency in DECLARED[stage]["deps"])
    return {Path(folders[part[1]], *part[2:]) for part in parts if part[0] == ".code" and part[1] in folders}


def is_within(path, folders):
    return bool(folders & {path, *path.parents})


def test_dvc_has_the_stages_in_the_codes_order():
    assert list(DECLARED) == ["code", *SIDES]


@pytest.mark.parametrize("stage", SIDES)
def test_a_stage_declares_the_source_that_it_can_run_and_no_more(stage):
    declared, used = declared_code(stage), stage_files(SIDES[stage], stage)
    assert {path for path in used - PLUMBING if not is_within(path, declared) and path.name != "__init__.py"} == set()
    assert {folder for folder in declared if not any(is_within(path, {folder}) for path in used)} == set()


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_detector_imports_no_other_and_nothing_that_its_stages_do_not_watch(name):
    own = Path("trainer/detectors", name)
    files = list((REPOSITORY / own).rglob("*.py")) or [REPOSITORY / own.with_suffix(".py")]
    used = {path.relative_to(REPOSITORY) for file in files for each in imported(file) if (path := module_file(each))}
    watched = {own, Path("trainer/detectors/__init__.py"), *PLUMBING, *declared_code("embed")}
    assert used
    assert {path for path in used if not is_within(path, watched)} == set()


@pytest.mark.parametrize("stage", [stage for stage, side in SIDES.items() if side == "pipeline"])
def test_no_data_stage_names_anything_of_the_trainers(stage):
    assert not any("trainer" in dependency for dependency in DECLARED[stage]["deps"])
    keys = {key.split(".")[0] for key in DECLARED[stage]["params"] if isinstance(key, str)}
    assert keys <= {"pair", "segment", "shift", "saliency", "aood"}


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("pipeline", ["app", "trainer"]),
        ("trainer", ["app", "pipeline"]),
        *((f"coreshift/{name}", ["app", "pipeline", "trainer"]) for name in ("config", "images", "storage", "nn")),
    ],
)
def test_imports_run_down(folder, forbidden):
    names = {name for path in (REPOSITORY / folder).rglob("*.py") for name in imported(path)}
    assert "coreshift.errors" in names
    assert [name for name in names if name.startswith(tuple(f"coreshift.{other}" for other in forbidden))] == []


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent for top in ("coreshift", "pipeline", "trainer") for path in (REPOSITORY / top).rglob("*.py")]
    assert {module_file(name).parent for name in listed} == set(folders)


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_fit_and_predict_need_no_extra(tiny, here):
    fill_shapes("good", 20)
    without_extras = f"sys.modules.update(dict.fromkeys({[*EXTRAS, 'coreshift.pipeline']}))"
    fit = f"from coreshift import Detector; Detector(settings={tiny}).fit('good').predict_files('good', out='a.csv')"
    assert "zarr" not in loaded_by(f"{without_extras}; {fit}")
    assert len(rows("a.csv")) == 20


def test_the_command_line_starts_without_heavy_imports():
    assert loaded_by("import coreshift.app.cli") & {"numpy", "torch", "pydantic"} == set()


def test_a_command_that_has_loaded_timm_exits_in_silence():
    code = "from coreshift.app.process import tune; tune(); import timm"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr == ""
