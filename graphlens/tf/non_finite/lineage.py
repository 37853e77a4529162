"""Goes through a marked run in order, and hands each NaN's origin on to the values it spoilt."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from graphlens.measures.timeline import Timeline
from graphlens.program import families
from graphlens.program.model import Node, Ref
from graphlens.program.probe import Moment
from graphlens.program.walk import Call, Visit, calls
from graphlens.tf.non_finite import marks
from graphlens.tf.non_finite.marks import Marker
from graphlens.tf.replay import addresses
from graphlens.tf.replay.watching import DRAWS

_LITERALS = ("Const", "Fill")


class Event(NamedTuple):
    # Events are numbered in the order of the program.
    time: int
    visit: Visit
    port: int
    moment: Moment
    loops: int


class Cause(NamedTuple):
    event: Event
    mark: int
    origin: Literal["op", "data", "weight", "written"]
    # The Inf that this NaN was made from.
    after: Cause | None = None
    # Where it went into a loop, or where data went into a layer.
    met: Event | None = None


class _Stack(NamedTuple):
    """The values that a loop keeps for its gradient. Below the last is only what is finite."""

    top: _Taint
    rest: _Taint


_Taint = Cause | _Stack | None


class Lineage:
    """`losses` has, by the prefix of a call, the values whose causes are wanted."""

    def __init__(
        self, marker: Marker, timeline: Timeline, losses: Mapping[str, Collection[Ref]]
    ) -> None:
        self._marker, self._timeline, self._losses = marker, timeline, losses
        self._program = marker.library.program
        self._time = itertools.count()
        self._spoilt = {
            (address[: 2 * depth], moment[:depth])
            for address, moment in marker.marks
            for depth in range(len(moment) + 1)
        }
        self.first: Cause | None = None
        self.spoils_gradient = False
        self.at_losses: list[Cause] = []
        # By the path of the op that wrote it to a variable.
        self.at_writes: dict[str, tuple[Visit, Cause]] = {}
        results = self._body(Call(self._program.main, 0), (), ())
        self.at_outputs = [each for each in results if isinstance(each, Cause)]

    def _body(self, call: Call, moment: Moment, arguments: Sequence[_Taint]) -> list[_Taint]:
        function, address = call.function, addresses.address_of_call(call)
        if (address, moment) not in self._spoilt and not any(arguments):
            return [None] * len(function.results or ())
        slots, found = (
            self._marker.slots.get(address, {}),
            self._marker.marks.get((address, moment)),
        )
        fed = zip(function.parameters, arguments, strict=False)
        values: dict[tuple[int, int], _Taint] = {(index, 0): each for index, each in fed if each}

        def mark(index: int, port: int) -> int:
            return found[slots[index, port]] if found and (index, port) in slots else 0

        for index, node in enumerate(function.nodes):
            inputs = [values.get(ref) for ref in node.inputs]
            if node.type in families.SELECTS:
                sides = (marks.TAKEN_IF_TRUE, marks.TAKEN_IF_FALSE)
                inputs = [v for v, side in zip(inputs[1:], sides, strict=True) if mark(index, side)]
            if node.bodies:
                results = self._inside(Visit(call, index, False), moment, inputs)
                if node.kind != "function":
                    values |= {(index, port): each for port, each in enumerate(results) if each}
                    continue
                inputs += results
            if any(inputs):
                values |= {(index, port): each for port, each in _in_handles(node, inputs)}
                if node.type == "TensorListPopBack" and isinstance(inputs[0], _Stack):
                    inputs = [inputs[0].top]
            for port in (marks.WRITTEN, *range(len(node.outputs))) if found else ():
                if marked := mark(index, port):
                    visit = Visit(call, index, False)
                    cause = values[index, port] = self._cause(visit, port, moment, marked, inputs)
                    if port == marks.WRITTEN:
                        if cause.event.visit is visit and mark(index, marks.OVERWRITTEN) == marked:
                            # An Inf that a weight keeps through an update is a mask.
                            cause = cause._replace(
                                origin="weight" if marked == marks.NAN else "written"
                            )
                        self.at_writes.setdefault(visit.path, (visit, cause))
        losses = (values.get(ref) for ref in self._losses.get(call.prefix, ()))
        self.at_losses += (each for each in losses if isinstance(each, Cause))
        return [values.get(ref) for ref in function.results or ()]

    def _inside(self, visit: Visit, moment: Moment, inputs: list[_Taint]) -> list[_Taint]:
        results = inputs if visit.node.kind == "loop" else []
        for call in calls(self._program, visit):
            assert call.body
            address = addresses.address_of_call(call)
            length = self._marker.clock.lengths[address].get(moment, 0)
            # A run that failed has not been counted.
            length += (address, (*moment, length)) in self._spoilt
            if call.body.role == "cond":
                continue
            if visit.node.kind == "loop":
                results = self._loop(call, moment, length, results)
                continue
            for step in range(length):
                fed = [inputs[each or 0] if inputs else None for each in call.body.arguments]
                made = self._body(call, (*moment, step), fed)
                results = made if any(made) and not any(results) else results
        return results

    def _loop(self, body: Call, start: Moment, length: int, carried: list[_Taint]) -> list[_Taint]:
        """Once a step has handed on just what it got, a step with the same marks adds nothing."""
        address = addresses.address_of_call(body)
        idle: set[bytes | None] = set()
        has_bodies = any(node.bodies for node in body.function.nodes)
        for step in range(length):
            found = self._marker.marks.get((address, (*start, step)))
            if found not in idle:
                before, carried = carried, self._body(body, (*start, step), carried)
                is_idle = not has_bodies and all(map(_is_same, before, carried))
                idle = idle | {found} if is_idle else set()
        return carried

    def _cause(
        self, visit: Visit, port: int, moment: Moment, mark: int, inputs: Sequence[_Taint]
    ) -> Cause:
        node = visit.node
        loops = len(self._timeline.numbers(visit, ()))
        event = Event(next(self._time), visit, max(port, 0), moment, loops)
        self.spoils_gradient |= node.is_gradient
        causes = [each for each in inputs if isinstance(each, Cause)]
        # A NaN stays one, so an Inf does not come from it.
        cause = earliest(each for each in causes if each.mark == mark)
        if cause is None:
            after = earliest(causes) if mark == marks.NAN else None
            cause = Cause(event, mark, _origin(node, mark), after)
        elif cause.event.visit.node.type in _LITERALS:
            # A written Inf, as in a mask or a bound, counts once an op uses it.
            cause = cause._replace(event=event)
        elif not node.is_gradient:
            is_taken_up = cause.origin == "data" and families.category_of(node.type) == "layer"
            if loops > (cause.met or cause.event).loops or (is_taken_up and not cause.met):
                cause = cause._replace(met=event)
        if self.first is None and node.type not in _LITERALS:
            self.first = cause
        return cause


def earliest(causes: Iterable[Cause]) -> Cause | None:
    """What is written on purpose comes last."""

    def order(cause: Cause) -> tuple[bool, int, float]:
        root = cause.after if cause.after and cause.after.origin != "written" else cause
        return root.origin == "written", root.event.time, cause.met.time if cause.met else math.inf

    return min(causes, key=order, default=None)


def _is_same(one: _Taint, other: _Taint) -> bool:
    """A stack can be too deep to compare."""
    if isinstance(one, Cause) and isinstance(other, Cause):
        return one.event is other.event and one.met is other.met
    return one is other


def _origin(node: Node, mark: int) -> Literal["op", "data", "weight", "written"]:
    if node.type in families.READS or node.type.startswith("ResourceGather"):
        return "weight"
    if node.type == "Const" or (node.constant and mark == marks.INF):
        return "written"
    is_taken_in = node.type in ("Placeholder", "OptionalGetValue") or node.type in DRAWS
    return "data" if is_taken_in else "op"


def _in_handles(node: Node, inputs: Sequence[_Taint]) -> Iterable[tuple[int, _Taint]]:
    """A list, an optional or a dataset holds the first NaN that was put into it."""
    if node.type == "TensorListPushBack" and not isinstance(inputs[0], Cause):
        return [(0, _Stack(inputs[1], inputs[0]))]
    if node.type == "TensorListPopBack" and isinstance(inputs[0], _Stack):
        is_nested = node.output(1).dtype == "variant"
        return [(0, inputs[0].rest), (1, inputs[0].top if is_nested else None)]
    ports = [port for port, held in enumerate(node.outputs) if held.dtype == "variant"]
    if node.is_copy:
        return [(port, inputs[port]) for port in ports]
    held = earliest(each for each in inputs if isinstance(each, Cause))
    return [(port, held or next(filter(None, inputs))) for port in ports]
