"""Metrics as text."""

from collections.abc import Mapping
from typing import Any

from coreshift.trainer.evaluation.metrics import FLAG_RATES

HEADER = ["pair", "detector", "test set", "AUROC % [95% CI]", "AUPR %", "FPR95 %", "false alarms %", "caught %"]


def percent(values: Mapping[str, float], name: str, interval: bool = False) -> str:
    if name not in values:
        return "-"
    text = f"{100 * values[name]:.1f}"
    if interval and f"{name}_low" in values:
        text += f" [{100 * values[f'{name}_low']:.1f}, {100 * values[f'{name}_high']:.1f}]"
    return text


def share_and_count(values: Mapping[str, float], rate: str) -> str:
    """A rate of flags with its counts, such as `5.0 (4/80)`. A count is a mean over seeds."""
    count, of_novel = FLAG_RATES[rate]
    if count not in values:
        return percent(values, rate)
    return f"{percent(values, rate)} ({round(values[count], 1):g}/{values['novel' if of_novel else 'normal']})"


def table(metrics: Mapping[str, Any]) -> str:
    """The metrics as aligned columns, with any pixel metrics below."""
    rows, notes = [HEADER], []
    for pair, detectors in metrics.items():
        for detector, sets in detectors.items():
            for name, values in sets.items():
                ranking = [percent(values, "auroc", interval=True), percent(values, "aupr"), percent(values, "fpr95")]
                rows.append([pair, detector, name, *ranking, *(share_and_count(values, rate) for rate in FLAG_RATES)])
                if "aupro" in values:
                    notes.append(f"\nPixel AUROC {percent(values, 'pixel_auroc')}%, AUPRO {percent(values, 'aupro')}%")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([*("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows), *notes])
