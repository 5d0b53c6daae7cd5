"""`fit` and `predict` beside anomalib's detectors, through each interface."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import onnxruntime
from peer_runs import Peers
from PIL import Image
from scratch import bottles, folder_of, photographs, run
from serving import served
from timing import Compared, by_turns, seconds_of

from coreshift import Detector

PATCHCORE, DINO = "PatchCore", "AnomalyDINO"
MODEL = "data/ours"
SHARP_SIDE = 448
WARM_IMAGES = 20
# PatchCore's coreset loop can grow until the system kills it. This lets glibc join the blocks that it has freed.
WHOLE_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}


def fit_ours(peers: Peers, folder: Path, model: str, *options: str) -> float:
    return run("coreshift", "fit", folder, "--out", model, f"--set=compute.device={peers.device}", *options)


def predict_ours(peers: Peers, model: str, folder: Path) -> float:
    return run("coreshift", "predict", model, folder, "--out", "data/ours.csv", "--device", peers.device)


def fit_peer(peers: Peers, name: str, folder: Path) -> float:
    with patch.dict(os.environ, WHOLE_HEAP if name == PATCHCORE else {}):
        return peers.run("anomalib", "fit", name, folder.resolve(), peers.device, f"data/{name}.pt")


def predict_peer(peers: Peers, name: str, folder: Path) -> float:
    return peers.run("anomalib", "predict", name, folder, peers.device, f"data/{name}.pt", "data/peer.csv")


def fit(peers: Peers) -> Iterator[Compared]:
    for count in (20, 80):
        folder = folder_of("normal", bottles(count))
        ours, *theirs = by_turns(
            partial(fit_ours, peers, folder, MODEL),
            *(partial(fit_peer, peers, name, folder) for name in (PATCHCORE, DINO)),
        )
        for name, timing in zip((PATCHCORE, DINO), theirs, strict=True):
            yield Compared(f"`fit`, {count} images", name, ours, timing)


def predict(peers: Peers) -> Iterator[Compared]:
    _require_models()
    for count in (10, 200):
        folder = folder_of("images", photographs(count))
        timings = by_turns(partial(predict_ours, peers, MODEL, folder), partial(predict_peer, peers, DINO, folder))
        yield Compared(f"`predict`, {count} images", DINO, *timings)


def defects(peers: Peers) -> Iterator[Compared]:
    """Both sides see one tile of 448 px."""
    normal, images = (folder_of(name, []) for name in ("sharp/normal", "sharp/images"))
    for number, file in enumerate(bottles(40)):
        image = Image.open(file).resize((SHARP_SIDE, SHARP_SIDE), Image.Resampling.BICUBIC)
        image.save((normal if number % 2 else images) / file.name)
    peer, title, model = f"{DINO}@{SHARP_SIDE}", f"{DINO} at {SHARP_SIDE} px", "data/ours-sharp"
    fitting = partial(fit_ours, peers, normal, model, "--looking-for=defects")
    yield Compared("`fit` for defects, 20 images", title, *by_turns(fitting, partial(fit_peer, peers, peer, normal)))
    timings = by_turns(partial(predict_ours, peers, model, images), partial(predict_peer, peers, peer, images))
    yield Compared("`predict` for defects, 20 images", title, *timings)


def warm(peers: Peers) -> Iterator[Compared]:
    """From a file to its score. The peer is the fastest of both detectors' ONNX files, in onnxruntime or OpenVINO."""
    _require_models()
    folder = folder_of("images", photographs(WARM_IMAGES))
    detector = Detector.load(MODEL, peers.device)
    detector.export("data/ours.onnx")
    session = onnxruntime.InferenceSession("data/ours.onnx")
    for name in (PATCHCORE, DINO):
        peers.run("anomalib", "export", name, folder, "cpu", f"data/{name}.pt", f"data/{name}.onnx")

    def each(score: Callable[[Path], object]) -> float:
        return median(seconds_of(score, file) for file in folder.iterdir())

    def exported(name: str, runtime: str) -> float:
        peers.run("runtime", runtime, f"data/{name}.onnx", folder, "data/seconds.txt")
        return float(Path("data/seconds.txt").read_text())

    with served(MODEL, peers.device) as post:
        ours: dict[str, Callable[[Path], object]] = {
            "Python": detector.score,
            "the server": post,
            "ONNX": lambda file: session.run(["score"], {"image": np.asarray(Image.open(file).convert("RGB"))}),
        }
        theirs = {
            f"{name} in {runtime}": partial(exported, name, runtime)
            for name in (PATCHCORE, DINO)
            for runtime in ("onnxruntime", "OpenVINO")
        }
        timings = by_turns(*(partial(each, score) for score in ours.values()), *theirs.values())
    fastest, peer = min(zip(timings[len(ours) :], theirs, strict=True))
    for interface, timing in zip(ours, timings, strict=False):
        yield Compared(f"One image, warm, through {interface}", peer, timing, fastest)


def _require_models() -> None:
    if not Path(f"data/{DINO}.pt").exists():
        raise SystemExit("This uses the models that `fit` made last. Run that first.")
