"""The AUROC of `core` and of anomalib's detectors, each fitted on the same folder and run on the same files."""

import csv
from collections.abc import Iterator
from pathlib import Path

import workshop
from coreshift.trainer.calibration import distinct
from pages import Row, auroc_row
from PIL import Image
from races import Races
from sklearn.metrics import roc_auc_score

from coreshift.layout import Layout
from coreshift.store import RowSet, Store

PAIRS = ("wbc", "brain", "digits", "bottle", "pacs_dog", "pacs_house")
PEERS = ("PatchCore, 1% coreset", "AnomalyDINO")
TESTS = ("standard", "shifted")
TRAINING, EACH_KIND = 30, 25  # images; the peers are too slow for whole sets


def export(images: RowSet, novel: bool, count: int, prefix: Path) -> None:
    """Rows lie in hash order, so the first are a sample."""
    rows = [row for row in distinct(images.columns["copies"]).tolist() if images.columns["novel"][row] == novel]
    for number, image in enumerate(images.take(rows[:count])):
        Image.fromarray(image).save(f"{prefix}-{number}.png")


def aurocs() -> list[float]:
    scores = csv.DictReader(Path("data/scores.csv").read_text().splitlines())
    rows = [(*Path(row["path"]).name.split("-")[:2], float(row["score"])) for row in scores]
    return [
        roc_auc_score(*zip(*((kind == "True", score) for name, kind, score in rows if name == test), strict=True))
        for test in TESTS
    ]


def compare_accuracy(races: Races) -> Iterator[Row]:
    workshop.configure({"compute.device": races.device})
    measured: dict[str, list[list[float]]] = {name: [] for name in ("`core`", *PEERS)}
    for pair in PAIRS:
        workshop.stages(pair, "segment", "pair")
        normal, unseen, layout = workshop.empty("normal"), workshop.empty("images"), Layout(pair)
        export(Store(layout.store("train"))["train"], False, TRAINING, normal / "train")
        for test in TESTS:
            for novel in (False, True):
                export(Store(layout.store("test"))[test], novel, EACH_KIND, unseen / f"{test}-{novel}")
        races.fit_ours(normal)
        races.predict_ours(unseen)
        measured["`core`"].append(aurocs())
        for name in PEERS:
            races.fit_peer(name, normal)
            races.predict_peer(name, unseen)
            measured[name].append(aurocs())
    yield ["Detector", *PAIRS, "Mean"]
    yield from (auroc_row(name, pairs) for name, pairs in measured.items())
