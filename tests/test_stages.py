"""dvc.yaml and the imports, held to the code."""

import subprocess
import sys
from pathlib import Path

import pytest
from imports import REPOSITORY, imported, stage_files

from coreshift.cli import EXTRAS, STAGES
from coreshift.config.schema import read_yaml

DECLARED = read_yaml(REPOSITORY / "dvc.yaml")["stages"]


def declared_code(stage):
    folders = read_yaml(REPOSITORY / "code.yaml")["code"]
    paths = (dependency[7:].split("}/") for dependency in DECLARED[stage]["deps"] if dependency.startswith("${code."))
    return {Path(folders[name], rest) for name, rest in paths}


@pytest.mark.parametrize("stage", DECLARED)
def test_a_stage_declares_the_source_that_it_can_run_and_no_more(stage):
    declared, used = declared_code(stage), stage_files(STAGES[stage], stage)
    assert {path for path in used if not declared & {path, path.parent}} == set()
    assert {path for path in declared - used if path.suffix == ".py" or not (REPOSITORY / path).exists()} == set()


@pytest.mark.parametrize("stage", [stage for stage, side in STAGES.items() if side == "pipeline"])
def test_no_data_stage_names_anything_of_the_trainers(stage):
    assert not any("trainer" in dependency for dependency in DECLARED[stage]["deps"])
    keys = {key.split(".")[0] for key in DECLARED[stage]["params"] if isinstance(key, str)}
    assert keys <= {"pair", "segment", "shift", "saliency", "aood"}


@pytest.mark.parametrize(("side", "other"), [("pipeline", "trainer"), ("trainer", "pipeline")])
def test_the_sides_never_import_each_other(side, other):
    names = {name for path in (REPOSITORY / side).rglob("*.py") for name in imported(path)}
    assert "coreshift.store" in names
    assert not [name for name in names if name.startswith((f"coreshift.{other}", other))]


def loaded_by(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_the_trainer_and_the_predictor_need_no_pipeline_package():
    modules = ", ".join(f"coreshift.trainer.{path.stem}" for path in (REPOSITORY / "trainer").glob("[a-z]*.py"))
    heavy = {"coreshift.pipeline", *(name for name, extra in EXTRAS.items() if extra == "pipeline")}
    assert loaded_by(f"import coreshift.api, {modules}") & heavy == set()


def test_the_command_line_starts_without_heavy_imports():
    assert loaded_by("import coreshift.cli") & {"numpy", "torch", "pydantic"} == set()
