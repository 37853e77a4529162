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
# A GPU works after an op has returned. So there, time beyond this for each op counts as work.
_MOST_SECONDS_TO_START = 4e-4


class Share(NamedTuple):
    """Holds the ops and the time of a part of the code."""

    ops: Ops
    # The stack with most ops.
    busiest: Stack
    eager: float
    # The time that went into starting ops, which a graph would mostly save.
    overhead: float


class Shares:
    """Hands out the parts of a run. What one finding has taken, no other gets."""

    def __init__(self, code: EagerCode, times: RunTimes) -> None:
        self.stacks, self._has_gpu = dict(code.stacks), code.has_gpu
        self._eager: dict[Lines, float] = collections.defaultdict(float)
        for frames, parts in times.stacks.items():
            lines = tuple(
                Line(Function(e.source.file, e.first_line, e.function), e.source.file_line)
                for e in frames
            )
            self._eager[lines] += parts.get("eager", 0)
        self._busy = times.seconds - times.parts["starting"] - times.parts["graphlens"]

    def of(self, belongs: Callable[[Lines], bool]) -> Share | None:
        """Return the sum over the stacks that belong to a part, or None if it ran no ops."""
        own = {stack: ops for stack, ops in self.stacks.items() if belongs(stack.lines)}
        if not own:
            return None
        ops = _summed(own.values())
        eager = sum(each for lines, each in self._eager.items() if belongs(lines))
        most = ops.count * _MOST_SECONDS_TO_START if self._has_gpu else eager
        busiest = max(own, key=lambda stack: own[stack].count)
        return Share(ops, busiest, eager, min(eager - ops.work, most))

    def is_slow(self, share: Share, of_the_run: float) -> bool:
        """True if starting ops took most of this part's eager time, and this share of the run."""
        least = max(_FEWEST_SECONDS, of_the_run * self._busy, share.eager / 2)
        return share.ops.count >= _FEWEST_OPS and share.overhead >= least

    def take(self, belongs: Callable[[Lines], bool]) -> None:
        """Leave a part out of all later sums."""
        self.stacks = {stack: e for stack, e in self.stacks.items() if not belongs(stack.lines)}
        self._eager = {lines: e for lines, e in self._eager.items() if not belongs(lines)}


def _summed(parts: Iterable[Ops]) -> Ops:
    whole = Ops()
    for each in parts:
        whole.count += each.count
        whole.work += each.work
        whole.library_calls = max(whole.library_calls, each.library_calls)
        whole.dtypes |= each.dtypes
        whole.is_random |= each.is_random
    return whole
