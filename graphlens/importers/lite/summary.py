"""Summarises the size, parameter count and quantisation of a TFLite model."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import Any

from graphlens.formatting import counted
from graphlens.importers.lite.model import LiteModel, numbers
from graphlens.importers.lite.tensors import constant_of, quantization_of
from graphlens.ir.model_file import Listing

_FLOATS = ("float", "bfloat", "complex")


def summary_of(model: LiteModel, size: int) -> Listing:
    """Return the model's size, parameter count and quantisation as a listing."""
    weights: collections.Counter[str] = collections.Counter()
    # Two signatures each list the weights that they share.
    for tensor in {(each.buffer, each.name): each for each in _weights(model)}.values():
        tensor_type = model.type_of(tensor)
        weights[tensor_type.dtype] += math.prod(filter(None, tensor_type.shape or ()))
    parameters = f"{weights.total():,}"
    if len(weights) > 1:
        parameters += f" ({', '.join(f'{n:,} {dtype}' for dtype, n in weights.most_common())})"
    rows = [
        ("size", counted(size, "byte")),
        ("parameters", parameters),
        ("quantisation", _quantisation(model, weights)),
    ]
    return Listing("Model", rows)


def _weights(model: LiteModel) -> Iterator[Any]:
    """Yield the stored tensors that the picture shows as weights."""
    for subgraph in model.subgraphs:
        ops = (op for op in subgraph.operators or () if model.op_type(op) == "ASSIGN_VARIABLE")
        assigned = {number for op in ops for number in numbers(op.inputs)}
        for number, tensor in enumerate(subgraph.tensors or ()):
            # A streaming model's state starts as zeros, which may be any one byte when quantised.
            if number in assigned and len(set(model.buffer(tensor.buffer))) == 1:
                continue
            is_stored = len(model.buffer(tensor.buffer)) or getattr(tensor, "externalBuffer", 0)
            is_candidate = is_stored and not tensor.isVariable and _holds_reals(model, tensor)
            if is_candidate and constant_of(model, tensor)[0] is None:
                yield tensor


def _holds_reals(model: LiteModel, tensor: Any) -> bool:
    """True for floats and quantised integers. Other integers are sizes and indexes."""
    return model.type_of(tensor).dtype.startswith(_FLOATS) or bool(quantization_of(tensor))


def _quantisation(model: LiteModel, weights: collections.Counter[str]) -> str:
    """Name the dtypes of the weights and of the ops' results, the most common first."""
    results = (
        subgraph.tensors[number]
        for subgraph in model.subgraphs
        for op in subgraph.operators or ()
        for number in numbers(op.outputs)
        if number >= 0
    )
    activations = collections.Counter(
        model.type_of(each).dtype for each in results if _holds_reals(model, each)
    )
    if {*weights, *activations} <= {"float32", "float64", "complex64", "complex128"}:
        return "none"
    # A quantised layer's bias is wider than its kernel, and says nothing more.
    stored = [dtype for dtype, _ in weights.most_common() if dtype not in ("int32", "int64")]
    found = {"weights": stored, "activations": [dtype for dtype, _ in activations.most_common()]}
    return ", ".join(f"{' and '.join(dtypes)} {noun}" for noun, dtypes in found.items() if dtypes)
