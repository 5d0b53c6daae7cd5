"""Score labelled sets with a model, and write all that the metrics and the report need of that run."""

import base64
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from coreshift.atomic import write_text
from coreshift.overlays import overlay
from coreshift.store import Pixels

from .detectors.base import Features, join, take
from .files import as_text, write_csv
from .heatmaps import heat_maps
from .metrics import roc_curve
from .model import Model

MISTAKES, EMBEDDED, THUMBNAIL = 3, 300, 128


@dataclass(frozen=True)
class TestSet:
    name: str
    model: Model
    paths: list[str]
    novel: list[bool]
    groups: list[str]
    features: Features
    images: Callable[[list[int]], Pixels]


def write_evaluation(model: Model, sets: Iterable[TestSet], facts: dict[str, Any], folder: Path) -> None:
    rows: list[tuple[object, ...]] = []
    curves: list[tuple[object, ...]] = []
    mistakes, shown, kinds = {}, [], []
    for test in sets:
        everything = torch.arange(len(test.paths))
        scores = torch.cat([test.model.scorer(take(test.features, part)) for part in everything.split(64)])
        columns = (
            map(as_text, test.paths),
            test.groups,
            test.novel,
            scores.tolist(),
            *test.model.verdicts(scores),
        )
        rows += [(test.name, *row) for row in zip(*columns, strict=True)]
        if any(test.novel):
            curves += [
                (test.name, *point) for point in zip(*roc_curve(scores.numpy(), np.array(test.novel)), strict=True)
            ]
        if test.name in ("standard", "shifted"):
            mistakes[test.name] = _worst_mistakes(test, scores)
            sample = everything[:: 1 + len(everything) // EMBEDDED]
            shown.append(take(test.features, sample))
            kinds += [f"{test.name} {'novel' if test.novel[row] else 'normal'}" for row in sample]
    write_csv(folder / "scores.csv", ["set", "path", "group", "is_novel", "score", "p_value", "flagged"], rows)
    write_csv(folder / "roc.csv", ["set", "fpr", "tpr"], curves)
    points = _project(join(shown)).tolist() if shown else []
    details = {
        "card": model.card.model_dump(mode="json"),
        "threshold": model.threshold,
        "calibration_images": len(model.calibration),
        "mistakes": mistakes,
        "embedding": [[kind, *point] for kind, point in zip(kinds, points, strict=True)],
    }
    write_text(folder / "run.json", json.dumps(details | facts))


def _worst_mistakes(test: TestSet, scores: Tensor) -> list[dict[str, Any]]:
    """The normal images that score highest and the novel ones that score lowest, one for each group."""
    ascending = scores.argsort(stable=True).tolist()
    rows = []
    for novel, order in ((False, ascending[::-1]), (True, ascending)):
        by_group: dict[str, int] = {}
        for row in (row for row in order if test.novel[row] == novel):
            by_group.setdefault(test.groups[row], row)
        rows += list(by_group.values())[:MISTAKES]
    images = test.images(rows)
    return [
        {
            "path": test.paths[row],
            "novel": test.novel[row],
            "score": float(scores[row]),
            "picture": _picture(image, heat),
        }
        for row, image, heat in zip(
            rows, images, heat_maps(test.model, images, take(test.features, torch.tensor(rows))), strict=True
        )
    ]


def _picture(pixels: Pixels, heat: Any) -> str:
    image = Image.fromarray(pixels).resize((THUMBNAIL, THUMBNAIL))
    buffer = io.BytesIO()
    Image.fromarray(np.vstack([np.asarray(image), np.asarray(overlay(image, heat))])).save(buffer, "JPEG", quality=88)
    return base64.b64encode(buffer.getvalue()).decode()


def _project(features: Features) -> Tensor:
    """The first two principal components of the image-level features, each kind given the same say."""
    blocks = [(rows - rows.mean(0)).float() for rows in features.values() if rows.ndim == 2 and rows.shape[1] > 3]
    points = torch.cat([block / (block.norm() + 1e-9) for block in blocks], 1)
    left, sizes, _ = torch.linalg.svd(points, full_matrices=False)
    projected: Tensor = torch.nn.functional.pad(left * sizes, (0, 2))[:, :2]
    return projected
