"""Finds why a tape gives a weight no gradient, by walking the graph back from the loss."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from graphlens.capture import active_traces
from graphlens.capture.user_lines import current_line, line_of
from graphlens.errors import optional
from graphlens.rules.no_gradient.event import GradientBreak
from graphlens.tf_internal import hooks
from graphlens.tf_internal.differentiable import passes_gradients
from graphlens.tf_internal.graphs import variable_handles
from graphlens.tf_internal.wrappers import unwrapped

_ON_PURPOSE = ("StopGradient", "PreventGradient")
# These read only the shape of their inputs.
_SIZES_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape")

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


def _find_breaks(tape: Any, target: Any, sources: Any, result: Any) -> Iterator[GradientBreak]:
    given, gradients = tf.nest.flatten(sources), tf.nest.flatten(result)
    if len(given) != len(gradients) or not any(each is None for each in gradients):
        return
    asked = [
        (each, g)
        for each, g in zip(given, gradients, strict=True)
        if isinstance(unwrapped(each), tf.Variable)
    ]
    lacking = [each for each, gradient in asked if gradient is None]
    ends = [each for each in tf.nest.flatten(target) if tf.is_symbolic_tensor(each)]
    if not lacking or not ends:
        return
    walk = _BackwardWalk(ends, _switches.get(tape, []))
    groups: dict[tuple[Any, tf.Operation | None], list[str]] = {}
    for weight in lacking:
        if found := walk.find_break(unwrapped(weight)):
            groups.setdefault(found, []).append(
                str(getattr(weight, "path", weight.name)).removesuffix(":0")
            )
    for (how, op), names in groups.items():
        # It is normal for a loss to use only some heads of a model.
        if how != "unused" or len(names) == len(asked):
            place = (op.type, op.name, line_of(op)) if op else ("", "", None)
            yield GradientBreak(how, tuple(names), len(asked), current_line(), *place)


class _BackwardWalk:
    """Walks back from the loss, as far as a gradient can flow."""

    def __init__(self, ends: Sequence[tf.Tensor], switches: Sequence[int]) -> None:
        self._switches = switches
        self._graph = ends[0].graph
        self._positions = {op: index for index, op in enumerate(self._graph.get_operations())}
        self._inner = {id(outer): inner for outer, inner in self._graph.captures}
        # The ops at which the gradient stops, nearest to the loss first, each with the cause.
        self._frontier: dict[tf.Operation, str] = {}
        self._reached = set(_walk_back((each.op for each in ends), self._lets_through))
        self._upstream_cache: dict[tf.Operation, set[tf.Operation]] = {}

    def find_break(self, weight: tf.Variable) -> tuple[Any, tf.Operation | None] | None:
        """Return the cause and the op that stop the gradient. None if deliberate or unknown."""
        handles = [self._inner.get(id(each), each) for each in variable_handles(weight)]
        own = {each.op for each in handles if tf.is_symbolic_tensor(each)}
        if own & self._reached:
            is_plain = not any(
                each.type.endswith(("Call", "While", "If", "Case")) for each in self._reached
            )
            return ("unwatched", None) if is_plain and not weight.trainable else None
        cutting = [(how, op) for op, how in self._frontier.items() if own & self._upstream(op)]
        if any(how == "on_purpose" for how, _ in cutting):
            return None
        if cutting:
            return cutting[0][0], self._first_of(*cutting[0], own)
        is_stopped = any(
            own & set(_walk_back([op], lambda _: True)) for op in self._frontier if own
        )
        return None if is_stopped else ("unused", None)

    def _lets_through(self, op: tf.Operation) -> bool:
        if op.type in _SIZES_ONLY or not op.inputs:
            return False
        if how := self._obstacle(op):
            self._frontier[op] = how
        return not how

    def _obstacle(self, op: tf.Operation) -> str:
        """Return why no gradient passes through this op, or an empty string."""
        if op.type in _ON_PURPOSE:
            return "on_purpose"
        passed = sum(each <= self._positions[op] for each in self._switches)
        if self._switches and passed % 2 == 0:
            return (
                "before_tape"
                if not passed
                else "after_tape"
                if passed == len(self._switches)
                else "on_purpose"
            )
        has_floats = any(_is_differentiable(each.dtype) for each in op.outputs)
        return "" if has_floats and passes_gradients(op) else "op"

    def _upstream(self, op: tf.Operation) -> set[tf.Operation]:
        if op not in self._upstream_cache:
            stops = (*_SIZES_ONLY, *_ON_PURPOSE)
            self._upstream_cache[op] = set(
                _walk_back([op], lambda each: each is op or each.type not in stops)
            )
        return self._upstream_cache[op]

    def _first_of(self, how: str, op: tf.Operation, own: set[tf.Operation]) -> tf.Operation:
        """Return the first of several ops in a row that all stop the gradient."""
        while how != "before_tape":
            inputs = (each.op for each in op.inputs)
            earlier = (
                e
                for e in inputs
                if e.inputs and self._obstacle(e) == how and own & self._upstream(e)
            )
            if (found := next(earlier, None)) is None:
                break
            op = found
        return op


def _is_differentiable(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_complex or dtype in (tf.resource, tf.variant))


def _walk_back(
    starts: Iterable[tf.Operation], goes_on: Callable[[tf.Operation], bool]
) -> Iterator[tf.Operation]:
    """Yield the ops upstream of `starts`, nearest first. Stop where `goes_on` returns False."""
    pending = collections.deque(starts)
    seen = set(pending)
    while pending:
        op = pending.popleft()
        yield op
        if goes_on(op):
            fresh = {each.op: None for each in op.inputs if each.op not in seen}
            seen.update(fresh)
            pending += fresh
