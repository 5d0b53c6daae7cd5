"""Stores and models that a released version wrote open, whole, and score as they did then."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pictures import shape

from coreshift import Detector
from coreshift.hashing import array_digest
from coreshift.store import Store

MODELS = ["core-0", "core-adapted", "cts-0", "cvt-0", "knn-0", "mahalanobis-0"]


@pytest.fixture(autouse=True)
def released(here):
    with tarfile.open(Path(__file__).parent / "released" / "0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")


def assert_scores_as(detector, name):
    expected = json.loads(Path("expected.json").read_text())[name]
    np.testing.assert_allclose(detector.score("probes"), expected["score"], rtol=2e-3)
    np.testing.assert_allclose(detector.p_values("probes"), expected["p_value"])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_scores_the_same_also_when_saved_again(name):
    detector = Detector.load(f"models/mine/{name}")
    assert_scores_as(detector, name)
    detector.save("again")
    assert_scores_as(Detector.load("again"), name)


def test_a_core_model_adapts_the_same():
    site = [shape(seed, ground=(20, 90, 160)) for seed in range(200, 220)]
    assert_scores_as(Detector.load("models/mine/core-0").adapt(site), "core-adapted")


@pytest.mark.parametrize("name", ["train", "test"])
def test_a_store_gives_the_pixels_that_were_written(name):
    store = Store(Path(f"data/stores/mine/{name}.zarr"))
    assert len(store.sets) == 2
    for rows in map(store.__getitem__, store.sets):
        assert [array_digest(image) for image in rows.take(range(len(rows)))] == rows.columns["pixels"]
