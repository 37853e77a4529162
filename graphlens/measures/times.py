"""What a profile measured: of one function, op by op, and of a whole run."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from graphlens.program.offers import Offer
from graphlens.program.walk import Visit

_GRADIENT_SCOPE = re.compile(r"(.*/)?(gradient_tape|gradients(_\d+)?)/")
_CONTROL_FLOW = re.compile(r"(while|cond|map|scan|switch_case)(_\d+)?|.*_grad(_\d+)?")


class OpProfile(NamedTuple):
    """Totals for one call. An op with bodies has only the time of its own bookkeeping."""

    seconds: float
    runs: int | None
    flops: int | None
    # Its outputs, in one run; the largest, if they differ.
    bytes: int | None
    # What TensorFlow's optimizer did with it. A "removed" op was folded, merged or not needed.
    fate: Literal["ran", "fused", "removed", "not reached"] = "ran"
    # For a fused op, the path of the op that has its time.
    fused_into: str = ""


class Timing(NamedTuple):
    # One warm call, with the profiler off.
    seconds: float
    by_op: Mapping[str, OpProfile]
    # The time of the ops that belong to no path, in one call.
    unplaced_seconds: float
    notes: Sequence[str] = ()

    @property
    def op_seconds(self) -> float:
        """Ops run side by side, and slower under the profiler, so this differs from `seconds`."""
        return self.unplaced_seconds + sum(each.seconds for each in self.by_op.values())

    @property
    def unplaced(self) -> float:
        return self.unplaced_seconds and self.unplaced_seconds / self.op_seconds


class FunctionTimes(NamedTuple):
    """One trace of one function, over a run."""

    name: str
    calls: int
    # Without what its first calls and the sampled ones took over a warm one.
    seconds: float
    # Both None if no call was sampled.
    offer: Offer | None = None
    timing: Timing | None = None
    is_compiled: bool = False


class RunTimes(NamedTuple):
    seconds: float
    # Until TensorFlow had been imported.
    importing: float = 0.0
    # What first calls took over warm ones: TensorFlow optimises a graph then, and XLA compiles it.
    compiling: float = 0.0
    # For the next item of a dataset, in Python.
    waiting: float = 0.0
    sampling: float = 0.0
    functions: Sequence[FunctionTimes] = ()


def by_layer(ops: Sequence[Visit], amounts: Mapping[str, float]) -> dict[str, float]:
    """Sums amounts by path into layers, largest first. A gradient counts for its layer.

    The key "" is for the ops outside any layer.
    """
    names = {(visit.call.prefix, visit.node.tensorflow_name) for visit in ops}
    scopes = [_layer(visit, names) for visit in ops]
    with_own_ops = set(scopes)
    sums: dict[str, float] = collections.defaultdict(float)
    for visit, scope in zip(ops, scopes, strict=True):
        # The first scope is the model. What a layer in it opens, such as `moments`, is its own.
        parts = scope.split("/")
        outer = ("/".join(parts[:end]) for end in range(2, len(parts)))
        sums[next((each for each in outer if each in with_own_ops), scope)] += amounts.get(
            visit.path, 0
        )
    return dict(sorted(sums.items(), key=lambda each: -each[1]))


def _layer(visit: Visit, ops: set[tuple[str, str]]) -> str:
    """The op's name scope, without those that TensorFlow opens for itself."""
    caller = visit.call.caller
    outer = _layer(caller, ops) if caller else ""
    if caller and caller.node.kind != "call":
        # A body repeats its caller's name, except in a gradient, where it has the forward op's.
        own = _GRADIENT_SCOPE.sub("", visit.node.name).split("/")[:-1]
        return outer or "/".join(each for each in own[:1] if not _is_tensorflows(each))
    kept: list[str] = []
    for scope in _GRADIENT_SCOPE.sub("", visit.node.tensorflow_name).split("/")[:-1]:
        if _is_tensorflows(scope) or (visit.call.prefix, "/".join([*kept, scope])) in ops:
            break
        kept.append(scope)
    return "/".join(filter(None, [outer, *kept]))


def _is_tensorflows(scope: str) -> bool:
    return scope[:1].isupper() or bool(_CONTROL_FLOW.fullmatch(scope))
