"""Finds the Python values that a trace read, each with a function that reads it again later."""

from __future__ import annotations

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.capture import python_objects, trace_types
from graphlens.capture.python_objects import UNKNOWN
from graphlens.recording.execution.call_frames import PLAIN, CallFrame, CallFrames, ResolvedChain
from graphlens.recording.execution.call_records import serial_of
from graphlens.source import literals, locating
from graphlens.source.reads import Access, reads_of
from graphlens.tf_internal.wrappers import unwrapped
from graphlens.traces.usage import CapturedObject, CurrentValue, Plain, PlainRead, Text

_MOST_READS = 200


@dataclasses.dataclass(frozen=True, slots=True)
class _ValuePath:
    """Reads a value again, along a path from an object that is held weakly."""

    start: weakref.ref[Any]
    # Where the start is a function: the part of it that has the first step.
    scope: Callable[[Any], Mapping[str, Any]] | None
    steps: tuple[Access, ...]

    def __call__(self) -> CurrentValue | None:
        value: Any = self.start()
        steps = self.steps
        if value is not None and self.scope:
            value, steps = self.scope(value).get(str(steps[0].key), UNKNOWN), steps[1:]
        for step in steps:
            value = python_objects.take(value, step)
        plain = plain_value(value)
        return None if plain is None else CurrentValue(plain)


def plain_value(wrapped: Any) -> Plain | None:
    """Describe a number, a string, a tensor or a variable. Return None for any other value."""
    if type(wrapped) is str:
        shown = literals.shown_string(wrapped)
        return Text(hash(wrapped), "a string" if shown == literals.HIDDEN_STRING else shown)
    if type(wrapped) in PLAIN:
        return wrapped  # type: ignore[no-any-return]
    value = unwrapped(wrapped)
    if issubclass(type(value), np.number | np.bool_):
        return value.item()  # type: ignore[no-any-return]
    tensor = trace_types.of_tensor(value)
    if tensor is None or tf.is_symbolic_tensor(value):
        return None
    return CapturedObject(
        serial_of(value),
        "a variable" if tensor.label else "an array" if type(value) is np.ndarray else "a tensor",
    )


def _globals(function: Any) -> Mapping[str, Any]:
    return function.__globals__  # type: ignore[no-any-return]


def frozen_values_of(
    call_frames: CallFrames,
) -> list[tuple[PlainRead, Callable[[], CurrentValue | None]]]:
    """Return each value that the graph now holds as a constant, and how to read it again."""
    own = [each for each in call_frames if not each.sets_up]
    # What the code sets itself, such as a count of its runs, is meant to change.
    stored = {name for each in call_frames for name in reads_of(each.node).stored}
    paths: dict[int, _ValuePath] = {}
    held: dict[tuple[Any, ...], tuple[PlainRead, Callable[[], CurrentValue | None]]] = {}
    locate = functools.cache(locating.locate)
    for call_frame, found in ((a, f) for a in own for f in a.found if not a.is_idle(f.read.guards)):
        chain = found.read.chain
        path = next(_paths(call_frame, found, paths), None)
        if path is None or stored & {chain.root, *(str(step.key) for step in chain.steps)}:
            continue
        value = plain_value(found.value)
        if value is None:
            paths.setdefault(id(found.value), path)
        elif len(held) < _MOST_READS:
            holder = found.values[-2] if len(found.values) > 1 else None
            key = id(call_frame.globals if holder is None else holder), path.steps[-1]
            place = locate(call_frame.file, found.read.line)
            read = PlainRead(found.text, value, place, _class_of(holder), _is_fixed(holder))
            held.setdefault(key, (read, path))
    return list(held.values())


def _paths(
    call_frame: CallFrame, found: ResolvedChain, known: Mapping[int, _ValuePath]
) -> Iterator[_ValuePath]:
    root, source = found.read.chain.root, reads_of(call_frame.node)
    steps = found.read.chain.steps[: len(found.values) - 1]
    named = (Access(root, False), *steps)
    function, first = call_frame.function, found.values[0]
    is_local = root in source.own or root in source.parameters
    if not is_local and root in call_frame.locals:
        if function:
            yield _ValuePath(weakref.ref(function), python_objects.closure, named)
    elif not is_local and root in call_frame.globals:
        module = sys.modules.get(call_frame.globals.get("__name__", ""))
        if type(module) is ModuleType and vars(module) is call_frame.globals:
            yield _ValuePath(weakref.ref(module), vars, named)
        elif function:
            yield _ValuePath(weakref.ref(function), _globals, named)
    if steps and type(first).__weakrefoffset__ and not issubclass(type(first), dict | list):
        yield _ValuePath(weakref.ref(first), None, steps)
    elif steps and (path := known.get(id(first))):
        yield dataclasses.replace(path, steps=(*path.steps, *steps))


def _class_of(holder: Any) -> str:
    if holder is None or issubclass(type(holder), dict | list | ModuleType):
        return ""
    return holder.__name__ if issubclass(type(holder), type) else type(holder).__name__


def _is_fixed(holder: Any) -> bool:
    kind = type(holder)
    options = getattr(kind, "__dataclass_params__", None)
    return issubclass(kind, tuple) or bool(options and options.frozen)
