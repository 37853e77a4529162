"""Defines `Profile`, and writes where one call or a whole script spent its time."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphlens.analysis import costs
from graphlens.analysis.run_times import FunctionTimes, RunTimes, by_layer
from graphlens.formatting import counted, duration
from graphlens.ir.model import Program
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import Probe, Timing
from graphlens.ir.walk import OpInstance, walk_ops

_MOST_LISTED = 8
_MOST_FUNCTIONS = 5
_MOST_FUSED_NAMED = 4
_MOST_LAYERS_IN_A_RUN = 5
_NO_LAYER = "ops outside any layer"
_WAITING = "waiting for input"


class Profile:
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
        return "\n".join(_call_lines(resolved.entry.name, resolved.program, timing))

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from graphlens.viewer import outline

        data, metadata = self._show(self)._repr_mimebundle_(**kwargs)
        text = repr(self)
        return {**data, "text/plain": text, "text/html": outline.as_html(text)}, metadata

    def _ipython_display_(self) -> None:
        self._show(self)._ipython_display_(repr(self))  # noqa: SLF001


def parts_of(profile: Profile) -> tuple[ResolvedGraph, Probe | None, Timing]:
    """Return the graph, the probe and the timing that a profile was made from."""
    return profile._parts  # noqa: SLF001


def run_text(run: RunTimes, tracing: float) -> str:
    """Return a table of where a script's time went. `tracing` is its total seconds of tracing."""
    functions = _by_name(run.functions)
    waiting = run.waiting + sum(layers.pop(_WAITING, 0) for *_, layers in functions)
    inside = [(name, calls, sum(layers.values()), layers) for name, calls, layers in functions]
    parts = {
        "starting, up to the import of TensorFlow": run.importing,
        "tracing": tracing,
        "compiling and optimising, in first calls": run.compiling,
        _WAITING: waiting,
        "taking these samples": run.sampling,
    }
    in_graphs = sum(seconds for _, _, seconds, _ in inside)
    parts["Python outside any graph"] = max(run.seconds - in_graphs - sum(parts.values()), 0)
    blocks = [(seconds, [_row(seconds, run.seconds, name)]) for name, seconds in parts.items()]
    inside.sort(key=lambda each: -each[2])
    for name, calls, seconds, layers in inside[:_MOST_FUNCTIONS]:
        top = [each for each in layers.most_common(_MOST_LAYERS_IN_A_RUN) if each[0]]
        top = [(layer, spent) for layer, spent in top if spent > seconds / 100]
        rows = [_row(spent, run.seconds, f"    {layer}") for layer, spent in top]
        title = f"in {name}, {counted(calls, 'call')}"
        blocks.append((seconds, [_row(seconds, run.seconds, title), *rows]))
    if rest := inside[_MOST_FUNCTIONS:]:
        seconds = sum(each[2] for each in rest)
        title = f"in {counted(len(rest), 'other function')}"
        blocks.append((seconds, [_row(seconds, run.seconds, title)]))
    rows = [row for _, block in sorted(blocks, key=lambda each: -each[0]) for row in block]
    return "\n".join([f"Where the run's {duration(run.seconds)} went", *rows])


def _by_name(functions: Sequence[FunctionTimes]) -> list[tuple[str, int, Any]]:
    """Merge each function's traces, and split their time over layers as the samples did."""
    calls: collections.Counter[str] = collections.Counter()
    layers: dict[str, Any] = collections.defaultdict(collections.Counter)
    for function in functions:
        calls[function.name] += function.calls
        timing, own = function.timing, layers[function.name]
        # An input pipeline runs its own ops at the same time, so only this graph's ops count.
        placed = sum(op.seconds for op in timing.by_op.values()) if timing else 0
        if not function.entry or not timing or not placed:
            block = "one XLA block; graphlens.profile splits it"
            own[block if function.is_compiled else ""] += function.seconds
            continue
        program = function.entry.graph.program()
        live = _live(program)
        scale = function.seconds / placed
        spent = {path: op.seconds * scale for path, op in timing.by_op.items()}
        own[_WAITING] += sum(spent.pop(v.path) for v in live if "GetNext" in v.node.type)
        sums = by_layer(program, live, spent)
        own.update({name or _NO_LAYER: each for name, each in sums.items()})
    return [(name, calls[name], layers[name]) for name in calls]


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
            yield from [_row(seconds, whole, layer or _NO_LAYER)] * (seconds > whole / 200)
    yield "\nOps"
    types = {visit.path: visit.node.type for visit in live}
    for path in [path for path, each in ops.items() if each.seconds][:_MOST_LISTED]:
        fused = [types[v.path] for v in live if ops[v.path].fused_into == path]
        if len(fused) > _MOST_FUSED_NAMED:
            fused = [counted(len(fused), "fused op")]
        runs = ops[path].runs
        times = f", {counted(runs, 'run')}" if runs and runs > 1 else ""
        yield _row(ops[path].seconds, whole, f"{path} ({' + '.join([*fused, types[path]])}{times})")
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
    return [visit for visit in walk_ops(program) if not visit.is_dead]


def _row(seconds: float, whole: float, what: str) -> str:
    return f"{duration(seconds):>10} {seconds / whole if whole else 0:>4.0%}  {what}"
