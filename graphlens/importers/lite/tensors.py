"""Reads a TFLite tensor's real values, and how they are quantised."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphlens.graphdef import elements
from graphlens.importers.lite.model import DAMAGE, LiteModel, numbers
from graphlens.ir.constants import MOST_ELEMENTS, Attribute, Constant, attribute_of, truncated
from graphlens.ir.model_file import StoredWeight


def quantization_of(tensor: Any) -> tuple[Attribute, ...]:
    """Return a tensor's scale and zero point as attributes, or none if it is not quantised."""
    stored = tensor.quantization
    if stored and stored.detailsType:
        block = getattr(stored.details, "blockSize", 0)
        return (attribute_of("quantization", f"in blocks of {block}" if block else "custom"),)
    if not (scales := numbers(stored and stored.scale)):
        return ()
    found = {"scale": scales, "zero_point": numbers(stored.zeroPoint) or [0]}
    if len(scales) == 1:
        return tuple(attribute_of(name, values[0]) for name, values in found.items())
    axis = attribute_of("quantized_dimension", stored.quantizedDimension)
    return (*itertools.starmap(attribute_of, found.items()), axis)


def constant_of(model: LiteModel, tensor: Any) -> tuple[Constant | None, int]:
    """Return a stored tensor as a constant, and its checksum.

    The constant is None for a weight or a state, whose values are not shown.
    """
    data, tensor_type = model.buffer(tensor.buffer), model.type_of(tensor)
    quantization = quantization_of(tensor)
    meaning = [[each.checksum for each in quantization], _fields(tensor.sparsity)]
    if number := getattr(tensor, "externalBuffer", 0):
        meaning += [_fields(each) for each in model.stored.externalBuffers if each.id == number]
    checksum = zlib.crc32(data, zlib.crc32(repr(meaning).encode()))
    sizes = [size or 0 for size in tensor_type.shape or ()]
    if tensor.isVariable or tensor.sparsity or (math.prod(sizes) and not data):
        return None, checksum
    if not math.prod(sizes):
        return Constant(tensor_type, () if len(sizes) == 1 else None), checksum
    is_plain = tensor_type.dtype in ("int32", "int64", "bool", "string") and not quantization
    # The bias of a layer with one unit is a weight, although it is a single number.
    if math.prod(sizes) <= (MOST_ELEMENTS if is_plain else 1) and tensor not in model.layer_weights:
        with contextlib.suppress(*DAMAGE):
            flat = _real_values(bytes(data), tensor_type.dtype, tensor.quantization)
            return Constant(tensor_type, truncated(elements.nested(flat, sizes))), checksum
        return Constant(tensor_type), checksum
    is_shifted = quantization and (
        tensor.quantization.detailsType or any(numbers(tensor.quantization.zeroPoint))
    )
    is_zeros = not is_shifted and not np.frombuffer(data, np.uint8).any()
    return Constant(tensor_type, fill=0) if is_zeros else None, checksum


def weights_of(model: LiteModel) -> Iterator[StoredWeight]:
    """Yield the real values of each stored tensor that has a plain layout, by its checksum."""
    for tensor in (each for subgraph in model.subgraphs for each in subgraph.tensors or ()):
        with contextlib.suppress(*DAMAGE):
            values = np.zeros(0) if tensor.isVariable else stored_values(model, tensor)
            if values is not None:
                yield constant_of(model, tensor)[1], values


def stored_values(model: LiteModel, tensor: Any) -> Any:
    """Return a stored tensor's real values, or None if it has none or they are packed."""
    data, dtype = model.buffer(tensor.buffer), model.type_of(tensor).dtype
    is_packed = tensor.sparsity or (tensor.quantization and tensor.quantization.detailsType)
    if not data or is_packed or not re.fullmatch(r"(float|u?int)(8|16|32|64)", dtype):
        return None
    return dequantized(np.frombuffer(data, dtype).reshape(numbers(tensor.shape)), tensor)


def dequantized(values: Any, tensor: Any) -> Any:
    """Return the real numbers that a tensor's values stand for."""
    stored = tensor.quantization
    if values.dtype.kind not in "iu" or not (scales := numbers(stored and stored.scale)):
        return values
    # A bias may name the axis of its kernel.
    axis = min(stored.quantizedDimension, values.ndim - 1)
    along = [-1 if each == axis else 1 for each in range(values.ndim)]
    real = values.astype(np.float32)
    real -= np.array(numbers(stored.zeroPoint) or [0], np.float32).reshape(along)
    real *= np.array(scales, np.float32).reshape(along)
    return real


def _real_values(data: bytes, dtype: str, quantization: Any) -> list[Any]:
    if dtype == "string":
        # Their count, then where each starts and where the last ends.
        ends = struct.unpack_from(f"<{struct.unpack_from('<i', data)[0] + 1}i", data, 4)
        return [data[start:end] for start, end in itertools.pairwise(ends)]
    flat = elements.of_bytes(data, dtype)
    if quantization and quantization.detailsType:
        raise ValueError("Its scales are kept in another tensor.")
    if scales := numbers(quantization and quantization.scale):
        zero = (numbers(quantization.zeroPoint) or [0])[0]
        return [scales[0] * (each - zero) for each in flat]
    return flat


def _fields(table: Any) -> Any:
    """Return a flatbuffer's table as plain data, so that it can be part of a checksum."""
    if isinstance(table, np.ndarray):
        return zlib.crc32(table.tobytes())
    if isinstance(table, list):
        return list(map(_fields, table))
    return _fields(list(vars(table).values())) if hasattr(table, "__dict__") else table
