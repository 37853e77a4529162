"""Counts the floating-point operations in one run of one op. A multiply-add counts as 2."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence

from graphlens.ir import op_categories
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Node
from graphlens.ir.op_categories import OpPattern

_Types = Sequence[TensorType]

_NO_ARITHMETIC = OpPattern(
    "Const|Placeholder.*|NoOp|Identity.*|Snapshot|Fill|(Zeros|Ones)Like|Empty|FakeParam"
    "|(Stop|Prevent)Gradient|Reshape|(Conjugate)?Transpose|Split.*|Concat.*|(Un)?[Pp]ack|.*Slice.*"
    "|Squeeze|ExpandDims|Tile|Cast|Bitcast|.*Pad(V2|v2)?|Reverse.*|Broadcast.*|Roll|OneHot|Range"
    "|EnsureShape|Select.*|(Resource)?Gather.*|(Read|Assign)VariableOp|Assign|Var(iable|Handle).*"
    "|.*(Dataset|Iterator|Table).*|(Optional|Tensor(List|Array)).*|EmptyTensorList|Stack.*"
    "|(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|Shape.*|Size|Rank|Assert|PrintV2"
    "|CheckNumerics.*|(Batch|Space|Depth)To.*|Matrix(BandPart|Diag.*|SetDiag.*)|.*Random.*"
    "|TruncatedNormal|(Tensor|Resource)?Scatter(Nd)?Update|DynamicStitch|Save.*|Restore.*"
)
_ONE_PER_OUTPUT = OpPattern(
    "Add(V2)?|Sub|Mul(NoNan)?|(Real|Floor|Truncate)?(Div|Mod)(NoNan)?|Pow|Neg|Abs|Sign|Square"
    "|R?[Ss]qrt|Reciprocal|Inv|Exp(m1)?|Log(1p)?|A?(Sin|Cos|Tan|sin|cos|tan)h?|Atan2|Erfc?|Floor"
    "|Ceil|Round|Rint|Maximum|Minimum|Xlog(y|1py)|Xdivy|Lgamma|Digamma|BiasAdd(V1)?|Less.*"
    "|Greater.*|(Not)?Equal|Is(Nan|Inf|Finite)|(Deq|Q)uantize|Sigmoid|Relu6?|LeakyRelu|Elu|Selu"
    "|Softplus|Softsign"
)
_TWO_PER_OUTPUT = OpPattern(
    "SquaredDifference|ClipByValue"
    "|(Sigmoid|Tanh|Relu6?|LeakyRelu|Elu|Selu|Softplus|Softsign|R?[Ss]qrt|Reciprocal)Grad"
)
_REDUCTIONS = OpPattern(
    "Sum|Mean|Prod|(Reduce|Arg)?(Max|Min)|ReduceProd|Cum(sum|prod)|BiasAddGrad"
    "|(Unsorted)?Segment(Sum|Mean|Max|Min|Prod)"
)
_MATMULS = OpPattern("(Batch)?MatMul(V[23])?")
_POOLS = OpPattern("(Max|Avg)Pool(3D)?")
# The FLOPs for each element of the first input.
_PER_INPUT = {
    OpPattern("(Log)?Softmax|(Sparse)?SoftmaxCrossEntropyWithLogits"): 5,
    OpPattern("L2Loss|FusedBatchNorm(V[23])?"): 2,
}


class _Unknown(Exception):
    """A size that the count needs is not known."""


def flops(node: Node, inputs: _Types, outputs: _Types) -> int | None:
    """Return the op's FLOPs, or None if a size is unknown or the op type has no formula."""
    try:
        if formula := _FORMULAS.get(node.type):
            return formula(node, inputs, outputs)
        return _by_category(node, inputs, outputs)
    except (_Unknown, IndexError, ZeroDivisionError):
        return None


@functools.lru_cache(maxsize=4096)
def elements(tensor_type: TensorType) -> int | None:
    """Return the number of elements, or None if a size is unknown."""
    if tensor_type.shape is None or None in tensor_type.shape:
        return None
    return math.prod(size or 0 for size in tensor_type.shape)


@functools.lru_cache(maxsize=4096)
def size_in_bytes(tensor_type: TensorType) -> int | None:
    """Return the size of a tensor, or None if it is unknown.

    A handle holds no array of its own. A string's length is not in its type.
    """
    if tensor_type.is_handle:
        return 0
    bits = re.search(r"\d+", tensor_type.dtype)
    width = 8 if tensor_type.dtype == "bool" else bits and int(bits[0])
    count = elements(tensor_type)
    return None if count is None or not width else math.ceil(count * width / 8)


def _by_category(node: Node, inputs: _Types, outputs: _Types) -> int | None:
    kind = node.type
    if node.bodies or node.only_routes or kind in _NO_ARITHMETIC:
        return 0
    if kind in _MATMULS and not kind.isupper():
        return _matmul(node, inputs, outputs)
    if all(re.fullmatch("u?int(32|64)|bool|string", each.dtype) for each in (*inputs, *outputs)):
        return 0
    if kind in _ONE_PER_OUTPUT or kind in _TWO_PER_OUTPUT:
        return _count(outputs[0]) * (1 if kind in _ONE_PER_OUTPUT else 2)
    if kind in op_categories.SUMS:
        return _count(outputs[0]) * (len(inputs) - 1)
    if kind in op_categories.ASSIGNMENTS or kind in ("AssignAdd", "AssignSub"):
        return _count(inputs[1]) * ("float" in inputs[1].dtype)
    if kind in _REDUCTIONS:
        return _count(inputs[0])
    if kind in _POOLS:
        return _count(outputs[0]) * math.prod(node.attribute("ksize") or ())
    return next((n * _count(inputs[0]) for each, n in _PER_INPUT.items() if kind in each), None)


def _count(tensor_type: TensorType) -> int:
    count = elements(tensor_type)
    if count is None:
        raise _Unknown
    return count


def _size(tensor_type: TensorType, axis: int) -> int:
    size = None if tensor_type.shape is None else tensor_type.shape[axis]
    if size is None:
        raise _Unknown
    return size


def _matmul(node: Node, inputs: _Types, outputs: _Types) -> int:
    is_transposed = node.attribute("transpose_a") or node.attribute("adj_x")
    return 2 * _count(outputs[0]) * _size(inputs[0], -2 if is_transposed else -1)


def _einsum(node: Node, inputs: _Types, outputs: _Types) -> int:
    operands, _, result = node.text_attribute("equation").partition("->")
    summed: dict[str, int] = {}
    for labels, tensor_type in zip(operands.split(","), inputs, strict=False):
        front, _, back = labels.partition("...")
        axes = [*enumerate(front), *enumerate(back, -len(back))]
        summed |= {label: _size(tensor_type, axis) for axis, label in axes if label not in result}
    per_term = len(inputs) - 1 + bool(summed)
    return per_term * _count(outputs[0]) * math.prod(summed.values())


def _convolution(image: TensorType, kernel: TensorType, *output_axes: int) -> int:
    """Return a convolution's FLOPs. Each output element sums over one channel's weights."""
    channels = math.prod(_size(kernel, axis) for axis in output_axes)
    return 2 * _count(image) * _count(kernel) // channels


def _lite_layer(axis: int) -> Callable[[Node, _Types, _Types], int]:
    """Return the formula for a TFLite layer, which adds its bias itself."""
    return lambda _, i, o: _convolution(o[0], i[1], axis) + _count(o[0]) * (len(i) > 2)


def _lite_pool(node: Node, inputs: _Types, outputs: _Types) -> int:
    window = [node.attribute(name) for name in ("filter_height", "filter_width")]
    if None in window:
        raise _Unknown
    return _count(outputs[0]) * int(math.prod(window))


_FORMULAS: dict[str, Callable[[Node, _Types, _Types], int]] = {
    "Einsum": _einsum,
    "BATCH_MATMUL": _matmul,
    **dict.fromkeys(("Conv", "Conv2D", "Conv3D"), lambda _, i, o: _convolution(o[0], i[1], -1)),
    **dict.fromkeys(
        ("Conv2DBackpropInput", "Conv3DBackpropInputV2"),
        lambda _, i, o: _convolution(i[2], i[1], -1),
    ),
    **dict.fromkeys(
        ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2"),
        lambda _, i, o: _convolution(i[2], o[0], -1),
    ),
    "DepthwiseConv2dNative": lambda _, i, o: _convolution(o[0], i[1], -2, -1),
    "DepthwiseConv2dNativeBackpropInput": lambda _, i, o: _convolution(i[2], i[1], -2, -1),
    "DepthwiseConv2dNativeBackpropFilter": lambda _, i, o: _convolution(i[2], o[0], -2, -1),
    **dict.fromkeys(("FULLY_CONNECTED", "CONV_2D"), _lite_layer(0)),
    **dict.fromkeys(("DEPTHWISE_CONV_2D", "CONV_3D"), _lite_layer(-1)),
    **dict.fromkeys(
        ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"),
        lambda _, i, o: _convolution(i[2], i[1], -1) + _count(o[0]) * (len(i) > 3),
    ),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), _lite_pool),
    **dict.fromkeys(
        ("HARD_SWISH", "GELU", "PRELU", "RELU_N1_TO_1", "RELU_0_TO_1"), lambda _, i, o: _count(o[0])
    ),
}
