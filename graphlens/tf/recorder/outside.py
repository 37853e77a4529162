"""The values that a function's source reads from `self`, its closure, globals and arguments."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from graphlens.source import locating, owners
from graphlens.source.reads import Read, reads_of
from graphlens.tf.capture import python_objects, trace_types
from graphlens.tf.capture.python_objects import UNKNOWN, Target
from graphlens.traces.arguments import Argument
from graphlens.traces.baked_values import BakedValues, PlainRead
from graphlens.traces.records import Reads

_PLAIN = (bool, int, float, str)
_LONGEST_STRING = 1_000
# The search runs while the user waits for a trace.
_MOST_FUNCTIONS = 30
_DEEPEST_CALL = 3


class Found(NamedTuple):
    text: str
    value: Any
    # "self", "closure", "global", or the name of a parameter.
    origin: str
    file: str
    read: Read


def reads_by(target: Target, arguments: Mapping[str, Any] | None = None) -> list[Found] | None:
    """None where the code is not the user's, or has no source."""
    function = target.function
    if function is None or not owners.is_users(file := function.__code__.co_filename):
        return None
    source = reads_of(function.__code__)
    if source is None:
        return None
    closure = python_objects.closure(function)
    found = []
    for read in source.reads:
        if target.owner is not None and source.parameters[:1] == (read.root,):
            origin, value = "self", target.owner
        elif read.root in function.__code__.co_varnames:
            origin, value = read.root, (arguments or {}).get(read.root, UNKNOWN)
        elif read.root in closure:
            origin, value = "closure", closure[read.root]
        elif read.root in function.__globals__:
            origin, value = "global", function.__globals__[read.root]
        else:
            continue
        taken = 0
        while taken < len(read.steps) and value is not UNKNOWN and not _is_end(value):
            value = python_objects.take(value, read.steps[taken])
            taken += 1
        found.append(Found(read.text(taken), value, origin, file, read))
    return found


def _is_end(value: Any) -> bool:
    if issubclass(type(value), ModuleType):
        return not owners.is_users(vars(value).get("__file__") or "<frozen module>")
    return type(value) in _PLAIN or trace_types.of_tensor(value) is not None


def passable(found: list[Found] | None, *origins: str) -> Reads:
    """The tensors and numbers among the reads from these origins."""
    values: dict[str, Argument] = {}
    is_complete = found is not None
    for each in (each for each in found or () if each.origin in origins):
        if (tensor := trace_types.of_tensor(each.value)) is not None:
            values[each.text] = tensor
        elif type(each.value) in (int, float):
            values[each.text] = trace_types.of_python(each.value)
        elif each.origin != "global" and not issubclass(type(each.value), ModuleType):
            is_complete = False
    return Reads(tuple(values.items()), is_complete and not any("[" in text for text in values))


def through_calls(target: Target) -> Iterator[tuple[str, Found]]:
    """The reads of the function and of the user's functions that it calls, with stable keys."""
    pending = [("", target, 0)]
    seen: set[tuple[int, int]] = set()
    stored: set[str] = set()
    found = []
    for prefix, current, depth in pending:
        identity = id(current.function), id(current.owner)
        if identity in seen or len(seen) >= _MOST_FUNCTIONS or current.function is None:
            continue
        seen.add(identity)
        reads = reads_by(current)
        source = reads_of(current.function.__code__) if reads else None
        stored |= source.stored if source else set()
        for each in reads or ():
            key = f"{each.file}:{each.text}" if each.origin == "global" else prefix + each.text
            found.append((key, each))
            is_code = each.read.is_called and each.value is not UNKNOWN and not _is_end(each.value)
            if is_code and depth < _DEEPEST_CALL:
                pending.append((f"{key}/", python_objects.unwrap(each.value), depth + 1))
    # What the code sets itself, such as a count of its runs, is meant to change.
    return (
        e for e in found if not stored & {e[1].read.root, *(str(s.key) for s in e[1].read.steps)}
    )


def plain_values(target: Target) -> dict[str, PlainRead]:
    found: dict[str, PlainRead] = {}
    for key, each in through_calls(target):
        kind = type(each.value)
        if kind in _PLAIN and not (kind is str and len(each.value) > _LONGEST_STRING):
            found.setdefault(key, PlainRead(each.text, each.value, each.file, each.read.line))
    return found


def watch_values(python_function: FunctionType | MethodType) -> BakedValues:
    reference = weakref.ref(python_function)

    def read_again() -> dict[str, PlainRead] | None:
        alive = reference()
        return plain_values(python_objects.users_callable(alive)) if alive else None

    return BakedValues(read_again, locating.locate)
