"""The `report` stage: metrics.json, and one self-contained page."""

import base64
import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from PIL import Image

from coreshift.config.schema import read_yaml
from coreshift.storage.atomic import write_text
from coreshift.trainer.report.figures import run_figure
from coreshift.trainer.report.results import Metrics, Results, RunResult, measure
from coreshift.trainer.report.summary import percent, share_and_count

HERE = Path(__file__).parent
# Synthetic shifts that the detectors' own style views imitate, in whole or in part.
IMITATED = ("diagvib", "brightness", "contrast", "saturate", "gaussian_blur", "defocus_blur", "gaussian_noise")


def published() -> dict[str, dict[str, dict[str, float]]]:
    return read_yaml(HERE / "published.yaml")


def write_report(results: Results, resamples: int, folder: Path, with_summary: bool = False) -> None:
    """Write metrics.json and report.html, and on request the few figures that DVC's tables show."""
    metrics = measure(results, resamples)
    if with_summary:
        write_text(folder / "auroc.json", json.dumps(_headline(metrics), indent=1) + "\n")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        (HERE / "report.html").read_text(encoding="utf-8")
    )
    page = template.render(
        metrics=metrics,
        results=results,
        published=published(),
        resamples=resamples,
        imitated=IMITATED,
        percent=percent,
        share_and_count=share_and_count,
        run_figure=run_figure,
        contact_sheet=_contact_sheet,
    )
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    write_text(folder / "report.html", page)


def _headline(metrics: Metrics) -> dict[str, Any]:
    def aurocs(sets: dict[str, dict[str, float]]) -> dict[str, float]:
        return {
            name: round(sets[name]["auroc"], 3) for name in ("standard", "shifted") if "auroc" in sets.get(name, {})
        }

    return {pair: {name: aurocs(sets) for name, sets in detectors.items()} for pair, detectors in metrics.items()}


def _contact_sheet(run: RunResult) -> str | None:
    path = run.folder.with_name("contact_sheet.png")
    has_twins = path.exists() and Image.open(path).width > 1
    return base64.b64encode(path.read_bytes()).decode() if has_twins else None
