"""Describes what an expression would give while its function is traced."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Hashable, Iterable
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from graphlens.capture import trace_types
from graphlens.tf_internal.wrappers import unwrapped
from graphlens.traces.arguments import Argument

_MOST_ITEMS = 64
_MOST_HASHED_BYTES = 1 << 16
_PLAIN = (bool, int, float, str, bytes, type(None))


class Made(enum.Enum):
    """Stands for a value that the traced code makes."""

    # It is known while tracing, as a size or a literal is.
    PYTHON = enum.auto()
    TENSOR = enum.auto()
    # A list, a tape or another object, which may hold tensors.
    OTHER = enum.auto()


class Array(NamedTuple):
    """Stands for a NumPy argument, which `tf.function` turns into a tensor of the same dtype."""

    dtype: str
    parameter: str = ""


class Live(NamedTuple):
    """Holds an object from outside the call. In a loop over a list, it may be one of several."""

    objects: tuple[Any, ...]


Value = Made | Array | Live


def live(*objects: Any) -> Value:
    """Return the value for these objects, which may themselves stand for arguments."""
    made = [each for each in objects if type(each) in (Made, Array)]
    return joined(made) if made else Live(objects) if objects else Made.OTHER


def joined(values: Iterable[Value]) -> Value:
    """Return a value that stands for any of these."""
    given = list(values)
    if outside := [one for each in given if isinstance(each, Live) for one in each.objects]:
        if all(isinstance(each, Live) for each in given):
            return Live(tuple(outside[:_MOST_ITEMS]))
        if not all(is_python(Live((each,))) or is_tensor(Live((each,))) for each in outside):
            return Live(tuple(outside[:_MOST_ITEMS]))
    if arrays := [each for each in given if isinstance(each, Array)]:
        return arrays[0]
    if any(map(is_tensor, given)):
        return Made.TENSOR
    return Made.PYTHON if all(map(is_python, given)) else Made.OTHER


def is_tensor(value: Value) -> bool:
    """True if the value would be a tensor or a variable."""
    if not isinstance(value, Live):
        return value is Made.TENSOR or isinstance(value, Array)
    return any(issubclass(type(unwrapped(e)), tf.Tensor | tf.Variable) for e in value.objects)


def is_python(value: Value) -> bool:
    """True if the value holds no tensor, so that Python can use it while tracing."""
    if not isinstance(value, Live):
        return value is Made.PYTHON
    parts = (part for each in value.objects for part in items_of(each) or [each])
    return not any(is_tensor(live(each)) for each in parts)


def items_of(wrapped: Any) -> list[Any]:
    """Return the first items of a list, a tuple or a dict, and none for other objects."""
    value = unwrapped(wrapped)
    for kind in (list, tuple, dict):
        if issubclass(type(value), kind):
            items: Any = dict.values(value) if kind is dict else kind.__iter__(value)
            return [each for each, _ in zip(items, range(_MOST_ITEMS), strict=False)]
    return []


def item_of(value: Value) -> Value:
    """Return what a loop over the value gives."""
    if isinstance(value, Live):
        items = [part for each in value.objects for part in items_of(each)]
        return live(*items) if items else Made.TENSOR if is_tensor(value) else Made.PYTHON
    return value


def as_traced(argument: Any, parameter: str = "") -> Any:
    """Return an argument with a stand-in for each of its tensors and arrays."""
    kind = type(argument)
    if issubclass(kind, np.ndarray | np.generic):
        return Array(argument.dtype.name, parameter)
    if issubclass(kind, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return Made.TENSOR
    if kind is dict:
        return {key: as_traced(each) for key, each in argument.items()}
    if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", kind)(map(as_traced, argument[:_MOST_ITEMS]))
    return argument


def trace_key(argument: Any) -> tuple[Hashable, Hashable]:
    """Return what a trace is made for: the shapes of the argument's tensors, and all the rest."""
    kind = type(argument)
    if issubclass(kind, np.ndarray | np.generic | tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
        return tuple(argument.shape), argument.dtype.name
    if issubclass(kind, list | tuple | dict):
        keys = [trace_key(each) for each in items_of(argument)]
        return tuple(shape for shape, _ in keys), (len(argument), *(rest for _, rest in keys))
    return None, fingerprint(argument)


def fingerprint(wrapped: Any) -> Hashable:
    """Return something that differs once the value has changed, and that does not hold it."""
    value = unwrapped(wrapped)
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, np.generic):
        return hash(repr(value))
    if kind is np.ndarray and value.dtype != object:
        step = value.nbytes // _MOST_HASHED_BYTES + 1
        return value.shape, zlib.crc32(value.flat[::step].tobytes())
    if issubclass(kind, list | tuple | dict):
        items = items_of(value)
        return len(value), *(fingerprint(e) if type(e) in _PLAIN else id(e) for e in items)
    if issubclass(kind, tf.Tensor):
        return hash(repr(value))
    # A bound method is made anew at each read.
    return id(value.__self__ if kind in (MethodType, BuiltinMethodType) else value)


def described(value: Any) -> Argument:
    """Return the value's type, as far as the search for lines that change it needs one."""
    if tensor := trace_types.of_tensor(value):
        return tensor._replace(label="ndarray") if type(value) is np.ndarray else tensor
    kind = type(unwrapped(value))
    return Argument("dict" if issubclass(kind, dict) else "list" if kind is list else "object")


def module_of(value: Any) -> str:
    """Return the name of the module that is, or that defines, a function, a class or an object."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(value.__name__)
    is_named = issubclass(kind, type) or kind.__module__ == "builtins"
    return str((getattr(value, "__module__", None) if is_named else None) or kind.__module__)


def is_mutable(value: Any) -> bool:
    """True if `+=` changes the object itself."""
    return isinstance(unwrapped(value), list | dict | set | np.ndarray)


def is_fixed_iterable(value: Any) -> bool:
    """True if each loop over the object gives the same items, unlike one over a generator."""
    return isinstance(unwrapped(value), list | tuple | dict | range | str | np.ndarray)
