"""Holds the times of a whole run, and sums any measure of ops by layer."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from graphlens.analysis.training import GRADIENT_SCOPE
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.layer_names import LayerNames
from graphlens.ir.model import Program
from graphlens.ir.probe import OpProfile, Timing
from graphlens.ir.walk import OpInstance
from graphlens.location import Source

# "compiling" is the extra time of first calls, in which TensorFlow optimises a graph and XLA
# compiles it. "eager" includes the Python that TensorFlow and Keras run for each op.
Part = Literal[
    "starting", "tracing", "compiling", "waiting", "graphs", "eager", "python", "graphlens"
]
_Event = TypeVar("_Event")

_GRADIENT_PREFIX = re.compile(f"(.*/)?{GRADIENT_SCOPE.pattern}")
_STAGE_NOTE = (
    "Each stage's own time for one element of the dataset, added up over its threads. The ops "
    "inside a stage are not timed."
)
_CONTROL_FLOW = re.compile(r"(while|cond|map|scan|switch_case)(_\d+)?|.*_grad(_\d+)?")


class FunctionTimes(NamedTuple):
    """The time that the graphs of one function ran, without compiling and waiting for input."""

    name: str
    calls: int
    seconds: float
    # The part of each layer, largest first. The key "" is for the ops outside any layer.
    layers: Mapping[str, float] = {}
    is_compiled: bool = False
    # The key of the graph that took longest, if it is known.
    graph: str = ""


class UserFrame(NamedTuple):
    """Names a running line of the user's code, and the function that it is in."""

    source: Source
    function: str
    first_line: int


class LineTimes(NamedTuple):
    """The time in which a line was the innermost of the user's code."""

    source: Source
    parts: Mapping[Part, float]
    # The lines that led to it for most of that time, outermost first.
    callers: Sequence[Source] = ()
    # The key of the graph that it ran, or waited for, the longest.
    graph: str = ""

    @property
    def seconds(self) -> float:
        """Return the line's whole time."""
        return sum(self.parts.values())


class StageWork(NamedTuple):
    """Describes what the functions of a dataset's stage do."""

    # "none" if each element's result depends on that element alone. "order" for a random shuffle.
    state: Literal["none", "order", "unknown", "some"] = "none"
    calls_python: bool = False
    # Whether it has only arithmetic, and whether that gives the same on a whole batch.
    is_arithmetic: bool = False
    is_elementwise: bool = False
    # Whether its functions could draw random numbers in another run, as under a flag.
    may_draw: bool = False


class StageTimes(NamedTuple):
    """The work of one stage of an input pipeline."""

    path: str
    # As the method of `tf.data.Dataset` is named, such as "map" or "from_generator".
    kind: str
    source: Source | None
    # The paths of the stages that it reads from, directly or not.
    upstream: frozenset[str]
    work: StageWork
    # Whether the user asked for parallel calls, and whether Keras made the stage for `fit`.
    asks_for_threads: bool = False
    is_made_by_keras: bool = False
    # How many elements one pass gives, if that is known.
    length: int | None = None
    # Its own time, added up over its threads, and how many it had. 0 means the caller's thread.
    seconds: float = 0.0
    threads: float = 0.0
    elements: int = 0
    bytes: int = 0
    # How often the same stage was started.
    passes: int = 0

    def up_to(self, stages: Sequence[StageTimes]) -> list[StageTimes]:
        """Return this stage, and those of the stages that it reads from."""
        return [each for each in stages if each.path in (self.path, *self.upstream)]


class PipelineTimes(NamedTuple):
    """The work of one input pipeline, and how long the program waited for it."""

    entry: GraphEntry
    # Each comes after its inputs.
    stages: Sequence[StageTimes]
    # The line that read from it.
    reader: Source | None
    elements: int
    waiting: float
    # The time between the waits, and how many cores were busy during the waits.
    working: float
    busy_cores: float
    # Whether any stage works ahead on a thread of its own.
    works_ahead: bool

    @property
    def timing(self) -> Timing:
        """Return each stage's time for one element of the pipeline."""
        count = max(self.elements, 1)
        stages = sorted(self.stages, key=lambda each: -each.seconds)
        ops = {each.path: OpProfile(each.seconds / count, None, None, None) for each in stages}
        for stage in stages:
            has_input = any(each.passes for each in stage.up_to(stages))
            if stage.kind in ("batch", "repeat") and has_input and not stage.passes:
                ops[stage.path] = ops[stage.path]._replace(fate="fused")
        return Timing(self.waiting / count, ops, 0.0, [_STAGE_NOTE])


class RunTimes(NamedTuple):
    """The time of a whole run, and what it is made of, in seconds. The longest come first."""

    seconds: float
    # These add up to `seconds`.
    parts: Mapping[Part, float]
    lines: Sequence[LineTimes] = ()
    functions: Sequence[FunctionTimes] = ()
    # A report holds none of the rest.
    pipelines: Sequence[PipelineTimes] = ()
    # The graphs that ran, each with the times of its ops if it was sampled.
    graphs: Sequence[tuple[GraphEntry, Timing | None]] = ()
    # The time under each stack of the user's frames, outermost first. It adds up to `seconds`.
    stacks: Mapping[tuple[UserFrame, ...], Mapping[Part, float]] = {}
    # What the rules collected.
    events: Sequence[object] = ()

    def events_of(self, kind: type[_Event]) -> list[_Event]:
        """Return the events of one class that a rule kept."""
        return [each for each in self.events if isinstance(each, kind)]


def added(runs: Sequence[RunTimes]) -> RunTimes:
    """Add up the runs of several workers, as far as reports hold them."""

    def plus(one: Mapping[Any, float], other: Mapping[Any, float]) -> dict[Any, float]:
        return dict((collections.Counter(one) + collections.Counter(other)).most_common())

    parts: dict[Part, float] = {}
    lines: dict[Source, LineTimes] = {}
    functions: dict[str, FunctionTimes] = {}
    for run in runs:
        parts = plus(parts, run.parts)
        for line in run.lines:
            earlier = lines[line.source].parts if line.source in lines else {}
            lines[line.source] = line._replace(parts=plus(earlier, line.parts))
        for each in run.functions:
            _, calls, seconds, layers, *_ = functions.get(each.name, FunctionTimes("", 0, 0))
            functions[each.name] = each._replace(
                calls=calls + each.calls,
                seconds=seconds + each.seconds,
                layers=plus(layers, each.layers),
            )
    return RunTimes(
        sum(parts.values()),
        parts,
        sorted(lines.values(), key=lambda each: -each.seconds),
        sorted(functions.values(), key=lambda each: -each.seconds),
    )


def by_layer(
    program: Program, ops: Sequence[OpInstance], amounts: Mapping[str, float]
) -> dict[str, float]:
    """Sum the amounts of ops by layer, largest first. A gradient counts for its layer.

    The key "" is for the ops outside any layer.
    """
    names = {(instance.call.prefix, instance.node.tensorflow_name) for instance in ops}
    layers = LayerNames(program)
    scopes = [layers.of(_layer(instance, names)) for instance in ops]
    with_own_ops = set(scopes)
    sums: dict[str, float] = collections.defaultdict(float)
    for instance, scope in zip(ops, scopes, strict=True):
        # The first scope is the model. A scope inside a layer, such as `moments`, counts for it.
        parts = scope.split("/")
        outer = ("/".join(parts[:end]) for end in range(2, len(parts)))
        sums[next((each for each in outer if each in with_own_ops), scope)] += amounts.get(
            instance.path, 0
        )
    return dict(sorted(sums.items(), key=lambda each: -each[1]))


def _layer(instance: OpInstance, ops: set[tuple[str, str]]) -> str:
    """Return the op's name scope, without the scopes that TensorFlow opens for itself."""
    caller = instance.call.caller
    outer = _layer(caller, ops) if caller else ""
    if caller and caller.node.kind != "call":
        # A body repeats its caller's name, except in a gradient, where it has the forward op's.
        own = _GRADIENT_PREFIX.sub("", instance.node.name).split("/")[:-1]
        return outer or "/".join(each for each in own[:1] if not _is_internal_scope(each))
    kept: list[str] = []
    for scope in _GRADIENT_PREFIX.sub("", instance.node.tensorflow_name).split("/")[:-1]:
        if _is_internal_scope(scope) or (instance.call.prefix, "/".join([*kept, scope])) in ops:
            break
        kept.append(scope)
    return "/".join(filter(None, [outer, *kept]))


def _is_internal_scope(scope: str) -> bool:
    return scope[:1].isupper() or bool(_CONTROL_FLOW.fullmatch(scope))
