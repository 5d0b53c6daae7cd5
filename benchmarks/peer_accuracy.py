"""Measure `core` and anomalib's detectors on the same files, for docs/results.md. All run at their defaults."""

import shutil
from itertools import product
from pathlib import Path
from statistics import fmean

import development
import scratch
from development import KINDS, TESTS
from doc_tables import both, update_table
from peer_runs import SCRIPTS, peers_python
from PIL import Image
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store
from coreshift.storage.tables import read_rows

PEERS = ("PatchCore", "AnomalyDINO")
IMAGES = 20  # for training, and of each kind in each test set; the peers are too slow for whole sets
FOLDER = Path("data/samples")


def export(store: Store, name: str, novel: bool, prefix: Path, is_synthetic: bool) -> None:
    """Copy the first distinct images. Rows lie in hash order, so those are a sample."""
    rows, first_rows = store[name], dict[str, int]()
    for row, (copies, is_novel) in enumerate(zip(rows.columns["copies"], rows.columns["novel"], strict=True)):
        if is_novel == novel:
            first_rows.setdefault(copies, row)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(list(first_rows.values())[:IMAGES]):
        if is_synthetic:  # such images exist only in the store
            Image.fromarray(rows.take([row])[0]).save(f"{prefix}-{number}.png")
        else:
            shutil.copyfile(path := Path(rows.columns["path"][row]), f"{prefix}-{number}{path.suffix}")


def export_samples() -> None:
    scratch.empty(FOLDER.name)
    for pair in KINDS:
        train, test = (Store(Layout(pair).store(name)) for name in ("train", "test"))
        is_synthetic = bool(test.attributes["shift"])
        export(train, "train", False, FOLDER / pair / "normal" / "train", is_synthetic)
        for name in TESTS:
            for novel in (False, True):
                export(test, name, novel, FOLDER / pair / "images" / f"{name}-{novel}", is_synthetic)


def aurocs(table: Path) -> list[float]:
    """Standard and shifted. A file's name says its set, and whether it is novel."""
    rows = read_rows(table, ("path", "score")).values()
    scored = [(*Path(row["path"]).name.split("-")[:2], float(row["score"])) for row in rows]
    return [
        roc_auc_score(*zip(*((kind == "True", score) for name, kind, score in scored if name == test), strict=True))
        for test in TESTS
    ]


def score_with_core() -> None:
    for pair, kind in KINDS.items():
        for name, looking_for in (("core", "anything"), ("told", kind)):
            detector = Detector().set_params(looking_for=looking_for).fit(FOLDER / pair / "normal")
            detector.predict_files(FOLDER / pair / "images", out=FOLDER / pair / f"{name}.csv")


def write_table() -> None:
    measured = {pair: [aurocs(FOLDER / pair / f"{name}.csv") for name in ("core", "told", *PEERS)] for pair in KINDS}
    means = [list(map(fmean, zip(*column, strict=True))) for column in zip(*measured.values(), strict=True)]
    rows = [[name, *(both(*cell) for cell in cells)] for name, cells in (measured | {"**Mean**": means}).items()]
    update_table("results.md", "peers", ["Pair", "`core`", "`core`, told the kind", *PEERS], rows, keys=1)


def main() -> None:
    scratch.enter(scratch.parser(__doc__, "speed"), [])
    development.configure()
    for pair in KINDS:
        scratch.stages(pair, "segment", "pair")
    export_samples()
    for name, pair in product(PEERS, KINDS):
        scratch.run(peers_python(), SCRIPTS / "with_anomalib.py", "sample", name, FOLDER.resolve() / pair, "cpu")
    score_with_core()
    write_table()


if __name__ == "__main__":
    main()
