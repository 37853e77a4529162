"""What each tensor is to a reader: data to draw, or plumbing to fold, and what to call it."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from graphlens.program.model import Node, TensorType, is_gradient


class Kind(enum.IntEnum):
    DATA = enum.auto()
    WEIGHT = enum.auto()
    CONSTANT = enum.auto()
    SHAPE = enum.auto()
    # A list in which a loop saves a value for its gradient, and one value taken from it.
    SAVED_LIST = enum.auto()
    SAVED = enum.auto()


_DRAWN_KINDS = (Kind.DATA, Kind.SAVED_LIST)


class Value(NamedTuple):
    type: TensorType
    kind: Kind = Kind.DATA
    # The Python variable, argument or weight path.
    name: str = ""
    # An expression, or else the producer's name.
    text: str = ""
    # The op that made it, that op's type, and the name scope that it was made in.
    producer: str = ""
    producer_type: str = ""
    scope: str = ""
    # What a TensorList holds.
    element: TensorType | None = None
    # On a While's count of rounds: its differentiable inputs, from which its gradient loop starts.
    differentiable: tuple[tuple[str, TensorType], ...] = ()
    # A loop's counter, or a fixed distance from it.
    is_index: bool = False

    @property
    def label(self) -> str:
        return self.name or self.text

    @property
    def is_plumbing(self) -> bool:
        return self.kind not in _DRAWN_KINDS

    @property
    def brief_type(self) -> str:
        return f"list of {self.element.brief}" if self.element else self.type.brief

    @property
    def full_type(self) -> str:
        return f"list of {self.element}" if self.element else str(self.type)


OPERATORS = {
    **dict.fromkeys(("Add", "AddV2"), "+"),
    **dict.fromkeys(("RealDiv", "Div"), "/"),
    **{"Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%", "Pow": "**"},
    **{"Less": "<", "LessEqual": "<=", "Greater": ">", "GreaterEqual": ">="},
    **{"Equal": "==", "NotEqual": "!=", "LogicalAnd": "and", "LogicalOr": "or"},
    # TFLite
    **{"ADD": "+", "SUB": "-", "MUL": "*", "DIV": "/", "FLOOR_DIV": "//", "FLOOR_MOD": "%"},
    **{"LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="},
    **{"EQUAL": "==", "NOT_EQUAL": "!=", "LOGICAL_AND": "and", "LOGICAL_OR": "or"},
}
_BINDING = (("or",), ("and",), ("<", "<=", ">", ">=", "==", "!="), ("+", "-"))
_LONGEST_EXPRESSION = 48
_SHAPE_READS = (
    *("Shape", "ShapeN", "Size", "Rank", "VariableShape", "BroadcastGradientArgs"),
    *("ConcatOffset", "TensorListLength", "TensorListElementShape"),
    *("TensorArraySizeV3", "SHAPE", "RANK"),
)
_SHAPE_BUILDERS = (
    *("Pack", "ConcatV2", "StridedSlice", "Range", "Prod", "InvertPermutation"),
    *("PACK", "CONCATENATION", "STRIDED_SLICE"),
)
_EMPTY_LISTS = (
    *("TensorListReserve", "EmptyTensorList", "OptionalNone", "FakeParam"),
    *("TensorArrayV3", "TensorArrayV2", "StackV2", "Stack"),
)
_READS = ("ReadVariableOp", "READ_VARIABLE")
_POPS = ("StackPopV2", "StackPop")
_SPECIAL = {
    *("Placeholder", "TensorListPopBack", "TensorArrayGradV3", "ZerosLike", "Fill", "Pack"),
    *(*_READS, *_POPS, *_EMPTY_LISTS),
}
# These rearrange a tensor, which keeps its name.
_REARRANGING = ("Transpose", "TensorListFromTensor", "ReverseV2", "Cast", "Squeeze", "ExpandDims")
# A TF1 TensorArray is a handle, and a scalar "flow" that orders its writes.
_TENSOR_ARRAY_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3")


def is_identity(node: Node) -> bool:
    return (node.type in ("Identity", "IdentityN") or node.only_routes) and bool(node.inputs)


def values_of(node: Node, inputs: Sequence[Value]) -> list[Value]:
    """One for each output of an op that runs no body."""
    found = []
    for port, output in enumerate(node.outputs):
        value = _value(node, inputs, port, output)
        if node.assigned and (name := node.assigned_to(port)) and value.kind is not Kind.WEIGHT:
            value = value._replace(name=name)
        found.append(value)
    return found


def _value(node: Node, inputs: Sequence[Value], port: int, output: TensorType) -> Value:
    if node.variable:
        return Value(node.variable.type, Kind.WEIGHT, node.variable.path)
    scope, _, own_name = node.name.rpartition("/")
    if node.constant is not None:
        return Value(output, Kind.CONSTANT, "", node.constant, own_name, node.type, scope)
    if port < len(inputs) and is_identity(node):
        return inputs[port]
    plain = Value(output, Kind.DATA, "", own_name, own_name, node.type, scope)
    if node.type in _SPECIAL and (special := _special(node, inputs, port, plain)):
        return special
    if node.type in _REARRANGING and inputs and inputs[0].label and inputs[0].kind is Kind.DATA:
        plain = plain._replace(text=inputs[0].label, scope=inputs[0].scope)
    elif node.type == "TensorArrayScatterV3" and len(inputs) > 2:
        plain = plain._replace(text=inputs[2].label, scope=inputs[2].scope)
    elif len(node.outputs) == 1 and (text := _expression(node, inputs)):
        is_shifted = OPERATORS.get(node.type) in ("+", "-") and _are_indexes(inputs)
        plain = plain._replace(text=text, is_index=is_shifted)
    if _is_shape_arithmetic(node, inputs, output):
        return plain._replace(kind=Kind.SHAPE)
    element = _element(node, inputs) if node.type.startswith("Tensor") else None
    return plain._replace(element=element) if element else plain


def _special(node: Node, inputs: Sequence[Value], port: int, plain: Value) -> Value | None:
    first, output = inputs[0] if inputs else plain, plain.type
    if node.type == "Placeholder":
        name = node.attribute("_user_specified_name").strip('"') or plain.text
        # The parts of a nested argument share its name, and differ in a number.
        return plain._replace(name=plain.text if re.search(r"_\d+$", plain.text) else name)
    if node.type in _READS and first.kind is Kind.WEIGHT:
        return (
            first if output.shape is None or output == first.type else first._replace(type=output)
        )
    if node.type == "TensorListPopBack" and first.kind is Kind.SAVED_LIST:
        return first if port == 0 else Value(output, Kind.SAVED, text=first.label)
    if node.type in _POPS:
        return Value(output, Kind.SAVED, text="saved value")
    if node.type == "TensorArrayGradV3" and port == 0:
        return plain._replace(kind=Kind.CONSTANT, text="gradient list")
    if node.type in _EMPTY_LISTS and all(each.is_plumbing for each in inputs):
        return plain._replace(kind=Kind.CONSTANT, text="empty")
    if node.type == "Pack" and "strided_slice" in node.name and _are_indexes(inputs):
        # `frames[:, t]` packs its bounds, which its own label spells out.
        return plain._replace(kind=Kind.SHAPE, text=f"[{', '.join(e.label for e in inputs)}]")
    if _is_zero_gradient(node, inputs):
        return plain._replace(kind=Kind.CONSTANT, text="zeros")
    return None


def _are_indexes(values: Sequence[Value]) -> bool:
    others = [each for each in values if not each.is_index]
    return len(others) < len(values) and all(each.kind is Kind.CONSTANT for each in others)


def _is_zero_gradient(node: Node, inputs: Sequence[Value]) -> bool:
    """The zeros that gradients start from take only a shape from their input."""
    if node.type == "ZerosLike":
        return not node.assigned
    is_zeros = node.type == "Fill" and [each.text for each in inputs[1:]] == ["0"]
    return is_zeros and is_gradient(node.tensorflow_name)


def _is_shape_arithmetic(node: Node, inputs: Sequence[Value], output: TensorType) -> bool:
    if node.type in _SHAPE_READS:
        return True
    if node.has_effect or output.dtype not in ("int32", "int64") or len(output.shape or ()) > 1:
        return False
    kinds = {each.kind for each in inputs}
    if not kinds or not kinds <= {Kind.CONSTANT, Kind.SHAPE, Kind.SAVED}:
        return False
    size = output.shape[0] if output.shape else 1
    if node.type in ("Range", "Fill", "Tile", "RandomUniformInt") and (size is None or size > 8):
        return False
    return kinds != {Kind.CONSTANT} or node.type in _SHAPE_BUILDERS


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


def _expression(node: Node, inputs: Sequence[Value]) -> str:
    """Only scalars and shapes are spelt out: they make up conditions and limits."""
    text = ""
    if not inputs or not (node.outputs[0].shape in ((), None) or node.type == "Shape"):
        return text
    if node.type in OPERATORS and len(inputs) == 2:
        text = infix(OPERATORS[node.type], inputs[0].label, inputs[1].label)
    elif node.type == "StridedSlice":
        text = _element_of(inputs[0], subscript(node, inputs))
    elif node.type == "LogicalNot":
        operand = inputs[0].label
        text = f"not ({operand})" if " " in operand else f"not {operand}"
    elif node.type in ("Cast", "Squeeze", "Reshape"):
        text = inputs[0].label
    elif not node.bodies and node.outputs[0].dtype != "variant":
        operands = inputs if node.type in ("Maximum", "Minimum") else inputs[:1]
        text = f"{node.type.lower()}({', '.join(each.label for each in operands)})"
    is_condition = node.outputs[0].dtype == "bool"
    return text if len(text) <= _LONGEST_EXPRESSION * (2 if is_condition else 1) else ""


def _element_of(value: Value, index: str) -> str:
    """`[1000, 64][0]` reads better as `1000`."""
    is_list = value.kind == Kind.CONSTANT and re.fullmatch(r"\[[^][]+\]", value.label)
    if is_list and re.fullmatch(r"\[-?\d+\]", index):
        elements, position = value.label[1:-1].split(", "), int(index[1:-1])
        if -len(elements) <= position < len(elements):
            return elements[position]
    return value.label + index


def infix(operator: str, left: str, right: str) -> str:
    if _loosest(left) < _binding(operator):
        left = f"({left})"
    if _loosest(right) < _binding(operator) + (operator not in ("and", "or")):
        right = f"({right})"
    return f"{left} {operator} {right}"


def _binding(operator: str) -> int:
    if operator == "**":
        return len(_BINDING) + 1
    return next((i for i, level in enumerate(_BINDING) if operator in level), len(_BINDING))


def _loosest(expression: str) -> int:
    replaced = 1
    while replaced:
        expression, replaced = re.subn(r"\([^()]*\)|\[[^][]*\]", "", expression)
    operators = [word for word in expression.split() if word in OPERATORS.values()]
    return min(map(_binding, operators), default=len(_BINDING) + 2)


def subscript(node: Node, inputs: Sequence[Value]) -> str:
    """A StridedSlice in Python's notation: `[:, 0]`."""
    bounds = [each.text[1:-1].split(", ") for each in inputs[1:4] if each.text.startswith("[")]
    if len(bounds) != 3 or len(set(map(len, bounds))) != 1:
        return "[…]"

    def masked(mask: str, axis: int) -> bool:
        bits = node.attribute(f"{mask}_mask")
        return bits.isdecimal() and bool(int(bits) >> axis & 1)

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
