"""Measures where a whole run's time goes. Every way to ask for a profile of a run ends here."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, get_args

from graphlens.analysis.run_times import (
    FunctionTimes,
    LineTimes,
    Part,
    RunTimes,
    UserFrame,
    by_layer,
)
from graphlens.errors import optional
from graphlens.ir.walk import walk_ops
from graphlens.location import Source
from graphlens.profiling.stacks import RawFrame, Sample, StackSampler
from graphlens.progress import progress
from graphlens.recording.once_imported import once_imported
from graphlens.rules.registry import all_rules
from graphlens.source.locating import locate

if TYPE_CHECKING:
    from graphlens.profiling.sampler import SampledFunction, Sampler

_MOST_LINES = 30
_Stack = tuple[UserFrame, ...]


@contextlib.contextmanager
def measuring(on_end: Callable[[RunTimes], None]) -> Iterator[None]:
    """Measure the block, and pass the result to `on_end`, also if the block raises."""
    stacks = StackSampler()
    samplers: list[Sampler] = []
    events: list[object] = []

    @contextlib.contextmanager
    def hooked() -> Iterator[None]:
        from graphlens.profiling.sampler import Sampler

        samplers.append(Sampler(stacks.doing))
        with samplers[0].installed(), contextlib.ExitStack() as undos:
            for rule in all_rules():
                with optional(f"The check for {rule.kind}"):
                    undos.callback(rule.install_profile_hooks(events.append) or bool)
            yield

    try:
        with once_imported(hooked), stacks.running():
            yield
    finally:
        with progress("adding up the time"), optional("The profile of the run"):
            on_end(_added_up(stacks.seconds, next(iter(samplers), None))._replace(events=events))


def _sums() -> Any:
    return collections.defaultdict(collections.Counter)


def _added_up(samples: Mapping[Sample, float], sampler: Sampler | None) -> RunTimes:
    stacks, graphs_at = _sums(), _sums()
    in_graphs: Any = collections.Counter()
    located = functools.cache(_located)
    for (frames, doing), seconds in samples.items():
        stack = tuple(map(located, frames))
        shares, owner = _meaning(doing)
        stacks[stack].update({part: seconds * share for part, share in shares.items() if share})
        in_graphs[owner] += seconds * shares.get("graphs", 0)
        if stack and owner and owner.entry:
            graphs_at[stack[-1].source][owner.entry.graph.key] += seconds
    parts = {part: sum(each[part] for each in stacks.values()) for part in get_args(Part)}
    times = RunTimes(sum(parts.values()), parts, _lines(stacks, graphs_at), stacks=dict(stacks))
    if sampler is None:
        return times
    functions = sorted(sampler.functions, key=lambda each: -in_graphs[each])
    pipelines = sampler.pipelines.times()
    graphs = [(each.entry, each.timing) for each in functions if each.entry]
    return times._replace(
        functions=_by_name(functions, in_graphs),
        pipelines=pipelines,
        graphs=graphs + [(each.entry, each.timing) for each in pipelines],
    )


def _located(frame: RawFrame) -> UserFrame:
    return UserFrame(locate(frame.file, frame.line), frame.function, frame.first_line)


def _meaning(doing: Hashable) -> tuple[Mapping[Any, float], Any]:
    """Return each part's share of a sample, and the function or pipeline that it was in."""
    if isinstance(doing, str):
        return {doing: 1.0}, None
    from graphlens.profiling.sampler import Call

    return (doing.shares, doing.function) if isinstance(doing, Call) else ({"waiting": 1.0}, doing)


def _lines(stacks: Mapping[_Stack, Any], graphs_at: Mapping[Source, Any]) -> list[LineTimes]:
    parts = _sums()
    callers: dict[Source, list[Source]] = {}
    for stack in sorted(filter(None, stacks), key=lambda each: -stacks[each].total()):
        *outer, line = (frame.source for frame in stack)
        # What graphlens added is not the line's fault.
        parts[line].update({part: s for part, s in stacks[stack].items() if part != "graphlens"})
        callers.setdefault(line, outer)
    lines = [
        LineTimes(line, dict(own), callers[line], max(keys, key=keys.get, default=""))
        for line, own in parts.items()
        for keys in [graphs_at[line]]
        if own
    ]
    return sorted(lines, key=lambda each: -each.seconds)[:_MOST_LINES]


def _by_name(
    functions: list[SampledFunction], seconds: Mapping[SampledFunction, float]
) -> list[FunctionTimes]:
    """Merge each function's traces, and split their time over layers as the samples did."""
    traces = collections.defaultdict(list)
    for function in functions:
        traces[function.name].append(function)
    found = []
    for name, own in traces.items():
        layers: Any = collections.Counter()
        for function in own:
            layers.update(_layers(function, seconds[function]))
        totals = sum(each.calls for each in own), sum(seconds[each] for each in own)
        key = next((each.entry.graph.key for each in own if each.entry), "")
        found.append(
            FunctionTimes(name, *totals, dict(layers.most_common()), own[0].is_compiled, key)
        )
    return sorted(found, key=lambda each: -each.seconds)


def _layers(function: SampledFunction, seconds: float) -> dict[str, float]:
    if not (function.entry and function.timing):
        return {}
    ops = {p: op.seconds for p, op in function.timing.by_op.items() if p not in function.reads}
    scale, program = seconds / (sum(ops.values()) or 1), function.entry.graph.program()
    live = [instance for instance in walk_ops(program) if not instance.is_dead]
    return by_layer(program, live, {path: each * scale for path, each in ops.items()})
