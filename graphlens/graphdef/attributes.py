"""Writes an op's attributes as text. Only small constants keep their values."""

from __future__ import annotations

import functools
import math
import zlib
from typing import Any

import tensorflow as tf

from graphlens.program.model import TensorType

# Nodes that serialize to fewer bytes hold too little data to be worth parsing at trace time.
LARGEST_PLAIN_NODE = 256

_MOST_ELEMENTS = 8
_MOST_LIST_ITEMS = 40
_LONGEST_STRING = 200
_HIDDEN = ("_output_shapes", "_class", "_read_only_resource_inputs", "_collective_manager_ids")
_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor")


def without_tensor_data(node: Any) -> Any:
    """Empties a NodeDef's large constant in place."""
    if "value" in node.attr and node.attr["value"].HasField("tensor"):
        tensor = node.attr["value"].tensor
        if _is_large(tensor) and not _is_uniform(tensor):
            kept = type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape)
            # An unused field holds a checksum, so that `diff` can still tell two constants apart.
            kept.version_number = zlib.crc32(tensor.SerializeToString()) >> 1
            tensor.CopyFrom(kept)
        tensor.string_val[:] = [text[: _LONGEST_STRING + 1] for text in tensor.string_val]
    return node


def is_weight(node: Any) -> bool:
    """Whether a constant holds many different numbers, as a frozen variable does."""
    tensor = node.attr["value"].tensor
    is_number = dtype_name(tensor.dtype).startswith(("float", "bfloat", "q", "int8", "uint8"))
    return is_number and _is_large(tensor) and not _is_uniform(tensor)


def fingerprint(node: Any) -> int:
    return zlib.crc32(node.attr["value"].SerializeToString()) if node.op == "Const" else 0


def describe_all(node: Any) -> tuple[tuple[str, str], ...]:
    """Function attributes are left out: their generated names change from run to run."""
    described = [
        (name, text)
        for name in sorted(node.attr)
        if name not in _HIDDEN and (text := _describe_once(node.attr[name])) is not None
    ]
    return (*described, ("device", node.device)) if node.device else tuple(described)


@functools.lru_cache(maxsize=256)
def dtype_name(enum: int) -> str:
    try:
        return str(tf.as_dtype(enum).base_dtype.name)
    except (TypeError, KeyError):
        return "unknown"


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def _describe_once(value: Any) -> str | None:
    serialized = value.SerializeToString()
    describe = _described if len(serialized) < LARGEST_PLAIN_NODE else _described.__wrapped__
    return describe(serialized)


@functools.lru_cache(maxsize=4096)
def _described(serialized: bytes) -> str | None:
    value = tf.compat.v1.AttrValue.FromString(serialized)
    return None if value.HasField("func") or value.list.func else _describe(value)


def _describe(value: Any) -> str:
    field = value.WhichOneof("value")
    if field != "list":
        return _item(field, getattr(value, field)) if field else ""
    field = next((name for name in _LIST_FIELDS if getattr(value.list, name)), "i")
    items = getattr(value.list, field)
    shown = [_item(field, item) for item in items[:_MOST_LIST_ITEMS]]
    return f"[{', '.join(shown)}{', …' if len(items) > len(shown) else ''}]"


def _item(field: str, item: Any) -> str:
    if field == "type":
        return dtype_name(item)
    if field == "shape":
        return str(TensorType("", shape_of(item)))
    if field == "tensor":
        return _tensor(item)
    return _python(item)


def _python(item: Any) -> str:
    if isinstance(item, list):
        return f"[{', '.join(map(_python, item))}]"
    if isinstance(item, bytes):
        text = item[:_LONGEST_STRING].decode(errors="replace")
        if not text.isprintable():
            text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
        return f'"{text}{"…" if len(item) > _LONGEST_STRING else ""}"'
    return f"{item:.6g}" if isinstance(item, float) else str(item)


def _tensor(tensor: Any) -> str:
    summary = str(TensorType(dtype_name(tensor.dtype), shape_of(tensor.tensor_shape)))
    try:
        if not _is_large(tensor):
            return _python(tf.make_ndarray(tensor).tolist())
        if _is_uniform(tensor):
            scalar = type(tensor)()
            scalar.CopyFrom(tensor)
            scalar.ClearField("tensor_shape")
            element = _python(tf.make_ndarray(scalar).tolist())
            return {"0": "zeros", "1": "ones"}.get(element, f"all {element}")
    except (TypeError, ValueError, KeyError, OverflowError):
        pass  # Variant and resource tensors have no NumPy form.
    return summary


def _is_large(tensor: Any) -> bool:
    return math.prod(abs(dim.size) or 1 for dim in tensor.tensor_shape.dim) > _MOST_ELEMENTS


def _is_uniform(tensor: Any) -> bool:
    """TensorFlow stores `zeros` and the like as one value and a shape."""
    return any(f.name.endswith("_val") and len(value) == 1 for f, value in tensor.ListFields())


def tensor_type(dtype: tf.DType, shape: tf.TensorShape) -> TensorType:
    return TensorType(dtype.base_dtype.name, None if shape.rank is None else tuple(shape.as_list()))
