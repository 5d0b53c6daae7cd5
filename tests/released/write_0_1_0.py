"""Write 0.1.0.tar.xz: small stores and models of format 1, with their scores.

This runs against an installation of commit 765db5a, from an empty folder, with that commit's tests/ on the path.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import timm
import torch
from pictures import fill_shapes, save, shape
from PIL import Image
from safetensors.torch import save_file

from coreshift import Detector, projects
from coreshift.cli import main

DETECTORS = ["core", "cts", "cvt", "knn", "mahalanobis"]


def backbone(name, **options):
    """Random weights of three levels each, which compress well."""
    torch.manual_seed(0)
    state = timm.create_model(name, **options).state_dict()
    state = {key: (w / w.std()).round().clamp(-1, 1) * w.std() if w.ndim > 1 else w for key, w in state.items()}
    save_file(state, f"{name}.safetensors")
    return {"backbone": name, "weights": f"{name}.safetensors", "size": 32}


projects.init(Path())
cnn, vit = backbone("test_resnet", zero_init_last=False), backbone("test_vit") | {"size": 64}
fill_shapes("a/good", 60, size=32)
fill_shapes("a/bad", 6, size=32, novel=True)
Path("datasets.yaml").write_text("mine: {main: {root: a, normal: good, novel: bad}, shift: contrast}\nfar_ood: {}\n")
train = {
    "precision": "fp32",
    "core": {**vit, "shape": cnn, "views": 2},
    "cts": {**cnn, "max_steps": 1, "weight_decay": 0},
    "cvt": {**vit, "max_steps": 1, "hidden": 16},
    "knn": cnn,
    "mahalanobis": cnn,
}
changes = {"pair.size": 32, "saliency": cnn, "aood.variants": 1, "score.core.bank": 200, "train": train}
projects.edit_params({"pairs": ["mine"], "detectors": DETECTORS, "score.false_alarm_rate": 0.1, **changes})
for stage in ("segment", "pair", "saliency", "aood"):
    assert main(["stage", stage, "mine"]) == 0
assert main(["train"]) == 0

for seed in range(100, 106):
    save(f"probes/{seed}.png", shape(seed, novel=seed % 2).resize((40 + 30 * (seed % 5), 50)))
gray = np.asarray(shape(106).convert("L"))
save("probes/12-bit.png", Image.fromarray(gray.astype(np.uint16) * 16))
save("probes/16-bit.tif", Image.fromarray(gray.astype(np.uint16) * 257))
save("probes/float.tif", Image.fromarray(gray.astype(np.float32) / 255))
site = [shape(seed, ground=(20, 90, 160)) for seed in range(200, 220)]
Detector.load("models/mine/core-0").adapt(site).save("models/mine/core-adapted")

expected = {}
for folder in sorted(Path("models/mine").iterdir()):
    model = Detector.load(folder)
    expected[folder.name] = {"score": model.score("probes").tolist(), "p_value": model.p_values("probes").tolist()}
Path("expected.json").write_text(json.dumps(expected, indent=1))
shutil.copyfile("results/metrics.json", "metrics.json")
with tarfile.open("0.1.0.tar.xz", "w:xz", preset=9) as archive:
    for name in ("data/stores", "models", "probes", "expected.json", "metrics.json", "params.yaml"):
        archive.add(name)
    for network in (cnn, vit):
        archive.add(network["weights"])
