"""Stores and models that a released version wrote open, whole, and score as they did then."""

import json
import tarfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from pictures import shape

from coreshift import CoreshiftError, Detector
from coreshift.app.cli import main
from coreshift.config.schema import read_yaml
from coreshift.storage.hashing import array_digest
from coreshift.storage.store import Store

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


def test_a_core_model_adapts_much_the_same():
    site = [shape(seed, ground=(20, 90, 160)) for seed in range(200, 220)]
    expected = json.loads(Path("expected.json").read_text())["core-adapted"]["score"]
    adapted = Detector.load("models/mine/core-0").adapt(site)
    np.testing.assert_allclose(adapted.score("probes"), expected, rtol=0.1)  # it draws other patches of the site


@pytest.mark.parametrize("name", ["core-0", "knn-0"])
def test_a_model_gives_heat_maps_and_takes_a_new_rate_and_says_that_it_cannot_be_taught(name):
    detector = Detector.load(f"models/mine/{name}")
    assert detector.heat_maps("probes/101.png")[0].shape == (50, 70)
    assert detector.update(false_alarm_rate=0.5).threshold_ < detector.threshold_
    with pytest.raises(CoreshiftError, match="fitted in format 1"):
        detector.update(novel="probes/101.png")


def test_the_stores_train_to_the_same_figures_with_the_changelogs_step():
    params = read_yaml(Path("params.yaml"))
    params["train"]["core"], params["score"]["core"] = {}, {}
    params["score"]["cts"]["whitened_share"] = 0
    Path("params.yaml").write_text(json.dumps(params | {"detectors": ["cts", "cvt", "knn", "mahalanobis"]}))
    assert main(["train"]) == 0
    found, expected = (json.loads(Path(name).read_text())["mine"] for name in ("results/metrics.json", "metrics.json"))
    for detector, name in product(found, ("standard", "shifted")):
        assert found[detector][name]["auroc"] == pytest.approx(expected[detector][name]["auroc"], abs=0.02)


@pytest.mark.parametrize("name", ["train", "test"])
def test_a_store_gives_the_pixels_that_were_written(name):
    store = Store(Path(f"data/stores/mine/{name}.zarr"))
    assert len(store.sets) == 2
    for rows in map(store.__getitem__, store.sets):
        assert [array_digest(image) for image in rows.take(range(len(rows)))] == rows.columns["pixels"]
