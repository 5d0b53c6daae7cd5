"""Divide images by the hashes of their groups, so that adding images moves none of the others."""

from collections import Counter
from collections.abc import Sequence

from coreshift.pipeline.pairs.catalogue import Entry
from coreshift.storage.hashing import uniform


def ranked(entries: Sequence[Entry], *salt: object) -> list[tuple[float, str, int]]:
    """(draw, group, size) for each group, in the order of the draws."""
    sizes = Counter(entry.group for entry in entries)
    return sorted((uniform(*salt, group), group, size) for group, size in sizes.items())


def first_groups(entries: Sequence[Entry], count: int, *salt: object) -> set[str]:
    """Whole groups in hash order, up to `count` images."""
    chosen = set()
    for _, group, size in ranked(entries, *salt):
        if size <= count:
            chosen.add(group)
            count -= size
    return chosen


def training_groups(normal: Sequence[Entry], share: float, exact: bool, seed: int) -> set[str]:
    if exact:
        return first_groups(normal, round(share * len(normal)), seed, "split")
    draws = ranked(normal, seed, "split")
    count = max(1, sum(draw < share for draw, _, _ in draws))
    if share < 1 and count > 1:
        count = min(count, len(draws) - 1)  # a handful of patients must not all land on one side
    return {group for _, group, _ in draws[:count]}


def calibration_groups(train: Sequence[Entry], share: float, at_least: int, seed: int) -> set[str]:
    """Hold out `share`, and more until `at_least` distinct images are held. Never more than half the groups."""
    draws = ranked(train, seed, "calibration")
    distinct = Counter(group for group, _ in {(entry.group, entry.copies) for entry in train})
    chosen, held = set(), 0
    for draw, group, _ in draws[: len(draws) // 2]:
        if draw < share or held < at_least:
            chosen.add(group)
            held += distinct[group]
    return chosen
