import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from hypothesis import settings
from pictures import fill_shapes
from project import DATA_STAGES, TRAINER_STAGES, repro
from safetensors.torch import save_file

from coreshift.app.cli import main
from coreshift.app.projects import edit_params
from coreshift.config.params import change, defaults

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["DVC_NO_ANALYTICS"] = "1"
OFFLINE = ["--disable-background-networking", "--disable-component-update"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
ENTRY = """
mine:
  main: {root: data/raw/a, normal: good, novel: bad}
  shifted: {root: data/raw/b, normal: good, novel: bad}
"""


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """Random weights for timm's miniature networks, so that most tests need no download."""
    folder, paths = tmp_path_factory.mktemp("weights"), {}
    for name in ("test_resnet", "test_vit"):
        model = timm.create_model(name, **({"zero_init_last": False} if name == "test_resnet" else {}))
        random = np.random.default_rng(0)  # what timm draws from one seed differs between its versions
        for key, values in sorted(model.state_dict().items()):
            if values.ndim > 1:
                deviation = 0.02 if name == "test_vit" and "patch_embed" not in key else values[0].numel() ** -0.5
                values.copy_(torch.from_numpy(random.normal(0, deviation, values.shape)))
            elif key.endswith("bias"):
                values.zero_()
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
            "core": vit,
            "cts": {**cnn, "size": 32, "max_steps": 4},
            "cvt": {**vit, "epochs": 20, "max_steps": 4, "hidden": 32},
            "knn": cnn,
            "mahalanobis": cnn,
        },
        "score.cvt.features": "ensemble",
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
    from coreshift.pipeline.workers.jobs import open_workers  # tests of the base install do not have it

    with open_workers(params.compute) as opened:
        yield opened


@pytest.fixture(scope="session")
def fit(tiny):
    """`coreshift fit` with a tiny `knn`, unless the arguments choose another detector."""
    options = [f"--set={key}={json.dumps(value)}" for key, value in tiny.items()]
    return lambda folder, out, *more: main(["fit", str(folder), "--out", str(out), "--detector=knn", *options, *more])


@pytest.fixture(scope="session")
def original(fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    fill_shapes(folder / "good", 40)
    assert fit(folder / "good", folder / "model") == 0
    return folder / "model"


@pytest.fixture
def model(original, here):
    """A `knn` model of discs, in the working folder as `model`."""
    return Path(shutil.copytree(original, "model"))


@pytest.fixture
def page():
    """A browser's page that can reach only files and loopback."""
    from playwright.sync_api import sync_playwright

    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser, args=OFFLINE).new_page()


@pytest.fixture(scope="session")
def real_data():
    if "CORESHIFT_DATA" not in os.environ:
        pytest.skip("CORESHIFT_DATA does not point at the real data sets")
    return Path(os.environ["CORESHIFT_DATA"]).resolve()


@pytest.fixture(scope="session")
def built(tiny, tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("trainer.py", "pipeline.py"):
            Path(name).write_text("raise SystemExit('the user has a module of this name')")
        assert main(["init", "."]) == 0
        for site, ground in [("a", (40, 40, 40)), ("b", (20, 90, 160))]:
            fill_shapes(f"disk/{site}/good", 70, start=100 * ground[1], ground=ground)
            fill_shapes(f"disk/{site}/bad", 10, start=100 * ground[1], ground=ground, novel=True)
            Path(f"data/raw/{site}").symlink_to(folder / "disk" / site)
        Path("datasets.yaml").write_text(Path("datasets.yaml").read_text() + ENTRY)
        local = {
            f"{key}.weights": shutil.copy(tiny_weights["test_resnet"], f"weights/{side}/tiny.safetensors")
            for key, side in [("saliency", "pipeline"), ("train.cts", "trainer")]
        }
        local["train.core.weights"] = shutil.copy(tiny_weights["test_vit"], "weights/trainer/vit.safetensors")
        edit_params(change(change({}, tiny), local | {"pairs": ["mine"], "detectors": ["cts"], "seeds": [0]}))
        assert repro() == ["code", *DATA_STAGES, *TRAINER_STAGES]
    return folder


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    """A copy of the built project at another path, with raw data of its own."""
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "copy", symlinks=True))
    for site in "ab":
        Path(f"data/raw/{site}").unlink()
        Path(f"data/raw/{site}").symlink_to(Path("disk", site).resolve())
