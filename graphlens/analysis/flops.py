"""The floating-point operations in one run of one op. A multiply-add is 2."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from graphlens.ir import op_categories
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Node
from graphlens.ir.op_categories import OpPattern

_Types = Sequence[TensorType]

_MOVING = OpPattern(
    "Const|Placeholder.*|NoOp|Identity.*|Snapshot|Fill|(Zeros|Ones)Like|Empty|FakeParam"
    "|(Stop|Prevent)Gradient|Reshape|(Conjugate)?Transpose|Split.*|Concat.*|(Un)?[Pp]ack|.*Slice.*"
    "|Squeeze|ExpandDims|Tile|Cast|Bitcast|.*Pad(V2|v2)?|Reverse.*|Broadcast.*|Roll|OneHot|Range"
    "|EnsureShape|Select.*|(Resource)?Gather.*|(Read|Assign)VariableOp|Assign|Var(iable|Handle).*"
    "|.*(Dataset|Iterator|Table).*|(Optional|Tensor(List|Array)).*|EmptyTensorList|Stack.*"
    "|(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|Shape.*|Size|Rank|Assert|PrintV2"
    "|CheckNumerics.*|(Batch|Space|Depth)To.*|Matrix(BandPart|Diag.*|SetDiag.*)|.*Random.*"
    "|TruncatedNormal|(Tensor|Resource)?Scatter(Nd)?Update|DynamicStitch|Save.*|Restore.*"
)
_ONE_EACH = OpPattern(
    "Add(V2)?|Sub|Mul(NoNan)?|(Real|Floor|Truncate)?(Div|Mod)(NoNan)?|Pow|Neg|Abs|Sign|Square"
    "|R?[Ss]qrt|Reciprocal|Inv|Exp(m1)?|Log(1p)?|A?(Sin|Cos|Tan|sin|cos|tan)h?|Atan2|Erfc?|Floor"
    "|Ceil|Round|Rint|Maximum|Minimum|Xlog(y|1py)|Xdivy|Lgamma|Digamma|BiasAdd(V1)?|Less.*"
    "|Greater.*|(Not)?Equal|Is(Nan|Inf|Finite)|(Deq|Q)uantize|Sigmoid|Relu6?|LeakyRelu|Elu|Selu"
    "|Softplus|Softsign"
)
_TWO_EACH = OpPattern(
    "SquaredDifference|ClipByValue"
    "|(Sigmoid|Tanh|Relu6?|LeakyRelu|Elu|Selu|Softplus|Softsign|R?[Ss]qrt|Reciprocal)Grad"
)
_REDUCTIONS = OpPattern(
    "Sum|Mean|Prod|(Reduce|Arg)?(Max|Min)|ReduceProd|Cum(sum|prod)|BiasAddGrad"
    "|(Unsorted)?Segment(Sum|Mean|Max|Min|Prod)"
)
_PRODUCTS = OpPattern("(Batch)?MatMul(V[23])?")
_POOLS = OpPattern("(Max|Avg)Pool(3D)?")
# For each element of the first input.
_PER_INPUT = {
    OpPattern("(Log)?Softmax|(Sparse)?SoftmaxCrossEntropyWithLogits"): 5,
    OpPattern("L2Loss|FusedBatchNorm(V[23])?"): 2,
}


class _Unknown(Exception):
    """A size that the count needs is not known."""


def flops(node: Node, inputs: _Types, outputs: _Types) -> int | None:
    """None where a size is unknown, or the op type has no formula here."""
    try:
        if formula := _FORMULAS.get(node.type):
            return formula(node, inputs, outputs)
        return _by_family(node, inputs, outputs)
    except (_Unknown, IndexError, ZeroDivisionError):
        return None


def elements(held: TensorType) -> int | None:
    if held.shape is None or None in held.shape:
        return None
    return math.prod(size or 0 for size in held.shape)


def size_in_bytes(held: TensorType) -> int | None:
    """A handle holds no array of its own. A string's length is not in its type."""
    if held.is_handle:
        return 0
    bits = re.search(r"\d+", held.dtype)
    width = 8 if held.dtype == "bool" else bits and int(bits[0])
    count = elements(held)
    return None if count is None or not width else math.ceil(count * width / 8)


def _by_family(node: Node, inputs: _Types, outputs: _Types) -> int | None:
    kind = node.type
    if node.bodies or node.only_routes or kind in _MOVING:
        return 0
    if kind in _PRODUCTS and not kind.isupper():
        return _product(node, inputs, outputs)
    if all(re.fullmatch("u?int(32|64)|bool|string", each.dtype) for each in (*inputs, *outputs)):
        return 0
    if kind in _ONE_EACH or kind in _TWO_EACH:
        return _count(outputs[0]) * (1 if kind in _ONE_EACH else 2)
    if kind in op_categories.SUMS:
        return _count(outputs[0]) * (len(inputs) - 1)
    if kind in op_categories.ASSIGNMENTS or kind in ("AssignAdd", "AssignSub"):
        return _count(inputs[1]) * ("float" in inputs[1].dtype)
    if kind in _REDUCTIONS:
        return _count(inputs[0])
    if kind in _POOLS:
        return _count(outputs[0]) * math.prod(node.attribute("ksize") or ())
    return next((n * _count(inputs[0]) for each, n in _PER_INPUT.items() if kind in each), None)


def _count(held: TensorType) -> int:
    count = elements(held)
    if count is None:
        raise _Unknown
    return count


def _size(held: TensorType, axis: int) -> int:
    size = None if held.shape is None else held.shape[axis]
    if size is None:
        raise _Unknown
    return size


def _product(node: Node, inputs: _Types, outputs: _Types) -> int:
    is_transposed = node.attribute("transpose_a") or node.attribute("adj_x")
    return 2 * _count(outputs[0]) * _size(inputs[0], -2 if is_transposed else -1)


def _einsum(node: Node, inputs: _Types, outputs: _Types) -> int:
    operands, _, result = node.text_attribute("equation").partition("->")
    summed: dict[str, int] = {}
    for labels, held in zip(operands.split(","), inputs, strict=False):
        front, _, back = labels.partition("...")
        axes = [*enumerate(front), *enumerate(back, -len(back))]
        summed |= {label: _size(held, axis) for axis, label in axes if label not in result}
    per_term = len(inputs) - 1 + bool(summed)
    return per_term * _count(outputs[0]) * math.prod(summed.values())


def _filtered(image: TensorType, kernel: TensorType, *output_axes: int) -> int:
    """Each element of the image that a convolution gives is a sum over one output's weights."""
    channels = math.prod(_size(kernel, axis) for axis in output_axes)
    return 2 * _count(image) * _count(kernel) // channels


def _lite_layer(axis: int) -> Callable[[Node, _Types, _Types], int]:
    """TFLite's layers add their bias themselves."""
    return lambda _, i, o: _filtered(o[0], i[1], axis) + _count(o[0]) * (len(i) > 2)


def _lite_pool(node: Node, inputs: _Types, outputs: _Types) -> int:
    window = [node.attribute(name) for name in ("filter_height", "filter_width")]
    if None in window:
        raise _Unknown
    return _count(outputs[0]) * int(math.prod(window))


_FORMULAS: dict[str, Callable[[Node, _Types, _Types], int]] = {
    "Einsum": _einsum,
    "BATCH_MATMUL": _product,
    **dict.fromkeys(("Conv", "Conv2D", "Conv3D"), lambda _, i, o: _filtered(o[0], i[1], -1)),
    **dict.fromkeys(
        ("Conv2DBackpropInput", "Conv3DBackpropInputV2"), lambda _, i, o: _filtered(i[2], i[1], -1)
    ),
    **dict.fromkeys(
        ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2"),
        lambda _, i, o: _filtered(i[2], o[0], -1),
    ),
    "DepthwiseConv2dNative": lambda _, i, o: _filtered(o[0], i[1], -2, -1),
    "DepthwiseConv2dNativeBackpropInput": lambda _, i, o: _filtered(i[2], i[1], -2, -1),
    "DepthwiseConv2dNativeBackpropFilter": lambda _, i, o: _filtered(i[2], o[0], -2, -1),
    **dict.fromkeys(("FULLY_CONNECTED", "CONV_2D"), _lite_layer(0)),
    **dict.fromkeys(("DEPTHWISE_CONV_2D", "CONV_3D"), _lite_layer(-1)),
    **dict.fromkeys(
        ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"),
        lambda _, i, o: _filtered(i[2], i[1], -1) + _count(o[0]) * (len(i) > 3),
    ),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), _lite_pool),
    **dict.fromkeys(
        ("HARD_SWISH", "GELU", "PRELU", "RELU_N1_TO_1", "RELU_0_TO_1"), lambda _, i, o: _count(o[0])
    ),
}
