"""A real project under real DVC and Git, from raw images to the report."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pictures import fill_shapes
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.cli import main
from coreshift.config import schema
from coreshift.config.params import change
from coreshift.projects import edit_params

ENTRY = """
mine:
  main: {root: data/raw/a, normal: good, novel: bad}
  shifted: {root: data/raw/b, normal: good, novel: bad}
  group_copies: false
"""
DATA_STAGES = ["link", "segment", "pair", "saliency", "aood"]


def run(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repro(*options):
    return re.findall(r"Running stage '(\w+)", run("dvc", "repro", *options))


def commit():
    run("git", "config", "user.name", "test")
    run("git", "config", "user.email", "test@example.org")
    run("git", "add", ".")
    run("git", "commit", "--message", "Results")


def changed():
    """The stages whose own inputs differ from the last run's."""
    return sorted(name.split("@")[0] for name in json.loads(run("dvc", "status", "--json")))


@pytest.fixture(scope="module")
def built(tiny, tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("trainer.py", "pipeline.py"):
            Path(name).write_text("raise SystemExit('the user has a module of this name')")
        assert main(["init", "."]) == 0
        # A private copy stands in for the installed trainer, so that a test can edit it.
        source = Path(".code/trainer").resolve()
        Path(".code/trainer").unlink()
        shutil.copytree(source, ".code/trainer")
        for site, ground in [("a", (40, 40, 40)), ("b", (20, 90, 160))]:
            fill_shapes(f"disk/{site}/good", 70, start=100 * ground[1], ground=ground)
            fill_shapes(f"disk/{site}/bad", 10, start=100 * ground[1], ground=ground, novel=True)
            Path(f"data/raw/{site}").symlink_to(folder / "disk" / site)
        Path("datasets.yaml").write_text(Path("datasets.yaml").read_text() + ENTRY)
        local = {
            f"{key}.weights": shutil.copy(tiny_weights["test_resnet"], f"weights/{side}/tiny.safetensors")
            for key, side in [("saliency", "pipeline"), ("train.cts", "trainer")]
        }
        edit_params(change(change({}, tiny), local | {"pairs": ["mine"], "detectors": ["cts"], "seeds": [0]}))
        assert repro() == [*DATA_STAGES, "train", "embed", "score", "report"]
    return folder


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    """A copy of the built project at another path, with raw data of its own."""
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "copy", symlinks=True))
    for site in "ab":
        Path(f"data/raw/{site}").unlink()
        Path(f"data/raw/{site}").symlink_to(Path("disk", site).resolve())


def test_the_results_are_the_models_own_and_a_second_repro_runs_nothing(project, capsys):
    assert repro() == []
    rows = [*csv.DictReader(Path("results/pairs/mine/cts-0/scores.csv").read_text().splitlines())]
    metrics = json.loads(Path("results/metrics.json").read_text())["mine"]["cts"]
    model = Detector.load("models/mine/cts-0")
    for name in ("standard", "shifted"):
        paths, scores, novel = zip(
            *((r["path"], float(r["score"]), r["is_novel"]) for r in rows if r["set"] == name), strict=True
        )
        assert metrics[name]["auroc"] == pytest.approx(roc_auc_score(np.array(novel) == "true", scores))
        np.testing.assert_allclose(model.score(paths[::-1])[::-1], scores, rtol=1e-3)
    assert (metrics["shifted"]["normal"], metrics["shifted_adapted"]["normal"]) == (70, 50)
    assert main(["results"]) == 0
    assert f"{100 * metrics['shifted']['auroc']:.1f} [" in capsys.readouterr().out
    assert "loss.csv" in run("dvc", "plots", "show", "--json")


def test_trainer_changes_rerun_no_data_stage_and_scoring_changes_no_training(project):
    edit_params({"score.cts.head_weight": 0.5, "compute.cache_gb": 1, "train.cvt.epochs": 3})
    assert changed() == ["score"]
    with Path(".code/trainer/loop.py").open("a") as file:
        file.write("# edited\n")
    assert changed() == ["score", "train"]
    edit_params({"train.cts.learning_rate": 0.01})
    assert repro() == ["train", "embed", "score", "report"]


def test_a_new_test_image_is_noticed_and_retrains_nothing(project):
    fill_shapes("disk/b/bad", 1, novel=True)
    assert repro() == ["segment", "pair", "embed", "score", "report"]
    assert json.loads(Path("results/metrics.json").read_text())["mine"]["cts"]["shifted"]["novel"] == 11


def test_relinking_never_touches_the_raw_images(project):
    assert repro("--force", "--single-item", "link") == ["link"]
    assert len(list(Path("disk").rglob("*.png"))) == 160


@pytest.mark.parametrize("stage", [*DATA_STAGES, "train", "embed", "score", "report"])
def test_a_stage_reads_only_the_settings_that_it_declares(project, stage):
    everything, kept = schema.read_yaml(Path("params.yaml")), {}
    declared = [key for key in schema.read_yaml(Path("dvc.yaml"))["stages"][stage]["params"] if isinstance(key, str)]
    for key in ["compute", *(key.replace("${item.detector}", "cts") for key in declared)]:
        section, _, name = key.partition(".")
        change(kept, {key: everything[section][name] if name else everything[section]})
    Path("params.yaml").write_text(json.dumps(kept))
    arguments = [] if stage == "report" else ["mine"] if stage in DATA_STAGES else ["mine", "cts", "0"]
    assert main(["stage", stage, *arguments]) == 0


def test_a_clone_with_pulled_stores_trains_without_raw_images(project, built, tmp_path, monkeypatch):
    run("dvc", "remote", "add", "--default", "shared", str(tmp_path / "remote"))
    run("dvc", "push")
    shutil.rmtree("disk")
    commit()
    run("git", "clone", ".", str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    assert main(["init", "."]) == 0
    shutil.copytree(built / "weights", "weights", dirs_exist_ok=True)
    run("dvc", "pull")
    assert Path("results/metrics.json").read_text() == (built / "results/metrics.json").read_text()
    with pytest.raises(AssertionError, match="the folder data/raw/a is missing"):
        repro()
    edit_params({"train.cts.learning_rate": 0.01})
    assert repro("--downstream", "train") == ["train", "embed", "score", "report"]


def test_an_ablation_is_one_line_of_dvc_exp_run(project):
    commit()
    output = run("dvc", "exp", "run", "-S", "train.cts.loss=ts", "-S", "train.cts.head=none")
    assert re.findall(r"Running stage '(\w+)", output) == ["train", "embed", "score", "report"]
    card = json.loads(Path("models/mine/cts-0/model.json").read_text())["train"]
    assert (card["loss"], card["head"]) == ("ts", "none")
