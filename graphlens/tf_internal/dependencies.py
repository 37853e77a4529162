"""Follows the values of a live graph backwards, into and out of loops, branches and calls."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.tf_internal.graphs import functions_in_reach

# For each op with bodies: the attributes that name them, and how many inputs are not passed on.
_BODIES = {
    "PartitionedCall": (("f",), 0),
    "While": (("body",), 0),
    "If": (("then_branch", "else_branch"), 1),
    "Case": (("branches",), 1),
}


class Value(NamedTuple):
    """Identifies one output of an op, as reached by one chain of calls."""

    op: tf.Operation
    output: int = 0
    # The loops, branches and calls around the op, outermost first.
    calls: tuple[tf.Operation, ...] = ()

    @classmethod
    def of(cls, tensor: tf.Tensor, calls: tuple[tf.Operation, ...] = ()) -> Value:
        """Return the value of a symbolic tensor."""
        return cls(tensor.op, tensor.value_index, calls)


def plain_type(op: tf.Operation) -> str:
    """Return the op's type without the prefix that tells whether it has state."""
    return str(op.type).removeprefix("Stateless").removeprefix("Stateful")


class Dependencies:
    """Answers what the values of a graph are computed from. The graph must not change meanwhile."""

    def __init__(self) -> None:
        self._functions = functools.cache(functions_in_reach)
        self._bodies: dict[tf.Operation, list[Any]] = {}
        self._parameters = functools.cache(lambda g: {e.op: i for i, e in enumerate(g.inputs)})

    def bodies(self, op: tf.Operation) -> list[Any]:
        """Return the op's bodies. It has none here unless all of them are live graphs."""
        if (kind := plain_type(op)) not in _BODIES:
            return []
        if op not in self._bodies:
            names = [e.name for key in _BODIES[kind][0] for e in tf.nest.flatten(op.get_attr(key))]
            found = [self._functions(op.graph).get(name) for name in names]
            fits = all(
                isinstance(each, tf.Graph)
                and len(each.inputs) + _BODIES[kind][1] == len(op.inputs)
                and len(each.outputs) >= len(op.outputs)
                for each in found
            )
            self._bodies[op] = found if fits else []
        return self._bodies[op]

    def inputs(self, value: Value) -> list[Value]:
        """Return the values that this one is directly computed from."""
        op, output, calls = value
        if bodies := self.bodies(op):
            inner = [Value.of(each.outputs[output], (*calls, op)) for each in bodies]
            kind = plain_type(op)
            own = (
                op.inputs[output : output + 1] if kind == "While" else op.inputs[: _BODIES[kind][1]]
            )
            return inner + [Value.of(each, calls) for each in own]
        if calls and (position := self._parameters(op.graph).get(op)) is not None:
            kind = plain_type(calls[-1])
            passed = Value.of(calls[-1].inputs[position + _BODIES[kind][1]], calls[:-1])
            from_last_step = op.graph.outputs[position : position + 1] if kind == "While" else ()
            return [passed, *(Value.of(each, calls) for each in from_last_step)]
        return [Value.of(each, calls) for each in op.inputs]

    def walk_back(
        self, starts: Iterable[Value], goes_on: Callable[[Value], bool] = lambda _: True
    ) -> Iterator[Value]:
        """Yield `starts` and the values before them, nearest first, as far as `goes_on` allows."""
        pending = collections.deque(starts)
        seen = set(pending)
        while pending:
            value = pending.popleft()
            yield value
            if goes_on(value):
                fresh = {each: None for each in self.inputs(value) if each not in seen}
                seen.update(fresh)
                pending += fresh

    def all_ops(self, graph: tf.Graph, calls: tuple[tf.Operation, ...] = ()) -> Iterator[Value]:
        """Yield each op of a graph and of its bodies, as its first output."""
        for op in graph.get_operations():
            yield Value(op, 0, calls)
            for body in self.bodies(op):
                yield from self.all_ops(body, (*calls, op))


def has_loop(graph: tf.Graph) -> bool:
    """True if the graph, or a function that it calls, has a While."""
    bodies = functions_in_reach(graph).values()
    return any(type(each).__name__ == "WhileBodyFuncGraph" for each in bodies)


def has_own_gradient(op: tf.Operation) -> bool:
    """True if the user has replaced the op's gradient, as `gradient_override_map` does."""
    return "_gradient_op_type" in op.node_def.attr
