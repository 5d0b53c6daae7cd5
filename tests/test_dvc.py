"""A real project under real DVC and Git, from raw images to the report."""

import csv
import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from imports import REPOSITORY
from pictures import fill_shapes, save, shape
from project import DATA_STAGES, TRAINER_STAGES, changed, commit, repro, run
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.app.cli import main
from coreshift.app.projects import edit_params
from coreshift.config import schema
from coreshift.config.params import change
from coreshift.pipeline.aood.crafting import Craft
from coreshift.pipeline.aood.saliency import Saliency
from coreshift.pipeline.pairs.catalogue import Decode
from coreshift.storage.cache import Cache
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store
from coreshift.trainer.embedding import stored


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
    assert (metrics["shifted"]["normal"], metrics["shifted_adapted"]["normal"]) == (70, 35)
    assert main(["results"]) == 0
    assert f"{100 * metrics['shifted']['auroc']:.1f} [" in capsys.readouterr().out
    assert "loss.csv" in run("dvc", "plots", "show", "--json")


def test_trainer_changes_rerun_no_data_stage_and_scoring_changes_no_training(project):
    edit_params({"score.cts.head_weight": 0.5, "compute.cache_gb": 1, "train.cvt.epochs": 3})
    assert changed() == ["score"]
    # A private copy stands in for the installed trainer, so that it can be edited.
    source = Path(".code/trainer").resolve()
    Path(".code/trainer").unlink()
    Path(".code/trainer").symlink_to(shutil.copytree(source, Path("../trainer").resolve()))
    for name, stale in [("detectors/core/scorer.py", ["score"]), ("training/loop.py", ["score", "train"])]:
        with Path(".code/trainer", name).open("a") as file:
            file.write("# edited\n")
        assert changed() == stale
    edit_params({"train.cts.learning_rate": 0.01})
    assert repro() == TRAINER_STAGES


def test_a_new_test_image_is_noticed_and_retrains_nothing(project):
    fill_shapes("disk/b/bad", 1, novel=True)
    assert repro() == ["segment", "pair", "embed", "score", "report"]
    assert json.loads(Path("results/metrics.json").read_text())["mine"]["cts"]["shifted"]["novel"] == 11


def test_relinking_never_touches_the_raw_images(project):
    assert repro("--force", "--single-item", "link") == ["link"]
    assert len(list(Path("disk").rglob("*.png"))) == 160


@pytest.mark.parametrize("stage", ["code", *DATA_STAGES, *TRAINER_STAGES])
def test_a_stage_reads_only_the_settings_that_it_declares(project, stage):
    everything, kept = schema.read_yaml(Path("params.yaml")), {}
    declared = [key for key in schema.read_yaml(Path("dvc.yaml"))["stages"][stage]["params"] if isinstance(key, str)]
    for key in ["compute", *(key.replace("${item.detector}", "cts") for key in declared)]:
        section, _, name = key.partition(".")
        change(kept, {key: everything[section][name] if name else everything[section]})
    Path("params.yaml").write_text(json.dumps(kept))
    arguments = [] if stage in ("code", "report") else ["mine"] if stage in DATA_STAGES else ["mine", "cts", "0"]
    assert main(["stage", stage, *arguments]) == 0


def test_an_ablation_is_one_line_of_dvc_exp_run(project):
    commit()
    output = run("dvc", "exp", "run", "-S", "train.cts.loss=ts", "-S", "train.cts.head=none")
    assert re.findall(r"Running stage '(\w+)", output) == TRAINER_STAGES
    card = json.loads(Path("models/mine/cts-0/model.json").read_text())["train"]
    assert (card["loss"], card["head"]) == ("ts", "none")


def test_changing_a_few_images_computes_only_those_and_gives_a_clean_builds_stores(project, monkeypatch):
    def build():
        for stage in DATA_STAGES:
            assert main(["stage", stage, "mine"]) == 0
        return [Store(Layout("mine").store(name)) for name in ("train", "test", "saliency", "aood")]

    def sides(stores):
        return {path: name for store in stores[:2] for name in store.sets for path in store[name].columns["path"]}

    before, computed = sides(build()), Counter()
    trained = [path for path, name in before.items() if name == "train"]
    Path(trained[0]).unlink()
    save(trained[1], shape(1))
    fill_shapes("disk/a/good", 4, start=2)
    for job in (Decode, Saliency, Craft):

        def counted(self, items, many=job.many):
            computed[self.title] += len(items)
            return many(self, items)

        monkeypatch.setattr(job, "many", counted)
    stores = build()
    after = sides(stores)
    fresh = {path for path, name in after.items() if name == "train"} - set(trained[2:])
    assert computed == {"decode": 5, "saliency": len(fresh), "craft": len(fresh)}
    assert 0 < len(fresh) <= 8
    kept = (before.keys() & after.keys()) - {trained[1]}
    assert [path for path in kept if (before[path] == "standard") != (after[path] == "standard")] == []
    incremental = [store.digest for store in stores]
    shutil.rmtree(".cache")
    assert [store.digest for store in build()] == incremental


@pytest.mark.parametrize("stage", [["saliency", "mine"], ["embed", "mine", "cts", "0"]])
def test_the_cache_is_pruned_to_its_limit(project, stage):
    assert len(Cache(Path(".cache"), 0)) > 0
    edit_params({"compute.cache_gb": 0})
    assert main(["stage", *stage]) == 0
    assert len(Cache(Path(".cache"), 0)) == 0


def test_core_runs_on_digits_without_saliency_or_twins(project, capsys):
    edit_params({"pairs": ["digits"], "detectors": ["core"]})
    repro()
    assert [Store(Layout("digits").store(name)).sets for name in ("saliency", "aood")] == [[], []]
    metrics = json.loads(Path("results/metrics.json").read_text())["digits"]["core"]
    assert [metrics[name]["novel"] for name in ("standard", "standard_taught", "shifted_adapted")] == [500, 495, 498]
    assert metrics["standard"]["false_alarm_rate"] < 0.12
    assert main(["stage", "train", "digits", "cts", "0"]) == 1
    assert "was built without any" in capsys.readouterr().err


def test_a_table_outside_the_root_and_a_checkout_of_another_root_are_noticed(project):
    def declare(root, labels):
        names = sorted(path.name for path in Path(root).iterdir())
        Path("labels.csv").write_text("file,label\n" + "".join(map("{},{}\n".format, names, labels, strict=True)))
        source = {"root": root, "table": "../../../labels.csv", "image": "file", "label": "label", "normal": "good"}
        Path("datasets.yaml").write_text(json.dumps({"mine": {"main": source}, "far_ood": {}}))

    declare("disk/a/good", ["good"] * 60 + ["bad"] * 10)
    repro("pair")
    commit()
    declare("disk/a/good", ["good"] * 50 + ["bad"] * 20)
    assert "pair" in changed()
    declare("disk/b/good", ["good"] * 60 + ["bad"] * 10)
    repro("pair")
    run("git", "checkout", ".")
    assert "link" in repro("pair")
    save(next(Path("disk/a/good").iterdir()), shape(1))
    assert "pair" in changed()


def test_experiments_run_in_a_temporary_copy_and_from_the_queue_and_their_table_fits_a_terminal(project):
    Path(".gitignore").write_text(Path(".gitignore").read_text() + "/disk/\n")
    commit()
    output = run("dvc", "exp", "run", "--temp", "--name", "temporary", "-S", "score.cts.head_weight=0")
    assert re.findall(r"Running stage '(\w+)", output) == ["code", "link", "score", "report"]
    run("dvc", "exp", "run", "--queue", "--name", "queued", "-S", "score.cts.head_weight=2")
    run("dvc", "exp", "run", "--run-all")
    (command,) = re.findall(r"(?m)^dvc exp show .*", (REPOSITORY / "docs" / "workflows.md").read_text())
    table = list(csv.DictReader(run(*shlex.split(command), "--csv").strip().splitlines()))
    aurocs = {row["Experiment"]: row["mine.cts.standard"] for row in table}
    assert "" != aurocs["temporary"] != aurocs["queued"] != ""
    assert max(map(len, run(*shlex.split(command), "--md").splitlines())) < 120


@pytest.mark.parametrize("detector", ["core", "knn"])
def test_one_more_image_is_embedded_alone_and_the_features_equal_a_clean_builds(project, monkeypatch, detector):
    def build():
        for stage in (["pair", "mine"], ["train", "mine", detector, "0"], ["embed", "mine", detector, "0"]):
            assert main(["stage", *stage]) == 0
        return Path(f"runs/mine/{detector}-0/features/manifest.json").read_text()

    monkeypatch.setattr(stored, "EXACT_ROWS", 16)
    build()
    fill_shapes("disk/a/good", 1, start=2)
    fill_shapes("disk/b/bad", 1, start=2, novel=True)
    computed, compute = [], stored.CachedFeatures._computed
    monkeypatch.setattr(
        stored.CachedFeatures,
        "_computed",
        lambda self, rows, images: computed.extend(images) or compute(self, rows, images),
    )
    incremental = build()
    assert 2 <= len(computed) <= 3
    shutil.rmtree(".cache")
    assert build() == incremental
