"""What a fix would do, worked out from recorded calls and graphs. No user code runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from graphlens.compare.comparison import Comparison, compare
from graphlens.program.constants import TensorType
from graphlens.program.offers import StoredGraph
from graphlens.traces.arguments import Argument, Arguments, Key, KeyPath, differences
from graphlens.traces.records import TraceRecord

Shape = tuple[int | None, ...] | None


def replaced(
    arguments: Arguments, path: Sequence[Key], change: Callable[[Argument], Argument]
) -> Arguments:
    def inside(argument: Argument) -> Argument:
        if not path[1:]:
            return change(argument)
        return argument._replace(parts=replaced(argument.parts, path[1:], change))

    return tuple((key, inside(each) if key == path[0] else each) for key, each in arguments)


def common_shape(shapes: Iterable[Shape]) -> Shape:
    distinct = set(shapes)
    known = [shape for shape in distinct if shape is not None]
    if len(known) < len(distinct) or len(set(map(len, known))) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))


def covering(calls: Sequence[Arguments]) -> Arguments | None:
    """The narrowest types that fit every call, or None if the calls differ in more than shape."""
    result = calls[0]
    for call in calls[1:]:
        for difference in differences(result, call):
            before, after = difference.before, difference.after
            if difference.cause != "shape" or not (
                before and before.tensor and after and after.tensor
            ):
                return None
            shape = common_shape([before.tensor.shape, after.tensor.shape])
            wider = before._replace(tensor=TensorType(before.tensor.dtype, shape))
            result = replaced(result, difference.path, lambda _, wider=wider: wider)  # type: ignore[misc]
    return result


def traces_needed(calls: Sequence[Arguments], reduce_retracing: bool = False) -> int:
    if not reduce_retracing:
        return len(set(calls))
    cache: list[Arguments] = []
    for call in calls:
        if all(differences(traced, call) for traced in cache):
            for traced in cache:
                call = covering([call, traced]) or call
            cache.append(call)
    return len(cache)


def two_graphs(
    path: KeyPath, traces: Sequence[TraceRecord], graphs: Mapping[str, StoredGraph]
) -> Comparison | None:
    """Of two traces that differ in this value, and in as little else as can be found."""
    candidates = [
        (len(trace.differences), trace.nearest_key, trace.graph_key)
        for trace in reversed(traces)
        if any(difference.path == path for difference in trace.differences)
        and trace.nearest_key in graphs
        and trace.graph_key in graphs
    ]
    if not candidates:
        return None
    _, before, after = min(candidates, key=lambda each: each[0])
    return compare(graphs[before].program(), graphs[after].program())
