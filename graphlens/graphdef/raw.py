"""A graph as TensorFlow's own NodeDefs, whether it was live or in a file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlens.program.constants import TensorType
from graphlens.program.model import Variable


class RawOp(NamedTuple):
    node_def: bytes
    outputs: tuple[TensorType, ...]


@dataclass(frozen=True, slots=True)
class RawFunction:
    """Tensors go by their GraphDef names, `op:port`."""

    name: str
    ops: tuple[RawOp, ...]
    stacks: bytes = b""
    parameters: tuple[str, ...] = ()
    results: tuple[str, ...] | None = None
    result_names: tuple[str, ...] = ()
    # Placeholders for what the function takes from outside; None where that is not a variable.
    captures: dict[str, Variable | None] = field(default_factory=dict)
    # How many tensors each positional argument holds.
    argument_sizes: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    main: RawFunction
    # A function that has no live graph stays a FunctionDef until it is needed.
    library: dict[str, RawFunction | Any]

    @property
    def size(self) -> int:
        bodies = self.library.values()
        return len(self.main.ops) + sum(
            len(body.ops if isinstance(body, RawFunction) else body.node_def) for body in bodies
        )
