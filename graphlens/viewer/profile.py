"""Defines `Profile`, and writes where one call spent its time."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import Any

from graphlens.analysis import costs
from graphlens.analysis.run_times import by_layer
from graphlens.formatting import counted, duration
from graphlens.ir.model import Program
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import Probe, Timing
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.viewer.result import ShownAsExplorer
from graphlens.viewer.run_profile import NO_LAYER, row

_MOST_LISTED = 8
_MOST_FUSED_NAMED = 4


class Profile(ShownAsExplorer):
    """Holds the result of `graphlens.profile`. It displays as an explorer, and prints as tables.

    Attributes:
        seconds: One warm call.
        by_op: For each op's path, slowest first: `.seconds`, `.runs` and `.flops` in one call,
            `.bytes` of its outputs in one run, and `.fate` and `.fused_into`.
        unplaced: The share of op time that belongs to no path.
    """

    def __init__(
        self,
        timing: Timing,
        resolved: ResolvedGraph,
        probe: Probe | None,
        show: Callable[[Profile], Any],
    ) -> None:
        self.seconds, self.by_op, self.unplaced = timing.seconds, timing.by_op, timing.unplaced
        self._parts = resolved, probe, timing
        self._show = show

    def __repr__(self) -> str:
        resolved, _, timing = self._parts
        if resolved.runtime is None:  # Only a dataset is timed without a function to call.
            return "\n".join(_stage_lines(timing))
        return "\n".join(_call_lines(resolved.entry.name, resolved.program, timing))


def parts_of(profile: Profile) -> tuple[ResolvedGraph, Probe | None, Timing]:
    """Return the graph, the probe and the timing that a profile was made from."""
    return profile._parts  # noqa: SLF001


def _stage_lines(timing: Timing) -> Iterator[str]:
    yield f"dataset: {duration(timing.seconds)} for each element."
    yield from timing.notes
    yield from (row(op.seconds, timing.op_seconds, path) for path, op in timing.by_op.items())


def _call_lines(name: str, program: Program, timing: Timing) -> Iterator[str]:
    live, whole, ops = _live(program), timing.op_seconds, timing.by_op
    flops = costs.total(each.flops for each in ops.values())
    unknown = f", and {counted(flops.unknown, 'op')} of unknown cost" * bool(flops.unknown)
    yield f"{name}: {duration(timing.seconds)} for one warm call; {flops.known:,} FLOPs{unknown}."
    yield from timing.notes
    layers = by_layer(program, live, {path: each.seconds for path, each in ops.items()})
    if set(layers) != {""}:
        yield "\nLayers, with their share of op time"
        for layer, seconds in list(layers.items())[:_MOST_LISTED]:
            yield from [row(seconds, whole, layer or NO_LAYER)] * (seconds > whole / 200)
    yield "\nOps"
    types = {instance.path: instance.node.type for instance in live}
    for path in [path for path, each in ops.items() if each.seconds][:_MOST_LISTED]:
        fused = [types[v.path] for v in live if ops[v.path].fused_into == path]
        if len(fused) > _MOST_FUSED_NAMED:
            fused = [counted(len(fused), "fused op")]
        runs = ops[path].runs
        times = f", {counted(runs, 'run')}" if runs and runs > 1 else ""
        yield row(ops[path].seconds, whole, f"{path} ({' + '.join([*fused, types[path]])}{times})")
    fates = collections.Counter(each.fate for each in ops.values())
    yield (
        f"\nTensorFlow fused {counted(fates['fused'], 'op')} into others and removed "
        f"{fates['removed']:,}. {timing.unplaced:.1%} of op time belongs to no op."
    )
    idle = timing.seconds - whole
    rest = (
        f"; the other {duration(idle)} went to scheduling them" if idle > timing.seconds / 5 else ""
    )
    yield f"The ops add up to {duration(whole)} under the profiler{rest * (not timing.notes)}."


def _live(program: Program) -> list[OpInstance]:
    return [instance for instance in walk_ops(program) if not instance.is_dead]
