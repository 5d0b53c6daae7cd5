"""Time several ways of doing one piece of work, by turns."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

RUNS = 3
LONG_SECONDS = 120  # work that takes longer is timed once


class Timing(NamedTuple):
    seconds: float  # the median
    runs: int

    def __str__(self) -> str:
        text = f"{self.seconds:.1f} s" if self.seconds >= 1 else f"{1000 * self.seconds:.0f} ms"
        return text if self.runs > 1 else f"{text}, once"


class Compared(NamedTuple):
    work: str
    peer: str
    ours: Timing
    theirs: Timing

    @property
    def row(self) -> list[str]:
        ratio = self.theirs.seconds / self.ours.seconds
        return [self.work, self.peer, str(self.ours), str(self.theirs), f"**{ratio:.1f}**"]


HEADER = ["Work", "Peer", "coreshift", "The peer", "Ratio"]


def by_turns(*sides: Callable[[], float], runs: int = RUNS) -> list[Timing]:
    """Each side does its work, and returns the seconds that it took."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(runs):
        for side, seconds in zip(sides, times, strict=True):
            if not seconds or seconds[0] < LONG_SECONDS:
                seconds.append(side())
    return [Timing(median(seconds), len(seconds)) for seconds in times]


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began
