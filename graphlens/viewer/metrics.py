"""The numbers that the picture can be coloured by, for each op. The page sums them over boxes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphlens.analysis import costs
from graphlens.analysis.example_shapes import ExampleShapes
from graphlens.analysis.run_times import RunTimes
from graphlens.errors import InputError
from graphlens.ir.model import Program
from graphlens.ir.op_categories import OpPattern, in_tensorflow
from graphlens.ir.probe import Timing
from graphlens.ir.walk import visits
from graphlens.viewer import protocol

# A function counts for each place that calls it, so a small file can come to any number.
_MOST_OPS = 500_000
_MEMORY = "The new tensors that each op makes, over all its runs. It is not the peak."
# These give a tensor that is already there.
_MAKING_NOTHING = OpPattern(
    "Const|Placeholder.*|Identity.*|ReadVariableOp|Var(iable|Handle).*|Reshape|Squeeze|ExpandDims"
    "|(Stop|Prevent)Gradient|EnsureShape|TensorList(GetItem|PopBack)|OptionalGetValue|FakeParam"
)
_NOT_FINITE = -1.0


def of_shapes(program: Program) -> protocol.Amounts:
    every = list(itertools.islice(visits(program), _MOST_OPS + 1))
    if len(every) > _MOST_OPS:
        raise InputError(f"Costs are counted for graphs of up to {_MOST_OPS:,} ops.")
    example = ExampleShapes(program, [visit for visit in every if not visit.is_dead])
    found = costs.costs(program, example.type_of)
    basis = "For one example." if example.applies else "For one call."
    return _amounts(
        parameters=({p: e.parameters for p, e in found.items()}, "Each weight counts once."),
        flops=({p: e.flops for p, e in found.items()}, f"{basis} A multiply-add is 2."),
        memory=(_new(program, {p: e.total_bytes for p, e in found.items()}), f"{basis} {_MEMORY}"),
    )


def of_timing(program: Program, timing: Timing) -> protocol.Amounts:
    """The run also tells the sizes and the step counts that the trace left open."""
    ops, basis = timing.by_op, "For one call on the example inputs."
    sizes = {path: costs.times(each.bytes, each.runs) for path, each in ops.items()}
    note = f"{basis} {timing.unplaced:.1%} of op time belongs to no op."
    found = _amounts(
        time=(_seconds(timing), " ".join([note, *timing.notes])),
        flops=({p: each.flops for p, each in ops.items()}, f"{basis} A multiply-add is 2."),
        memory=(_new(program, sizes), f"{basis} {_MEMORY}"),
    )
    found["columns"]["time"]["rest"] = timing.unplaced_seconds
    return _with_fates(found, program, timing)


def of_gradients(sizes: Mapping[str, float], notes: Sequence[str]) -> protocol.Amounts:
    listed = [_rounded(each) if math.isfinite(each) else _NOT_FINITE for each in sizes.values()]
    note = "The gradient's mean absolute value at an op's output. A box has the largest in it."
    note = " ".join([note, *notes])
    return {"paths": list(sizes), "columns": {"gradient": {"amounts": [*listed], "note": note}}}


def timed(shown: Mapping[str, Any], program: Program, timing: Timing) -> dict[str, Any]:
    """`shown`, coloured by these times."""
    return _by_time(shown, {shown["key"]: of_timing(program, timing)})


def sampled(shown: Mapping[str, Any], run: RunTimes, keys: Mapping[str, object]) -> dict[str, Any]:
    """`shown` with a run's times. It opens on the slowest graph, unless an op is selected."""
    found = dict(each for each in _samples(run) if each[0] in keys)
    if not found:
        return dict(shown)
    return _by_time({**shown, "key": shown["key"] if shown["path"] else next(iter(found))}, found)


def _samples(run: RunTimes) -> Iterator[tuple[str, protocol.Amounts]]:
    note = "For one call: the mean of those that were sampled while the script ran."
    for function in sorted(run.functions, key=lambda each: -each.seconds):
        if function.offer and function.timing:
            found = _amounts(time=(_seconds(function.timing), note))
            yield (
                function.offer.graph.key,
                _with_fates(found, function.offer.graph.program(), function.timing),
            )


def _by_time(shown: Mapping[str, Any], found: Mapping[str, protocol.Amounts]) -> dict[str, Any]:
    kept: dict[str, protocol.Kept] = {key: {"amounts": [each]} for key, each in found.items()}
    return {**shown, "view": protocol.ViewState(colouring="time", kept=kept)}


def _seconds(timing: Timing) -> dict[str, float]:
    return {path: _rounded(each.seconds) for path, each in timing.by_op.items()}


def _makers(program: Program) -> Iterator[str]:
    for visit in visits(program):
        node = visit.node
        if not (node.bodies or node.only_routes or in_tensorflow(node.type) in _MAKING_NOTHING):
            yield visit.path


def _new(program: Program, sizes: Mapping[str, int | None]) -> dict[str, int | None]:
    return {path: sizes[path] for path in _makers(program) if path in sizes}


def _with_fates(found: protocol.Amounts, program: Program, timing: Timing) -> protocol.Amounts:
    """An op that did not run by itself would seem to be free."""
    fates = ((path, timing.by_op[path].fate) for path in _makers(program) if path in timing.by_op)
    found["fates"] = {path: fate for path, fate in fates if fate != "ran"}
    return found


def _rounded(amount: float) -> float:
    return float(f"{amount:.4g}")


def _amounts(**columns: tuple[Mapping[str, float | None], str]) -> protocol.Amounts:
    """Leaves out the ops that have nothing of any."""
    listed = (path for by_path, _ in columns.values() for path, e in by_path.items() if e != 0)
    paths = list(dict.fromkeys(listed))
    return {
        "paths": paths,
        "columns": {
            name: {"amounts": [by_path.get(path, 0) for path in paths], "note": note}
            for name, (by_path, note) in columns.items()
        },
    }
