"""One ONNX graph from an RGB image to its score, p-value, flag and map, checked against the model."""

import copy
import logging
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from coreshift.errors import CoreshiftError
from coreshift.images import Pixels
from coreshift.images.inputs import named_images
from coreshift.images.tiles import Span, tile_spans
from coreshift.nn.devices import Hardware
from coreshift.storage.outputs import check_replaceable, check_suffix, replacing_output
from coreshift.trainer.calibration.conformal import p_values
from coreshift.trainer.embedding.encode import Embedder
from coreshift.trainer.inference.maps import stitch, tile_starts
from coreshift.trainer.inference.prediction import predict
from coreshift.trainer.model import Model

TOLERANCE = 2e-3  # of the score
FRACTION = 2**22  # Pillow's fixed point
PRODUCER = "coreshift"
# The first makes several tiles each way under any tiling, so that the tracer takes no count for a constant.
PROBE_SIZES = [(420, 150), (224, 224), (45, 90), (640, 480)]


def resampling(length: int, size: int) -> Tensor:
    """The decoder's filter from `length` pixels to `size`, as a (size, length) matrix that a graph can compute."""
    positions = torch.arange(length, dtype=torch.float64) + 0.5
    scale = (positions[-1] + 0.5) / size
    centres = (torch.arange(size, dtype=torch.float64)[:, None] + 0.5) * scale
    x = (positions - centres).abs() / scale.clamp(min=1)
    cubic = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (x < 2) * (((2.5 - 0.5 * x) * x - 4) * x + 2))
    weights = torch.where(scale < 1, cubic, (1 - x).clamp(min=0))
    return (weights / weights.sum(1, keepdim=True) * FRACTION + 0.5).floor() / FRACTION


def _with_plain_sizes(span: Span) -> Span:
    """The same span, with sizes that the tracer sees as new symbols.

    It would otherwise simplify their long formulas again at each step, which takes a quarter of an export's time.
    """

    def plain(size: int) -> int:
        symbol: int = torch.sym_int(torch.scalar_tensor(size, dtype=torch.int64).item())
        torch._check(symbol >= 1)
        return symbol

    return span._replace(side=plain(span.side), tiles=plain(span.tiles))


class Graph(nn.Module):
    """The model's own scoring path, behind the decoder's tiling and resizing."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.encoder, self.scorer = model.embedder.encoder, model.scorer
        self.threshold = model.threshold
        self.has_map = bool(self._evidence(self._blank(), self.encoder.encode(self._blank())))

    @property
    def output_names(self) -> list[str]:
        return ["score", *(["p_value", "novel"] if self.threshold is not None else []), *["map"] * self.has_map]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        height, width, _ = image.shape
        preprocessing = self.model.card.preprocessing
        spans = tile_spans(width, height, preprocessing, torch.sym_min)
        across, down = map(_with_plain_sizes, spans)
        planes = image.permute(2, 0, 1)
        for span in (across, down):  # Pillow rounds after each pass
            windows = planes[..., tile_starts(span)[:, None] + torch.arange(span.side)].double()
            resized = (windows @ resampling(span.side, preprocessing.size).T + 0.5).floor().clamp(0, 255)
            planes = resized.movedim(1, -1)
        # (3, size, tiles down, size, tiles across) to (tiles, 3, size, size)
        pixels = planes.permute(2, 4, 0, 3, 1).flatten(0, 1).float() / 255
        # The detector gets the count by its formula: code that branches on it, as `torch.cdist` does, needs its value.
        pixels = pixels[torch.arange(spans[0].tiles * spans[1].tiles)]

        features = self.encoder.encode(pixels)
        score = self.model.fusion.image_score(self.model.tile_scores(features))[None]
        outputs = [score]
        if self.threshold is not None:
            outputs += [p_values(score, self.model.calibration), score > self.threshold]
        if self.has_map:
            outputs.append(stitch(self.model.tile_maps(self._evidence(pixels, features)), across, down, width, height))
        return tuple(outputs)

    def _evidence(self, pixels: Tensor, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.scorer.evidence(features | self.encoder.encode_for_maps(pixels))

    def _blank(self) -> Tensor:
        side = self.model.card.preprocessing.size
        return torch.zeros(1, 3, side, side)


def export(model: Model, out: Path) -> float:
    """Write the file, and return the largest relative difference from the model's own scores in fp32."""
    import onnxruntime

    check_suffix(out, ".onnx", "--out")
    check_replaceable(out, b".{4}" + PRODUCER.encode(), "an ONNX file")
    onnxruntime.disable_telemetry_events()
    model = replace(model, embedder=Embedder(copy.deepcopy(model.embedder.encoder).cpu(), Hardware("cpu", bf16=False)))
    probes = _probes()
    with replacing_output(out) as new:
        try:
            _write(model, probes[0], new)
        except torch.onnx.OnnxExporterError as failure:
            raise _unexportable(out, failure.__cause__ or failure) from failure
        try:
            session = onnxruntime.InferenceSession(new, providers=["CPUExecutionProvider"])
            outputs = [session.run(None, {"image": probe}) for probe in probes]
        except Exception as failure:  # onnxruntime's errors have no base class of their own
            raise _unexportable(out, failure) from failure
        found = torch.tensor([float(output[0][0]) for output in outputs])
        expected = torch.tensor([result.score for _, result in predict(model, named_images(probes), [])])
        error = float(((found - expected).abs() / expected.abs().clamp(min=1e-3)).max())
        verdicts = [[output[index][0] for output in outputs] for index in (1, 2) if model.threshold is not None]
        if not error <= TOLERANCE or (verdicts and verdicts != list(model.verdicts(found))):
            raise CoreshiftError(
                f"The exported graph disagrees with the model (scores by {error:.2%}), so {out} was not written."
            )
    return error


def _unexportable(out: Path, cause: BaseException) -> CoreshiftError:
    return CoreshiftError(
        f"This detector cannot be exported, so {out} was not written. It may use only operations that ONNX has, and "
        f"`x.shape[0]` in place of `len(x)`, which is exported as a constant. The cause: {cause}"
    )


def _write(model: Model, example: Pixels, file: Path) -> None:
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        graph = Graph(model).eval()
        program = torch.onnx.export(
            graph,
            (torch.tensor(example),),
            input_names=["image"],
            output_names=graph.output_names,
            dynamic_shapes=({0: "height", 1: "width"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.producer_name = PRODUCER
    facts = {
        "threshold": model.threshold,
        "pixel_threshold": model.pixel_threshold if graph.has_map else None,
        "false_alarm_rate": model.card.false_alarm_rate,
    }
    program.model.metadata_props.update({name: repr(value) for name, value in facts.items() if value is not None})
    program.save(file, external_data=False)


def _probes() -> list[Pixels]:
    """Smooth random pictures of several shapes, some of them as an object on a plain ground."""
    random, probes = np.random.default_rng(0), []
    for index, size in enumerate(PROBE_SIZES):
        image = np.asarray(Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).resize(size))
        probes.append(np.pad(image, ((40, 90), (70, 20), (0, 0))) if index % 2 else image)
    return probes
