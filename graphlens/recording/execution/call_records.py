"""Describes a function call as plain data, which holds none of the user's objects."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable
from types import MethodType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.capture import trace_types
from graphlens.capture.python_objects import UNKNOWN
from graphlens.recording.execution.call_frames import PLAIN, CallFrame
from graphlens.source import locating, syntax
from graphlens.source.reads import reads_of
from graphlens.tf_internal.wrappers import unwrapped
from graphlens.traces.arguments import Argument
from graphlens.traces.executed_code import ExecutedFunction, ObservedValue

_NUMPY = (np.ndarray, np.generic)
_MOST_PARTS = 32
_MOST_VALUES = 100

# By id, since a tensor has no hash and another object's is the user's code.
_serials: dict[int, tuple[weakref.ref[Any], int]] = {}
_next_serial = itertools.count(1)


def describe_call_frame(call_frame: CallFrame) -> ExecutedFunction:
    """Return the function's place, and the type and identity of each value that it read."""
    source = reads_of(call_frame.node)
    values: dict[str, ObservedValue] = {}
    for found in call_frame.found:
        root = found.read.chain.root
        for text, value in ((root, found.values[0]), (found.text, found.value)):
            is_new = text not in values and len(values) < _MOST_VALUES
            if is_new and value is not UNKNOWN and not issubclass(type(value), ModuleType):
                seen = _observe(value, 2)
                values[text] = ObservedValue(seen.type) if root in source.own else seen
    place = locating.locate(call_frame.file, syntax.first_line(call_frame.node))
    name = syntax.name_of(call_frame.node)
    return ExecutedFunction(place, name, source.parameters, call_frame.is_converted, values)


def _observe(wrapped: Any, depth: int) -> ObservedValue:
    value = unwrapped(wrapped)
    kind = type(value)
    if tensor := trace_types.of_tensor(value):
        tensor = tensor._replace(label="ndarray") if issubclass(kind, _NUMPY) else tensor
        return ObservedValue(tensor, None if tf.is_symbolic_tensor(value) else serial_of(value))
    if kind in (*PLAIN, type(None)):
        return ObservedValue(plain := trace_types.of_python(value), plain)
    if kind in (list, tuple, dict) and depth and len(value) <= _MOST_PARTS:
        items = value.items() if kind is dict else enumerate(value)
        parts = {
            trace_types.key_of(k): _observe(v, depth - 1) for k, v in items if type(k) in PLAIN
        }
        types = tuple((key, each.type) for key, each in parts.items())
        identity = tuple(each.identity for each in parts.values())
        return ObservedValue(Argument(kind.__name__, parts=types), identity)  # type: ignore[arg-type]
    serial = (
        (serial_of(value.__self__), id(value.__func__)) if kind is MethodType else serial_of(value)
    )
    return ObservedValue(Argument("object", kind.__name__, serial), serial)


def serial_of(value: Any) -> Hashable:
    """Return a number that identifies an object. Unlike an `id`, it is not used again."""
    key = id(value)
    if key not in _serials:
        try:
            _serials[key] = (
                weakref.ref(value, lambda _: _serials.pop(key, None)),
                next(_next_serial),
            )
        except TypeError:
            return "id", key
    return _serials[key][1]
