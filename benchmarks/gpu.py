"""Check a CUDA GPU against this machine's CPU, in under five minutes and with no network or data.

The networks are the default ones with random weights, and the images are synthetic. It fails if scores disagree.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import scratch
import stage_speed
import timm
import torch
from doc_tables import as_markdown
from peer_runs import Peers
from PIL import Image
from safetensors.torch import save_file
from timing import HEADER, RUNS, Compared, by_turns, seconds_of

from coreshift import Detector
from coreshift.config.images import Backbone
from coreshift.config.pipeline import SaliencySettings
from coreshift.trainer.detectors.base.registry import BUILT_IN, find_detector

TOLERANCES = {"fp32": 0.001, "auto": 0.01}  # of a score, relatively
FITTED, COMPARED = 40, 20  # images
TIMED_FIT, TIMED_PREDICT, TIMED_STEPS = 200, 1000, 200
LAYER_SCALE = 0.2  # at timm's starting value, DINOv2's blocks would do nothing
SHORT_TRAINING = {"train.cts.max_steps": 10, "train.cvt.epochs": 1}


def random_weights(backbone: str) -> str:
    file = Path(f"{backbone}.safetensors")
    if not file.exists():
        torch.manual_seed(0)
        options: dict[str, Any] = {"init_values": LAYER_SCALE} if "dinov2" in backbone else {"zero_init_last": False}
        save_file(timm.create_model(backbone, **options).state_dict(), file)
    return str(file)


def settings_for(detector: str, device: str, precision: str = "auto") -> dict[str, Any]:
    training = find_detector(detector).train_settings()
    assert isinstance(training, Backbone)
    return SHORT_TRAINING | {
        "compute.device": device,
        "train.precision": precision,
        "saliency.weights": random_weights(SaliencySettings().backbone),
        f"train.{detector}.weights": random_weights(training.backbone),
    }


def pictures(count: int) -> list[Path]:
    """JPEG files of smooth random colours."""
    folder = scratch.empty("pictures")
    for number in range(count):
        colours = np.random.default_rng(number).integers(0, 256, (12, 12, 3), np.uint8)
        Image.fromarray(colours).resize((256, 256), Image.Resampling.BICUBIC).save(folder / f"{number:05}.jpg")
    return sorted(folder.iterdir())


def disagreement(detector: str, precision: str, files: list[Path]) -> float:
    """Fit on the GPU. Return the largest relative difference of its scores from the CPU's in fp32."""
    fitted = Detector(detector, settings=settings_for(detector, "cuda", precision)).fit(files[:FITTED])
    fitted.model_.with_card(precision="fp32").save(Path("model"))
    unseen = files[FITTED : FITTED + COMPARED]
    return float(np.abs(fitted.score(unseen) / Detector.load("model", "cpu").score(unseen) - 1).max())


def busy_share(detector: Detector, files: list[Path]) -> float:
    """The share of the time in which the GPU runs a kernel, while the detector scores."""
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=100"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as sampler:
        detector.score(files * 4)
        sampler.terminate()
        return mean(map(float, sampler.communicate()[0].split())) / 100


def comparisons(runs: int = RUNS) -> Iterator[Compared]:
    """The GPU beside this machine's CPU, and CTS beside a plain loop on the GPU."""
    files, cores = pictures(TIMED_PREDICT), f"The same on {torch.get_num_threads()} cores"
    gpu, cpu = (Detector(settings=settings_for("core", device)) for device in ("cuda", "cpu"))
    fitting = by_turns(*(partial(seconds_of, each.fit, files[:TIMED_FIT]) for each in (gpu, cpu)), runs=runs)
    yield Compared(f"`Detector.fit`, {TIMED_FIT} images", cores, *fitting)
    scoring = by_turns(*(partial(seconds_of, each.score, files) for each in (gpu, cpu)), runs=runs)
    yield Compared(f"`Detector.score`, {len(files)} images", cores, *scoring)
    print(f"The GPU is busy {busy_share(gpu, files):.0%} of the time in `Detector.score`.")

    weights = random_weights(str(stage_speed.TRAINED["cts"]["backbone"]))
    cts = stage_speed.TRAINED["cts"] | {"weights": weights, "max_steps": TIMED_STEPS}
    stage_speed.store(files[:128], "cuda", {"train.cts": cts, "saliency.weights": weights})
    yield stage_speed.training(Peers(Path(sys.executable), "cuda"), "cts", TIMED_STEPS, runs)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA GPU here.")
    scratch.use_own_commands()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        files = pictures(FITTED + COMPARED)
        found = {name: {each: disagreement(name, each, files) for each in TOLERANCES} for name in BUILT_IN}
        rows = [
            [f"`{name}`", *(f"{each:.4%}" for each in by_precision.values())] for name, by_precision in found.items()
        ]
        print(torch.cuda.get_device_name(), as_markdown(["Detector", "In fp32", "By default"], rows), sep="\n")
        print(as_markdown(HEADER, [compared.row for compared in comparisons(runs=1)]))
    if failed := [name for name in found if any(not found[name][each] < TOLERANCES[each] for each in TOLERANCES)]:
        raise SystemExit(f"The GPU's scores differ from the CPU's for {', '.join(failed)}.")


if __name__ == "__main__":
    main()
