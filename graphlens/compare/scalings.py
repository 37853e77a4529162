"""Compares the constant factors and offsets of a model with those of its TFLite file.

The converter joins them, and folds them into a layer's kernel and bias. So each run of such ops,
with the layer in it, is reduced to one factor and one offset for each channel, on both sides.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from graphlens.compare.wiring import REARRANGING, Rough, Wiring, weight_behind
from graphlens.ir.model import Node
from graphlens.ir.op_categories import OpPattern, tensorflow_op_type
from graphlens.ir.order import reachable_from

_ARITHMETIC = OpPattern("BiasAdd|Add(V2)?|Sub|Mul|(Real)?Div|Neg")
SCALING = OpPattern(r"Mul|RealDiv|Sub|Neg|FusedBatchNorm.*|.*Normalization|Rescaling|Multiply")
_KEEPING_ORDER = OpPattern("Identity|Reshape|ExpandDims|Squeeze|Quantize|Dequantize")
# The converter may move a constant past these, as it may past arithmetic and changes of shape.
_PASSED = OpPattern("Pad.*|BatchToSpaceN[Dd]|SpaceToBatchN[Dd]|Concat.*|AddN|Mean|Rsqrt|Sqrt")
# These have a factor or an offset inside, or the converter may give them one.
_HIDING = OpPattern("Sum|Einsum|BatchMatMul.*|.*Conv.*|MatMul|.*Gather.*")
_FUSED = ("HARD_SWISH", "GELU", "PRELU", "LEAKY_RELU", "L2_NORMALIZATION")
# TensorFlow puts the ops of these functions in a scope inside the layer's.
_OWN_SCOPES = re.compile("/(batchnorm|Gelu)/")
# For each kind of layer, whether its kernel has the outputs on its first axis.
_LAYERS = {
    **dict.fromkeys(("MatMul", "Conv2D", "DepthwiseConv2dNative", "DEPTHWISE_CONV_2D"), False),
    **dict.fromkeys(("FULLY_CONNECTED", "CONV_2D"), True),
}
# Values count as other values from this many times their rounding.
_MARGIN = 4
_MOST_TRIED = 64
_ZERO, _ONE = Rough(np.zeros(1), np.zeros(1)), Rough(np.ones(1), np.zeros(1))


class _Map(NamedTuple):
    """Describes `scale * x + shift`. Both repeat along the elements of x, as channels do."""

    scale: Rough = _ONE
    shift: Rough = _ZERO

    def then(self, other: _Map) -> _Map:
        shift = _plus(_times(self.shift, other.scale), other.shift)
        return _Map(_times(self.scale, other.scale), shift)


@dataclass(eq=False)
class Run:
    """Holds ops in a line that scale or shift by constants, with at most one layer among them."""

    wiring: Wiring
    ops: list[int]
    # None if a constant cannot be read, or does not go by channels.
    numbers: _Map | None
    verdict: Literal["same", "other", "unknown"] = "unknown"

    @property
    def scopes(self) -> list[str]:
        """Return the names of the layers to which its factors and offsets belong."""
        nodes = [self.wiring.nodes[each] for each in self.ops]
        own = [e for e in nodes if e.type in _ARITHMETIC] or [e for e in nodes if e.type in _LAYERS]
        own = own or nodes
        names = (_OWN_SCOPES.sub("/", each.tensorflow_name).split("/") for each in own)
        return [*dict.fromkeys(name[-2:][0] for name in names)]

    @property
    def is_bias(self) -> bool:
        """True if it has one offset and no factor."""
        types = [e for op in self.ops if (e := self.wiring.nodes[op].type) in _ARITHMETIC]
        return types in (["BiasAdd"], ["AddV2"], ["Add"])

    @property
    def weights(self) -> set[str]:
        """Return the paths of the weights that went into its factors and offsets."""
        wiring = self.wiring

        def constants(index: int) -> Iterable[int]:
            return (e.node for e in wiring.nodes[index].inputs if not wiring.is_varying[e.node])

        own = (each for each in self.ops if wiring.nodes[each].type in _ARITHMETIC)
        nodes = (weight_behind(wiring.call, each) for each in reachable_from(own, constants))
        return {node.variable.path for node in nodes if node.variable}

    @property
    def place(self) -> tuple[str, tuple[int | None, ...]]:
        """Return the type of the op before it, and its shape without the batch."""
        first = self.wiring.nodes[self.ops[0]]
        before = self.wiring.nodes[_sources(self.wiring, self.ops[0])[0]]
        shape = first.output(0).shape or ()
        kind = fused_activation(before) or before.type
        return tensorflow_op_type(kind).removesuffix("V2"), shape[1:]


def compare_runs(
    model: Iterable[Wiring],
    lite: Iterable[Wiring],
    layers: Iterable[tuple[tuple[Wiring, int], tuple[Wiring, int]]],
) -> list[Run]:
    """Return the model's runs with their verdicts. `layers` pairs the ops that share a kernel."""
    with np.errstate(all="ignore"):
        ours, theirs = ({each: _runs(each) for each in side} for side in (model, lite))
        runs = ours | theirs
        pairs = [
            (runs[one[0]][one[1]], runs[other[0]][other[1]])
            for one, other in layers
            if one[1] in runs[one[0]] and other[1] in runs[other[0]]
        ]
        for one, other in pairs:
            if _apart(one, other) <= 1:
                one.verdict = other.verdict = "same"
        pairs += _paired_by_place(_without_layers(ours), _without_layers(theirs))
        for one, other in pairs:
            is_far = one.verdict != "same" and _MARGIN < _apart(one, other) < np.inf
            if is_far and _is_alone(one, runs[one.wiring]) and _is_alone(other, runs[other.wiring]):
                one.verdict = "other"
    return [run for each in ours.values() for run in dict.fromkeys(each.values())]


def _without_layers(side: dict[Wiring, dict[int, Run]]) -> list[Run]:
    runs = (run for each in side.values() for run in dict.fromkeys(each.values()))
    return [e for e in runs if not any(e.wiring.nodes[op].type in _LAYERS for op in e.ops)]


def _paired_by_place(ours: list[Run], theirs: list[Run]) -> Iterator[tuple[Run, Run]]:
    """Mark the runs that both sides have. Pair the others, if both have as many in such a place."""
    places: dict[object, tuple[list[Run], list[Run]]] = {}
    for side, runs in enumerate((ours, theirs)):
        for run in runs:
            places.setdefault(run.place, ([], []))[side].append(run)
    for own, others in places.values():
        for one in own:
            if other := next((e for e in others[:_MOST_TRIED] if _apart(one, e) <= 1), None):
                one.verdict = other.verdict = "same"
                others.remove(other)
        left = [each for each in own if each.verdict != "same"]
        # Of many, some may be left only because they were not tried.
        if len(left) == len(others) <= _MOST_TRIED:
            yield from zip(left, others, strict=True)


def _apart(one: Run, other: Run) -> float:
    """Return the largest difference as a multiple of its rounding, or Inf if that is unknown."""
    if one.numbers and other.numbers:
        with contextlib.suppress(ValueError):
            pairs = itertools.starmap(_aligned, zip(one.numbers, other.numbers, strict=True))
            ratios = [np.max(abs(a.value - b.value) / (a.error + b.error + 1e-9)) for a, b in pairs]
            return float(max(ratios)) if np.isfinite(ratios).all() else np.inf
    return np.inf


def _is_alone(run: Run, runs: dict[int, Run]) -> bool:
    """True if the converter can have moved no constant between this run and other ops."""
    wiring = run.wiring

    def is_passed(index: int) -> bool:
        kind = wiring.nodes[index].type
        return kind in _ARITHMETIC or kind in REARRANGING or kind in _PASSED

    def beside(index: int) -> list[int]:
        readers = [] if fused_activation(wiring.nodes[index]) else wiring.readers[index]
        sources = (e for e in _sources(wiring, index) if not fused_activation(wiring.nodes[e]))
        return [*readers, *sources] if index in run.ops or is_passed(index) else []

    for index in reachable_from(run.ops, beside):
        node = wiring.nodes[index]
        if wiring.call.caller and (index in wiring.results or not node.inputs):
            return False
        if index in runs:
            if runs[index] is not run and runs[index].verdict != "same":
                return False
        elif (
            node.kind == "call"
            or node.type in _HIDING
            or node.type in _FUSED
            or node.attribute("beta") not in (None, 1)
        ):
            return False
    return True


def _runs(wiring: Wiring) -> dict[int, Run]:
    """Return the run of each op that is in one."""
    nodes, varying = wiring.nodes, [i for i, each in enumerate(wiring.is_varying) if each]
    steps = {index: step for index in varying if (step := _step(wiring, index))}

    def line_from(index: int) -> list[int]:
        line = [index]
        while (
            not fused_activation(nodes[line[-1]]) and (after := wiring.next_op(line[-1])) in steps
        ):
            if after in found or after <= line[-1]:
                break
            line.append(after)
        return line

    found: dict[int, Run] = {}
    # The Conv2D of a Keras file that opens without its ops is a whole layer, and has an effect.
    plain = (e for e in varying if nodes[e].type in _LAYERS and not nodes[e].has_effect)
    layers = [each for each in plain if len(_sources(wiring, each)) == 1]
    lines = {index: line_from(index) for index in layers}
    taken = {each for line in lines.values() for each in line}
    for index, line in lines.items():
        before = [index]
        while (source := _sources(wiring, before[0])[0]) in steps and source < before[0]:
            if source in taken or fused_activation(nodes[source]):
                break
            before.insert(0, source)
        numbers = None
        with contextlib.suppress(ValueError):
            ends = (_joined(steps[each] for each in ops) for ops in (before[:-1], line[1:]))
            numbers = _with_layer(wiring, index, *ends)
        run = Run(wiring, before + line[1:], numbers)
        found |= dict.fromkeys(run.ops, run)
    for index in steps:
        if index not in found and nodes[index].type in _ARITHMETIC:
            run = Run(wiring, line_from(index), None)
            with contextlib.suppress(ValueError):
                run.numbers = _joined(steps[each] for each in run.ops)
            found |= dict.fromkeys(run.ops, run)
    for index in varying:
        node = nodes[index]
        may_scale = node.type in _ARITHMETIC or node.type in SCALING
        is_real = not node.output(0).dtype.startswith("int") or node.attribute("scale")
        if index not in found and may_scale and is_real and len(_sources(wiring, index)) == 1:
            found[index] = Run(wiring, [index], None)
    return found


def fused_activation(node: Node) -> str:
    """Return the activation that is fused into a TFLite op, or ""."""
    return str(node.attribute("fused_activation_function") or "").removeprefix("NONE")


def _sources(wiring: Wiring, index: int) -> list[int]:
    return [ref.node for ref in wiring.nodes[index].inputs if wiring.is_varying[ref.node]]


def _step(wiring: Wiring, index: int) -> _Map | None:
    """Return what one op does to its input, if it scales or shifts it, or keeps it."""
    node, sources = wiring.nodes[index], _sources(wiring, index)
    if len(sources) != 1 or node.text_attribute("data_format").startswith("NC"):
        return None
    kind, is_first = tensorflow_op_type(node.type), node.inputs[0].node == sources[0]
    dtype, shape = node.output(0)
    # A convolution may pad for itself, so the two sides agree only if padding ends no run.
    channels = {each[-1:] for each in (shape, wiring.nodes[sources[0]].output(0).shape) if each}
    if node.type in _KEEPING_ORDER or (kind == "Pad" and len(channels) == 1):
        return _Map() if is_first else None
    minus = Rough(-_ONE.value, _ONE.error)
    if kind == "Neg":
        return _Map(minus)
    if node.type not in _ARITHMETIC or len(node.inputs) != 2:
        return None
    if "float" not in dtype and not node.attribute("scale"):
        return None
    if not (held := wiring.constant(node.inputs[is_first].node)):
        return None
    sizes = tuple(itertools.dropwhile(lambda size: size == 1, held.value.shape))
    if sizes and sizes != (shape or ())[-len(sizes) :]:
        return None
    value, error = (each.ravel() for each in np.broadcast_arrays(*held))
    if kind == "Sub":
        return _Map(shift=Rough(-value, error)) if is_first else _Map(minus, Rough(value, error))
    if kind.endswith("Div"):
        return _Map(Rough(1 / value, 2 * error / value**2)) if is_first else None
    return _Map(Rough(value, error)) if kind == "Mul" else _Map(shift=Rough(value, error))


def _with_layer(wiring: Wiring, index: int, before: _Map, after: _Map) -> _Map | None:
    """Return the kernel and the bias that would do the work of a layer and the ops around it."""
    node = wiring.nodes[index]
    given = [wiring.constant(ref.node) for ref in node.inputs[1:3]]
    kernel, bias = [*given, _ZERO, _ZERO][:2]
    if not kernel or not bias or kernel.value.ndim < 2 or node.attribute("transpose_a"):
        return None
    if node.text_attribute("data_format").startswith("NC"):
        return None
    parts, is_depthwise = np.broadcast_arrays(*kernel), "depthwise" in node.type.lower()
    if _LAYERS[node.type] or node.attribute("transpose_b"):
        parts = tuple(np.moveaxis(each, 0, -1) for each in parts)
    # By position in the window, input channel and output channel.
    sizes = parts[0].shape
    shape = (-1, 1, sizes[-2] * sizes[-1]) if is_depthwise else (-1, *sizes[-2:])
    if node.type == "DEPTHWISE_CONV_2D":
        shape = (-1, 1, sizes[-1])
    kernel = Rough(*(each.reshape(shape) for each in parts))

    def by_input(each: Rough) -> Rough:
        if not is_depthwise:
            return Rough(*(part[:, None] for part in _repeated(each, shape[1])))
        count = (wiring.nodes[node.inputs[0].node].output(0).shape or (None,))[-1] or 1
        return Rough(*(part.repeat(shape[2] // count) for part in _repeated(each, count)))

    moved = Rough(*(e.sum(axis=(0, 1)) for e in _times(kernel, by_input(before.shift))))
    own = _Map(_ONE, _plus(moved, Rough(*(e.ravel() for e in np.broadcast_arrays(*bias)))))
    scale, shift = (_repeated(each, shape[2]) for each in own.then(after))
    return _Map(_times(_times(kernel, by_input(before.scale)), scale), shift)


def _joined(steps: Iterable[_Map]) -> _Map:
    found = _Map()
    for step in steps:
        found = found.then(step)
    return found


def _repeated(each: Rough, size: int) -> Rough:
    if not each.value.size or size % each.value.size:
        raise ValueError("It does not go by these channels.")
    return Rough(*(np.tile(part, size // each.value.size) for part in each))


def _aligned(one: Rough, other: Rough) -> tuple[Rough, Rough]:
    if one.value.ndim > 1 or other.value.ndim > 1:
        return one, other
    size = max(one.value.size, other.value.size)
    return _repeated(one, size), _repeated(other, size)


def _plus(one: Rough, other: Rough) -> Rough:
    one, other = _aligned(one, other)
    return Rough(one.value + other.value, one.error + other.error)


def _times(one: Rough, other: Rough) -> Rough:
    one, other = _aligned(one, other)
    error = (abs(one.value) + one.error) * other.error + abs(other.value) * one.error
    return Rough(one.value * other.value, error)
