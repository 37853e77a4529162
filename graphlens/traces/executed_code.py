"""Describes the user's functions that ran during a trace, and the values that they read."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from graphlens.location import Source
from graphlens.traces.arguments import Argument


class ObservedValue(NamedTuple):
    """Holds the type and identity of a value that a function read."""

    type: Argument
    # Equal in two traces if it was the same value or object. None for what the trace made.
    identity: Hashable = None


class ExecutedFunction(NamedTuple):
    """Describes one function of the user's that ran during a trace."""

    # Its first line, which is that of its first decorator.
    source: Source
    name: str
    parameters: tuple[str, ...]
    # Whether AutoGraph rewrote it, so that its `if` and `for` can take tensors.
    is_converted: bool
    # By the text of each name or chain that it reads, such as `x` and `self.kernel`.
    values: Mapping[str, ObservedValue]


class ExecutedCode(NamedTuple):
    """Lists the user's functions that ran during one trace."""

    # The function that was traced, if it is the user's and has source.
    root: ExecutedFunction | None = None
    all: tuple[ExecutedFunction, ...] = ()
    # The functions that it was passed, by parameter.
    passed: Mapping[str, ExecutedFunction] = MappingProxyType({})


def as_argument(seen: ObservedValue) -> Argument | None:
    """Return the value's type as an argument of a `tf.function`. None if it contains objects."""
    return _passed(seen.type)


def _passed(held: Argument) -> Argument | None:
    if held.label == "ndarray":
        return held._replace(label="")
    parts = [(key, _passed(part)) for key, part in held.parts]
    known = tuple((key, part) for key, part in parts if part and part.kind != "object")
    return held._replace(parts=known) if len(known) == len(parts) else None
