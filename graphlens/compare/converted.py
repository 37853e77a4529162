"""Looks for a model's kernels among the weights of a TFLite file.

The converter renames and transposes a kernel, rounds it, and multiplies it by the batch
normalisation or the factors beside it. Its ops cannot be matched with the model's one by one.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphlens.compare.weights import WeightChanges, WeightValues
from graphlens.ir.constants import MOST_ELEMENTS
from graphlens.ir.model import Function, Node, Program
from graphlens.ir.op_categories import SHAPE_READS, OpPattern
from graphlens.ir.order import reachable_from
from graphlens.ir.walk import FunctionInstance, OpInstance, walk_ops

# The last few are layers, for a Keras file that opens without its ops.
_LINEAR = OpPattern(
    r"MatMul|BatchMatMulV\d|Einsum|Conv[23]D(BackpropInput)?|DepthwiseConv2dNative|ResourceGather"
    r"|GatherV2|Dense|Conv1D|DepthwiseConv2D|Embedding"
)
_REARRANGING = OpPattern("ReadVariableOp|Identity|Cast|Reshape|ExpandDims|Squeeze|Transpose")
_SHIFTING = OpPattern("BiasAdd|Add(V2)?|Pad|BatchToSpaceND|SpaceToBatchND")
SCALING = OpPattern(r"Mul|RealDiv|Sub|Neg|FusedBatchNorm.*|.*Normalization|Rescaling|Multiply")
# The largest mean error of a stored kernel, as a share of its largest value.
_ROUNDING = {"float32": 1e-5, "float16": 5e-4, "int8": 1 / 254, "uint8": 1 / 254, "int16": 1e-4}
_FITTING_ROUNDS = 12


class StoredKernel:
    """Holds the real values of a TFLite tensor that was stored in this dtype."""

    def __init__(self, values: Any, dtype: str) -> None:
        self.shape = values.shape
        self._values = values.astype(np.float32, copy=False)
        self._limit = _ROUNDING.get(dtype, 1e-2) * float(np.abs(self._values).max(initial=0))

    def holds(self, kernel: Any, may_be_scaled: bool = False) -> bool:
        """True if it is the kernel to rounding, transposed or not."""
        if kernel.size != self._values.size:
            return False
        with np.errstate(all="ignore"):
            # A matrix of one row fits anything, once its columns are scaled.
            is_vector = max(kernel.shape, default=1) == kernel.size
            return any(
                _fits(
                    fitted,
                    wanted,
                    self._limit,
                    may_be_scaled and (is_vector or 1 not in fitted.shape),
                )
                for fitted, wanted in _layouts(np.atleast_2d(kernel), self._values)
            )


def compare_kernels(
    found: WeightChanges, model: tuple[Program, WeightValues], lite: tuple[Program, WeightValues]
) -> None:
    """Note in `found` which of the model's kernels the TFLite program holds, and which not."""
    stored: dict[int, list[StoredKernel]] = collections.defaultdict(list)
    nodes = (node for function in lite[0].functions for node in function.nodes)
    for node in (each for each in nodes if each.variable and each.type == "Const"):
        if not (values := lite[1].of(node)):
            if len(node.output(0).shape or ()) > 1 and node.output(0).dtype not in (
                "int32",
                "bool",
            ):
                return  # It is packed in a way that graphlens cannot read, and may be any kernel.
        else:
            stored[values[0].size].append(StoredKernel(values[0], node.output(0).dtype))
    matched: set[StoredKernel] = set()
    missing: list[tuple[OpInstance, str, Any]] = []
    for visit, name, kernel, may_be_scaled in _kernels(*model):
        candidates = stored[kernel.size]
        if match := next((each for each in candidates if each.holds(kernel, may_be_scaled)), None):
            # The next kernel is most likely one that has not been found yet.
            candidates.remove(match)
            candidates.append(match)
            matched.add(match)
            found.compared.add(name)
        else:
            missing.append((visit, name, kernel))
    for visit, name, kernel in missing:
        # The converter may cut up an LSTM's kernel, or a batch of matrices.
        may_be_cut = visit.call.in_loop or (kernel.ndim > 2 and "MatMul" in visit.node.type)
        others = (each for each in stored[kernel.size] if each not in matched)
        if not may_be_cut or any(sorted(each.shape) == sorted(kernel.shape) for each in others):
            found.compared.add(name)
            found.changed[name] = "the TFLite file does not hold these values"


def _kernels(program: Program, values: WeightValues) -> Iterator[tuple[OpInstance, str, Any, bool]]:
    """Yield each op that applies a weight as it is, the weight, and whether it may be scaled."""
    facts: dict[int, tuple[list[bool], list[list[int]]]] = {}
    for visit in walk_ops(program):
        if visit.is_dead or visit.node.type not in _LINEAR:
            continue
        function = visit.call.function
        if visit.call.number not in facts:
            facts[visit.call.number] = _varying(function), _readers(function)
        is_varying, readers = facts[visit.call.number]
        # An op on constants alone is replaced by its result.
        if not is_varying[visit.index]:
            continue
        for ref in visit.node.inputs:
            weight = _weight_behind(visit.call, ref.node)
            for value in values.of(weight) if weight.variable else ():
                is_kernel = value.ndim > 1 and value.size > MOST_ELEMENTS and value.any()
                if weight.variable and is_kernel and value.dtype.kind == "f":
                    is_scaled = _may_be_scaled(visit, readers)
                    yield visit, weight.variable.path, value.astype(np.float32), is_scaled


def _varying(function: Function) -> list[bool]:
    """Return, for each node, whether it depends on the values of the function's inputs."""
    found: list[bool] = []
    for node in function.nodes:
        is_input = node.type == "Placeholder" and not (node.is_weight or node.constant)
        is_read = any(ref.node >= len(found) or found[ref.node] for ref in node.inputs)
        found.append(is_input or (is_read and node.type not in SHAPE_READS))
    return found


def _readers(function: Function) -> list[list[int]]:
    readers: list[list[int]] = [[] for _ in function.nodes]
    for index, node in enumerate(function.nodes):
        for ref in node.inputs:
            readers[ref.node].append(index)
    return readers


def _weight_behind(call: FunctionInstance, index: int) -> Node:
    """Follow a value back through reads, changes of shape and the parameters of bodies."""
    node = call.function.nodes[index]
    if node.type in _REARRANGING and node.inputs and node.inputs[0].node < index:
        return _weight_behind(call, node.inputs[0].node)
    if call.caller and call.body and index in call.function.parameters:
        position = call.body.arguments[call.function.parameters.index(index)]
        if position is not None:
            return _weight_behind(call.caller.call, call.caller.node.inputs[position].node)
    return node


def _may_be_scaled(visit: OpInstance, readers: list[list[int]]) -> bool:
    """True if an op beside this one multiplies, or may do so in another function."""
    nodes = visit.call.function.nodes

    def beside(index: int) -> list[int]:
        node = nodes[index]
        is_passed = index == visit.index or node.type in _REARRANGING or node.type in _SHIFTING
        return [*readers[index], *(ref.node for ref in node.inputs)] if is_passed else []

    near = (nodes[each] for each in reachable_from([visit.index], beside))
    return bool(visit.call.caller) or any(e.type in SCALING or e.kind == "call" for e in near)


def _layouts(kernel: Any, stored: Any) -> Iterator[tuple[Any, Any]]:
    """Yield both as matrices, in each way in which the converter lays a kernel out."""
    for axis in range(kernel.ndim - 1, 0, -1):
        columns = kernel.reshape(math.prod(kernel.shape[:axis]), -1)
        yield columns.T, stored.reshape(columns.T.shape)
        yield columns.T, stored.reshape(columns.shape).T
        # A transposed convolution has its outputs on the axis before the last.
        rows = np.moveaxis(kernel, axis, 0).reshape(kernel.shape[axis], -1)
        yield rows, stored.reshape(rows.shape)


def _fits(fitted: Any, wanted: Any, limit: float, may_be_scaled: bool) -> bool:
    """True if two matrices agree, if allowed after a factor for each row and each column."""
    error = np.abs(fitted - wanted).mean()
    for number in range(2 * _FITTING_ROUNDS * may_be_scaled):
        along = {"axis": 1 - number % 2, "keepdims": True}
        size = np.maximum((fitted * fitted).sum(**along), 1e-30)
        fitted = fitted * ((fitted * wanted).sum(**along) / size)
        error, earlier = np.abs(fitted - wanted).mean(), error
        if error <= limit or (error > 0.9 * earlier and number > 1):
            break
    return bool(error <= limit)
