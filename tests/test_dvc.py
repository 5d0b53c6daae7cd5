"""A real project under real DVC and Git, from raw images to the report."""

import csv
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import diskcache
import numpy as np
import pytest
from coreshift.pipeline.catalogue import Decode
from coreshift.pipeline.crafting import Craft
from coreshift.pipeline.saliency import Saliency
from pictures import fill_shapes, save, shape
from project import DATA_STAGES, TRAINER_STAGES, changed, commit, repro, run
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.cli import main
from coreshift.config import schema
from coreshift.config.params import change
from coreshift.layout import Layout
from coreshift.projects import edit_params
from coreshift.store import Store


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
    assert repro() == TRAINER_STAGES


def test_a_new_test_image_is_noticed_and_retrains_nothing(project):
    fill_shapes("disk/b/bad", 1, novel=True)
    assert repro() == ["segment", "pair", "embed", "score", "report"]
    assert json.loads(Path("results/metrics.json").read_text())["mine"]["cts"]["shifted"]["novel"] == 11


def test_relinking_never_touches_the_raw_images(project):
    assert repro("--force", "--single-item", "link") == ["link"]
    assert len(list(Path("disk").rglob("*.png"))) == 160


@pytest.mark.parametrize("stage", [*DATA_STAGES, *TRAINER_STAGES])
def test_a_stage_reads_only_the_settings_that_it_declares(project, stage):
    everything, kept = schema.read_yaml(Path("params.yaml")), {}
    declared = [key for key in schema.read_yaml(Path("dvc.yaml"))["stages"][stage]["params"] if isinstance(key, str)]
    for key in ["compute", *(key.replace("${item.detector}", "cts") for key in declared)]:
        section, _, name = key.partition(".")
        change(kept, {key: everything[section][name] if name else everything[section]})
    Path("params.yaml").write_text(json.dumps(kept))
    arguments = [] if stage == "report" else ["mine"] if stage in DATA_STAGES else ["mine", "cts", "0"]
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


def test_the_cache_is_pruned_to_its_limit(project):
    def sizes():
        with diskcache.Cache(".cache/images") as images:
            return len(images), len(list(Path(".cache/features").iterdir()))

    assert min(sizes()) > 0
    edit_params({"compute.cache_gb": 0})
    assert main(["stage", "saliency", "mine"]) == main(["stage", "embed", "mine", "cts", "0"]) == 0
    assert sizes() == (0, 0)
