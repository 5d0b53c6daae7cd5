"""One ONNX graph from an RGB image to its score, p-value and flag, checked against the model."""

import copy
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from coreshift.atomic import replacing
from coreshift.devices import Hardware
from coreshift.errors import CoreshiftError
from coreshift.images import decode
from coreshift.store import Pixels

from .calibration import p_values
from .embedding import encode
from .model import Model

TOLERANCE = 2e-3  # of the score
FRACTION = 2**22  # Pillow's fixed point


def resampling(length: int, crop: int | None, size: int) -> Tensor:
    """The decoder's filter for a central crop, as a (size, length) matrix that a graph can compute."""
    positions = torch.arange(length, dtype=torch.float64) + 0.5
    whole = positions[-1] + 0.5
    span = whole.clamp(max=crop) if crop else whole
    positions, scale = positions - ((whole - span) / 2).floor(), span / size
    centres = (torch.arange(size, dtype=torch.float64)[:, None] + 0.5) * scale
    x = (positions - centres).abs() / scale.clamp(min=1)
    cubic = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (x < 2) * (((2.5 - 0.5 * x) * x - 4) * x + 2))
    weights = torch.where(scale < 1, cubic, (1 - x).clamp(min=0)) * ((positions > 0) & (positions < span))
    return (weights / weights.sum(1, keepdim=True) * FRACTION + 0.5).floor() / FRACTION


class Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.encoder, self.scorer = copy.deepcopy(model.encoder).cpu(), model.scorer
        self.preprocessing, self.calibration, self.threshold = (
            model.card.preprocessing,
            model.calibration,
            model.threshold,
        )

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        height, width, _ = image.shape
        rows, columns = (resampling(n, self.preprocessing.crop, self.preprocessing.size) for n in (height, width))
        planes = image.permute(2, 0, 1).double()
        planes = (planes @ columns.T + 0.5).floor().clamp(0, 255)  # Pillow rounds after each pass
        planes = (rows @ planes + 0.5).floor().clamp(0, 255)
        score = self.scorer(self.encoder.encode(planes.float()[None] / 255))
        if self.threshold is None:
            return (score,)
        return score, p_values(score, self.calibration), score > self.threshold


def export(model: Model, out: Path) -> float:
    """Write the file, and return the largest relative difference from the model's own scores."""
    import onnxruntime

    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise CoreshiftError(f"--out names the file to write. Give one that ends in .onnx, not {out}.")
    onnxruntime.disable_telemetry_events()
    graph, probes = Graph(model).eval(), _probes()
    names = ["score"] if model.threshold is None else ["score", "p_value", "novel"]
    sides = {0: torch.export.Dim("height", min=1), 1: torch.export.Dim("width", min=1)}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with replacing(out) as new, warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph,
            (torch.tensor(probes[0]),),
            input_names=["image"],
            output_names=names,
            dynamic_shapes=(sides,),
            verbose=False,
        )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(new, external_data=False)
        session = onnxruntime.InferenceSession(new, providers=["CPUExecutionProvider"])
        outputs = [session.run(None, {"image": probe}) for probe in probes]
        found = torch.tensor([float(output[0][0]) for output in outputs])
        images = np.stack([decode(probe, model.card.preprocessing) for probe in probes])
        expected = model.scorer(encode(graph.encoder, images, Hardware("cpu", bf16=False)))
        error = float(((found - expected).abs() / expected.abs().clamp(min=1e-3)).max())
        verdicts = [[output[index][0] for output in outputs] for index in range(1, len(names))]
        if not error <= TOLERANCE or (verdicts and verdicts != list(model.verdicts(found))):
            raise CoreshiftError(
                f"The exported graph disagrees with the model (scores by {error:.2%}), so {out} was not written."
            )
    return error


def _probes() -> list[Pixels]:
    """Smooth random pictures of several shapes, some of them as an object on a plain ground."""
    random, probes = np.random.default_rng(0), []
    for index, size in enumerate([(300, 200), (224, 224), (45, 90), (640, 480)]):
        image = np.asarray(Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).resize(size))
        probes.append(np.pad(image, ((40, 90), (70, 20), (0, 0))) if index % 2 else image)
    return probes
