"""Score labelled sets as streams, and write all that the metrics and the report need of that run."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from coreshift.images.overlays import overlay
from coreshift.storage.atomic import write_text
from coreshift.storage.csv_files import as_text, printable, write_csv
from coreshift.trainer.calibration.reference import SCORED_TOGETHER
from coreshift.trainer.detectors.base.features import embedding
from coreshift.trainer.embedding.encode import Embedded, in_batches
from coreshift.trainer.evaluation.metrics import roc_curve
from coreshift.trainer.inference.prediction import strangest_tile
from coreshift.trainer.memory import thumbnail
from coreshift.trainer.model import Model

SCORES_HEADER = ("set", "path", "group", "is_novel", "score", "p_value", "flagged")
ROC_HEADER = ("set", "fpr", "tpr")
PICTURED_SETS = ("standard", "shifted")
MISTAKES = 3  # of each kind
PLOTTED_POINTS = 300
PICTURE_SIDE = 128


@dataclass(frozen=True)
class TestSet:
    name: str
    model: Model
    images: Iterable[tuple[Embedded, bool]]  # each with whether it is novel


class Row(NamedTuple):
    path: str
    group: str
    novel: bool
    score: float


@dataclass
class Examples:
    """The few images of a set that the report shows: its worst mistakes, and an even sample of embeddings."""

    worst: dict[bool, dict[str, tuple[float, Embedded]]] = field(default_factory=lambda: {False: {}, True: {}})
    points: list[tuple[bool, Tensor]] = field(default_factory=list)
    stride: int = 1

    def add(self, index: int, image: Embedded, row: Row) -> None:
        # The normal images that score highest and the novel ones that score lowest, one for each group.
        worst, badness = self.worst[row.novel], -row.score if row.novel else row.score
        if row.group not in worst or badness > worst[row.group][0]:
            worst[row.group] = badness, image
        if len(worst) > MISTAKES:
            del worst[min(worst, key=lambda group: worst[group][0])]
        if index % self.stride == 0:
            self.points.append((row.novel, embedding(image.features)[0].clone()))
        if len(self.points) > PLOTTED_POINTS:
            self.points, self.stride = self.points[::2], 2 * self.stride


def score_set(test: TestSet, examples: Examples | None = None) -> list[Row]:
    rows: list[Row] = []
    for batch in in_batches(test.images, lambda labelled: len(labelled[0].tiles), SCORED_TOGETHER):
        scores = test.model.scores([image for image, _ in batch])
        for (image, novel), score in zip(batch, scores.tolist(), strict=True):
            rows.append(Row(image.name, image.group, novel, score))
            if examples:
                examples.add(len(rows) - 1, image, rows[-1])
    return rows


def write_evaluation(model: Model, sets: Iterable[TestSet], facts: dict[str, Any], folder: Path) -> None:
    """Write scores.csv, roc.csv and run.json."""
    table: list[tuple[object, ...]] = []
    curves: list[tuple[object, ...]] = []
    mistakes, kinds, points = {}, [], []
    for test in sets:
        examples = Examples() if test.name in PICTURED_SETS else None
        rows = score_set(test, examples)
        scores, novel = torch.tensor([row.score for row in rows]), np.array([row.novel for row in rows])
        for row, *verdict in zip(rows, *test.model.verdicts(scores), strict=True):
            table.append((test.name, as_text(row.path), *row[1:], *verdict))
        if novel.any():
            curves += [(test.name, *point) for point in zip(*roc_curve(scores.numpy(), novel), strict=True)]
        if examples:
            mistakes[test.name] = _mistakes(test.model, examples, scores[~novel])
            kinds += [f"{test.name} {'novel' if is_novel else 'normal'}" for is_novel, _ in examples.points]
            points += [point for _, point in examples.points]
    write_csv(folder / "scores.csv", SCORES_HEADER, table)
    write_csv(folder / "roc.csv", ROC_HEADER, curves)
    projected = _project(torch.stack(points)).tolist() if points else []
    details = {
        "card": model.card.model_dump(mode="json"),
        "threshold": model.threshold,
        "calibration_images": len(model.calibration),
        "mistakes": mistakes,
        "embedding": [[kind, *point] for kind, point in zip(kinds, projected, strict=True)],
    }
    write_text(folder / "run.json", json.dumps(details | facts))


def _mistakes(model: Model, examples: Examples, normal_scores: Tensor) -> list[dict[str, Any]]:
    """Those of the worst images that are on the wrong side. Without a threshold, that is the rate's on this set."""
    limit = model.threshold
    if limit is None:
        limit = float(normal_scores.quantile(1 - model.card.false_alarm_rate))
    shown = []
    for novel, worst in examples.worst.items():
        for badness, image in sorted(worst.values(), key=lambda entry: -entry[0]):
            score = -badness if novel else badness
            if (score > limit) != novel:
                picture = _picture(model, image, score)
                shown.append({"path": printable(image.name), "novel": novel, "score": score, "picture": picture})
    return shown


def _picture(model: Model, image: Embedded, score: float) -> str:
    """The image's strangest tile above its overlay, as a base64 JPEG."""
    index, heat = strangest_tile(model, image, score, PICTURE_SIDE)
    tile = Image.fromarray(image.tiles[index]).resize((PICTURE_SIDE, PICTURE_SIDE))
    both = Image.fromarray(np.vstack([np.asarray(tile), np.asarray(overlay(tile, heat))]))
    return base64.b64encode(thumbnail(both, 2 * PICTURE_SIDE)).decode()


def _project(points: Tensor) -> Tensor:
    """The first two principal components."""
    left, sizes, _ = torch.linalg.svd(points - points.mean(0), full_matrices=False)
    projected: Tensor = torch.nn.functional.pad(left * sizes, (0, 2))[:, :2]
    return projected
