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
from graphlens.compare.scalings import SCALING, Run, compare_runs, fused_activation
from graphlens.compare.weights import WeightChanges, WeightValues
from graphlens.compare.wiring import REARRANGING, Wiring, weight_behind
from graphlens.ir.constants import MOST_ELEMENTS
from graphlens.ir.model import Node, Program
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import reachable_from
from graphlens.ir.walk import OpInstance, walk_ops

# The last few are layers, for a Keras file that opens without its ops.
_LINEAR = OpPattern(
    r"MatMul|BatchMatMulV\d|Einsum|Conv[23]D(BackpropInput)?|DepthwiseConv2dNative|ResourceGather"
    r"|GatherV2|Dense|Conv1D|DepthwiseConv2D|Embedding"
)
_SHIFTING = OpPattern("BiasAdd|Add(V2)?|Pad|BatchToSpaceND|SpaceToBatchND")
_ACTIVATIONS = OpPattern("Relu6?|LeakyRelu|Tanh|Sigmoid|Softmax")
_MERGING = OpPattern("Relu6?|Minimum|Maximum|ClipByValue|Log|ArgM..|ReLU|Activation|Lambda")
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
    wiring: Wiring
    name: str
    kernel: Any

    @property
    def place(self) -> tuple[Wiring, int]:
        return self.wiring, self.instance.index


def compare_layers(
    found: WeightChanges,
    model: tuple[Program, WeightValues],
    lite: tuple[Program, WeightValues],
    file: str,
) -> LayerChanges:
    """Note in `found` which weights the file holds. Return what else differs.

    `file` names it in a sentence, as it may also be a frozen graph.
    """
    stored: dict[int, list[tuple[int, StoredKernel]]] = collections.defaultdict(list)
    for node in (e for function in lite[0].functions for e in function.nodes if e.checksum):
        kind = node.output(0)
        if values := lite[1].of(node):
            stored[values[0].size].append((node.checksum, StoredKernel(values[0], kind.dtype)))
        elif node.variable and len(kind.shape or ()) > 1 and kind.dtype not in ("int32", "bool"):
            return {}  # It is packed in a way that graphlens cannot read, and may be any kernel.
    wirings = _wirings(*model), _wirings(*lite)
    ours, theirs = list(_layers(model[0], wirings[0])), list(_layers(lite[0], wirings[1]))
    changed: LayerChanges = {}
    users = collections.defaultdict(list)
    for each in filter(None, theirs):
        users[_kernel_of(each.instance).checksum].append(each)
    matched, missing, pairs = set(), [], []
    for layer in filter(None, ours):
        candidates, beside = stored[layer.kernel.size], _beside(layer)
        # Only a whole layer has an effect, and the ops of those beside it are unknown.
        is_scaled = bool(layer.instance.call.caller or layer.instance.node.has_effect) or any(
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
                text = f"activation: {old} in the model, {new} in {file}"
                changed[layer.name.rpartition("/")[0] or layer.name] = "~", text
            pairs.append((layer.place, other.place))
    for run in compare_runs(*wirings, pairs):
        _note(run, found, changed, file)
    for instance, *_, name, kernel in missing:
        # The converter may cut up an LSTM's kernel, or a batch of matrices.
        may_be_cut = instance.call.in_loop or (kernel.ndim > 2 and "MatMul" in instance.node.type)
        others = (each for key, each in stored[kernel.size] if key not in matched)
        if not may_be_cut or any(sorted(each.shape) == sorted(kernel.shape) for each in others):
            found.compared.add(name)
            found.changed[name] = f"{file} does not hold these values"
    if all(ours) and not missing and len(theirs) > len(ours):
        for each in (each for key in users.keys() - matched for each in users[key]):
            changed[each.instance.node.name] = "~", f"only {file} has this layer"
    return changed


def _note(run: Run, found: WeightChanges, changed: LayerChanges, file: str) -> None:
    if run.verdict == "unknown":
        found.skipped.update(run.scopes)
        return
    found.compared |= (weights := run.weights)
    if run.verdict == "other" and run.is_bias and len(weights) == 1:
        found.changed[weights.pop()] = f"{file} does not hold these values"
    elif run.verdict == "other":
        text = f"{file} scales or shifts by other values"
        changed.setdefault(" or ".join(run.scopes), ("~", text))


def _wirings(program: Program, values: WeightValues) -> list[Wiring]:
    calls = {each.call.prefix: each.call for each in walk_ops(program) if not each.is_dead}
    return [Wiring(call, values) for call in calls.values()]


def _layers(program: Program, wirings: list[Wiring]) -> Iterator[_Layer | None]:
    """Yield each product or convolution of the inputs, or None if it has no plain kernel."""
    by_prefix = {each.call.prefix: each for each in wirings}
    for instance in walk_ops(program):
        if instance.is_dead or instance.node.type not in _LINEAR:
            continue
        wiring, weight = by_prefix[instance.call.prefix], _kernel_of(instance)
        is_varying = wiring.is_varying[instance.index]
        # An op on constants alone is replaced by its result.
        for value in (weight.variable and wiring.values.of(weight)) or [None] * is_varying:
            if value is None or value.ndim < 2 or value.size <= MOST_ELEMENTS or not value.any():
                yield None
            elif weight.variable and is_varying and value.dtype.kind == "f":
                yield _Layer(instance, wiring, weight.variable.path, value.astype(np.float32))


def _kernel_of(instance: OpInstance) -> Node:
    behind = [weight_behind(instance.call, ref.node) for ref in instance.node.inputs]
    return next((each for each in behind if each.variable), instance.node)


def _activation(layer: _Layer) -> str | None:
    """Return the activation after a layer, or "none". Return None if the ops do not show it."""
    nodes, index = layer.instance.call.function.nodes, layer.instance.index
    while True:
        node, following, is_own = (
            nodes[index],
            layer.wiring.next_op(index),
            index == layer.instance.index,
        )
        if node.type in _LINEAR and not is_own:
            return "none"
        kind = fused_activation(node) or node.type
        if (setting := node.attribute("activation")) not in (None, "linear"):
            kind = str(setting).title()
        if kind in _ACTIVATIONS:
            # The converter merges two activations, or one and a clamp.
            if following is not None and nodes[following].type in _MERGING:
                return None
            if kind.lower().startswith("leaky"):
                slope = node.attribute("alpha")
                # With a slope of 1 it does nothing, and the converter removes it.
                is_kept = isinstance(slope, float) and slope != 1
                return f"leaky_relu({slope:.3g})" if is_kept else None
            return "sigmoid" if kind == "LOGISTIC" else kind.lower()
        if not (kind in _LINEAR or kind in REARRANGING or kind in _SHIFTING or kind in SCALING):
            return None
        if following is None:
            return None if layer.wiring.readers[index] or layer.instance.call.caller else "none"
        index = following


def _beside(layer: _Layer) -> list[Node]:
    """Return the ops that the converter may fold into a layer, and those next to them."""
    nodes, start = layer.instance.call.function.nodes, layer.instance.index

    def beside(index: int) -> list[int]:
        node = nodes[index]
        is_passed = index == start or node.type in REARRANGING or node.type in _SHIFTING
        around = [*layer.wiring.readers[index], *(ref.node for ref in node.inputs)]
        return around if is_passed else []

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
