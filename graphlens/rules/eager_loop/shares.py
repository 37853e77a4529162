"""Joins the counts of eager ops with the profile's times, for any part of the user's code."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple

from graphlens.analysis.run_times import RunTimes
from graphlens.rules.eager_loop.evidence import EagerCode, Function, Line, Ops, Stack

Lines = tuple[Line, ...]

# Less than this would not pay for the trace.
_FEWEST_OPS, _FEWEST_SECONDS = 1_000, 0.2
# Where an op takes longer on average, the time is work that was not seen, as on a GPU.
_MOST_SECONDS_TO_START = 1e-3


class Share(NamedTuple):
    """Holds the ops and the time of a part of the code."""

    ops: Ops
    # The stack with most ops.
    busiest: Stack
    seconds: float
    eager: float

    @property
    def overhead(self) -> float:
        """Return the time that went into starting ops, which a graph would mostly save."""
        return min(self.eager - self.ops.work, self.ops.count * _MOST_SECONDS_TO_START)


class Shares:
    """Hands out the parts of a run. What one finding has taken, no other gets."""

    def __init__(self, code: EagerCode, times: RunTimes) -> None:
        self.stacks = dict(code.stacks)
        self._seconds: dict[Lines, collections.Counter[str]] = {}
        for frames, parts in times.stacks.items():
            lines = tuple(
                Line(Function(e.source.file, e.first_line, e.function), e.source.file_line)
                for e in frames
            )
            self._seconds.setdefault(lines, collections.Counter()).update(parts)
        self._busy = times.seconds - times.parts["starting"] - times.parts["graphlens"]

    def of(self, belongs: Callable[[Lines], bool]) -> Share | None:
        """Return the sum over the stacks that belong to a part, or None if it ran no ops."""
        own = {stack: ops for stack, ops in self.stacks.items() if belongs(stack.lines)}
        if not own:
            return None
        parts = [each for lines, each in self._seconds.items() if belongs(lines)]
        seconds = sum(sum(each.values()) - each["graphlens"] for each in parts)
        busiest = max(own, key=lambda stack: own[stack].count)
        return Share(_summed(own.values()), busiest, seconds, sum(e["eager"] for e in parts))

    def is_slow(self, share: Share, of_the_run: float) -> bool:
        """True if starting ops took most of this part's eager time, and this share of the run."""
        least = max(_FEWEST_SECONDS, of_the_run * self._busy, share.eager / 2)
        return share.ops.count >= _FEWEST_OPS and share.overhead >= least

    def take(self, belongs: Callable[[Lines], bool]) -> None:
        """Leave a part out of all later sums."""
        self.stacks = {stack: e for stack, e in self.stacks.items() if not belongs(stack.lines)}
        self._seconds = {lines: e for lines, e in self._seconds.items() if not belongs(lines)}


def _summed(parts: Iterable[Ops]) -> Ops:
    whole = Ops()
    for each in parts:
        whole.count += each.count
        whole.work += each.work
        whole.visits = max(whole.visits, each.visits)
        whole.dtypes |= each.dtypes
        whole.is_random |= each.is_random
    return whole
