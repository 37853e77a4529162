"""Reads a TFLite flatbuffer's operators, options, types and buffers, as schema.fbs defines them."""

from __future__ import annotations

import contextlib
import functools
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from flatbuffers import flexbuffers  # type: ignore[import-untyped,unused-ignore]
from google.protobuf.message import DecodeError

from graphlens.graphdef.attributes import attributes_of
from graphlens.ir import op_categories
from graphlens.ir.constants import Attribute, TensorType, attribute_of
from graphlens.ir.op_categories import BodyKind
from graphlens.tf_internal.generated import lite_schema, proto

# A flatbuffer is read by following offsets, so damage shows as any of these.
DAMAGE = (struct.error, LookupError, TypeError, ValueError, AttributeError, OverflowError)

_ROLE_ORDER = {"cond": 0, "then": 0}
# For each of the schema's enumerations, the options that hold one of its numbers.
_ENUMERATIONS = {
    "ActivationFunctionType": "fusedActivationFunction",
    "CombinerType": "combiner",
    "FullyConnectedOptionsWeightsFormat": "weightsFormat",
    "LSHProjectionType": "type",
    "LSTMKernelType": "kernelType",
    "MirrorPadMode": "mode",
    "Padding": "padding",
    "ReduceWindowFunction": "reduceFunction",
    "RngAlgorithm": "algorithm",
    "StablehloComparisonDirection": "comparisonDirection",
    "StablehloComparisonType": "compareType",
    "TensorType": "inDataType outDataType outputType outType idxOutType keyDtype valueDtype "
    "quantizedBiasType",
}
_ENUMERATION_OF = {option: name for name, each in _ENUMERATIONS.items() for option in each.split()}
_UNSHOWN = re.compile(r".*[sS]ubgraph.*|calledComputations|compositeAttributesFormat")
# For each kind of layer, the positions of its kernel and its bias among its inputs.
_WEIGHT_INPUTS = {
    **dict.fromkeys(("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D"), (1, 2)),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), (1, 3)),
}
# Larger options hold a compiled model or weights.
_LARGEST_OPTIONS_READ = 1 << 14


def text_of(raw: Any) -> str:
    """Return a flatbuffer's string as text, or "" if it is absent."""
    return raw.decode(errors="replace") if isinstance(raw, bytes) else str(raw or "")


def numbers(vector: Any) -> list[Any]:
    """Return a flatbuffer's vector as a list, which is empty if the vector is absent."""
    return [] if vector is None else list(vector.tolist())


def is_flex(op_type: str) -> bool:
    """True for a TensorFlow op that TFLite runs through the Flex delegate."""
    return op_type.startswith("Flex")


@functools.cache
def _names(enumeration: str) -> dict[int, str]:
    members = vars(getattr(lite_schema(), enumeration, object))
    return {number: name for name, number in members.items() if name.isupper()}


class LiteModel:
    """Wraps a parsed TFLite flatbuffer. Any method may raise one of `DAMAGE` for a bad file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.stored = lite_schema().ModelT.InitFromPackedBuf(data)
        self.subgraphs = self.stored.subgraphs
        tensors = [tensor for each in self.subgraphs for tensor in each.tensors or ()]
        # A file from before `has_rank` sets it nowhere, and its empty shapes are scalars.
        self._states_ranks = any(each.hasRank for each in tensors) or not any(
            numbers(each.shape) for each in tensors
        )

    def buffer(self, number: int) -> memoryview:
        """Return the bytes of the buffer with this number, without copying them."""
        if not number:
            return memoryview(b"")
        stored = self.stored.buffers[number]
        return self._bytes(stored.data, stored.offset, stored.size)

    def _bytes(self, inside: Any, offset: int, size: int) -> memoryview:
        """Return the data inside the flatbuffer, or after it if the offset is more than 1."""
        if offset <= 1:
            return memoryview(b"" if inside is None else inside)
        if offset + size > len(self._data):
            raise IndexError("The file ends before its data.")
        return memoryview(self._data)[offset : offset + size]

    def type_of(self, tensor: Any) -> TensorType:
        """Return a tensor's dtype and shape."""
        dtype = _names("TensorType").get(tensor.type, "unknown").lower()
        sizes = numbers(tensor.shapeSignature) or numbers(tensor.shape)
        if not (sizes or tensor.hasRank or self.buffer(tensor.buffer)) and self._states_ranks:
            return TensorType(dtype, None)
        return TensorType(dtype, tuple(size if size >= 0 else None for size in sizes[:32]))

    @functools.cached_property
    def layer_weights(self) -> set[Any]:
        """Return the tensors that a layer takes as its kernel or bias, directly or dequantised."""
        found: set[Any] = set()
        for subgraph in self.subgraphs:
            for op in reversed(subgraph.operators or ()):
                kind, tensors = self.op_type(op), subgraph.tensors
                if kind == "DEQUANTIZE" and any(tensors[n] in found for n in numbers(op.outputs)):
                    found.update(tensors[number] for number in numbers(op.inputs))
                for position, number in enumerate(numbers(op.inputs)):
                    if number >= 0 and position in _WEIGHT_INPUTS.get(kind, ()):
                        found.add(tensors[number])
        return found

    def operators(self) -> Iterator[Any]:
        """Yield the ops of all subgraphs."""
        return (op for subgraph in self.subgraphs for op in subgraph.operators or ())

    def op_type(self, op: Any) -> str:
        """Return an op's type, whether it is built in or custom."""
        return self.custom_type(op) or self._built_in_type(op)

    def custom_type(self, op: Any) -> str:
        """Return the name of a custom or Flex op, or "" for a built-in op."""
        name = text_of(self.stored.operatorCodes[op.opcodeIndex].customCode)
        return name if name and self._built_in_type(op) == "CUSTOM" else ""

    def _built_in_type(self, op: Any) -> str:
        code = self.stored.operatorCodes[op.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return _names("BuiltinOperator").get(number, f"BUILTIN_{number}")

    def kind_of(self, op: Any) -> BodyKind:
        """Return how an op runs its subgraphs: loop, choice, call or other function."""
        return op_categories.body_kind(self.op_type(op))

    def options_of(self, op: Any) -> dict[str, Any]:
        """Return an op's built-in options by their names in the schema."""
        options = op.builtinOptions or getattr(op, "builtinOptions2", None)
        return vars(options) if options else {}

    def bodies_of(self, op: Any) -> list[tuple[str, int]]:
        """Return the role and number of each subgraph that an op runs.

        They are found by the options' names, so that op types from newer versions open too.
        """
        found = []
        for name, value in self.options_of(op).items():
            role, is_body, rest = name.partition("SubgraphInd")
            if rest == "ices" or name == "calledComputations":
                role = role if rest else "computation"
                found += [(f"{role} {i}", number) for i, number in enumerate(numbers(value))]
            elif is_body or name == "subgraph":
                found.append(("body" if self.kind_of(op) == "call" else role, int(value)))
        return sorted(found, key=lambda each: _ROLE_ORDER.get(each[0], 1))

    def attributes_of(self, op: Any) -> tuple[Attribute, ...]:
        """Return an op's built-in and custom options as attributes."""
        described: list[Attribute] = []
        for name, value in self.options_of(op).items():
            is_unset = value is None or (name == "quantizedBiasType" and not value)
            if is_unset or _UNSHOWN.fullmatch(name):
                continue
            if name.endswith("Attributes"):
                described += _packed_options(memoryview(value), holds_node=False)
                continue
            if name in _ENUMERATION_OF and isinstance(value, int):
                value = _names(_ENUMERATION_OF[name]).get(value, value)
            value = value.tolist() if isinstance(value, np.ndarray) else value
            described.append(attribute_of(re.sub("([A-Z])", r"_\1", name).lower(), value))
        packed = self._bytes(
            op.customOptions, op.largeCustomOptionsOffset, op.largeCustomOptionsSize
        )
        return (*described, *_packed_options(packed, is_flex(self.op_type(op))))


def _packed_options(data: memoryview, holds_node: bool) -> tuple[Attribute, ...]:
    """Return custom options as attributes. Most are a FlexBuffer, but any bytes are allowed."""
    if not data:
        return ()
    with contextlib.suppress(*DAMAGE, DecodeError, RecursionError):
        if len(data) <= _LARGEST_OPTIONS_READ:
            root = flexbuffers.GetRoot(bytes(data))
            if holds_node:
                return attributes_of(proto("NodeDef").FromString(root.AsVector[1].AsStringBytes))
            return tuple(attribute_of(name, value) for name, value in root.AsMap.Value.items())
    return (Attribute("options", f"{len(data):,} bytes", zlib.crc32(data)),)
