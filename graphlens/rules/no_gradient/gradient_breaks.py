"""Finds why a tape gives a weight no gradient, by walking the graph back from the loss."""

from __future__ import annotations

import functools
import itertools
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from graphlens.capture import active_traces
from graphlens.capture.user_lines import current_line, line_of
from graphlens.errors import optional
from graphlens.rules.no_gradient import computed_once
from graphlens.rules.no_gradient.event import Differentiated, GradientBreak
from graphlens.tf_internal import hooks
from graphlens.tf_internal.dependencies import Dependencies, Value, has_loop, has_own_gradient
from graphlens.tf_internal.differentiable import passes_gradients
from graphlens.tf_internal.graphs import variable_handles
from graphlens.tf_internal.wrappers import unwrapped

_ON_PURPOSE = ("StopGradient", "PreventGradient")
# These read only the shape of their inputs.
_SIZES_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape")
_STOPS = (*_SIZES_ONLY, *_ON_PURPOSE)
_ASSIGNS = re.compile(r"Assign\w*VariableOp|ResourceScatter\w+|ResourceStridedSliceAssign")
# The walk runs while the user waits for a trace, and enters a function again for each call of it.
_MOST_VALUES = 200_000

# How many ops the graph had each time that a tape started or stopped in it.
_switches: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()


def install(events: active_traces.EventCollector) -> hooks.Undo:
    """Hook `tf.GradientTape`, and return the function that removes the hooks."""
    return hooks.on_gradient(
        _note_switch, lambda *call: events.add_to_trace(lambda: _find_breaks(*call))
    )


def _note_switch(tape: Any) -> None:
    if active_traces.everywhere and not tf.executing_eagerly():
        with optional("The check for no_gradient"):
            ops = tf.compat.v1.get_default_graph().get_operations()
            _switches.setdefault(tape, []).append(len(ops))


def _find_breaks(
    tape: Any, target: Any, sources: Any, result: Any
) -> Iterator[GradientBreak | Differentiated]:
    given, gradients = tf.nest.flatten(sources), tf.nest.flatten(result)
    ends = [each for each in tf.nest.flatten(target) if tf.is_symbolic_tensor(each)]
    if len(given) != len(gradients) or not ends:
        return
    asked = [
        (each, gradient is None)
        for each, gradient in zip(given, gradients, strict=True)
        if isinstance(unwrapped(each), tf.Variable)
    ]
    groups: dict[tuple[Any, ...], list[Any]] = {}
    # A loop gives zeros, and not None, for a weight that is cut off inside it.
    if any(is_none for _, is_none in asked) or (asked and has_loop(ends[0].graph)):
        walk = _BackwardWalk(ends, _switches.get(tape, []))
        for weight, is_none in asked if walk.is_whole else ():
            how, value = walk.find_break(unwrapped(weight))
            if how and (is_none or how in ("op", "assign")):
                groups.setdefault((how, *_place(value)), []).append(weight)
        unused = groups.pop(("unused",), [])
        origins = computed_once.origins(walk.eager_tensors()) if unused else {}
        for weight in unused:
            origin = origins.get(id(unwrapped(weight)))
            key = (
                ("computed_once", *_place(origin.value)[:2], *origin[1:]) if origin else ("unused",)
            )
            groups.setdefault(key, []).append(weight)
    lacking = {id(unwrapped(each)) for weights in groups.values() for each in weights}
    yield Differentiated(
        frozenset(id(unwrapped(e)) for e, is_none in asked if not is_none) - lacking
    )
    for (how, *place), weights in groups.items():
        # It is normal for a loss to use only some heads of a model.
        if how != "unused" or len(weights) == len(asked):
            names = (str(getattr(each, "path", each.name)).removesuffix(":0") for each in weights)
            event = GradientBreak(how, tuple(names), len(asked), current_line(), *place)
            yield event._replace(ids=frozenset(id(unwrapped(each)) for each in weights))


def _place(value: Value | None) -> tuple[Any, ...]:
    """Return the op's type, its name with those of the calls around it, and the user's line."""
    if value is None:
        return ()
    ops = *value.calls, value.op
    return value.op.type, "/".join(each.name for each in ops), line_of(value.op)


class _BackwardWalk:
    """Walks back from the loss, as far as a gradient can flow."""

    def __init__(self, ends: Sequence[tf.Tensor], switches: Sequence[int]) -> None:
        self._switches = switches
        self._graph, self._flow = ends[0].graph, Dependencies()
        self._positions = {op: index for index, op in enumerate(self._graph.get_operations())}
        self._inner = {id(outer): inner for outer, inner in self._graph.captures}
        # The values at which the gradient stops, nearest to the loss first, each with the cause.
        self._frontier: dict[Value, str] = {}
        found = self._flow.walk_back(map(Value.of, ends), self._lets_through)
        self._reached = dict.fromkeys(itertools.islice(found, _MOST_VALUES))
        self.is_whole = len(self._reached) < _MOST_VALUES
        self._upstream_cache: dict[Value, set[Value]] = {}

    def find_break(self, weight: tf.Variable) -> tuple[str, Value | None]:
        """Return the cause and the op that stop the gradient. No cause if deliberate or unknown."""
        handles = [self._inner.get(id(each), each) for each in variable_handles(weight)]
        own = {Value.of(each) for each in handles if tf.is_symbolic_tensor(each)}
        if own & self._reached.keys():
            is_unwatched = not weight.trainable and not any(
                each.op.type.endswith(("Call", "While", "If", "Case")) for each in self._reached
            )
            return "unwatched" if is_unwatched else "", None
        cutting = [
            (how, each) for each, how in self._frontier.items() if own & self._upstream(each)
        ]
        if any(how == "on_purpose" for how, _ in cutting):
            return "", None
        if cutting:
            return cutting[0][0], self._first_of(*cutting[0], own)
        for assign in self._assigns if own else ():
            stored = self._flow.inputs(assign)[-1]
            # A copy or an average of the weight, as in a target network, is meant to be one-way.
            is_copy = assign.op.inputs[-1].shape == weight.shape and self._outside_tape(assign)
            if not is_copy and stored.op.type not in _STOPS and own & self._upstream(stored):
                return "assign", assign
        return "" if own & self._behind_frontier else "unused", None

    def eager_tensors(self) -> dict[int, Value]:
        """Return the values that were computed before the trace and reach the loss, by their id."""
        graphs = {each.op.graph for each in self._reached}
        outer = {
            inner.op: id(each)
            for graph in graphs
            for each, inner in graph.captures
            if each.dtype.is_floating and not tf.is_symbolic_tensor(each)
        }
        # The op that uses the tensor is in the picture, where the tensor itself may not be.
        return {
            outer[each.op]: user
            for user in self._reached
            if user not in self._frontier and user.op.type not in _SIZES_ONLY
            for each in self._flow.inputs(user)
            if each.op in outer
        }

    @functools.cached_property
    def _behind_frontier(self) -> set[Value]:
        return set(self._flow.walk_back(self._frontier))

    @functools.cached_property
    def _assigns(self) -> list[Value]:
        """Return the ops that write to a variable that the loss reads."""
        ops = itertools.islice(self._flow.all_ops(self._graph), _MOST_VALUES)
        return [
            each
            for each in ops
            if _ASSIGNS.fullmatch(each.op.type)
            and any(e in self._reached for e in self._flow.walk_back(self._flow.inputs(each)[:1]))
        ]

    def _lets_through(self, value: Value) -> bool:
        if value.op.type in _SIZES_ONLY or not (value.op.inputs or value.calls):
            return False
        if how := self._obstacle(value):
            self._frontier[value] = how
        return not how

    def _obstacle(self, value: Value) -> str:
        """Return why no gradient passes from this value to its inputs, or an empty string."""
        op = value.op
        if op.type in _ON_PURPOSE:
            return "on_purpose"
        if how := self._outside_tape(value):
            return how
        if not _is_differentiable(op.outputs[value.output].dtype):
            return "op"
        return "" if not op.inputs or passes_gradients(op) or has_own_gradient(op) else "op"

    def _outside_tape(self, value: Value) -> str:
        """Return why the tape did not record this op, or an empty string if it did."""
        position = self._positions[value.calls[0] if value.calls else value.op]
        passed = sum(each <= position for each in self._switches)
        if not self._switches or passed % 2:
            return ""
        return {0: "before_tape", len(self._switches): "after_tape"}.get(passed, "on_purpose")

    def _upstream(self, start: Value) -> set[Value]:
        if start not in self._upstream_cache:
            found = self._flow.walk_back([start], lambda e: e == start or e.op.type not in _STOPS)
            self._upstream_cache[start] = set(found)
        return self._upstream_cache[start]

    def _first_of(self, how: str, last: Value, own: set[Value]) -> Value:
        """Return the first of several ops in a row that all stop the gradient."""

        def stops(value: Value) -> bool:
            is_computed = value.op.inputs or value.calls
            # A list of integers, as from `map_fn`, only carries what another op has cut off.
            if how == "op" and value.op.outputs[value.output].dtype == tf.variant:
                return bool(last.op.type != "TensorListLength")
            return (
                bool(is_computed) and value.op.type not in _STOPS and self._obstacle(value) == how
            )

        firsts = (
            value
            for value in self._flow.walk_back([last], stops)
            if stops(value)
            for each in self._flow.inputs(value)
            if not stops(each) and each.op.type not in _STOPS and own & self._upstream(each)
        )
        return last if how == "before_tape" else next(firsts, last)


def _is_differentiable(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_complex or dtype in (tf.resource, tf.variant))
