"""Turns TensorFlow's trace types into plain arguments, without running the user's `repr`."""

from __future__ import annotations

import itertools
import reprlib
import weakref
from collections.abc import Hashable, Iterable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.graphdef.attributes import tensor_type
from graphlens.program.constants import TensorType
from graphlens.tf_private.graphs import component_specs, element_spec
from graphlens.tf_private.wrappers import unwrapped
from graphlens.traces.arguments import Argument, Arguments, Key

_TEXTS = (complex, str, bytes, type(None), range)
_LONGEST_NUMBER_BITS = 256

# Keyed as TensorFlow's cache is, by the object's own hash and equality. An id can be reused.
_identities: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_serials = itertools.count(1)


def arguments_of(function_type: Any) -> Arguments:
    parameters = function_type.parameters.items()
    return tuple(
        (Key("parameter", name), _argument(each.type_constraint)) for name, each in parameters
    )


def of_tensor(value: Any) -> Argument | None:
    """What a tensor, variable or array would be as an argument. None for any other value."""
    value = unwrapped(value)
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return Argument("tensor", tensor=TensorType(value.dtype.name, value.shape))
    if not issubclass(kind, (tf.Tensor, tf.Variable)):
        return None
    held = tensor_type(value.dtype, value.shape)
    if issubclass(kind, tf.Variable):
        return Argument("tensor", "Variable", value.trainable, held)
    return Argument("tensor", tensor=held)


def of_python(value: Any) -> Argument:
    kind = type(value)
    if kind is int and value.bit_length() > _LONGEST_NUMBER_BITS:
        return Argument("value", "<huge int>", ("int", hash(value)))
    if kind in (bool, int, float):
        return Argument("value", repr(value), value)
    if kind in _TEXTS:
        return Argument("value", reprlib.repr(value), (kind.__name__, hash(value)))
    if kind in (FunctionType, MethodType, BuiltinFunctionType):
        name, is_bound = value.__name__.strip("<>"), kind is MethodType
        return Argument(
            "object", name, _identity(value), None, "method" if is_bound else "function"
        )
    return Argument("object", kind.__name__, _identity(value))


def _identity(value: Any) -> Hashable:
    try:
        return _identities.get(value) or _identities.setdefault(value, next(_serials))
    except TypeError:
        # It cannot be weakly referenced, so TensorFlow's cache keeps it alive.
        return "held", hash(value) if isinstance(value, Hashable) else id(value)


def _argument(kind: Any) -> Argument:
    """Anyone can define a trace type, and one that we cannot read must not cost the trace."""
    try:
        return _known_argument(kind)
    except Exception:
        return Argument("other", type(kind).__name__, next(_serials))


def _known_argument(kind: Any) -> Argument:
    name = type(kind).__name__
    if isinstance(kind, tf.TypeSpec):
        return _spec(kind)
    if name == "Literal":
        return of_python(kind.value)
    if name == "Weakref":
        alive = kind.placeholder_value(None)
        return Argument("object", "deleted", next(_serials)) if alive is None else of_python(alive)
    if name == "List":
        return Argument("list", parts=_numbered(kind.components_tuple.components))
    if name == "Tuple":
        return Argument("tuple", parts=_numbered(kind.components))
    if name == "Dict":
        entries = ((Key("item", _key(key)), _argument(each)) for key, each in kind.mapping.items())
        return Argument("dict", parts=tuple(sorted(entries, key=lambda entry: entry[0])))
    if name in ("NamedTuple", "Attrs"):
        record = getattr(kind, "named_attributes", kind)
        fields = zip(record.attribute_names, record.attributes.components, strict=True)
        parts = tuple((Key("field", field), _argument(each)) for field, each in fields)
        return Argument("record", record.type_name, parts=parts)
    return Argument("other", name, hash(kind))


def _key(key: Any) -> str:
    return repr(key) if type(key) is str and len(key) < 200 else str(of_python(key))


def _numbered(kinds: Iterable[Any]) -> Arguments:
    return tuple((Key("item", str(index)), _argument(each)) for index, each in enumerate(kinds))


def _spec(spec: tf.TypeSpec) -> Argument:
    label = type(spec).__name__.removesuffix("Spec")
    if (elements := element_spec(spec)) is not None:
        return Argument("record", label, parts=_numbered(tf.nest.flatten(elements)))
    dtype, shape = getattr(spec, "dtype", None), getattr(spec, "shape", None)
    if isinstance(dtype, tf.DType) and isinstance(shape, tf.TensorShape):
        extra = (
            getattr(spec, "trainable", None)
            if label == "Variable"
            else getattr(spec, "ragged_rank", None)
        )
        return Argument(
            "tensor", "" if label == "Tensor" else label, extra, tensor_type(dtype, shape)
        )
    return Argument("record", label or "ExtensionType", parts=_numbered(component_specs(spec)))
