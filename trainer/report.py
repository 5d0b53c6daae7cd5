"""The `report` stage: metrics.json, and one self-contained page."""

import base64
import json
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from coreshift.atomic import write_text
from coreshift.config.schema import read_yaml
from coreshift.summary import percent

from .figures import run_figure
from .results import Results, RunResult, measure

HERE = Path(__file__).parent
# Synthetic shifts that the detectors' own style views imitate, in whole or in part.
IMITATED = ("diagvib", "background", "brightness", "contrast", "saturate", "gaussian_blur", "defocus_blur")


def published() -> dict[str, dict[str, dict[str, float]]]:
    return read_yaml(HERE / "published.yaml")


def write_report(results: Results, resamples: int, folder: Path) -> None:
    metrics = measure(results, resamples)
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
        run_figure=run_figure,
        contact_sheet=_contact_sheet,
    )
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    write_text(folder / "report.html", page)


def _contact_sheet(run: RunResult) -> str | None:
    path = run.folder.with_name("contact_sheet.png")
    return base64.b64encode(path.read_bytes()).decode() if path.exists() else None
