"""Defines what the viewer draws for one subgraph. Each stage turns a diagram into the next."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.ir.order import reachable_from

ItemKind = Literal[
    "op", "input", "output", "scope", "section", "loop", "choice", "call", "function"
]
Mode = Literal["folded", "full"]
# In a comparison. "inside" marks a box around any of the others.
Mark = Literal["", "added", "removed", "changed", "inside"]
# "saved" is what the gradients keep of the forward pass.
EdgeKind = Literal["data", "control", "back", "saved"]
# The meaning of a box that graphlens added, and that is not a name scope.
Role = Literal[
    "", "block", "stage", "group", "repeat", "statement",
    "model", "loss", "gradients", "optimizer", "metrics",
]  # fmt: skip
# The parts of a training step besides the model, in the order in which they are drawn.
TRAINING_PARTS = ("loss", "gradients", "optimizer", "metrics")


class Item(Struct, gc=False):
    """A box. Its first line reads: title (bold), label, detail (faint).

    It belongs to one diagram, whose stages change it in place: copies took a tenth of the time.
    The `LOOK_FIELDS` reach the page under these names, with no other edit.
    """

    # Relative to the subgraph. For an op, the end of its path.
    id: str
    kind: ItemKind
    title: str = ""
    label: str = ""
    detail: str = ""
    notes: tuple[str, ...] = ()
    category: str = ""
    # The calling op's inputs or outputs that lead to or from this item.
    ports: tuple[int, ...] = ()
    small: bool = False
    # The title is the Python variable that took the op's value, not the name of a layer.
    assigned: bool = False
    # Each carried value has a colour of its own, counted from 1.
    hue: int = 0
    change: Mark = ""
    # For a call that only makes another call: the row of each call that it opens straight through.
    through: tuple[int, ...] = ()
    # For a run of unrolled steps, how many.
    steps: int = 0
    role: Role = ""
    # For identical blocks that are folded into one, how many. Each child is one of them.
    copies: int = 0
    # The numbers in the names of the first and the last copy, if the names count up by one.
    copy_numbers: tuple[int, ...] = ()
    # The number of its Keras layer among all the program's layers, counted from 1.
    layer: int = 0
    # Whether its notes give the shape of its output, so that its edge does not repeat it.
    shows_shape: bool = False
    # The id of a gradient op's forward op, or of a loop's gradient loop.
    partner: str = ""
    # The box that holds it, its row, and the step of a run or the copy that it is in.
    parent: str = ""
    row: int | None = None
    step: int | None = None

    def put_in(self, parent: str, step: int | None = None) -> Item:
        """Give the item another parent, and return it."""
        self.parent, self.step = parent, step
        return self


# The fields that identical boxes share, and the function that reads them from an item.
LOOK_FIELDS = Item.__struct_fields__[1:-3]
look_of = operator.attrgetter(*LOOK_FIELDS)


class Edge(Struct, frozen=True, gc=False):
    """An arrow from an output of one item to an input of another."""

    source: str
    output: int
    target: str
    input: int
    kind: EdgeKind = "data"
    label: str = ""
    hue: int = 0


class Diagram(NamedTuple):
    """The boxes and edges of one subgraph."""

    items: Sequence[Item]
    edges: Sequence[Edge]


def rows_behind(subgraph: Subgraph, diagram: Diagram) -> dict[str, list[int]]:
    """Return the rows that each box stands for: its own, and the plumbing folded into it.

    A box that holds others stands for all of their rows.
    """
    drawn = {item.row for item in diagram.items}

    def folded_producers(index: int) -> list[int]:
        return [each for each in subgraph.producers(index) if each not in drawn]

    behind: dict[str, set[int]] = collections.defaultdict(set)
    for item in reversed(diagram.items):
        behind[item.id] |= reachable_from(() if item.row is None else [item.row], folded_producers)
        behind[item.parent] |= behind[item.id]
    return {item.id: sorted(behind[item.id]) for item in diagram.items}
