"""Ranking metrics, with novel as the positive class, and their bootstrap intervals."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

INTERVAL = (0.025, 0.975)
RESAMPLED_TOGETHER, MOST_WEIGHTS = 50, 2**18  # fewer resamples at once of a large set, so that memory stays flat
# Each rate, with the name of its count and whether it is of the novel images.
FLAG_RATES = {"false_alarm_rate": ("false_alarms", False), "detection_rate": ("caught", True)}


@dataclass(frozen=True)
class Scored:
    """One seed's verdicts on one test set."""

    scores: Array
    novel: Array
    groups: Sequence[Hashable]
    flagged: Array | None
    paths: Sequence[str] = ()

    def flagged_count(self, novel: bool) -> int:
        return int(np.sum(self.flagged, where=self.novel == novel))  # type: ignore[arg-type]

    def group_count(self, novel: bool) -> int:
        return len({group for group, is_novel in zip(self.groups, self.novel, strict=True) if is_novel == novel})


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
        for name, (_, of_novel) in FLAG_RATES.items():
            if (side := novel == of_novel).any():
                metrics[name] = weights @ (scored.flagged & side) / (weights @ side)
    return metrics


def summarise(seeds: Sequence[Scored], resamples: int) -> dict[str, float]:
    """Each metric's mean over seeds, the 95% interval of that mean, and its deviation across seeds.

    Copies and patients are resampled as wholes, so that they do not pass for independent evidence.
    """
    points = [_unweighted_metrics(seed) for seed in seeds]
    draws = [list(map(weighted_metrics, seeds, chunk, strict=True)) for chunk in _resample(seeds, resamples)]
    summary: dict[str, float] = {"normal": int((~seeds[0].novel).sum()), "novel": int(seeds[0].novel.sum())}
    for name in (name for name in points[0] if all(name in point for point in points)):
        values = [point[name] for point in points]
        means = np.concatenate([np.mean([seed[name] for seed in chunk], 0) for chunk in draws])
        low, high = np.nanquantile(means, INTERVAL)
        if name in FLAG_RATES:
            count_name, novel = FLAG_RATES[name]
            summary[count_name] = float(np.mean([seed.flagged_count(novel) for seed in seeds]))
            low, high = _exact_at_the_ends(float(np.mean(values)), seeds[0].group_count(novel)) or (low, high)
        summary |= {name: float(np.mean(values)), f"{name}_low": float(low), f"{name}_high": float(high)}
        if len(seeds) > 1:
            summary[f"{name}_std"] = float(np.std(values, ddof=1))
    return summary


def auroc_difference(first: Sequence[Scored], second: Sequence[Scored], resamples: int) -> tuple[float, float, float]:
    """The first detector's mean AUROC less the second's, and its 95% interval when both get the same resamples."""
    both = [*first, *second]

    def difference(aurocs: Sequence[Any]) -> Any:
        return np.mean(aurocs[: len(first)], 0) - np.mean(aurocs[len(first) :], 0)

    draws = [
        difference([metrics["auroc"] for metrics in map(weighted_metrics, both, chunk, strict=True)])
        for chunk in _resample(both, resamples)
    ]
    low, high = np.nanquantile(np.concatenate(draws), INTERVAL)
    return float(difference([_unweighted_metrics(seed)["auroc"] for seed in both])), float(low), float(high)


def _unweighted_metrics(scored: Scored) -> dict[str, float]:
    return {name: values[0] for name, values in weighted_metrics(scored, np.ones((1, len(scored.scores)))).items()}


def _exact_at_the_ends(rate: float, count: int) -> tuple[float, float] | None:
    """Resampling gives no width to a count of none or of all. Clopper and Pearson's interval does."""
    edge = INTERVAL[0] ** (1 / count)
    return {0: (0.0, 1 - edge), 1: (edge, 1.0)}.get(rate)  # type: ignore[call-overload, no-any-return]


def _resample(seeds: Sequence[Scored], resamples: int) -> Iterator[list[Array]]:
    """Yield each seed's row weights for some resamples. Groups are drawn within their kind: normal, novel, both."""
    kinds: dict[Hashable, int] = {}
    for seed in seeds:
        for group, novel in zip(seed.groups, seed.novel, strict=True):
            kinds[group] = kinds.get(group, 0) | (2 if novel else 1)
    numbers, strata = {group: number for number, group in enumerate(kinds)}, np.array(list(kinds.values()))
    columns = [np.array([numbers[group] for group in seed.groups]) for seed in seeds]
    random = np.random.default_rng(0)
    together = max(1, min(RESAMPLED_TOGETHER, MOST_WEIGHTS // len(columns[0])))
    for chunk in np.array_split(np.arange(resamples), max(1, resamples // together)):
        weights = np.empty((len(chunk), len(strata)))
        for stratum in np.unique(strata):
            size = int((strata == stratum).sum())
            weights[:, strata == stratum] = random.multinomial(size, np.full(size, 1 / size), len(chunk))
        yield [weights[:, column] for column in columns]
