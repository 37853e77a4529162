"""Works out how often each body runs in one call, as far as constants and shapes show it."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from graphlens.ir import op_categories
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.order import skip_copies
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv},
    **{"%": operator.mod, "/": operator.truediv, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"and": operator.and_, "or": operator.or_, "Maximum": max, "Minimum": min},
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class RunCounts:
    """Counts the runs of a program's bodies, and caches the answers."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._runs: dict[str, int | None] = {"": 1}
        self._values: dict[tuple[str, Ref], Any] = {}

    def of(self, call: FunctionInstance) -> int | None:
        """Return how often the body runs in one call of the program, or None if unknown."""
        if call.prefix not in self._runs:
            outer = self.of(call.caller.call) if call.caller else 1
            own = None
            # A limit that comes from a chain of thousands of ops is treated as unknown.
            with contextlib.suppress(RecursionError):
                own = self._runs_per_call(call)
            self._runs[call.prefix] = None if outer is None or own is None else outer * own
        return self._runs[call.prefix]

    def _runs_per_call(self, call: FunctionInstance) -> int | None:
        caller = call.caller
        if caller is None or call.body is None or caller.node.kind == "call":
            return 1
        if caller.node.kind == "loop":
            steps = self._steps(caller)
            return None if steps is None else steps + (call.body.role == "cond")
        if caller.node.kind == "choice" and caller.node.inputs:
            chosen = self._value(caller.call, caller.node.inputs[0])
            if isinstance(chosen, bool):
                return int(call.body.role == ("then" if chosen else "else"))
        return None

    def _steps(self, loop: OpInstance) -> int | None:
        """Return the number of steps that a loop makes, or None if unknown.

        Each part of the condition must compare a counter with a value that does not change.
        """
        bodies = list(body_instances(self._program, loop))
        if len(bodies) != 2 or not bodies[0].function.results:
            return None
        cond, body = bodies
        limits = []
        for ref in _conjuncts(cond, (cond.function.results or ())[0]):
            if self._value(cond, ref) is True:
                continue
            node = cond.function.nodes[ref.node]
            sign = op_categories.operator_of(node.type)
            if sign not in _MIRRORED:
                return None
            left, right = node.inputs
            steps = self._steps_to_limit(loop, cond, body, left, sign, right)
            if steps is None:
                steps = self._steps_to_limit(loop, cond, body, right, _MIRRORED[sign], left)
            if steps is None:
                return None
            limits.append(steps)
        return min(limits, default=None)

    def _steps_to_limit(
        self,
        loop: OpInstance,
        cond: FunctionInstance,
        body: FunctionInstance,
        counter: Ref,
        sign: str,
        limit: Ref,
    ) -> int | None:
        position = _position(cond, counter)
        if position is None:
            return None
        nodes = body.function.nodes
        update = nodes[skip_copies(nodes, (body.function.results or ())[position]).node]
        change = op_categories.operator_of(update.type)
        if change not in ("+", "-") or _position(body, update.inputs[0]) != position:
            return None
        start = self._value(loop.call, loop.node.inputs[position])
        end, stride = self._value(cond, limit), self._value(body, update.inputs[1])
        if not all(isinstance(each, int | float) for each in (start, end, stride)):
            return None
        stride *= 1 if change == "+" else -1
        if not (stride > 0 if sign[0] == "<" else stride < 0):
            return None
        strides = (end - start) / stride
        if not math.isfinite(strides):
            return None
        return max(int(math.floor(strides) + 1 if "=" in sign else math.ceil(strides)), 0)

    def _value(self, call: FunctionInstance, ref: Ref) -> Any:
        """Return the tensor's value as a number or a tuple of numbers, or None if unknown."""
        key = call.prefix, skip_copies(call.function.nodes, ref)
        if key not in self._values:
            self._values[key] = None
            with contextlib.suppress(TypeError, ValueError, IndexError, ArithmeticError):
                self._values[key] = self._evaluate(call, key[1])
        return self._values[key]

    def _evaluate(self, call: FunctionInstance, ref: Ref) -> Any:
        nodes = call.function.nodes
        node = nodes[ref.node]
        if call.caller and (position := _position(call, ref)) is not None:
            return self._argument(call, call.caller, position)
        if node.constant is not None:
            return node.constant.value
        if node.kind == "loop":
            # TensorFlow's own counter, from which a gradient loop takes its length.
            is_counter = ref.port == 0 and node.loop_syntax.has_bookkeeping and not node.is_rebuilt
            return self._steps(OpInstance(call, ref.node, False)) if is_counter else None
        if op_categories.tensorflow_op_type(node.type) == "Shape":
            return nodes[node.inputs[0].node].output(node.inputs[0].port).shape
        return _computed(node, (self._value(call, each) for each in node.inputs))

    def _argument(self, call: FunctionInstance, caller: OpInstance, position: int) -> Any:
        fed_by = call.body and call.body.arguments[position]
        if caller.node.kind == "loop":
            *_, body = body_instances(self._program, caller)
            if _position(body, (body.function.results or ())[position]) != position:
                return None
        return None if fed_by is None else self._value(caller.call, caller.node.inputs[fed_by])


def _computed(node: Node, inputs: Iterator[Any]) -> Any:
    kind = op_categories.tensorflow_op_type(node.type)
    if operation := _OPERATIONS.get(op_categories.operator_of(kind) or kind):
        a, b = inputs
        return operation(a, b) if {type(a), type(b)} <= {bool, int, float} else None
    if kind == "StridedSlice" and node.attribute("shrink_axis_mask") == 1:
        whole, (begin,), *_ = inputs
        return whole[begin]
    if kind == "Cast" and node.output(0).dtype.startswith("int"):
        return int(next(inputs))
    # Keras takes a loop's limit as the Max of one number.
    if kind in ("Squeeze", "Max", "Min") and type(value := next(inputs)) in (bool, int, float):
        return value
    return None


def _position(call: FunctionInstance, ref: Ref) -> int | None:
    """Return the position of the parameter that the tensor is a copy of, if any."""
    index, parameters = skip_copies(call.function.nodes, ref).node, call.function.parameters
    return parameters.index(index) if index in parameters else None


def _conjuncts(call: FunctionInstance, ref: Ref) -> Iterator[Ref]:
    """Yield the parts of a condition that are joined by `and`."""
    ref = skip_copies(call.function.nodes, ref)
    node = call.function.nodes[ref.node]
    if op_categories.operator_of(node.type) == "and" or node.type == "Squeeze":
        for each in node.inputs:
            yield from _conjuncts(call, each)
    else:
        yield ref
