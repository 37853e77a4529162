"""Reads an op's attributes as values. Only small constants keep their elements."""

from __future__ import annotations

import contextlib
import functools
import math
import struct
import zlib
from typing import Any

from graphlens.graphdef import elements
from graphlens.ir.constants import (
    MOST_ELEMENTS,
    MOST_LIST_ITEMS,
    Attribute,
    Constant,
    TensorType,
    attribute_of,
    truncated,
)
from graphlens.tf_internal.generated import proto

# Nodes that serialize to fewer bytes hold too little data to be worth parsing at trace time.
LARGEST_PLAIN_NODE = 256

_HIDDEN = ("_output_shapes", "_class", "_read_only_resource_inputs", "_collective_manager_ids")
_KEPT_OF_A_TENSOR = ("dtype", "tensor_shape", "version_number")
_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor")
_DTYPE_NAMES = {"float": "float32", "double": "float64", "half": "float16"}


def without_tensor_data(node: Any) -> Any:
    """Empty a NodeDef's large constant in place, cut its long strings, and return it."""
    if "value" in node.attr and node.attr["value"].HasField("tensor"):
        tensor = node.attr["value"].tensor
        # An unused field holds the checksum, so that `diff` can still tell two constants apart.
        tensor.version_number = tensor_checksum(tensor)
        if _is_large(tensor) and not _is_uniform(tensor):
            kept = {name: getattr(tensor, name) for name in _KEPT_OF_A_TENSOR}
            tensor.CopyFrom(type(tensor)(**kept))
        tensor.string_val[:] = list(map(truncated, tensor.string_val))
    return node


def settings_of(node: Any) -> bytes:
    """Clear a NodeDef's name and inputs, and serialize the rest, which similar ops share."""
    if node.op == "VarHandleOp" and "shared_name" in (stored := node.attr):
        shared = stored["shared_name"]
        if shared.s == node.name.encode():
            shared.s = b"(the op's own name)"
    node.ClearField("name")
    node.ClearField("input")
    settings: bytes = node.SerializeToString()
    return settings


def tensor_checksum(tensor: Any) -> int:
    """Return the checksum of a TensorProto's whole value. It is never 0."""
    return int(tensor.version_number or zlib.crc32(tensor.SerializeToString()) >> 1 | 1)


def is_weight(node: Any) -> bool:
    """True if a constant holds many different numbers, as a frozen variable does."""
    tensor = node.attr["value"].tensor
    is_number = dtype_name(tensor.dtype).startswith(("float", "bfloat", "q", "int8", "uint8"))
    return is_number and _is_large(tensor) and not _is_uniform(tensor)


def attributes_of(node: Any) -> tuple[Attribute, ...]:
    """Return a NodeDef's attributes, sorted by name.

    Function attributes are left out, because their generated names change from run to run.
    """
    found = []
    for name in sorted(name for name in node.attr if name not in _HIDDEN):
        serialized = node.attr[name].SerializeToString()
        read = _attribute if len(serialized) < LARGEST_PLAIN_NODE else _attribute.__wrapped__
        found.append(read(name, serialized))
    found.append(attribute_of("device", node.device) if node.device else None)
    return tuple(filter(None, found))


@functools.lru_cache(maxsize=256)
def dtype_name(enum: int) -> str:
    """Return the name of a `DataType` value, such as "float32"."""
    names = proto("DataType")
    if not enum or enum not in names.values():
        return "unknown"
    name = str(names.Name(enum)).lower().removeprefix("dt_").removesuffix("_ref")
    return _DTYPE_NAMES.get(name, name)


def shape_of(shape: Any) -> tuple[int | None, ...] | None:
    """Return the sizes in a TensorShapeProto, with None for an unknown size or rank."""
    if shape.unknown_rank:
        return None
    return tuple([size if (size := dim.size) >= 0 else None for dim in shape.dim[:]])


@functools.lru_cache(maxsize=4096)
def _attribute(name: str, serialized: bytes) -> Attribute | None:
    stored = proto("AttrValue").FromString(serialized)
    kind = stored.WhichOneof("value")
    if kind == "func" or stored.list.func:
        return None
    if kind == "tensor":
        return Attribute(name, _constant(stored.tensor), tensor_checksum(stored.tensor))
    value: Any
    if kind == "list":
        kind = next((each for each in _LIST_FIELDS if getattr(stored.list, each)), "i")
        value = [_item(kind, item) for item in getattr(stored.list, kind)[: MOST_LIST_ITEMS + 1]]
    else:
        value = _item(kind, getattr(stored, kind)) if kind else ""
    return Attribute(name, truncated(value), zlib.crc32(serialized))


def _item(kind: str, item: Any) -> Any:
    if kind == "type":
        return dtype_name(item)
    if kind == "shape":
        return TensorType("", shape_of(item))
    return _constant(item) if kind == "tensor" else item


def _constant(tensor: Any) -> Constant:
    held = TensorType(dtype_name(tensor.dtype), shape_of(tensor.tensor_shape))
    # Variant and resource tensors have no elements to show, and a damaged one has too few.
    with contextlib.suppress(ValueError, KeyError, struct.error):
        if not _is_large(tensor):
            sizes = [dim.size for dim in tensor.tensor_shape.dim]
            return Constant(held, truncated(elements.of_proto(tensor, held.dtype, sizes)))
        if _is_uniform(tensor):
            return Constant(held, fill=truncated(elements.of_proto(tensor, held.dtype, [])))
    return Constant(held)


def _is_large(tensor: Any) -> bool:
    return math.prod(abs(dim.size) or 1 for dim in tensor.tensor_shape.dim) > MOST_ELEMENTS


def _is_uniform(tensor: Any) -> bool:
    """True for a tensor that is stored as one value and a shape, as `zeros` is."""
    return any(f.name.endswith("_val") and len(value) == 1 for f, value in tensor.ListFields())


def tensor_type(dtype: Any, shape: Any) -> TensorType:
    """Return the type for a live `tf.DType` and `tf.TensorShape`."""
    return TensorType(dtype.base_dtype.name, None if shape.rank is None else tuple(shape.as_list()))
