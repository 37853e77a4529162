"""Looks for a model's layers in a TFLite file, by their kernels.

The converter renames and transposes a kernel, rounds it, and multiplies it by the batch
normalisation or the factors beside it. Its ops cannot be matched with the model's one by one.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphlens.compare.layers import LayerChanges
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
_REARRANGING = OpPattern(
    "ReadVariableOp|Identity|Cast|Reshape|ExpandDims|Squeeze|Transpose|Quantize|Dequantize"
)
_SHIFTING = OpPattern("BiasAdd|Add(V2)?|Pad|BatchToSpaceND|SpaceToBatchND")
SCALING = OpPattern(r"Mul|RealDiv|Sub|Neg|FusedBatchNorm.*|.*Normalization|Rescaling|Multiply")
_ACTIVATIONS = OpPattern("Relu6?|Tanh|Sigmoid|Softmax")
_MERGING = OpPattern("Relu6?|Minimum|Maximum|ClipByValue|Log|ArgM..")
_WITH_BIAS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
_NOT_HELD = "the TFLite file does not hold these values"
# The largest mean error of a stored kernel, as a share of its largest value.
_ROUNDING = {"float32": 1e-5, "float16": 5e-4, "int8": 1 / 254, "uint8": 1 / 254, "int16": 1e-4}
_FITTING_ROUNDS = 12
_MOST_SAMPLED = 64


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


class _Layer(NamedTuple):
    """Describes an op that applies a kernel, on either side."""

    instance: OpInstance
    readers: list[list[int]]
    is_varying: list[bool]
    name: str
    kernel: Any


def compare_layers(
    found: WeightChanges, model: tuple[Program, WeightValues], lite: tuple[Program, WeightValues]
) -> LayerChanges:
    """Note in `found` which kernels and biases the file holds. Return what else differs."""
    stored: dict[int, list[tuple[int, StoredKernel]]] = collections.defaultdict(list)
    for node in (e for function in lite[0].functions for e in function.nodes if e.checksum):
        kind = node.output(0)
        if values := lite[1].of(node):
            stored[values[0].size].append((node.checksum, StoredKernel(values[0], kind.dtype)))
        elif node.variable and len(kind.shape or ()) > 1 and kind.dtype not in ("int32", "bool"):
            return {}  # It is packed in a way that graphlens cannot read, and may be any kernel.
    ours, theirs = list(_layers(*model)), list(_layers(*lite))
    changed: LayerChanges = {}
    users = collections.defaultdict(list)
    for each in filter(None, theirs):
        users[_kernel_of(each.instance).checksum].append(each)
    matched, missing = set(), []
    for layer in filter(None, ours):
        candidates, beside = stored[layer.kernel.size], _beside(layer)
        is_scaled = bool(layer.instance.call.caller) or any(
            e.type in SCALING or e.kind == "call" for e in beside
        )
        match = next((each for each in candidates if each[1].holds(layer.kernel, is_scaled)), None)
        if not match:
            missing.append(layer)
            continue
        # The next kernel is most likely one that has not been found yet.
        candidates.remove(match)
        candidates.append(match)
        matched.add(match[0])
        found.compared.add(layer.name)
        if len(users[match[0]]) == 1 and sum(e[1].holds(layer.kernel) for e in candidates) < 2:
            (other,) = users[match[0]]
            old, new = _activation(layer), _activation(other)
            if old and new and old != new:
                text = f"activation: {old} in the model, {new} in the TFLite file"
                changed[layer.name.rpartition("/")[0] or layer.name] = "~", text
            added = (ref for each in beside if each.type in ("Add", "AddV2") for ref in each.inputs)
            # The converter moves a constant, or the bias before it, into a product's bias.
            is_moved = sum("MatMul" in each.type for each in beside) > 1
            if not (is_scaled or is_moved) and all(layer.is_varying[ref.node] for ref in added):
                _compare_biases(found, (layer, model[1]), (other, lite[1]))
    for instance, *_, name, kernel in missing:
        # The converter may cut up an LSTM's kernel, or a batch of matrices.
        may_be_cut = instance.call.in_loop or (kernel.ndim > 2 and "MatMul" in instance.node.type)
        others = (each for key, each in stored[kernel.size] if key not in matched)
        if not may_be_cut or any(sorted(each.shape) == sorted(kernel.shape) for each in others):
            found.compared.add(name)
            found.changed[name] = _NOT_HELD
    if all(ours) and not missing and len(theirs) > len(ours):
        for each in (each for key in users.keys() - matched for each in users[key]):
            changed[each.instance.node.name] = "~", "only the TFLite file has this layer"
    return changed


def _layers(program: Program, values: WeightValues) -> Iterator[_Layer | None]:
    """Yield each product or convolution of the inputs, or None if it has no plain kernel."""
    facts: dict[int, tuple[list[bool], list[list[int]]]] = {}
    for instance in walk_ops(program):
        if instance.is_dead or instance.node.type not in _LINEAR:
            continue
        function = instance.call.function
        if instance.call.number not in facts:
            facts[instance.call.number] = _varying(function), _readers(function)
        is_varying, readers = facts[instance.call.number]
        weight = _kernel_of(instance)
        # An op on constants alone is replaced by its result.
        for value in (weight.variable and values.of(weight)) or [None] * is_varying[instance.index]:
            if value is None or value.ndim < 2 or value.size <= MOST_ELEMENTS or not value.any():
                yield None
            elif weight.variable and is_varying[instance.index] and value.dtype.kind == "f":
                yield _Layer(
                    instance, readers, is_varying, weight.variable.path, value.astype(np.float32)
                )


def _kernel_of(instance: OpInstance) -> Node:
    behind = [_weight_behind(instance.call, ref.node) for ref in instance.node.inputs]
    return next((each for each in behind if each.variable), instance.node)


def _next_op(layer: _Layer, index: int) -> int | None:
    """Return the one op that reads this op's values, if there is just one."""
    function = layer.instance.call.function
    readers = [e for e in layer.readers[index] if function.nodes[e].type not in SHAPE_READS]
    is_output = any(ref.node == index for ref in function.results or ())
    return readers[0] if len(readers) == 1 and not is_output else None


def _activation(layer: _Layer) -> str | None:
    """Return the activation after a layer, or "none". Return None if the ops do not show it."""
    nodes, index = layer.instance.call.function.nodes, layer.instance.index
    while True:
        node, following, is_own = (
            nodes[index],
            _next_op(layer, index),
            index == layer.instance.index,
        )
        if node.type in _LINEAR and not is_own:
            return "none"
        fused = node.attribute("fused_activation_function")
        kind = node.type if fused in (None, "NONE") else str(fused)
        if kind in _ACTIVATIONS:
            # The converter merges two activations, or one and a clamp.
            if following is not None and nodes[following].type in _MERGING:
                return None
            return "sigmoid" if kind == "LOGISTIC" else kind.lower()
        if not (kind in _LINEAR or kind in _REARRANGING or kind in _SHIFTING or kind in SCALING):
            return None
        if following is None:
            return None if layer.readers[index] or layer.instance.call.caller else "none"
        index = following


def _compare_biases(
    found: WeightChanges, model: tuple[_Layer, WeightValues], lite: tuple[_Layer, WeightValues]
) -> None:
    """Compare the bias of a layer into which the converter can have folded nothing else."""
    (layer, values), (other, stored) = model, lite
    call, following = layer.instance.call, _next_op(layer, layer.instance.index)
    added = call.function.nodes[following] if following is not None else None
    if not added or added.type != "BiasAdd" or other.instance.node.type not in _WITH_BIAS:
        return
    ours = _weight_behind(call, added.inputs[1].node)
    if not ours.variable or len(wanted := values.of(ours)) != 1:
        return
    inputs = other.instance.node.inputs
    theirs = _weight_behind(other.instance.call, inputs[2].node) if len(inputs) > 2 else None
    held = stored.of(theirs) if theirs else [np.zeros_like(wanted[0])]
    after = _next_op(other, other.instance.index)
    is_apart = after is not None and other.instance.call.function.nodes[after].type in _SHIFTING
    if held and held[0].shape == wanted[0].shape and (held[0].any() or not is_apart):
        step = np.max((theirs and theirs.attribute("scale")) or 0)
        found.compared.add(ours.variable.path)
        if not np.allclose(held[0], wanted[0], 2e-3, step + 1e-6, equal_nan=True):
            found.changed[ours.variable.path] = _NOT_HELD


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


def _beside(layer: _Layer) -> list[Node]:
    """Return the ops that the converter may fold into a layer, and those next to them."""
    nodes, start = layer.instance.call.function.nodes, layer.instance.index

    def beside(index: int) -> list[int]:
        node = nodes[index]
        is_passed = index == start or node.type in _REARRANGING or node.type in _SHIFTING
        return [*layer.readers[index], *(ref.node for ref in node.inputs)] if is_passed else []

    return [nodes[each] for each in reachable_from([start], beside)]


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
    # Most kernels are not the one that is looked for, and a few rows and columns show that.
    some = tuple(slice(None, None, size // _MOST_SAMPLED + 1) for size in fitted.shape)
    if fitted[some].size < fitted.size and not _fits(
        fitted[some], wanted[some], 4 * limit, may_be_scaled
    ):
        return False
    error = np.abs(fitted - wanted).mean()
    for number in range(2 * _FITTING_ROUNDS * may_be_scaled):
        along = {"axis": 1 - number % 2, "keepdims": True}
        size = np.maximum((fitted * fitted).sum(**along), 1e-30)
        fitted = fitted * ((fitted * wanted).sum(**along) / size)
        error, earlier = np.abs(fitted - wanted).mean(), error
        if error <= limit or (error > 0.9 * earlier and number > 1):
            break
    return bool(error <= limit)
