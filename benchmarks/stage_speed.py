"""The pipeline's stages and the training loop beside their peers, each with an empty cache."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scratch
import torch
from peer_runs import Peers
from scratch import RAW, bottles, folder_of, photographs, run, stages
from timing import RUNS, Compared, by_turns

from coreshift.config.params import load
from coreshift.pipeline.shifts.sam import load_sam
from coreshift.pipeline.shifts.segment import object_mask
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

PAIR, IMAGES = Layout("bench"), Path("data/images.npy")
ALL_FOR_TRAINING = "{main: data/images, train_share: 1, calibrate: false}"
# Whole networks in training, as in peers/with_torch.py.
TRAINED: dict[str, dict[str, object]] = {
    "cts": {"backbone": "resnet18.tv_in1k", "size": 96, "student": "pretrained", "learning_rate": 1e-4},
    "cvt": {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "size": 128, "epochs": 20},
}


def project(device: str, changes: dict[str, Any] | None = None, entry: str = ALL_FOR_TRAINING) -> None:
    scratch.forget()
    usual = {"pairs": ["bench"], "compute.device": device, "aood.always": True}
    scratch.configure(usual | (changes or {}), f"bench: {entry}")
    run("coreshift", "stage", "code")


def store(files: Iterable[Path], device: str, changes: dict[str, Any] | None = None) -> None:
    """Decode the images for both sides."""
    folder_of("images", files)
    project(device, changes)
    stages("bench", "pair")
    np.save(IMAGES, Store(PAIR.store("train"))["train"].read_all())


def afresh(stage: str) -> float:
    shutil.rmtree(".cache", ignore_errors=True)
    return stages("bench", stage)


def saliency(peers: Peers) -> Iterator[Compared]:
    for count in (50, 600):
        store(photographs(count), peers.device)
        timings = by_turns(partial(afresh, "saliency"), partial(peers.run, "grad_cam", IMAGES, peers.device))
        yield Compared(f"Saliency, {count} images", "pytorch-grad-cam", *timings)


def craft(peers: Peers) -> Iterator[Compared]:
    serial = Path(__file__).resolve().with_name("serial_crafting.py")
    for count in (50, 1000):
        store(photographs(count), peers.device)
        stages("bench", "saliency")
        timings = by_turns(partial(afresh, "aood"), lambda: run(sys.executable, serial, "bench"))
        yield Compared(f"Crafting twins, {count} images", "A serial loop", *timings)


def decode(peers: Peers) -> Iterator[Compared]:
    for count in (100, 4500):
        yield _decoding(f"{count} JPEGs of 230 px", folder_of("images", photographs(count)), peers)


def decode_large(peers: Peers) -> Iterator[Compared]:
    """Mosaics of photographs, as large as a phone's pictures."""
    count, folder = 60, scratch.empty("images")
    scratch.mosaics(photographs(600), 224, (13, 18), range(count), folder)
    yield _decoding(f"{count} JPEGs of 12 MP", folder, peers)


def _decoding(files: str, folder: Path, peers: Peers) -> Compared:
    project(peers.device)
    timings = by_turns(partial(afresh, "pair"), partial(peers.run, "pillow", folder))
    return Compared(f"Building a pair, {files}", "A Pillow loop", *timings)


def sam(peers: Peers) -> Iterator[Compared]:
    for count in (2, 12):
        files = sorted(RAW.glob("mvtec/bottle/test/*/*.png"))
        folder_of("bottles/train", bottles(1))
        folder_of("bottles/test", files[:: len(files) // count][:count])
        project(peers.device, entry="{main: {root: data/bottles, train: train, normal: test}, shift: background}")
        stages("bench", "segment", "pair")
        np.save(IMAGES, Store(PAIR.store("test"))["standard"].read_all())
        settings = load().segment
        torch.save(load_sam(settings.weights).state_dict(), "data/sam.pth")
        timings = by_turns(partial(afresh, "segment"), partial(peers.run, "sam", IMAGES, "data/sam.pth", peers.device))
        found = Store(PAIR.store("masks"))["masks"].read_all()
        expected = np.stack([object_mask(background, settings.margin) for background in np.load("data/peer.npy")])
        overlaps = (found & expected).sum((1, 2)) / (found | expected).sum((1, 2))
        print(f"The masks' IoU with the peer's is {overlaps.mean():.3f}, and {overlaps.min():.3f} at worst.")
        yield Compared(f"SAM masks at 448 px, {count} images", "`SamPredictor` at 1024 px", *timings)


def steps(peers: Peers, detector: str) -> Iterator[Compared]:
    for count in (4, 24):
        store(photographs(128), peers.device, {f"train.{detector}": TRAINED[detector] | {"max_steps": count}})
        yield training(peers, detector, count)


def training(peers: Peers, detector: str, count: int, runs: int = RUNS) -> Compared:
    """On the images of `store`, whose settings give this number of steps."""
    if detector == "cts":
        stages("bench", "saliency", "aood")
    timings = by_turns(
        lambda: run("coreshift", "stage", "train", "bench", detector, 0),
        partial(peers.run, "torch", detector, count, IMAGES, peers.device),
        runs=runs,
    )
    return Compared(f"{detector.upper()}, {count} steps", "A plain loop", *timings)
