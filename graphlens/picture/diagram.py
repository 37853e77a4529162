"""What the viewer draws for one level. `js/src/schema.ts` has the same types."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

ItemKind = Literal[
    "op", "input", "output", "scope", "section", "loop", "choice", "call", "function"
]
EdgeKind = Literal["data", "control", "back"]


@dataclass(slots=True)
class Item:
    """A box. Its first line reads: title (bold), label, detail (faint)."""

    # Relative to the level. For an op, the end of its path.
    id: str
    kind: ItemKind
    title: str = ""
    label: str = ""
    detail: str = ""
    notes: list[str] = field(default_factory=list)
    category: str = ""
    # The scope or section that holds it.
    parent: str = ""
    row: int | None = None
    # The calling op's inputs or outputs that lead to or from this item.
    ports: list[int] = field(default_factory=list)
    small: bool = False
    # The title is the Python variable that took the op's value, not the name of a layer.
    assigned: bool = False
    # Each carried value has a colour of its own, counted from 1.
    hue: int = 0
    # In a comparison: "added", "removed", "changed", or "inside" for a box around any of these.
    change: str = ""
    # For a call that only makes another call: the row of each call that it opens straight through.
    through: list[int] = field(default_factory=list)
    # For a run of unrolled steps, how many; for each box directly in one, the step that it is in.
    steps: int = 0
    step: int | None = None


class Edge(NamedTuple):
    source: str
    output: int
    target: str
    input: int
    kind: EdgeKind = "data"
    label: str = ""
    hue: int = 0


@dataclass(slots=True)
class Diagram:
    items: list[Item]
    edges: list[Edge]
