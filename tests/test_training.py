"""The training loop, on real stores of synthetic shapes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from pairs import build
from pictures import fill_shapes, picture
from safetensors.torch import load_file
from sections import scoring as scoring_settings
from sections import training as training_settings

from coreshift import Detector
from coreshift.config.params import defaults
from coreshift.errors import CoreshiftError
from coreshift.images.decode import decode
from coreshift.pipeline.aood.crafting import Craft
from coreshift.pipeline.aood.saliency import build_saliency
from coreshift.pipeline.aood.twins import build_aood
from coreshift.storage.cache import Cache
from coreshift.storage.layout import Layout
from coreshift.storage.store import RowSet, Store
from coreshift.trainer.detectors import Objective
from coreshift.trainer.detectors.cvt import CvtObjective
from coreshift.trainer.embedding import stored
from coreshift.trainer.embedding.encode import Embedder
from coreshift.trainer.evaluation import scoring
from coreshift.trainer.evaluation.metrics import summarise
from coreshift.trainer.report.results import read_run
from coreshift.trainer.runs import Run
from coreshift.trainer.training import loop
from coreshift.trainer.training import train as training
from coreshift.trainer.training.batches import Batches


@pytest.fixture
def run(tiny, params, workers):
    """Discs are normal. The standard set's novel images are squares; the shifted set's are more discs."""
    fill_shapes("a/train", 64)
    fill_shapes("a/good", 60, start=100)
    fill_shapes("a/bad", 60, novel=True)
    fill_shapes("a/more", 60, start=200)
    main = {"root": "a", "train": "train", "normal": "good", "novel": "bad"}
    build(params, workers, {"main": main, "shifted": {**main, "novel": "more"}, "calibrate": False})
    build_saliency(params.saliency, Layout("mine"), workers)
    build_aood(params.aood, Layout("mine"), workers)

    def make(detector, seed=0, memory_gb=1, **changes):
        changed = defaults(tiny | {f"train.{detector}": changes, "compute.memory_gb": memory_gb})
        return Run(Layout("mine"), detector, seed, training_settings(changed, detector), "fp32", changed.compute)

    return make


def weights(run):
    training.train(run)
    return {name: value.clone() for name, value in load_file(run.encoder).items()}


def aurocs(run, params):
    training.train(run)
    stored.embed(run)
    # The cosine alone, since the whitened difference would let the teacher find squares without any student.
    scoring.score(run, scoring_settings(params, "cts").model_copy(update={"whitened_share": 0}), 0.05, 0)
    return {name: summarise([scored], 20)["auroc"] for name, scored in read_run(run.results).sets.items()}


def test_training_separates_a_novel_class_which_the_untrained_student_does_not(run, params):
    untrained = aurocs(run("cts", student="fresh", epochs=0), params)
    trained = aurocs(run("cts", student="fresh", max_steps=200, batch=16, learning_rate=2e-3), params)
    assert untrained["standard"] < 0.65
    assert trained["standard"] > 0.9
    assert trained["shifted"] == pytest.approx(0.5, abs=0.12)  # normal against normal


def test_streaming_gives_the_weights_of_resident_data_and_another_seed_does_not(run):
    resident = weights(run("cts"))
    torch.testing.assert_close(weights(run("cts", memory_gb=1e-9)), resident, rtol=0, atol=0)
    assert not torch.equal(weights(run("cts", seed=1))["student.head.weight"], resident["student.head.weight"])


@pytest.mark.parametrize("memory_gb", [1, 1e-9])
def test_a_shared_student_reads_only_a_pool_that_its_seed_draws(run, monkeypatch, memory_gb):
    def twins_read(**changes):
        read, take = set(), RowSet.take

        def spy(self, rows):
            read.update(rows if "boxes" in self.columns else ())
            return take(self, rows)

        with monkeypatch.context() as patch:
            patch.setattr(RowSet, "take", spy)
            training.train(run("cts", memory_gb=memory_gb, pool=10, **changes))
        return read

    first, second = twins_read(seed=0), twins_read(seed=1)
    assert len(first) == len(second) == 10
    assert first != second
    assert twins_read(student="fresh") == set(range(64))


def test_a_batch_holds_the_chosen_images_each_beside_its_own_twin(run):
    images, twins = (Store(Layout("mine").store(name))["train"] for name in ("train", "aood"))
    chosen = [3, 17, 18, 60]
    stored = zip(images.take(chosen), twins.take(chosen), strict=True)
    expected = {image.tobytes(): [twin.tobytes() for twin in own] for image, own in stored}
    (batch,) = Batches(images, twins, chosen, 64, 4, 1e9, "cpu").epoch(torch.Generator())
    for image, twin in zip(*batch, strict=True):
        assert twin.numpy().tobytes() in expected.pop(image.numpy().tobytes())
    assert not expected


def test_fit_crafts_twins_only_for_the_tiles_of_the_pool(tiny, here, monkeypatch):
    strips, crafted, one = [np.asarray(picture(seed, (192, 64))) for seed in range(40)], [], Craft.one
    monkeypatch.setattr(Craft, "one", lambda self, material: crafted.append(material.image) or one(self, material))
    preprocessing = Detector("cts", settings=tiny | {"train.cts.pool": 12}).fit(strips).model_.card.preprocessing
    numbers = {tile.tobytes(): n for strip in strips for n, tile in enumerate(decode(strip, preprocessing).tiles)}
    assert len({tile.tobytes() for tile in crafted}) == len(crafted) == 12
    assert len({numbers[tile.tobytes()] for tile in crafted}) > 1  # each is a real tile, and not all are a first one


@pytest.mark.parametrize(("detector", "kind"), [("cts", Objective), ("cvt", CvtObjective)])
def test_an_interrupted_run_resumes_to_the_same_weights_but_not_with_other_settings(run, monkeypatch, detector, kind):
    whole = weights(run(detector, max_steps=7))
    steps, limit, after_step = [], 5, kind.after_step

    def count(self, progress):
        steps.append(progress)
        if len(steps) == limit:
            raise KeyboardInterrupt
        after_step(self, progress)

    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1e9)
    monkeypatch.setattr(kind, "after_step", count)
    with pytest.raises(KeyboardInterrupt):
        training.train(run(detector, max_steps=7))
    training.train(run(detector, max_steps=7, temperature=0.3))
    assert len(steps) == 5 + 7
    torch.testing.assert_close(weights(run(detector, max_steps=7)), whole, rtol=0, atol=0)
    assert len(steps) == 5 + 7 + 3  # two epochs of two steps were kept


@pytest.mark.parametrize(
    ("changes", "losses"),
    [
        ({"loss": "ts", "head": "none"}, "student"),
        ({"head": "none"}, "student"),
        ({"loss": "ts", "batch": 128}, "student,teacher_head"),
    ],
)
def test_the_ablation_setups_train_their_own_terms(run, changes, losses):
    setup = run("cts", **changes)
    training.train(setup)
    assert (setup.results / "loss.csv").read_text().splitlines()[0] == f"epoch,loss,{losses}"


def test_a_loss_that_is_not_finite_stops_the_run(run):
    with pytest.raises(CoreshiftError, match="not finite"):
        training.train(run("cts", temperature=1e-45))
    assert not run("cts").encoder.exists()


def test_missing_weights_are_never_replaced_by_random_ones(run):
    with pytest.raises(CoreshiftError, match="Cannot load the weights"):
        training.train(run("knn", weights="absent.safetensors"))


def test_frozen_features_are_computed_once_for_all_detectors_and_seeds(run, monkeypatch):
    first, second = run("knn"), run("mahalanobis", seed=1)
    training.train(first)
    training.train(second)
    stored.embed(first)
    monkeypatch.setattr(Embedder, "encode", None)
    stored.embed(second)
    part = "standard/plain/000000000.safetensors"
    assert (first.features / part).read_bytes() == (second.features / part).read_bytes()


def test_cut_features_are_refused_and_a_cut_checkpoint_is_not_resumed(run, params, monkeypatch):
    whole = weights(run("cts"))
    stored.embed(run("cts"))
    part = next(run("cts").features.rglob("*.safetensors"))
    part.write_bytes(part.read_bytes()[:-8])
    with pytest.raises(CoreshiftError, match="is damaged"):
        scoring.score(run("cts"), scoring_settings(params, "cts"), 0.05, 0)

    with monkeypatch.context() as patch:
        patch.setattr(Cache, "remove", lambda *_: None)
        training.train(run("cts"))
    for entry in Path(".cache").glob("*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-100])
    torch.testing.assert_close(weights(run("cts")), whole, rtol=0, atol=0)
    stored.embed(run("cts"))
    scoring.score(run("cts"), scoring_settings(params, "cts"), 0.05, 0)
