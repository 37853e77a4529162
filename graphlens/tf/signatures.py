"""Writes a trace's argument types as short text, without running any of the user's code."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import tensorflow as tf

from graphlens.model import TensorType
from graphlens.tf import _private

_MOST_PARTS = 12
_LONGEST = 600
_PLAIN = (bool, int, float, complex, str, bytes, type(None), range)


def describe(function_type: Any) -> str:
    """For example `(x: float32[?, 3], training=False)`."""
    parts = []
    for name, parameter in function_type.parameters.items():
        kind = parameter.type_constraint
        parts.append(f"{name}{'=' if type(kind).__name__ == 'Literal' else ': '}{_type(kind)}")
    text = ", ".join(parts)
    return f"({text if len(text) <= _LONGEST else text[:_LONGEST] + '…'})"


def tensor_type(dtype: tf.DType, shape: tf.TensorShape) -> TensorType:
    return TensorType(dtype.base_dtype.name, None if shape.rank is None else tuple(shape.as_list()))


def _type(kind: Any) -> str:
    """Anyone can define a trace type, and one that we cannot read must not cost the trace."""
    try:
        return _known_type(kind)
    except Exception:
        return type(kind).__name__


def _known_type(kind: Any) -> str:
    name = type(kind).__name__
    if isinstance(kind, tf.TypeSpec):
        return _spec(kind)
    if name == "Literal":
        return _value(kind.value)
    if name == "Weakref":
        return _value(kind.placeholder_value(None))
    if name == "List":
        return f"[{_parts(map(_type, kind.components_tuple.components))}]"
    if name == "Tuple":
        return f"({_parts(map(_type, kind.components))})"
    if name == "Dict":
        return f"{{{_parts(f'{_value(k)}: {_type(v)}' for k, v in kind.mapping.items())}}}"
    if name in ("NamedTuple", "Attrs"):
        record = getattr(kind, "named_attributes", kind)
        fields = zip(record.attribute_names, record.attributes.components, strict=True)
        return f"{record.type_name}({_parts(f'{k}: {_type(v)}' for k, v in fields)})"
    return name


def _spec(spec: tf.TypeSpec) -> str:
    label = type(spec).__name__.removesuffix("Spec").removeprefix("Tensor")
    if (elements := _private.element_spec(spec)) is not None:
        return f"{label}({_parts(map(_type, tf.nest.flatten(elements)))})"
    dtype, shape = getattr(spec, "dtype", None), getattr(spec, "shape", None)
    if isinstance(dtype, tf.DType) and isinstance(shape, tf.TensorShape):
        return f"{label} {tensor_type(dtype, shape)}".strip()
    return label


def _value(value: Any) -> str:
    if type(value) is int and value.bit_length() > 256:
        return "<huge int>"
    if type(value) in _PLAIN:
        return reprlib.repr(value)
    if type(value) in (FunctionType, MethodType, BuiltinFunctionType):
        return f"<function {getattr(value, '__name__', '').strip('<>')}>"
    return f"<{type(value).__name__} object>"


def _parts(parts: Iterable[str]) -> str:
    shown = list(itertools.islice(parts, _MOST_PARTS + 1))
    return ", ".join(shown if len(shown) <= _MOST_PARTS else [*shown[:_MOST_PARTS], "…"])
