"""Turns TensorFlow's trace types into plain arguments, without running the user's `repr`."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import itertools
import reprlib
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.graphdef.attributes import tensor_type
from graphlens.ir.constants import TensorType
from graphlens.source import literals
from graphlens.tf_internal.specs import elements_of, fields_of
from graphlens.tf_internal.wrappers import unwrapped
from graphlens.traces.arguments import DELETED, Argument, Arguments, Key

_TEXTS = (complex, str, bytes, type(None), range)
_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType)
_TENSOR_SPECS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)
_TRAITS = ("trainable", "alias_id", "ragged_rank", "row_splits_dtype")
_LONGEST_NUMBER_BITS = 256
_MOST_FIELDS = 8

# Keyed as TensorFlow's cache is, by the object's own hash and equality. An id can be reused.
_identities: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_serials = itertools.count(1)


def arguments_of(function_type: Any) -> Arguments:
    """Describe the parameters of a trace's `FunctionType`."""
    # The keys of `**kwargs` become keyword-only parameters.
    return tuple(
        (
            Key("parameter", literals.shown_name(name) if each.kind == each.KEYWORD_ONLY else name),
            _argument(each.type_constraint),
        )
        for name, each in function_type.parameters.items()
    )


def of_call(arguments: Mapping[str, Any]) -> Arguments:
    """Describe the arguments of a call, which may be specs or tensors."""
    names = (n if n.startswith("argument ") else literals.shown_name(n) for n in arguments)
    return tuple(
        (Key("parameter", name), _nest(each))
        for name, each in zip(names, arguments.values(), strict=True)
    )


def of_tensor(value: Any) -> Argument | None:
    """Describe a tensor, a variable or an array as an argument. Return None for other values."""
    value = unwrapped(value)
    kind = type(value)
    if issubclass(kind, np.ndarray | np.generic):
        return Argument("tensor", tensor=TensorType(value.dtype.name, value.shape))
    if not issubclass(kind, (tf.Tensor, tf.Variable)):
        return None
    held = tensor_type(value.dtype, value.shape)
    if issubclass(kind, tf.Variable):
        return Argument("tensor", "Variable", (("trainable", value.trainable),), held)
    return Argument("tensor", tensor=held)


def of_python(value: Any, is_held: bool = True) -> Argument:
    """Describe a Python value as an argument.

    `is_held` is False if TensorFlow refers to the value weakly. Once it is freed, an equal value
    counts as a different one.
    """
    kind = type(value)
    if kind is int and value.bit_length() > _LONGEST_NUMBER_BITS:
        return Argument("value", "<huge int>", ("int", hash(value)))
    if kind in (bool, int, float):
        return Argument("value", repr(value), value)
    if kind in _TEXTS:
        return Argument("value", _text(value), (kind.__name__, hash(value)))
    if kind in _FUNCTIONS:
        name, is_bound = value.__name__.strip("<>"), kind is MethodType
        return Argument(
            "object", name, _identity(value), None, "method" if is_bound else "function"
        )
    if inspect.getattr_static(kind, "__eq__") is object.__eq__ and not issubclass(kind, enum.Enum):
        return Argument("object", kind.__name__, _identity(value))
    identity = (id(kind), _hash(value)) if is_held else ("weak", _identity(value))
    return Argument("value", _text(value), identity)


def _text(value: Any) -> str:
    """Return the text for a value that TensorFlow compares with `==`."""
    kind = type(value)
    if kind in (str, bytes):
        return literals.shown_string(value)
    if kind in (bool, int, float, *_TEXTS):
        return reprlib.repr(value)
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value.name}"
    if issubclass(kind, tf.DType):
        return f"tf.{value.name}"
    if issubclass(kind, tf.TensorShape):
        return repr(value)
    if kind in (tuple, frozenset):
        return f"({', '.join(map(_text, itertools.islice(value, _MOST_FIELDS)))})"
    if dataclasses.is_dataclass(kind):
        names = (field.name for field in dataclasses.fields(kind)[:_MOST_FIELDS])
        fields = (f"{name}={_text(object.__getattribute__(value, name))}" for name in names)
        return f"{kind.__name__}({', '.join(fields)})"
    return f"<{kind.__name__}>"


def _hash(value: Any) -> int:
    return hash(value) if isinstance(value, Hashable) else id(value)


def _identity(value: Any) -> Hashable:
    try:
        return _identities.get(value) or _identities.setdefault(value, next(_serials))
    except TypeError:
        # It cannot be weakly referenced, so TensorFlow's cache keeps it alive.
        return "held", _hash(value)


def _argument(kind: Any) -> Argument:
    """Describe a trace type. A custom one that cannot be read must not fail the trace."""
    try:
        return _known_argument(kind)
    except Exception:
        return Argument("other", type(kind).__name__, next(_serials))


def _known_argument(kind: Any) -> Argument:
    name = type(kind).__name__
    if isinstance(kind, tf.TypeSpec):
        return _spec(kind)
    if name == "Literal":
        is_nan = type(kind.value) is object and kind.placeholder_value(None) is not kind.value
        return Argument("value", "nan", "nan") if is_nan else of_python(kind.value)
    if name == "Weakref":
        alive = kind.placeholder_value(None)
        return DELETED if alive is None else of_python(alive, is_held=False)
    if name == "List":
        return Argument("list", parts=_numbered(kind.components_tuple.components, _argument))
    if name == "Tuple":
        return Argument("tuple", parts=_numbered(kind.components, _argument))
    if name == "Dict":
        return _dict(kind.mapping, _argument)
    if name in ("NamedTuple", "Attrs"):
        record = getattr(kind, "named_attributes", kind)
        fields = zip(record.attribute_names, record.attributes.components, strict=True)
        parts = _fields(getattr(kind, "_placeholder_type", None), fields, _argument)
        return Argument("record", record.type_name, name, parts=parts)
    if name == "CustomNestTraceType":
        parts = _numbered(kind.components, _argument) + _named([("metadata", kind.metadata)], _nest)
        return Argument("record", kind.value_type.__name__, id(kind.value_type), parts=parts)
    return Argument("other", name, hash(kind))


def _numbered(items: Iterable[Any], describe: Callable[[Any], Argument]) -> Arguments:
    return tuple((Key("item", str(index)), describe(each)) for index, each in enumerate(items))


def _named(fields: Iterable[tuple[str, Any]], describe: Callable[[Any], Argument]) -> Arguments:
    return tuple((Key("field", name), describe(each)) for name, each in fields)


def _fields(
    kind: object, fields: Iterable[tuple[str, Any]], describe: Callable[[Any], Argument]
) -> Arguments:
    return _named(((literals.shown_field(kind, name), each) for name, each in fields), describe)


def _dict(mapping: Mapping[Any, Any], describe: Callable[[Any], Argument]) -> Argument:
    entries = ((key_of(key), describe(each)) for key, each in mapping.items())
    return Argument("dict", parts=tuple(sorted(entries, key=lambda e: (e[0].name, hash(e[0])))))


def key_of(key: Any) -> Key:
    """Describe a dict's key. It has an identity unless its name is Python for it."""
    if type(key) is str:
        name = literals.shown_name(key)
        return Key("item", repr(key)) if name == key else Key("item", name, hash(key))
    if type(key) in (bool, int, float):
        # 1, 1.0 and True are one key.
        return Key("item", repr(int(key) if key % 1 == 0 else key))
    return Key("item", _text(key), hash(key))


def _nest(value: Any) -> Argument:
    """Describe nested specs and Python values, as a spec or a `__tf_flatten__` holds them."""
    if isinstance(value, tf.TypeSpec):
        return _spec(value)
    if isinstance(value, Mapping):
        return _dict(value, _nest)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = zip(value._fields, value, strict=True)
        return Argument("record", type(value).__name__, parts=_fields(type(value), fields, _nest))
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return Argument(kind, parts=_numbered(value, _nest))  # type: ignore[arg-type]
    return of_tensor(value) or of_python(value)


def _spec(spec: tf.TypeSpec) -> Argument:
    label = type(spec).__name__.removesuffix("Spec")
    if (elements := elements_of(spec)) is not None:
        return Argument("record", label, parts=_named([("element_spec", elements)], _nest))
    if isinstance(spec, _TENSOR_SPECS) or label == "Variable":
        found = ((name, getattr(spec, name, None)) for name in _TRAITS)
        traits = tuple((name, getattr(v, "name", v)) for name, v in found if v is not None)
        held = tensor_type(spec.dtype, spec.shape)
        return Argument("tensor", "" if label == "Tensor" else label, traits or None, held)
    fields = fields_of(spec)
    if isinstance(fields, dict):
        label = spec.value_type.__name__
        return Argument("record", label, id(type(spec)), parts=_named(fields.items(), _nest))
    return Argument("record", label, id(type(spec)), parts=_numbered(fields, _nest))
