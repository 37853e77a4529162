"""Holds the times of a whole run, and sums any measure of ops by layer."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar, get_args

from graphlens.analysis.training import GRADIENT_SCOPE
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.layer_names import LayerNames
from graphlens.ir.model import Program
from graphlens.ir.probe import Timing
from graphlens.ir.walk import OpInstance
from graphlens.location import Source

# "compiling" is the extra time of first calls, in which TensorFlow optimises a graph and XLA
# compiles it. "eager" includes the Python that TensorFlow and Keras run for each op.
Part = Literal[
    "starting", "tracing", "compiling", "waiting", "graphs", "eager", "python", "graphlens"
]
_Event = TypeVar("_Event")

_GRADIENT_PREFIX = re.compile(f"(.*/)?{GRADIENT_SCOPE.pattern}")
_CONTROL_FLOW = re.compile(r"(while|cond|map|scan|switch_case)(_\d+)?|.*_grad(_\d+)?")


class FunctionTimes(NamedTuple):
    """The time that one trace of one function took over a run."""

    name: str
    calls: int
    # This leaves out the extra time of its first calls and of the sampled calls.
    seconds: float
    # Both None if no call was sampled.
    entry: GraphEntry | None = None
    timing: Timing | None = None
    is_compiled: bool = False


class UserFrame(NamedTuple):
    """Names a running line of the user's code, and the function that it is in."""

    source: Source
    function: str
    first_line: int


class RunTimes(NamedTuple):
    """The time of a whole run, and the parts that it is made of, in seconds."""

    seconds: float
    # The time until TensorFlow was imported.
    importing: float = 0.0
    # The extra time of first calls, in which TensorFlow optimises a graph and XLA compiles it.
    compiling: float = 0.0
    # The time that Python waited for the next item of a dataset.
    waiting: float = 0.0
    sampling: float = 0.0
    functions: Sequence[FunctionTimes] = ()
    # The time under each stack of the user's frames, outermost first. It adds up to `seconds`.
    stacks: Mapping[tuple[UserFrame, ...], Mapping[Part, float]] = {}
    # What the rules collected.
    events: Sequence[object] = ()

    @property
    def parts(self) -> dict[Part, float]:
        """Return the seconds of each part of the run."""
        return {p: sum(each.get(p, 0) for each in self.stacks.values()) for p in get_args(Part)}

    def events_of(self, kind: type[_Event]) -> list[_Event]:
        """Return the events of one class that a rule kept."""
        return [each for each in self.events if isinstance(each, kind)]


def by_layer(
    program: Program, ops: Sequence[OpInstance], amounts: Mapping[str, float]
) -> dict[str, float]:
    """Sum the amounts of ops by layer, largest first. A gradient counts for its layer.

    The key "" is for the ops outside any layer.
    """
    names = {(visit.call.prefix, visit.node.tensorflow_name) for visit in ops}
    layers = LayerNames(program)
    scopes = [layers.of(_layer(visit, names)) for visit in ops]
    with_own_ops = set(scopes)
    sums: dict[str, float] = collections.defaultdict(float)
    for visit, scope in zip(ops, scopes, strict=True):
        # The first scope is the model. A scope inside a layer, such as `moments`, counts for it.
        parts = scope.split("/")
        outer = ("/".join(parts[:end]) for end in range(2, len(parts)))
        sums[next((each for each in outer if each in with_own_ops), scope)] += amounts.get(
            visit.path, 0
        )
    return dict(sorted(sums.items(), key=lambda each: -each[1]))


def _layer(visit: OpInstance, ops: set[tuple[str, str]]) -> str:
    """Return the op's name scope, without the scopes that TensorFlow opens for itself."""
    caller = visit.call.caller
    outer = _layer(caller, ops) if caller else ""
    if caller and caller.node.kind != "call":
        # A body repeats its caller's name, except in a gradient, where it has the forward op's.
        own = _GRADIENT_PREFIX.sub("", visit.node.name).split("/")[:-1]
        return outer or "/".join(each for each in own[:1] if not _is_internal_scope(each))
    kept: list[str] = []
    for scope in _GRADIENT_PREFIX.sub("", visit.node.tensorflow_name).split("/")[:-1]:
        if _is_internal_scope(scope) or (visit.call.prefix, "/".join([*kept, scope])) in ops:
            break
        kept.append(scope)
    return "/".join(filter(None, [outer, *kept]))


def _is_internal_scope(scope: str) -> bool:
    return scope[:1].isupper() or bool(_CONTROL_FLOW.fullmatch(scope))
