"""`evaluate`: measure a model on labelled images, and write the report."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coreshift.config.trainer import Report
from coreshift.errors import CoreshiftError, bullets
from coreshift.images.decode import read_raster
from coreshift.images.find import find_images
from coreshift.images.formats.raster import UnreadableImageError
from coreshift.images.inputs import Images, Named, named_images
from coreshift.progress import with_progress
from coreshift.storage.csv_files import header_pattern
from coreshift.storage.outputs import check_replaceable, real_path, replacing_output
from coreshift.storage.tables import fold
from coreshift.trainer.embedding.encode import Embedded
from coreshift.trainer.embedding.given import embed, read_set, refuse_unreadable
from coreshift.trainer.evaluation.pixels import PixelMetrics
from coreshift.trainer.evaluation.test_sets import ROC_HEADER, SCORES_HEADER, TestSet, write_evaluation
from coreshift.trainer.inference.prediction import image_map
from coreshift.trainer.model import Model
from coreshift.trainer.report.page import write_report
from coreshift.trainer.report.results import Metrics, read_run

# Each file that is written, with how coreshift's own starts.
SIGNATURES = {
    "report.html": b".*<title>coreshift report<",
    "metrics.json": rb'\{\s*"evaluation": \{\s*"[^"]+": \{\s*"standard": \{\s*"normal"',
    "run.json": rb'\{"card": \{"detector"',
    "scores.csv": header_pattern(SCORES_HEADER),
    "roc.csv": header_pattern(ROC_HEADER),
}
MASK_ENDINGS = ("_mask", "_label", "_gt", "-mask")
MOST_CLASSES = 16


def evaluate(model: Model, normal: Images, novel: Images, out: Path, masks: Path | None = None) -> Metrics:
    """Write the files of `SIGNATURES` into `out`, and return the metrics."""
    for name, signature in SIGNATURES.items():
        check_replaceable(out / name, signature, "a result")
    normal_inputs, novel_inputs = _distinct_files(normal, "normal"), _distinct_files(novel, "novel")
    if shared := sorted(normal_inputs.keys() & novel_inputs.keys()):
        raise CoreshiftError(
            f"The normal and the novel images share files, such as {shared[0]}. Give separate folders."
        )
    novel_names = {named.name for named in novel_inputs.values()}
    mask_of = _match_masks(sorted(novel_names), masks) if masks else {}

    unreadable: list[str] = []
    given = read_set([*normal_inputs.values(), *novel_inputs.values()], model.card.preprocessing, unreadable)
    refuse_unreadable(unreadable)
    pixels = PixelMetrics()

    def labelled() -> Iterator[tuple[Embedded, bool]]:
        for image in embed(model.embedder, with_progress(given, "evaluate"), model.card.preprocessing.size):
            if masks:
                pixels.add(image_map(model, image), _read_mask(mask_of.get(image.name), image.size))
            yield image, image.name in novel_names
        facts.update(pixels.result() if masks else {})

    facts: dict[str, object] = {"test_data": given.digest}
    with tempfile.TemporaryDirectory(prefix="coreshift-") as folder:
        scratch = Path(folder, "run")
        write_evaluation(model, [TestSet("standard", model, labelled())], facts, scratch)
        write_report({"evaluation": {model.card.detector: [read_run(scratch)]}}, Report().resamples, scratch)
        for name in SIGNATURES:
            with replacing_output(out / name) as new:
                new.write_bytes((scratch / name).read_bytes())
    metrics: Metrics = json.loads((out / "metrics.json").read_bytes())
    return metrics


def _distinct_files(images: Images, kind: str) -> dict[str, Named]:
    """By real path, so that a folder that is named twice counts once."""
    found = {}
    for name, source in named_images(images):
        named = Named(name if isinstance(source, Path) else f"{kind} {name}", source)
        found[str(real_path(source)) if isinstance(source, Path) else named.name] = named
    if not found:
        raise CoreshiftError(f"No {kind} images were given.")
    return found


def _match_masks(images: Sequence[str], folder: Path) -> dict[str, Path]:
    """Each image's mask has its name, with any extension and perhaps one of `MASK_ENDINGS`."""
    by_stem = defaultdict(list)
    for mask in find_images(folder):
        for stem in {fold(mask.stem).removesuffix(ending) for ending in (*MASK_ENDINGS, "")}:
            by_stem[stem].append(mask)
    matched, problems = {}, []
    for image in map(Path, images):
        found = by_stem.get(fold(image.name)) or by_stem.get(fold(image.stem), [])
        if len(found) > 1:  # as in MVTec AD, where each kind of defect has its own 000.png
            found = [mask for mask in found if mask.parent.name == image.parent.name] or found
        if len(found) == 1:
            matched[str(image)] = found[0]
        else:
            problems.append(f"{image}: " + (f"it could be {found[0]} or {found[1]}" if found else "there is none"))
    if problems:
        raise CoreshiftError(f"Each novel image needs one mask of its name under {folder}:{bullets(problems)}")
    return matched


def _read_mask(file: Path | None, size: tuple[int, int]) -> NDArray[np.bool_]:
    """Of a few exact values, any but zero is a flaw. A blurred or lossy mask is cut at half its highest value."""
    if file is None:
        return np.zeros(size[::-1], bool)
    try:
        raster = read_raster(file)
    except UnreadableImageError as error:
        raise CoreshiftError(f"{file}: {error}") from None
    values = raster.values.max(2) if raster.values.ndim == 3 else raster.values
    is_class_map = len(np.unique(values)) <= MOST_CLASSES and not raster.encoding
    mask = values > (0 if is_class_map else values.max() / 2)
    return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
