import os
from pathlib import Path

import pytest
import timm
import torch
from coreshift.pipeline.workers import open_workers
from hypothesis import settings
from safetensors.torch import save_file

from coreshift.config.params import defaults

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["DVC_NO_ANALYTICS"] = "1"


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """Random weights for timm's miniature networks, so that most tests need no download."""
    folder, paths = tmp_path_factory.mktemp("weights"), {}
    for name in ("test_resnet", "test_vit"):
        torch.manual_seed(0)
        model = timm.create_model(name, **({"zero_init_last": False} if name == "test_resnet" else {}))
        paths[name] = str(folder / f"{name}.safetensors")
        save_file(model.state_dict(), paths[name])
    return paths


@pytest.fixture(scope="session")
def tiny(tiny_weights):
    """Changes to the default settings that make every stage quick."""
    cnn, vit = ({"backbone": name, "weights": path, "size": 64} for name, path in tiny_weights.items())
    return {
        "compute.workers": 1,
        "pair.size": 64,
        "saliency": cnn,
        "aood.variants": 2,
        "train": {
            "precision": "fp32",
            "core": {**vit, "shape": cnn, "views": 2},
            "cts": {**cnn, "size": 32, "max_steps": 4},
            "cvt": {**vit, "max_steps": 4, "hidden": 32},
            "knn": cnn,
            "mahalanobis": cnn,
        },
        "report.resamples": 50,
    }


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def params(tiny, here):
    return defaults(tiny)


@pytest.fixture
def workers(params):
    with open_workers(params.compute) as opened:
        yield opened


@pytest.fixture(scope="session")
def real_data():
    if "CORESHIFT_DATA" not in os.environ:
        pytest.skip("CORESHIFT_DATA does not point at the real data sets")
    return Path(os.environ["CORESHIFT_DATA"]).resolve()
