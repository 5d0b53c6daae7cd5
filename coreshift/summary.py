"""Metrics as text."""

from collections.abc import Mapping
from typing import Any

COLUMNS = {
    "auroc": "AUROC % [95% CI]",
    "aupr": "AUPR %",
    "fpr95": "FPR95 %",
    "false_alarm_rate": "false alarms %",
}


def percent(values: Mapping[str, float], name: str, interval: bool = False) -> str:
    if name not in values:
        return "-"
    text = f"{100 * values[name]:.1f}"
    if interval and f"{name}_low" in values:
        text += f" [{100 * values[f'{name}_low']:.1f}, {100 * values[f'{name}_high']:.1f}]"
    return text


def table(metrics: Mapping[str, Any]) -> str:
    rows = [["pair", "detector", "test set", *COLUMNS.values()]]
    rows += [
        [pair, detector, name, *(percent(values, column, column == "auroc") for column in COLUMNS)]
        for pair, detectors in metrics.items()
        for detector, sets in detectors.items()
        for name, values in sets.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
