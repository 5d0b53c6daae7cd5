"""`predict` on files: the table, and on request overlays, masks, the review page and a summary."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TextIO

from coreshift.app.pictures import Masks, Overlays
from coreshift.app.review import ReviewPage
from coreshift.errors import CoreshiftError, bullets
from coreshift.images.inputs import Named, named_images
from coreshift.progress import with_progress
from coreshift.storage.csv_files import as_text, header_pattern, printable, write_rows
from coreshift.storage.outputs import check_replaceable, check_suffix, replacing_output
from coreshift.trainer.calibration.drift import Drift
from coreshift.trainer.inference.prediction import DriftMonitor, predict
from coreshift.trainer.model import Model

HEADER = ("path", "score", "p_value", "novel")
STANDARD_OUTPUT = Path("-")
SUMMARY_SIGNATURE = rb'\{\s*"scored": \d+,\s*"flagged"'


@dataclass(frozen=True)
class Outputs:
    out: Path | None = None
    heatmaps: Path | None = None
    masks: Path | None = None
    review: Path | None = None
    summary: Path | None = None


@dataclass
class Summary:
    """What a run of `predict` found. `flagged` is None if the model has no threshold."""

    scored: int = 0
    flagged: int | None = 0
    drift: Drift | None = None
    unreadable: list[str] = field(default_factory=list)  # inputs that have no row, each with the cause
    unwritten: list[str] = field(default_factory=list)  # overlays and masks, likewise

    def __str__(self) -> str:
        if self.flagged is None:
            return f"Scored {self.scored} image(s). The model has too few calibration images to flag any."
        return f"Flagged {self.flagged} of {self.scored} image(s) as novel." + (f"\n{self.drift}" if self.drift else "")

    def raise_for_failures(self) -> None:
        problems = []
        if self.unreadable:
            problems.append(
                f"{len(self.unreadable)} input(s) could not be read, and have no row:{bullets(self.unreadable)}"
            )
        if self.unwritten:
            problems.append(f"{len(self.unwritten)} picture(s) could not be written:{bullets(self.unwritten)}")
        if problems:
            raise CoreshiftError("\n".join(problems))


def predict_files(model: Model, paths: Sequence[Path], outputs: Outputs) -> Summary:
    """Check the outputs, score every image under `paths`, and write the outputs."""
    _check(outputs)
    summary = Summary(flagged=None if model.threshold is None else 0)
    inputs = _list(paths, summary.unreadable)
    files = [Path(name) for name, _ in inputs]
    overlays = Overlays(model, outputs.heatmaps, paths, files) if outputs.heatmaps else None
    masks = Masks(model, outputs.masks, paths, files) if outputs.masks else None
    review = ReviewPage(model, outputs.review) if outputs.review else None
    monitor = DriftMonitor(model)

    def rows() -> Iterator[tuple[object, ...]]:
        results = predict(model, with_progress(inputs, "predict"), summary.unreadable, bool(overlays or masks))
        for image, result in monitor.watch(results):
            summary.scored += 1
            if summary.flagged is not None:
                summary.flagged += bool(result.novel)
            for pictures in filter(None, (overlays, masks)):
                summary.unwritten += pictures.write(result)
            if review:
                review.add(image, result)
            yield as_text(result.path), result.score, result.p_value, result.novel
        if not summary.scored:
            raise CoreshiftError(f"No image could be read, so nothing was written:{bullets(summary.unreadable)}")

    _write_table(outputs.out, rows())
    summary.drift = monitor.verdict()
    if masks:
        masks.write_boxes()
    if review:
        review.write(summary.drift)
    if outputs.summary:
        with _text_file(outputs.summary) as file:
            json.dump(asdict(summary) | {"unreadable": list(map(printable, summary.unreadable))}, file, indent=1)
    return summary


def _check(outputs: Outputs) -> None:
    if not any(vars(outputs).values()):
        raise CoreshiftError("Name an output: --out FILE.csv, or --out - for standard output.")
    if outputs.out and outputs.out != STANDARD_OUTPUT:
        check_suffix(outputs.out, ".csv", "--out")
        check_replaceable(outputs.out, header_pattern(HEADER), "a table of scores")
    if outputs.summary:
        check_suffix(outputs.summary, ".json", "--summary")
        check_replaceable(outputs.summary, SUMMARY_SIGNATURE, "a summary")
    if outputs.heatmaps and outputs.masks and outputs.heatmaps.resolve() == outputs.masks.resolve():
        raise CoreshiftError("--heatmaps and --masks would write the same files. Give two folders.")


def _list(paths: Sequence[Path], unreadable: list[str]) -> list[Named]:
    inputs: list[Named] = []
    for path in paths:
        try:
            inputs += named_images(path)
        except (CoreshiftError, OSError) as error:
            unreadable.append(str(error))
    return inputs


def _write_table(out: Path | None, rows: Iterable[Iterable[object]]) -> None:
    if out is None:
        for _ in rows:
            pass
    elif out == STANDARD_OUTPUT:
        write_rows(sys.stdout, HEADER, rows)
    else:
        with _text_file(out) as file:
            write_rows(file, HEADER, rows)


@contextmanager
def _text_file(path: Path) -> Iterator[TextIO]:
    with replacing_output(path) as new, new.open("w", encoding="utf-8", newline="") as file:
        yield file
