"""Defines a subgraph: the inside of an op as a flat list of rows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from graphlens.analysis.subgraphs import loop_variables
from graphlens.analysis.subgraphs.tensors import WEIGHT, Value
from graphlens.ir import order
from graphlens.ir.constants import UNKNOWN_TYPE
from graphlens.ir.model import Layer, Node, Ref
from graphlens.ir.notes import Note
from graphlens.ir.repetition import StepPosition
from graphlens.location import Source

_T = TypeVar("_T")


class Unrolled(NamedTuple):
    """A Python loop that was unrolled into repeated ops."""

    section: str
    repeats: int
    # The Python loop that made it.
    source: Source | None


class Row(Struct):
    """An op, or one of the subgraph's inputs and outputs. Refs are to rows of the same subgraph."""

    id: str
    kind: Literal["op", "input", "output"]
    values: Sequence[Value]
    node: Node | None = None
    # The role of the body that it is in.
    section: str = ""
    inputs: Sequence[Ref] = ()
    controls: Sequence[int] = ()
    # The calling op's input or output that this row stands for.
    port: int | None = None
    is_dead: bool = False
    has_effect: bool = False
    inner: Subgraph | None = None
    position: StepPosition | None = None
    # The values of an op's inputs.
    incoming: Sequence[Value] = ()
    # The weights among them.
    weights: tuple[Value, ...] = ()
    # Whether the op only passes its inputs on.
    is_copy: bool = False
    # Whether the row makes only plumbing, which is folded into the ops that read it.
    is_plumbing: bool = False


@dataclass(eq=False)
class Subgraph:
    """The main function, or the bodies of one op. It is what opens in the diagram."""

    caller: Node | None = None
    rows: list[Row] = field(default_factory=list)
    loop_vars: list[loop_variables.LoopVariable] = field(default_factory=list)
    # For each loop variable, the row that makes its next value.
    updates: list[int] = field(default_factory=list)
    results: dict[int, Value] = field(default_factory=dict)
    used_outputs: frozenset[int] = frozenset()
    # A loop's condition, a choice's predicate, or the name of a called function.
    caption: str = ""
    # In a `tf.Graph` any op may be the one that is fetched.
    has_results: bool = True
    # In a comparison, whether any op in it differs, at any depth.
    has_changes: bool = False
    runs: list[Unrolled] = field(default_factory=list)
    # The outermost layers and the optimizers of the whole program.
    layers: Sequence[Layer] = ()
    notes: tuple[Note, ...] = ()
    _derived: dict[Hashable, Any] = field(default_factory=dict)

    def add(self, row: Row) -> None:
        """Append a row whose values are final."""
        if (values := row.values) and not row.inner and values[0].is_plumbing:
            row.is_plumbing = len(values) == 1 or all(each.is_plumbing for each in values)
        self.rows.append(row)

    def derived(self, work: Callable[[Subgraph], _T]) -> _T:
        """Return `work(self)`, computed once for both of the subgraph's diagrams."""
        if work not in self._derived:
            self._derived[work] = work(self)
        found: _T = self._derived[work]
        return found

    def value(self, ref: tuple[int, int]) -> Value:
        """Return the value of one output of a row."""
        try:
            return self.rows[ref[0]].values[ref[1]]
        except IndexError:
            return Value(UNKNOWN_TYPE)

    def origin(self, ref: Ref) -> Ref:
        """Return the output that computed a value, looking back through any copies."""
        return order.skip_copies(self.rows, ref)

    def producers(self, index: int) -> list[int]:
        """Return the rows whose outputs this row reads."""
        return [ref.node for ref in self.rows[index].inputs]

    @functools.cached_property
    def weight_names(self) -> dict[str, str]:
        """Return a short, unique name for each weight, by its path."""
        weights = {v.name for row in self.rows for v in row.values if v.kind is WEIGHT}
        return shortest_suffixes(weights)

    @functools.cached_property
    def loops(self) -> int:
        """Return the number of loops in it at any depth, unrolled ones included."""
        work = (row for row in self.rows if not row.is_dead and not row.is_plumbing)
        count = len({row.position.run for row in work if row.position}) if self.runs else 0
        for row in self.rows:
            if row.inner and row.node and not row.is_dead and not row.position:
                count += (row.node.kind == "loop") + row.inner.loops
        return count

    def sole_call(self) -> int | None:
        """Return the row of a call, if this function does nothing but make that call."""
        if not self.caller or self.caller.kind != "call":
            return None
        work = [
            index
            for index, row in enumerate(self.rows)
            if row.node and row.node.type not in ("Identity", "NoOp")
        ]
        if len(work) != 1:
            return None
        call = self.rows[work[0]]
        outputs = [row for row in self.rows if row.kind == "output"]
        is_straight = all(
            self.origin(ref).node == port for port, ref in enumerate(call.inputs)
        ) and all(self.origin(row.inputs[0]) == (work[0], row.port) for row in outputs)
        is_call = call.inner and call.node and call.node.kind == "call"
        return work[0] if is_call and is_straight else None


def shortest_suffixes(paths: set[str]) -> dict[str, str]:
    """Return the shortest unique end of each path: `kernel`, or else `dense/kernel`."""
    # Sorted by their ends, the path that shares most with another is next to it.
    ordered = sorted(paths, key=lambda path: f"/{path}"[::-1])
    split = [path.split("/") for path in ordered]
    shared = [0, *itertools.starmap(_shared_end, itertools.pairwise(split)), 0]
    return {
        path: "/".join(parts[-1 - max(before, after) :])
        for path, parts, before, after in zip(ordered, split, shared, shared[1:], strict=False)
    }


def _shared_end(one: list[str], other: list[str]) -> int:
    count, most = 0, min(len(one), len(other))
    while count < most and one[~count] == other[~count]:
        count += 1
    return count
