"""Says which ops of a function depend on its inputs, and works out the values of the others."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphlens.compare.weights import WeightValues
from graphlens.ir.model import Node
from graphlens.ir.op_categories import SHAPE_READS, OpPattern, tensorflow_op_type
from graphlens.ir.walk import FunctionInstance

REARRANGING = OpPattern(
    "ReadVariableOp|Identity|Cast|Reshape|ExpandDims|Squeeze|Transpose|Quantize|Dequantize"
)
# The largest error of an element, as a share of itself.
_ROUNDING = {"float16": 2e-3, "bfloat16": 2e-2}
_IN_FLOAT32 = 1e-5
_SMALLEST_HALF = 2.0**-24
# An attribute keeps only the first scales of a long list, and a later one may be larger.
_UNSEEN_SCALES = 8
_DEEPEST = 16
_FORMULAS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), np.add),
    **{"Sub": np.subtract, "Mul": np.multiply, "RealDiv": np.divide, "Neg": np.negative},
    **{"Maximum": np.maximum, "Sqrt": np.sqrt, "Rsqrt": lambda x: x**-0.5},
}


class Rough(NamedTuple):
    """Holds real numbers, and the most that rounding may have moved each."""

    value: Any
    error: Any


class Wiring:
    """Describes one function of a program, at one call."""

    def __init__(self, call: FunctionInstance, values: WeightValues) -> None:
        self.call, self.nodes, self.values = call, call.function.nodes, values
        self.readers: list[list[int]] = [[] for _ in self.nodes]
        self.is_varying: list[bool] = []
        for index, node in enumerate(self.nodes):
            is_input = node.type == "Placeholder" and not (node.is_weight or node.constant)
            is_read = any(ref.node >= index or self.is_varying[ref.node] for ref in node.inputs)
            self.is_varying.append(is_input or (is_read and node.type not in SHAPE_READS))
            for ref in node.inputs if node.type not in SHAPE_READS else ():
                self.readers[ref.node].append(index)
        self.results = {ref.node for ref in call.function.results or ()}

    def next_op(self, index: int) -> int | None:
        """Return the one op that reads this op's values, if there is just one."""
        readers = self.readers[index]
        return readers[0] if len(readers) == 1 and index not in self.results else None

    def constant(self, index: int, depth: int = 0) -> Rough | None:
        """Return the values of a weight, a constant, or a simple formula of those."""
        node = self.nodes[index]
        if not node.inputs:
            return self._stored(weight_behind(self.call, index))
        formula = _FORMULAS.get(tensorflow_op_type(node.type))
        is_moved = node.type in REARRANGING and tensorflow_op_type(node.type) != "Transpose"
        if depth > _DEEPEST or not (formula or is_moved):
            return None
        given = [self.constant(ref.node, depth + 1) for ref in node.inputs[: 2 if formula else 1]]
        known, dtype = [each for each in given if each], node.output(0).dtype
        sizes: Any = node.output(0).shape
        with contextlib.suppress(ValueError, TypeError):
            if formula and len(known) == len(given):
                values = [each.value for each in known]
                value = formula(*values)
                error = _ROUNDING.get(dtype, _IN_FLOAT32) * np.abs(value)
                for n, each in enumerate(known):
                    moved = formula(*values[:n], each.value + each.error, *values[n + 1 :])
                    error = error + np.abs(moved - value)
                return Rough(value, error)
            if known and not formula and "float" in dtype:
                value, error = (e.reshape(sizes) for e in np.broadcast_arrays(*known[0]))
                return Rough(value, error + _ROUNDING.get(dtype, 0) * np.abs(value))
        return None

    def _stored(self, node: Node) -> Rough | None:
        (dtype, shape), shown = node.output(0), node.constant
        if len(stored := self.values.of(node)) == 1:
            value = stored[0]
        elif shown and shown.fill is not None and shape and None not in shape:
            value = np.full(shape[-1] or 0, shown.fill)
        else:
            value = np.asarray(shown and shown.value)
        if value.dtype.kind not in "fiu":
            return None
        value = value.astype(np.result_type(value, np.float32), copy=False)
        error = _ROUNDING.get(dtype, _IN_FLOAT32) * np.abs(value)
        if scales := node.attribute("scale"):
            step = _UNSEEN_SCALES * np.max(scales)
            if "8" in dtype:
                step = min(step, np.abs(value).max(initial=0) / 127)
            return Rough(value, error + step)
        return Rough(value, error + _SMALLEST_HALF * (dtype == "float16"))


def weight_behind(call: FunctionInstance, index: int) -> Node:
    """Follow a value back through reads, changes of shape and the parameters of bodies."""
    node = call.function.nodes[index]
    if node.type in REARRANGING and node.inputs and node.inputs[0].node < index:
        return weight_behind(call, node.inputs[0].node)
    if call.caller and call.body and index in call.function.parameters:
        position = call.body.arguments[call.function.parameters.index(index)]
        if position is not None:
            return weight_behind(call.caller.call, call.caller.node.inputs[position].node)
    return node
