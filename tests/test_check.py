"""A mistake gives one message that names the file, the key and the fix."""

import re
import shutil
from pathlib import Path

import pytest
from pictures import fill

from coreshift.app.check import check_detectors
from coreshift.app.cli import main
from coreshift.app.projects import TEMPLATE, edit_params
from coreshift.config.params import defaults, load
from coreshift.config.schema import read_yaml
from coreshift.trainer.detectors.base.registry import BUILT_IN

ENTRY = "mine:\n  main: {root: data/raw/mine, normal: no, novel: yes}\n"


@pytest.fixture(autouse=True)
def project(here):
    shutil.copyfile(TEMPLATE / "params.yaml", "params.yaml")
    Path("datasets.yaml").write_text((TEMPLATE / "datasets.yaml").read_text() + ENTRY)
    edit_params({"pairs": ["mine"]})
    fill("data/raw/mine/no", 2)
    fill("data/raw/mine/yes", 1)
    Path("data/raw/mine/empty").mkdir()


def test_pairs_that_are_off_need_no_data_and_windows_files_are_read():
    for path in map(Path, ("params.yaml", "datasets.yaml")):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert main(["check"]) == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("params", "temperature:", "temprature:", r"params.yaml: train.cts.temprature: .* `temperature`\?"),
        ("params", "  precision: auto  # for", "  precison: auto  # for", r"train.precison: .* `precision`\?"),
        ("params", "[core, cts]", "[core, kn]", r"There is no detector `kn`. Did you mean `knn`\?"),
        ("params", "  cts: {head_weight", "  #", r"params.yaml: score.cts: missing. .* `cts: {}`"),
        ("params", "report:", "reports:", r"params.yaml: reports: .* `report`\?"),
        ("params", "variants: ", "variants: -", "params.yaml: aood.variants: should be greater than 0, not -"),
        ("params", "[mine]", "[min]", r"params.yaml: pairs: .* `mine`\?"),
        ("params", "[mine]", "mine", "params.yaml: pairs: should be a valid list"),
        ("params", "[mine]", "[wbc]", "datasets.yaml: wbc.main.root: the folder data/raw/wbc is missing. Put"),
        ("params", "far_ood: []", "far_ood: [dtd]", "datasets.yaml: far_ood.dtd.root: .* is missing"),
        ("params", "resnet18.tv_in1k", "resnet18.tv", r"params.yaml: saliency.backbone: .* `resnet18.tv_in1k`\?"),
        ("params", "  weights: null", "  weights: a.pt", "params.yaml: saliency.weights: .* weights/pipeline/"),
        ("params", "  seed: 0", "\tseed: 0", r"params.yaml, line \d+: .* indent with spaces"),
        ("datasets", "normal: no,", "nromal: no,", r"datasets.yaml: mine.main.nromal: .* `normal`\?"),
        ("datasets", "reader: gta5", "reader: gta", r"datasets.yaml: driving.shifted: .* `gta5`\?"),
        ("datasets", "novel: yes", "novel: empty", "datasets.yaml: mine.main.novel: .* holds no images.* Add some"),
        ("datasets", "novel: yes", "novel: bad", "datasets.yaml: mine.main.novel: .* holds empty, no, yes"),
        ("datasets", "\nmine:", "\nwbc:", 'datasets.yaml, line .* duplicate key "wbc"'),
    ],
)
def test_one_clear_message(capsys, file, old, new, message):
    path = Path(f"{file}.yaml")
    path.write_text(path.read_text().replace(old, new, 1))
    assert main(["check"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)


def test_a_link_that_dvc_cannot_watch_is_refused(capsys):
    Path("data/raw/mine/no/more").symlink_to(fill("elsewhere", 1)[0].parent.resolve())
    assert main(["check"]) == 1
    assert "no/more is a link inside the root" in capsys.readouterr().err


def test_the_ensemble_needs_the_encoders_width(capsys):
    edit_params({"train.cvt.width": 64, "score.cvt.features": "ensemble"})
    assert main(["check"]) == 1
    assert "train.cvt.width: the ensemble needs" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "batch", "rate"), [("cts", 128, 1e-4), ("cvt", 64, 1e-6)])
def test_presets_hold_the_papers_settings_and_keep_the_comments(name, batch, rate):
    assert main(["preset", f"{name}-paper"]) == 0
    settings = read_yaml(Path("params.yaml"))["train"][name]
    assert [settings[key] for key in ("size", "batch", "learning_rate", "max_steps")] == [224, batch, rate, None]
    assert Path("params.yaml").read_text().count("#") == (TEMPLATE / "params.yaml").read_text().count("#")


def test_a_new_project_states_the_librarys_defaults():
    shutil.copyfile(TEMPLATE / "params.yaml", "params.yaml")
    stated, library = load(), defaults({})
    assert not (TEMPLATE / "params.yaml").is_symlink()
    assert check_detectors(stated) == check_detectors(defaults({"detectors": list(BUILT_IN)}))
    without_detectors = {stage: set(BUILT_IN) for stage in ("train", "score")}
    assert stated.model_dump(exclude=without_detectors) == library.model_dump()


def test_a_projects_settings_never_change_the_library():
    before = check_detectors(defaults({}))
    assert main(["preset", "cts-paper"]) == 0
    assert check_detectors(defaults({})) == before


def test_a_section_changes_only_the_keys_that_it_holds():
    views = check_detectors(defaults({"train.cts.views.hue": 0.01}))["cts"][0].views
    assert (views.hue, views.gray) == (0.01, 0.2)
