"""Ranking metrics, with novel as the positive class, and their bootstrap intervals."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Scored:
    """One seed's verdicts on one test set."""

    scores: Array
    novel: Array
    groups: Sequence[Hashable]
    flagged: Array | None


def counts_above(scores: Array, novel: Array, weights: Array) -> tuple[Array, Array]:
    """Novel and normal weight at or above each distinct score, from none to all: (resamples, thresholds)."""
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    caught, alarms = (
        np.pad((weights * side)[:, order].cumsum(1)[:, last_of_tie], ((0, 0), (1, 0))) for side in (novel, ~novel)
    )
    return caught, alarms


def roc_curve(scores: Array, novel: Array) -> tuple[Array, Array]:
    """The shares of normal and of novel images at or above each distinct score."""
    caught, alarms = counts_above(scores, novel, np.ones((1, len(scores))))
    return alarms[0] / alarms.max(), caught[0] / caught.max()


def weighted_metrics(scored: Scored, weights: Array) -> dict[str, Array]:
    """Each metric under each row of `weights`."""
    novel = scored.novel
    metrics: dict[str, Any] = {}
    if novel.any():
        caught, alarms = counts_above(scored.scores, novel, weights)
        tpr, fpr = caught / caught[:, -1:], alarms / alarms[:, -1:]
        metrics["auroc"] = np.trapezoid(tpr, fpr)
        metrics["aupr"] = (np.diff(tpr) * (caught / np.maximum(caught + alarms, 1))[:, 1:]).sum(1)
        # CTS: normals flagged when 95% of the novel are caught. CVT: novel missed when 95% of normals are kept.
        metrics["fpr95"] = np.where(tpr >= 0.95, fpr, 1).min(1)
        metrics["fpr95_cvt"] = 1 - np.where(fpr <= 0.05, tpr, 0).max(1)
    if scored.flagged is not None:
        for name, side in (("false_alarm_rate", ~novel), ("detection_rate", novel)):
            if side.any():
                metrics[name] = weights @ (scored.flagged & side) / (weights @ side)
    return metrics


def summarise(seeds: Sequence[Scored], resamples: int) -> dict[str, float]:
    """Each metric's mean over seeds, the 95% interval of that mean, and its deviation across seeds.

    Copies and patients are resampled as wholes, so that they do not pass for independent evidence.
    """
    points = [weighted_metrics(seed, np.ones((1, len(seed.scores)))) for seed in seeds]
    draws: list[list[dict[str, Array]]] = [
        [weighted_metrics(seed, weights) for seed, weights in zip(seeds, chunk, strict=True)]
        for chunk in _resample(seeds, resamples)
    ]
    summary: dict[str, float] = {"normal": int((~seeds[0].novel).sum()), "novel": int(seeds[0].novel.sum())}
    for name in (name for name in points[0] if all(name in point for point in points)):
        values = [point[name][0] for point in points]
        means = np.concatenate([np.mean([seed[name] for seed in chunk], 0) for chunk in draws])
        low, high = np.nanquantile(means, [0.025, 0.975])
        summary |= {name: float(np.mean(values)), f"{name}_low": float(low), f"{name}_high": float(high)}
        if len(seeds) > 1:
            summary[f"{name}_std"] = float(np.std(values, ddof=1))
    return summary


def _resample(seeds: Sequence[Scored], resamples: int) -> Iterator[list[Array]]:
    """Yield each seed's row weights for some resamples. Groups are drawn within their kind: normal, novel, both."""
    kinds: dict[Hashable, int] = {}
    for seed in seeds:
        for group, novel in zip(seed.groups, seed.novel, strict=True):
            kinds[group] = kinds.get(group, 0) | (2 if novel else 1)
    numbers, strata = {group: number for number, group in enumerate(kinds)}, np.array(list(kinds.values()))
    columns = [np.array([numbers[group] for group in seed.groups]) for seed in seeds]
    random = np.random.default_rng(0)
    for chunk in np.array_split(np.arange(resamples), max(1, resamples // 50)):
        weights = np.empty((len(chunk), len(strata)))
        for stratum in np.unique(strata):
            size = int((strata == stratum).sum())
            weights[:, strata == stratum] = random.multinomial(size, np.full(size, 1 / size), len(chunk))
        yield [weights[:, column] for column in columns]
