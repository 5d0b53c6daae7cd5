"""`coreshift predict` and `coreshift evaluate`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from coreshift.errors import CoreshiftError, bullets
from coreshift.images import decode
from coreshift.inputs import named_images
from coreshift.progress import progress_bar
from coreshift.summary import table

from .calibration import has_drifted
from .files import as_text, write_csv
from .heatmaps import Overlays, heat_maps
from .model import Model
from .prediction import Named, stream, survey

OUTPUTS = ("report.html", "metrics.json", "scores.csv", "roc.csv")


def predict(model: Model, paths: Sequence[Path], out: Path, heatmaps: Path | None) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise CoreshiftError(f"--out names the table to write. Give a file that ends in .csv, not {out}.")
    unreadable: list[str] = []
    count, flagged, p_sum = 0, 0, 0.0

    def inputs() -> Iterator[Named]:
        for path in paths:
            try:
                yield from named_images(path)
            except (CoreshiftError, OSError) as error:
                unreadable.append(str(error))

    def rows() -> Iterator[tuple[object, ...]]:
        nonlocal count, flagged, p_sum
        with progress_bar("predict", sum(1 for _ in inputs()), "image") as progress:
            unreadable.clear()
            for batch in stream(model, inputs(), unreadable):
                scores = model.scorer(batch.features)
                p_values, flags = model.verdicts(scores)
                if overlays:
                    for name, heat in zip(batch.names, heat_maps(model, batch.images, batch.features), strict=True):
                        overlays.write(Path(name), heat)
                count += len(scores)
                flagged += sum(map(bool, flags))
                p_sum += sum(filter(None, p_values))
                progress.update(len(scores))
                yield from zip(map(as_text, batch.names), scores.tolist(), p_values, flags, strict=True)
        if not count:
            raise CoreshiftError(f"No image could be read, so {out} was not written:{bullets(unreadable)}")

    overlays = Overlays(heatmaps, paths, model.card.preprocessing) if heatmaps else None
    write_csv(out, ["path", "score", "p_value", "novel"], rows())
    if model.threshold is None:
        print(f"Scored {count} image(s) into {out}. {model.no_threshold}")
    else:
        print(f"Flagged {flagged} of {count} image(s) as novel. The scores are in {out}.")
        if has_drifted(p_sum / count, count, len(model.calibration)):
            print(
                "Drift: this batch as a whole scores higher than normal images should. If most of it is normal, "
                "the style has shifted, and the flags overstate novelty. Run `coreshift adapt` on normal images "
                "from this site."
            )
    if unreadable:
        raise CoreshiftError(f"{len(unreadable)} input(s) could not be read, and have no row:{bullets(unreadable)}")


def evaluate(model: Model, normal: Path, novel: Path, out: Path, resamples: int) -> None:
    from .evaluation import TestSet, write_evaluation
    from .report import write_report
    from .results import read_run

    normal_images, novel_images = list(named_images(normal)), list(named_images(novel))
    if {Path(name).resolve() for name, _ in normal_images} & {Path(name).resolve() for name, _ in novel_images}:
        raise CoreshiftError(f"{normal} and {novel} share files. Give two separate folders.")
    if not (out / "run.json").exists() and (taken := [name for name in OUTPUTS if (out / name).exists()]):
        raise CoreshiftError(f"{out} already holds {', '.join(taken)} from something else. Choose another --out.")
    inputs = normal_images + novel_images
    features, groups, pixels = survey(model, inputs)
    test = TestSet(
        "standard",
        model,
        [name for name, _ in inputs],
        [False] * len(normal_images) + [True] * len(novel_images),
        [f"g{group}" for group in groups],
        features,
        lambda rows: np.stack([decode(inputs[row][1], model.card.preprocessing) for row in rows]),
    )
    write_evaluation(model, [test], {"test_data": pixels}, out)
    write_report({"evaluation": {model.card.detector: [read_run(out)]}}, resamples, out)
    print(table(json.loads((out / "metrics.json").read_bytes())))
    print(f"\nThe report is {out / 'report.html'}; metrics.json and scores.csv lie beside it.")
