"""The report's plots."""

import base64
import csv
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coreshift.trainer.evaluation.metrics import roc_curve
from coreshift.trainer.report.results import RunResult

COLOURS = {
    "standard normal": "#0072b2",
    "standard novel": "#d55e00",
    "shifted normal": "#56b4e9",
    "shifted novel": "#e69f00",
}


def run_figure(run: RunResult) -> str:
    """ROC curves, score histograms, the embedding and the loss, as a base64 PNG."""
    losses = []
    if (run.folder / "loss.csv").exists():
        losses = list(csv.DictReader((run.folder / "loss.csv").read_text().splitlines()))
    panels = [_histograms, _embedding]
    if any(scored.novel.any() for scored in run.sets.values()):
        panels.insert(0, _roc)
    figure = Figure((13, 3.2), layout="constrained")
    axes = figure.subplots(1, len(panels) + bool(losses))
    for panel, plot in zip(panels, axes, strict=False):
        panel(plot, run)
    if losses:
        axes[-1].plot([float(row["epoch"]) for row in losses], [float(row["loss"]) for row in losses], ".-")
        axes[-1].set(title="Training loss", xlabel="epoch")
    for plot in axes:
        plot.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _roc(plot: Axes, run: RunResult) -> None:
    for name, scored in run.sets.items():
        if scored.novel.any():
            plot.plot(*roc_curve(scored.scores, scored.novel), label=name.replace("$", r"\$"))
    plot.plot([0, 1], [0, 1], ":", color="gray")
    plot.set(title="ROC", xlabel="normal images flagged", ylabel="novel images caught")
    plot.legend(fontsize=8, loc="lower right")


def _histograms(plot: Axes, run: RunResult) -> None:
    parts = {
        f"{name} {kind}": scored.scores[side]
        for name, scored in run.sets.items()
        for kind, side in (("normal", ~scored.novel), ("novel", scored.novel))
        if f"{name} {kind}" in COLOURS and side.any()
    }
    edges = np.histogram_bin_edges(np.concatenate(list(parts.values())), 30)
    for label, scores in parts.items():
        plot.stairs(np.histogram(scores, edges)[0] / len(scores), edges, color=COLOURS[label], label=label)
    if run.details["threshold"] is not None:
        plot.axvline(run.details["threshold"], color="black", linestyle="--", linewidth=1, label="threshold")
    plot.set(title="Scores", xlabel="score", ylabel="share of images")
    plot.legend(fontsize=8)


def _embedding(plot: Axes, run: RunResult) -> None:
    for label, colour in COLOURS.items():
        points = np.array([point for kind, *point in run.details["embedding"] if kind == label]).reshape(-1, 2)
        plot.scatter(points[:, 0], points[:, 1], s=8, color=colour, alpha=0.7, linewidths=0)
    plot.set(title="Features (PCA), in the same colours", xticks=[], yticks=[])
