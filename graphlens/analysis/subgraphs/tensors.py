"""Names each tensor, and tells data from plumbing.

Plumbing means weights, constants, shapes and values saved for a gradient. The diagram gives these
no box of their own, and writes them on the op that reads them.
"""

from __future__ import annotations

import enum
import functools
import re
import sys
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from graphlens.analysis.subgraphs.expressions import TIGHT, Expression, infix, negated
from graphlens.ir import op_categories
from graphlens.ir.constants import Constant, TensorType, format_value
from graphlens.ir.model import Node


class Kind(enum.IntEnum):
    """What a tensor is to a reader of the diagram."""

    DATA = enum.auto()
    WEIGHT = enum.auto()
    CONSTANT = enum.auto()
    SHAPE = enum.auto()
    # A list in which a loop saves a value for its gradient, and one value taken from it.
    SAVED_LIST = enum.auto()
    SAVED = enum.auto()


# Reading a member from the enum is slow, which matters in code that runs for every op.
DATA, WEIGHT, CONSTANT, SAVED = Kind.DATA, Kind.WEIGHT, Kind.CONSTANT, Kind.SAVED
_DRAWN_KINDS = (Kind.DATA, Kind.SAVED_LIST)


class Value(Struct, frozen=True, gc=False):
    """One tensor, with what is known about its name and its meaning."""

    type: TensorType
    kind: Kind = Kind.DATA
    # The Python variable, argument or weight path.
    name: str = ""
    # An expression, or else the producer's name.
    text: str = ""
    # The op that made it, that op's type, and the full name of the op whose scope it belongs to.
    producer: str = ""
    producer_type: str = ""
    origin: str = ""
    # What a TensorList holds.
    element: TensorType | None = None
    # Set on a While's step count: the loop's differentiable inputs, for its gradient loop's names.
    differentiable: tuple[tuple[str, TensorType], ...] = ()
    # Whether it is a loop's counter, or the counter plus a constant.
    is_index: bool = False
    constant: Constant | None = None
    # How tightly `text` binds, and the labels of the scalars that it packs.
    binding: int = TIGHT
    packed: tuple[str, ...] = ()

    @property
    def scope(self) -> str:
        """Return the name scope that it was made in."""
        return self.origin.rpartition("/")[0]

    @property
    def operand(self) -> Expression:
        """Return the label as a part of a larger expression."""
        return Expression(self.label, self.binding if self.name in ("", self.text) else TIGHT)

    def replaced(self, **changes: Any) -> Value:
        """Return a copy with other values in some fields."""
        return structs.replace(self, **changes)

    def written_as(self, expression: Expression) -> Value:
        """Return the value with this expression as its text."""
        return self.replaced(text=expression.text, binding=expression.binding)

    def is_constant(self, value: object) -> bool:
        """True if it is the given constant, such as `True`."""
        return self.constant is not None and self.constant.value is value

    @property
    def is_zeros(self) -> bool:
        """True if it is a constant that holds only zeros."""
        return self.constant is not None and self.constant.is_zeros

    @property
    def label(self) -> str:
        """Return its name, or else its expression."""
        return self.name or self.text

    @property
    def is_plumbing(self) -> bool:
        """True if it gets no edge of its own in the folded diagram."""
        return self.kind not in _DRAWN_KINDS

    @property
    def brief_type(self) -> str:
        """Return its type in the short form that is written on an edge."""
        return f"list of {self.element.brief}" if self.element else self.type.brief

    @property
    def full_type(self) -> str:
        """Return its dtype and shape as text."""
        return f"list of {self.element}" if self.element else str(self.type)


_LONGEST_EXPRESSION = 48
# TFLite unpacks a stored weight with these, where TensorFlow would read a variable.
_UNPACKING = ("DEQUANTIZE", "DENSIFY")
_SIZE_DTYPES = ("int32", "int64")
# A TF1 TensorArray is a handle, and a scalar "flow" that orders its writes.
_TENSOR_ARRAY_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3")


def values_of(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Return a value for each output of an op, without looking into its bodies."""
    if len(node.outputs) == 1 and not node.assigned:
        return (_value(node, inputs, 0, node.outputs[0]),)
    found = []
    for port, output in enumerate(node.outputs):
        value = _value(node, inputs, port, output)
        if node.assigned and (name := node.assigned_to(port)) and value.kind is not Kind.WEIGHT:
            value = value.replaced(name=name)
        found.append(value)
    return found


def _value(node: Node, inputs: Sequence[Value], port: int, output: TensorType) -> Value:
    if node.variable:
        return Value(node.variable.type, WEIGHT, node.variable.path)
    op_type, is_read, is_special, is_rearranging, is_identity = _traits(node.type)
    if (is_identity or node.only_routes) and port < len(inputs) and node.constant is None:
        return inputs[port]
    if node.type in _UNPACKING and inputs and inputs[0].kind in (WEIGHT, CONSTANT):
        return inputs[0].replaced(type=output)
    if is_read and inputs and (first := inputs[0]).kind is WEIGHT and node.constant is None:
        is_same = output.shape is None or output == first.type
        return first if is_same else first.replaced(type=output)
    own_name = sys.intern(node.name.rpartition("/")[2]) if "/" in node.name else node.name
    if node.constant is not None:
        text = str(node.constant)
        return Value(
            output, CONSTANT, "", text, own_name, node.type, node.name, constant=node.constant
        )
    plain = Value(output, DATA, "", own_name, own_name, node.type, node.name)
    if is_special and (special := _special(node, inputs, port, plain)):
        return special
    if is_rearranging and inputs and inputs[0].label and inputs[0].kind is Kind.DATA:
        plain = plain.written_as(inputs[0].operand).replaced(origin=inputs[0].origin)
    elif output.shape and output.dtype not in _SIZE_DTYPES and not is_special:
        return plain
    elif node.type == "TensorArrayScatterV3" and len(inputs) > 2:
        plain = plain.replaced(text=inputs[2].label, origin=inputs[2].origin)
    elif len(node.outputs) == 1 and (expression := _expression(node, op_type, inputs)):
        is_shifted = op_categories.operator_of(op_type) in ("+", "-") and _are_indexes(inputs)
        plain = plain.replaced(
            text=expression.text, binding=expression.binding, is_index=is_shifted
        )
    if _is_shape_arithmetic(node, inputs, output):
        return plain.replaced(kind=Kind.SHAPE)
    element = _element(node, inputs) if node.type.startswith("Tensor") else None
    return plain.replaced(element=element) if element else plain


@functools.lru_cache(maxsize=4096)
def _traits(own_type: str) -> tuple[str, bool, bool, bool, bool]:
    """Return TensorFlow's name for the op type, and which special cases can apply to it.

    This is cached, so that most ops skip those cases quickly.
    """
    op_type = op_categories.tensorflow_op_type(own_type)
    own = ("Placeholder", "ZerosLike", "Fill", "Pack")
    kinds = (own, op_categories.SHAPE_READS, op_categories.STACK_POPS, op_categories.EMPTY_LISTS)
    is_special = op_type.startswith("Tensor") or any(op_type in each for each in kinds)
    is_read, is_rearranging = op_type in op_categories.READS, op_type in op_categories.REARRANGING
    return op_type, is_read, is_special, is_rearranging, own_type in op_categories.IDENTITIES


def _special(node: Node, inputs: Sequence[Value], port: int, plain: Value) -> Value | None:
    first, output = inputs[0] if inputs else plain, plain.type
    if node.type == "Placeholder":
        name = node.text_attribute("_user_specified_name") or plain.text
        # The parts of a nested argument share its name, and differ in a number.
        return plain.replaced(name=plain.text if re.search(r"_\d+$", plain.text) else name)
    if node.type == "TensorListPopBack" and first.kind is Kind.SAVED_LIST:
        return first if port == 0 else Value(output, Kind.SAVED, text=first.label)
    if node.type in op_categories.STACK_POPS:
        return Value(output, Kind.SAVED, text="saved value")
    if node.type == "TensorArrayGradV3" and port == 0:
        return plain.replaced(kind=Kind.CONSTANT, text="gradient list")
    if node.type in op_categories.EMPTY_LISTS and all(each.is_plumbing for each in inputs):
        return plain.replaced(kind=Kind.CONSTANT, text="empty")
    if node.type == "Pack" and "strided_slice" in node.name and _are_indexes(inputs):
        # `frames[:, t]` packs its bounds, and its label shows them.
        labels = tuple(each.label for each in inputs)
        return plain.replaced(kind=Kind.SHAPE, text=f"[{', '.join(labels)}]", packed=labels)
    if _is_zero_gradient(node, inputs):
        return plain.replaced(kind=Kind.CONSTANT, text="zeros")
    return None


def _are_indexes(values: Sequence[Value]) -> bool:
    others = [each for each in values if not each.is_index]
    return len(others) < len(values) and all(each.kind is Kind.CONSTANT for each in others)


def _is_zero_gradient(node: Node, inputs: Sequence[Value]) -> bool:
    """True for the zeros that a gradient starts from. They read only their input's shape."""
    if node.type == "ZerosLike":
        return not node.assigned
    is_zeros = node.type == "Fill" and len(inputs) == 2 and inputs[1].is_zeros
    return is_zeros and node.is_gradient


def _is_shape_arithmetic(node: Node, inputs: Sequence[Value], output: TensorType) -> bool:
    if node.type in op_categories.SHAPE_READS:
        return True
    if node.has_effect or output.dtype not in _SIZE_DTYPES or len(output.shape or ()) > 1:
        return False
    kinds = {each.kind for each in inputs}
    if not kinds or not kinds <= {Kind.CONSTANT, Kind.SHAPE, Kind.SAVED}:
        return False
    size = output.shape[0] if output.shape else 1
    if node.type in ("Range", "Fill", "Tile", "RandomUniformInt") and (size is None or size > 8):
        return False
    return kinds != {Kind.CONSTANT} or node.type in op_categories.SHAPE_BUILDERS


def _element(node: Node, inputs: Sequence[Value]) -> TensorType | None:
    if node.type == "TensorListFromTensor" and inputs:
        dtype, shape = inputs[0].type
        return TensorType(dtype, shape and shape[1:])
    if node.type in ("TensorListSetItem", "TensorListPushBack") and inputs:
        return inputs[-1].type
    if node.type in _TENSOR_ARRAY_WRITES and len(inputs) > 2:
        dtype, shape = inputs[2].type
        return TensorType(dtype, shape and shape[1:] if "Scatter" in node.type else shape)
    return None


def _expression(node: Node, op_type: str, inputs: Sequence[Value]) -> Expression | None:
    """Return an expression for a scalar or a shape, which conditions and limits are made of."""
    dtype, shape = node.outputs[0]
    if not inputs or (shape and op_type != "Shape"):
        return None
    if (operator := op_categories.operator_of(op_type)) and len(inputs) == 2:
        found = infix(operator, inputs[0].operand, inputs[1].operand)
    elif op_type == "StridedSlice":
        found = Expression(_picked(node, inputs) or inputs[0].label + subscript(node, inputs))
    elif op_type == "TensorListGetItem" and len(inputs) > 1:
        found = Expression(f"{inputs[0].operand.bound()}[{inputs[1].label}]")
    elif op_type == "LogicalNot":
        found = negated(inputs[0].operand)
    elif op_type in ("Cast", "Squeeze", "Reshape"):
        found = inputs[0].operand
    elif not node.bodies and dtype != "variant":
        operands = inputs if op_type in ("Maximum", "Minimum") else inputs[:1]
        found = Expression(f"{node.type.lower()}({', '.join(each.label for each in operands)})")
    else:
        return None
    return found if 0 < len(found.text) <= _LONGEST_EXPRESSION * (1 + (dtype == "bool")) else None


def _picked(node: Node, inputs: Sequence[Value]) -> str:
    """Return the element that is picked from a constant: `1000` for `[1000, 64][0]`."""
    vectors = [each.constant and each.constant.vector for each in inputs[:2] if not each.name]
    match vectors:
        case [tuple(elements), (int(index),)] if -len(elements) <= index < len(elements):
            return format_value(elements[index]) if node.attribute("shrink_axis_mask") == 1 else ""
    return ""


def _bounds(value: Value) -> tuple[str, ...]:
    return tuple(map(format_value, value.constant.vector or ())) if value.constant else value.packed


def subscript(node: Node, inputs: Sequence[Value]) -> str:
    """Return a StridedSlice's index in Python's notation, such as `[:, 0]`."""
    bounds = list(filter(None, map(_bounds, inputs[1:4])))
    if len(bounds) != 3 or len(set(map(len, bounds))) != 1:
        return "[…]"

    def masked(mask: str, axis: int) -> bool:
        bits = node.attribute(f"{mask}_mask")
        return isinstance(bits, int) and bool(bits >> axis & 1)

    parts = []
    for axis, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        if masked("ellipsis", axis):
            parts.append("...")
        elif masked("new_axis", axis):
            parts.append("None")
        elif masked("shrink_axis", axis):
            parts.append(begin)
        else:
            span = f"{'' if masked('begin', axis) else begin}:{'' if masked('end', axis) else end}"
            parts.append(span if stride == "1" else f"{span}:{stride}")
    return f"[{', '.join(parts)}]"
