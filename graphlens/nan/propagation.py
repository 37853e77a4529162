"""Holds the rules of NaN propagation, which trace each NaN and Inf back to its origin.

They work on a `MarkedRun`, which is a run of a graph or the ops of an eager step.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from graphlens.instrument.replay import addresses, effects
from graphlens.instrument.replay.addresses import Address
from graphlens.ir import op_categories
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.probe import IterationIndex, OpExecution
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances
from graphlens.nan import numeric_checks

_LITERALS = ("Const", "Fill")


class MarkedRun(Protocol):
    """Describes one run, with a mark on each value that held a NaN or an Inf."""

    program: Program
    # For each body, the position of each `(node, port)` in its marks.
    mark_positions: Mapping[Address, Mapping[tuple[int, int], int]]
    # The marks of each run of a body. Runs in which all was finite are left out.
    marks: Mapping[tuple[Address, IterationIndex], bytes]

    def length(self, body: Address, start: IterationIndex) -> int:
        """Return how often the body ran within one run of the body around it."""

    def loops(self, instance: OpInstance) -> int:
        """Return the number of loops around the op."""

    def place(self, instance: OpInstance, port: int, iteration: IterationIndex) -> OpExecution:
        """Return the user's line, the layer and the loop steps for one run of an op."""

    def forward(
        self, instance: OpInstance, iteration: IterationIndex
    ) -> tuple[OpInstance, IterationIndex] | None:
        """Return the run of the forward op that a run of a gradient op belongs to."""


class NanEvent(NamedTuple):
    """Identifies one output of one run of an op."""

    # Events are numbered in the order of the program.
    time: int
    instance: OpInstance
    port: int
    iteration: IterationIndex
    loops: int


class NanCause(NamedTuple):
    """Says where a NaN or an Inf began."""

    event: NanEvent
    # `numeric_checks.NAN` or `numeric_checks.INF`.
    mark: int
    origin: Literal["op", "data", "weight", "written"]
    # The Inf that this NaN was made from.
    after: NanCause | None = None
    # Where it went into a loop, or where data went into a layer.
    entered: NanEvent | None = None


class _Taint(NamedTuple):
    """Holds the causes of a value's first NaN and of its first Inf. A value can hold both."""

    nan: NanCause | None
    inf: NanCause | None
    stack: _Stack | None = None

    @property
    def worst(self) -> NanCause | None:
        return self.nan or self.inf


@dataclass(frozen=True, slots=True, eq=False)
class _Stack:
    """Mirrors the stack of values that a loop keeps for its gradient. None means all finite."""

    top: _Taint | None
    rest: _Taint | None


def mark_at(run: MarkedRun, instance: OpInstance, port: int, iteration: IterationIndex) -> int:
    """Return the mark of one output in one run of an op."""
    address = addresses.address_of_call(instance.call)
    found = run.marks.get((address, iteration))
    position = run.mark_positions.get(address, {}).get((instance.index, port))
    return found[position] if found and position is not None else 0


class Propagation:
    """Follows each NaN and Inf through a run, to the losses, the variables and the outputs.

    `losses` maps the prefix of a call to the loss values in it.
    """

    def __init__(self, run: MarkedRun, losses: Mapping[str, Collection[Ref]]) -> None:
        self._run, self._losses = run, losses
        self._time = itertools.count()
        self._marked = {
            (address[: 2 * depth], iteration[:depth])
            for address, iteration in run.marks
            for depth in range(len(iteration) + 1)
        }
        self._in_variables: dict[str, _Taint] = {}
        self.first: NanCause | None = None
        self.reaches_gradient = False
        self.at_losses: list[NanCause] = []
        # By the path of the op that wrote it to a variable, and its mark.
        self.at_writes: dict[tuple[str, int], tuple[OpInstance, NanCause]] = {}
        self.at_outputs = _worst(self._body(FunctionInstance(run.program.main, 0), (), ()))

    def _body(
        self, call: FunctionInstance, iteration: IterationIndex, arguments: Sequence[_Taint | None]
    ) -> list[_Taint | None]:
        function, address = call.function, addresses.address_of_call(call)
        if (address, iteration) not in self._marked and not any(arguments):
            return [None] * len(function.results or ())
        mark_positions, found = (
            self._run.mark_positions.get(address, {}),
            self._run.marks.get((address, iteration)),
        )
        fed = zip(function.parameters, arguments, strict=False)
        values: dict[tuple[int, int], _Taint] = {(index, 0): each for index, each in fed if each}

        def mark(index: int, port: int) -> int:
            return (
                found[mark_positions[index, port]]
                if found and (index, port) in mark_positions
                else 0
            )

        for index, node in enumerate(function.nodes):
            inputs = [values.get(ref) for ref in node.inputs]
            if node.type in op_categories.SELECTS:
                sides = (numeric_checks.TAKEN_IF_TRUE, numeric_checks.TAKEN_IF_FALSE)
                inputs = [_only(v, mark(index, s)) for v, s in zip(inputs[1:], sides, strict=True)]
            if node.bodies:
                results = self._inside(OpInstance(call, index, False), iteration, inputs)
                if node.kind != "function":
                    values |= {(index, port): each for port, each in enumerate(results) if each}
                    continue
                inputs += results
            if any(inputs):
                values |= {(index, port): each for port, each in _in_handles(node, inputs) if each}
                if node.type == "TensorListPopBack" and inputs[0] and inputs[0].stack:
                    inputs = [inputs[0].stack.top]
            if written := mark(index, numeric_checks.WRITTEN):
                kept = mark(index, numeric_checks.OVERWRITTEN)
                self._write(OpInstance(call, index, False), iteration, written, kept, inputs)
            for port in range(len(node.outputs)) if found else ():
                if marked := mark(index, port):
                    instance = OpInstance(call, index, False)
                    read = [self._in_variables.get(_variable(instance))] if _is_read(node) else []
                    values[index, port] = self._taint(
                        instance, port, iteration, marked, inputs + read
                    )
        self.at_losses += _worst(values.get(ref) for ref in self._losses.get(call.prefix, ()))
        return [values.get(ref) for ref in function.results or ()]

    def _write(
        self,
        instance: OpInstance,
        iteration: IterationIndex,
        mark: int,
        kept: int,
        inputs: list[_Taint | None],
    ) -> None:
        """Follow a write to a variable. `kept` is the old value's mark, if the op uses it."""
        variable = _variable(instance)
        earlier = _only(self._in_variables.get(variable), kept)
        nan, inf, _ = self._taint(instance, 0, iteration, mark, [*inputs, earlier])
        if nan and nan.event.instance is instance and kept & numeric_checks.NAN:
            nan = nan._replace(origin="weight", after=None)
        if inf and inf.event.instance is instance and kept & numeric_checks.INF:
            # An Inf that a weight keeps through an update is a mask.
            inf = inf._replace(origin="written")
        self._in_variables[variable] = _Taint(nan, inf)
        if cause := nan or inf:
            self.at_writes.setdefault((instance.path, cause.mark), (instance, cause))

    def _inside(
        self, instance: OpInstance, iteration: IterationIndex, inputs: list[_Taint | None]
    ) -> list[_Taint | None]:
        results = inputs if instance.node.kind == "loop" else []
        for call in body_instances(self._run.program, instance):
            assert call.body
            address = addresses.address_of_call(call)
            length = self._run.length(address, iteration)
            # A run that failed has not been counted.
            length += (address, (*iteration, length)) in self._marked
            if call.body.role == "cond":
                continue
            if instance.node.kind == "loop":
                results = self._loop(call, iteration, length, results)
                continue
            for step in range(length):
                fed = [inputs[each or 0] if inputs else None for each in call.body.arguments]
                made = self._body(call, (*iteration, step), fed)
                pairs = itertools.zip_longest(results, made)
                results = [_merged(pair) if all(pair) else pair[0] or pair[1] for pair in pairs]
        return results

    def _loop(
        self,
        body: FunctionInstance,
        start: IterationIndex,
        length: int,
        carried: list[_Taint | None],
    ) -> list[_Taint | None]:
        """Follow a loop. After a step that changes nothing, skip steps with the same marks."""
        address = addresses.address_of_call(body)
        idle: set[bytes | None] = set()
        has_bodies = any(node.bodies for node in body.function.nodes)
        for step in range(length):
            found = self._run.marks.get((address, (*start, step)))
            if found not in idle:
                before, carried = carried, self._body(body, (*start, step), carried)
                is_idle = not has_bodies and list(map(_key, before)) == list(map(_key, carried))
                idle = idle | {found} if is_idle else set()
        return carried

    def _taint(
        self,
        instance: OpInstance,
        port: int,
        iteration: IterationIndex,
        mark: int,
        inputs: Sequence[_Taint | None],
    ) -> _Taint:
        event = NanEvent(next(self._time), instance, port, iteration, self._run.loops(instance))
        self.reaches_gradient |= instance.node.is_gradient
        given = _merged(inputs)
        return _Taint(
            self._cause(event, numeric_checks.NAN, given.nan, given.inf)
            if mark & numeric_checks.NAN
            else None,
            self._cause(event, numeric_checks.INF, given.inf, None)
            if mark & numeric_checks.INF
            else None,
        )

    def _cause(
        self, event: NanEvent, mark: int, cause: NanCause | None, after: NanCause | None
    ) -> NanCause:
        """Return the cause of one output. `cause` is that of the same kind among the inputs."""
        node = event.instance.node
        if cause is None:
            cause = NanCause(event, mark, _origin(node, mark), after)
        elif cause.event.instance.node.type in _LITERALS:
            # A written Inf, as in a mask or a bound, counts once an op uses it.
            cause = cause._replace(event=event)
        elif not node.is_gradient:
            enters_layer = (
                cause.origin == "data" and op_categories.category_of(node.type) == "layer"
            )
            if event.loops > (cause.entered or cause.event).loops or (
                enters_layer and not cause.entered
            ):
                cause = cause._replace(entered=event)
        if self.first is None and node.type not in _LITERALS:
            self.first = cause
        return cause


def earliest(causes: Iterable[NanCause | None]) -> NanCause | None:
    """Return the cause to report first.

    One that was written on purpose, such as a mask, comes last. A NaN comes before the Inf that it
    was made from, because it says more.
    """

    def order(cause: NanCause) -> tuple[float, ...]:
        root = cause.after if cause.after and cause.after.origin != "written" else cause
        entered = cause.entered.time if cause.entered else math.inf
        return root.origin == "written", root.event.time, -cause.mark, cause.event.time, entered

    return min(filter(None, causes), key=order, default=None)


def _merged(taints: Iterable[_Taint | None]) -> _Taint:
    given = list(filter(None, taints))
    return _Taint(earliest(each.nan for each in given), earliest(each.inf for each in given))


def _only(taint: _Taint | None, mark: int) -> _Taint | None:
    if not (taint and mark):
        return None
    return _Taint(
        taint.nan if mark & numeric_checks.NAN else None,
        taint.inf if mark & numeric_checks.INF else None,
    )


def _worst(taints: Iterable[_Taint | None]) -> list[NanCause]:
    return [each.worst for each in taints if each and each.worst]


def _key(taint: _Taint | None) -> object:
    """Return a cheap value to compare. Comparing two taints would compare whole graphs."""
    causes = taint[:2] if taint else ()
    times = [each and (each.event.time, each.entered and each.entered.time) for each in causes]
    return times, taint and taint.stack


def _variable(instance: OpInstance) -> str:
    handle = effects.handle_of(instance)
    return str((handle.call.prefix, handle.index)) if handle else ""


def _is_read(node: Node) -> bool:
    return node.type in op_categories.READS or node.type.startswith("ResourceGather")


def _origin(node: Node, mark: int) -> Literal["op", "data", "weight", "written"]:
    if _is_read(node):
        return "weight"
    if node.type == "Const" or (node.constant and mark == numeric_checks.INF):
        return "written"
    is_input = node.type in ("Placeholder", "OptionalGetValue")
    return "data" if is_input or node.type in effects.ITERATOR_READS else "op"


def _in_handles(node: Node, inputs: Sequence[_Taint | None]) -> Iterable[tuple[int, _Taint | None]]:
    """Return the taint of each list, optional or dataset: the first NaN and Inf put into it."""
    ports = [port for port, held in enumerate(node.outputs) if held.dtype == "variant"]
    if node.is_copy or not ports:
        return [(port, inputs[port]) for port in ports]
    held, first = _merged(inputs), inputs[0]
    if node.type == "TensorListPushBack" and (first is None or first.stack):
        return [(0, held._replace(stack=_Stack(inputs[1], first)))]
    if node.type == "TensorListPopBack" and first and first.stack:
        return [(0, first.stack.rest), (1, first.stack.top if 1 in ports else None)]
    # An optional carries a loop's stack from a branch to its gradient.
    stack = next((each.stack for each in inputs if each and each.stack), None)
    return [(port, held._replace(stack=stack)) for port in ports]
