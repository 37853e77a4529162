"""Holds a graph as TensorFlow's own NodeDefs, whether it was live or in a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from graphlens.ir.constants import TensorType
from graphlens.ir.model import Layer, Variable
from graphlens.ir.notes import Note
from graphlens.tf_internal.stacks import Stack


class Captures(dict[str, Variable | None]):
    """What a live function takes from outside, with the layers that own its variables."""

    layers: tuple[Layer, ...] = ()


class RawOp(Struct, frozen=True, gc=False):
    """One op as a serialized NodeDef, with the types of its outputs."""

    node_def: bytes
    outputs: tuple[TensorType, ...]
    # In a GraphDef's top level these two are split off, so that similar ops share a `node_def`.
    name: str | None = None
    inputs: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class RawFunction:
    """The ops of one graph or function. Tensors have their GraphDef names, `op:port`."""

    name: str
    ops: tuple[RawOp, ...]
    # Reads the stack of each op; a file has none.
    stacks: Callable[[], list[Stack]] = list
    parameters: tuple[str, ...] = ()
    results: tuple[str, ...] | None = None
    result_names: tuple[str, ...] = ()
    # Placeholders for what the function takes from outside; None where that is not a variable.
    captures: dict[str, Variable | None] = field(default_factory=dict)
    # For each positional argument, the key of each of its tensors: "", or such as `[0].h`.
    argument_keys: tuple[tuple[str, ...], ...] = ()
    layers: tuple[Layer, ...] = ()
    # The Const ops that hold a copy of an eager tensor.
    captured_constants: frozenset[str] = frozenset()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A copy of a graph, with all the functions that it can call."""

    main: RawFunction
    # A function that has no live graph stays a FunctionDef until it is needed.
    library: dict[str, RawFunction | Any]
    # The `time.time()` at which a live graph was copied.
    taken_at: float = math.inf

    @property
    def size(self) -> int:
        """Return the number of ops in the graph and in its functions."""
        bodies = self.library.values()
        return len(self.main.ops) + sum(
            len(body.ops if isinstance(body, RawFunction) else body.node_def) for body in bodies
        )
