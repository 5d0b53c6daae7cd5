"""The examples of docs/own-detector.md, as they are printed there."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from pictures import fill_shapes, picture, rows
from project import environment, repro, run, stages_run
from ruamel.yaml import YAML

from coreshift import Detector
from coreshift.app.cli import main
from coreshift.app.projects import edit_params
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

PAGE = (Path(__file__).parents[1] / "docs" / "own-detector.md").read_text()
DETECTOR, EXTERNAL = re.findall(r"(?s)```python\n(.*?)```", PAGE)
(SETTINGS,) = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
OFFSETS = '(features["colours"] - self.centre)'  # in the example's scorer


def test_one_new_file_runs_through_dvc_and_editing_it_reruns_it_alone(project):
    Path("colour_means.py").write_text(DETECTOR)
    edit_params(YAML(typ="safe").load(SETTINGS) | {"detectors": ["cts", "colour_means"]})
    own = [f"{stage}@mine-colour_means-0" for stage in ("train", "embed", "score")]
    assert stages_run() == ["code", *own, "report"]
    metrics = json.loads(Path("results/metrics.json").read_text())["mine"]
    ours, theirs = (metrics[name]["standard"] for name in ("cts", "colour_means"))
    assert theirs["auroc_minus_cts"] == pytest.approx(theirs["auroc"] - ours["auroc"])
    assert "colour_means &minus; cts" in Path("results/report.html").read_text()

    Path("colour_means.py").write_text(DETECTOR.replace("0.01", "0.5"))
    assert stages_run() == ["code", *own, "report"]


def test_scores_made_elsewhere_join_the_report_if_they_are_whole(project, capsys):
    run(sys.executable, "-P", "-c", EXTERNAL.replace("digits", "mine"))
    assert repro() == ["report"]
    test = Store(Layout("mine").store("test"))["shifted"]
    darkness, novel = -test.take(range(len(test))).mean((1, 2, 3)), test.columns["novel"]
    expected = (darkness[novel][:, None] > darkness[[not each for each in novel]]).mean()
    metrics = json.loads(Path("results/metrics.json").read_text())["mine"]
    assert metrics["darkness"]["shifted"]["auroc"] == pytest.approx(expected)

    table = Path("scores/mine/darkness.csv")
    table.write_text("\n".join(table.read_text().splitlines()[:-1]))
    assert main(["stage", "report"]) == 1
    assert "lacks 1 image(s) of `shifted`" in capsys.readouterr().err


def export_with(name, old, new):
    """Fit and export the example with a piece of its code replaced. Return the exit status."""
    assert old in DETECTOR
    Path(f"{name}.py").write_text("import torch\n" + DETECTOR.replace(old, new))
    fill_shapes("good", 20)
    assert main(["fit", "good", "--detector", name, "--out", "model"]) == 0
    return main(["export", "model", "--detector", name, "--out", "model.onnx"])


def test_a_detector_that_branches_on_the_number_of_tiles_is_exported(here):
    distances = 'torch.cdist(features["colours"], torch.diag(self.centre))'
    assert export_with("distant_colours", OFFSETS, distances) == 0
    image = np.asarray(picture(0, (400, 70)))
    (score,) = onnxruntime.InferenceSession("model.onnx").run(["score"], {"image": image})
    np.testing.assert_allclose(score, Detector.load("model", detector="distant_colours").score([image]), rtol=2e-3)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("counted_colours", ".flatten(1)", ".reshape(len(pixels), -1)", "ONNXRuntimeError"),
        ("special_colours", OFFSETS, f"torch.special.bessel_j0{OFFSETS}", "bessel_j0"),
    ],
)
def test_a_detector_that_cannot_be_exported_gets_advice_and_the_cause(here, capsys, name, old, new, cause):
    assert export_with(name, old, new) == 1
    advice, _, given_cause = capsys.readouterr().err.partition("The cause: ")
    assert "`x.shape[0]` in place of `len(x)`" in advice
    assert cause in given_cause
    assert not Path("model.onnx").exists()


def test_a_model_imports_its_detector_only_if_the_user_names_or_installs_it(here):
    Path("colour_means.py").write_text(DETECTOR + "open('imported', 'w').close()")
    fill_shapes("good", 20)
    run("coreshift", "fit", "good", "--detector", "colour_means", "--out", "model")
    Path("imported").unlink()
    predict = ["coreshift", "predict", "model", "good", "--out", "flags.csv"]
    refused = subprocess.run(predict, capture_output=True, text=True, env=environment())
    assert ("--detector colour_means" in refused.stderr, Path("imported").exists()) == (True, False)
    run(*predict, "--detector", "colour_means", "--heatmaps", "maps")
    assert len(rows("flags.csv")) == 20

    Path("lab-1.0.dist-info").mkdir()
    Path("lab-1.0.dist-info/METADATA").write_text("Name: lab\nVersion: 1.0\n")
    Path("lab-1.0.dist-info/entry_points.txt").write_text("[coreshift.detectors]\ncolour_means = colour_means:DETECTOR")
    assert subprocess.run(predict, env=environment(PYTHONPATH=str(here))).returncode == 0
