"""Marks in a diagram what a comparison found, folded ops included."""

from __future__ import annotations

from graphlens.levels.level import Level
from graphlens.picture.diagram import Diagram
from graphlens.program.order import reach

_MOST_NOTES = 2
_LONGEST_NOTE = 44


def mark_changes(level: Level, diagram: Diagram) -> Diagram:
    if not level.has_changes:
        return diagram
    drawn = {item.row for item in diagram.items}

    def folded_producers(index: int) -> list[int]:
        return [ref.node for ref in level.rows[index].inputs if ref.node not in drawn]

    holds_changes = set()
    for item in reversed(diagram.items):
        row = level.rows[item.row] if item.row is not None else None
        own = row.node.change if row and row.node else None
        if own and own.kind != "changed":
            item.change = own.kind
        elif item.row is not None:
            nodes = (level.rows[each].node for each in sorted(reach([item.row], folded_producers)))
            changes = [node.change for node in nodes if node and node.change]
            # A shape is written on the edge already, and follows from the change before it.
            texts = dict.fromkeys(
                c.text for c in changes if c.text and c.aspect in ("constant", "attribute")
            )
            item.notes += [text[:_LONGEST_NOTE] for text in texts][:_MOST_NOTES]
            item.change = "changed" if changes else ""
        if item.id in holds_changes or (row and row.inner and row.inner.has_changes):
            item.change = item.change or "inside"
        if item.change:
            holds_changes.add(item.parent)
    return diagram
