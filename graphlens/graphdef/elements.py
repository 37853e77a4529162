"""Reads a small tensor's elements as nested lists, from its bytes or from a TensorProto."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

_MOST_AXES = 64
_FORMATS = {
    **{"bool": "?", "float16": "e", "float32": "f", "float64": "d"},
    **{"int8": "b", "int16": "h", "int32": "i", "int64": "q", "complex64": "ff"},
    **{"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q", "complex128": "dd"},
}
_FIELDS = {
    **{"float32": "float_val", "float64": "double_val", "string": "string_val"},
    **{"complex64": "scomplex_val", "complex128": "dcomplex_val"},
    **{name: f"{name}_val" for name in ("bool", "int64", "uint32", "uint64")},
}
_ZEROS = {"string": b"", "bool": False, "complex64": 0j, "complex128": 0j}


def of_bytes(data: bytes, dtype: str) -> list[Any]:
    """Return the elements as a flat list. Raise KeyError for a dtype such as `resource`."""
    if dtype == "bfloat16":
        # It is the upper half of a float32.
        return of_bytes(b"".join(b"\0\0" + h for (h,) in struct.iter_unpack("2s", data)), "float32")
    parts = struct.iter_unpack(f"<{_FORMATS[dtype.removeprefix('q')]}", data)
    return [complex(*each) if len(each) == 2 else each[0] for each in parts]


def of_proto(tensor: Any, dtype: str, sizes: Sequence[int]) -> Any:
    """Return the elements of a TensorProto as nested lists of these sizes."""
    if tensor.tensor_content:
        return nested(of_bytes(tensor.tensor_content, dtype), sizes)
    if dtype.endswith("float16"):
        flat = of_bytes(b"".join(struct.pack("<H", each) for each in tensor.half_val), dtype)
    else:
        field = _FIELDS.get(dtype, "int_val") if "int" in dtype else _FIELDS[dtype]
        flat = list(getattr(tensor, field))
    if dtype.startswith("complex"):
        flat = list(map(complex, flat[::2], flat[1::2]))
    # The last value fills the rest, and no value at all means zeros.
    filler = flat[-1:] or [_ZEROS.get(dtype, 0.0 if "float" in dtype else 0)]
    return nested(flat + filler * (math.prod(sizes) - len(flat)), sizes)


def nested(flat: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Reshape a flat list to nested lists. Raise ValueError if the sizes do not fit."""
    if len(flat) != math.prod(sizes) or min(sizes, default=0) < 0 or len(sizes) > _MOST_AXES:
        raise ValueError("The elements do not fit the shape.")
    if not sizes:
        return flat[0]
    step = math.prod(sizes[1:])
    return [nested(flat[i * step : (i + 1) * step], sizes[1:]) for i in range(sizes[0])]
