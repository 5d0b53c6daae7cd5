"""Each comparison runs one piece of work through coreshift's command and through its peer, on the same real images."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scratch
import torch
from scratch import RAW, folder_of, run, stages

from coreshift.config.params import load
from coreshift.pipeline.shifts.sam import load_sam
from coreshift.pipeline.shifts.segment import object_mask
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

HERE = Path(__file__).resolve().parent
PAIR, IMAGES = Layout("bench"), Path("data/images.npy")
ALL_FOR_TRAINING = "{main: data/images, train_share: 1, calibrate: false}"
# Whole networks in training, as in peers/with_torch.py.
TRAINED: dict[str, dict[str, object]] = {
    "cts": {"backbone": "resnet18.tv_in1k", "size": 96, "student": "pretrained", "learning_rate": 1e-4},
    "cvt": {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "size": 128, "epochs": 20},
}


class Times(NamedTuple):
    ours: float
    peer: float
    note: str = ""


def peers_python() -> Path:
    """The peers' interpreter, in an environment of their own in the work folder."""
    folder = Path(".peers")
    python = folder.absolute() / "bin" / "python"
    if not (folder / "installed").exists():
        run(sys.executable, "-m", "venv", folder)
        run(python, "-m", "pip", "install", "--quiet", "-r", HERE / "peers" / "requirements.txt")
        run(python, "-m", "pip", "install", "--quiet", "--force-reinstall", "--no-deps", "opencv-python-headless")
        (folder / "installed").touch()
    return python


def photographs(count: int) -> list[Path]:
    """Distinct JPEG files of about 230 pixels: PACS, then brain scans."""
    files = [*sorted(RAW.glob("pacs/*/*/*.jpg")), *sorted(RAW.glob("brain_tumor/**/*.jpg"))]
    if len(files) < count:
        raise SystemExit(f"This needs {count} JPEG files in pacs/ and brain_tumor/. There are {len(files)}.")
    return files[:count]


def bottles(count: int) -> list[Path]:
    return sorted(RAW.glob("mvtec/bottle/train/good/*.png"))[:count]


@dataclass(frozen=True)
class Comparisons:
    python: Path  # the peers' interpreter
    device: str

    def peer(self, script: str, *arguments: object) -> float:
        return run(self.python, HERE / "peers" / f"with_{script}.py", *arguments).seconds

    def project(self, entry: str = ALL_FOR_TRAINING, changes: dict[str, Any] | None = None) -> None:
        scratch.forget()
        scratch.configure(
            {"pairs": ["bench"], "compute.device": self.device, "aood.always": True, **(changes or {})},
            f"bench: {entry}",
        )

    def stored(self, files: Iterable[Path], changes: dict[str, Any] | None = None) -> None:
        """Decode the images for both sides."""
        folder_of("images", files)
        self.project(changes=changes)
        stages("bench", "pair")
        np.save(IMAGES, Store(PAIR.store("train"))["train"].read_all())

    def saliency(self, count: int) -> Times:
        self.stored(photographs(count))
        return Times(stages("bench", "saliency"), self.peer("grad_cam", IMAGES, self.device))

    def craft(self, count: int) -> Times:
        self.stored(photographs(count))
        stages("bench", "saliency")
        return Times(stages("bench", "aood"), run(sys.executable, HERE / "serial_crafting.py", "bench").seconds)

    def decode(self, count: int) -> Times:
        return self._decode(folder_of("images", photographs(count)))

    def decode_large(self, count: int) -> Times:
        """Mosaics of photographs, as large as a phone's pictures."""
        folder = scratch.empty("images")
        scratch.mosaics(photographs(600), 224, (13, 18), range(count), folder)
        return self._decode(folder)

    def _decode(self, folder: Path) -> Times:
        self.project()
        return Times(stages("bench", "pair"), self.peer("pillow", folder))

    def sam(self, count: int) -> Times:
        files = sorted(RAW.glob("mvtec/bottle/test/*/*.png"))
        folder_of("bottles/train", bottles(1))
        folder_of("bottles/test", files[:: len(files) // count][:count])
        self.project("{main: {root: data/bottles, train: train, normal: test}, shift: background}")
        ours, settings = stages("bench", "segment"), load().segment
        stages("bench", "pair")
        np.save(IMAGES, Store(PAIR.store("test"))["standard"].read_all())
        torch.save(load_sam(settings.weights).state_dict(), "data/sam.pth")
        peer = self.peer("sam", IMAGES, "data/sam.pth", self.device)
        found = Store(PAIR.store("masks"))["masks"].read_all()
        expected = np.stack([object_mask(background, settings.margin) for background in np.load("data/peer.npy")])
        overlaps = (found & expected).sum((1, 2)) / (found | expected).sum((1, 2))
        return Times(
            ours, peer, f"Ours at 448 px, the peer at 1024; IoU {overlaps.mean():.3f}, at worst {overlaps.min():.3f}"
        )

    def train(self, steps: int, detector: str) -> Times:
        settings = TRAINED[detector] | {"max_steps": steps}
        self.stored(photographs(128), {f"train.{detector}": settings, "aood.variants": 2})
        if detector == "cts":
            stages("bench", "saliency", "aood")
        ours = run("coreshift", "stage", "train", "bench", detector, 0).seconds
        return Times(ours, self.peer("torch", detector, steps, IMAGES, self.device))

    def fit(self, count: int) -> Times:
        folder = folder_of("normal", bottles(count))
        Path("data/AnomalyDINO.pt").unlink(missing_ok=True)
        return Times(self.fit_ours(folder), self.fit_peer("PatchCore", folder))

    def predict(self, count: int) -> Times:
        """With the models that `fit` made last."""
        if not Path("data/PatchCore.pt").exists():
            raise SystemExit("`predict` uses the models of `fit`. Run that first.")
        if not Path("data/AnomalyDINO.pt").exists():
            self.fit_peer("AnomalyDINO", Path("data/normal"))
        folder = folder_of("images", photographs(count))
        peers = {name: self.predict_peer(name, folder) for name in ("PatchCore", "AnomalyDINO")}
        note = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in peers.items())
        return Times(self.predict_ours(folder), min(peers.values()), note)

    def fit_ours(self, folder: Path) -> float:
        return run("coreshift", "fit", folder, "--out", "data/ours", "--set", f"compute.device={self.device}").seconds

    def fit_peer(self, name: str, folder: Path) -> float:
        return self.peer("anomalib", "fit", name, folder.resolve(), self.device, f"data/{name}.pt")

    def predict_ours(self, folder: Path) -> float:
        return run("coreshift", "predict", "data/ours", folder, "--out", "data/scores.csv").seconds

    def predict_peer(self, name: str, folder: Path) -> float:
        return self.peer("anomalib", "predict", name, folder, self.device, f"data/{name}.pt", "data/scores.csv")
