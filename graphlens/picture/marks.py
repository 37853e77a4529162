"""Marks in a diagram what a comparison found, folded ops included."""

from __future__ import annotations

from graphlens.levels.level import Level
from graphlens.picture.diagram import Diagram, rows_behind

_MOST_NOTES = 2
_LONGEST_NOTE = 44


def marked(level: Level, diagram: Diagram) -> Diagram:
    if not level.has_changes:
        return diagram
    behind, holds_changes, items = rows_behind(level, diagram), set(), []
    for item in reversed(diagram.items):
        row = level.rows[item.row] if item.row is not None else None
        own = row.node.change if row and row.node else None
        if own and own.kind != "changed":
            item = item._replace(change=own.kind)
        elif row:
            nodes = (level.rows[each].node for each in behind[item.id])
            changes = [node.change for node in nodes if node and node.change]
            # A shape is written on the edge already, and follows from the change before it.
            told = dict.fromkeys(str(c) for c in changes if c.aspect in ("constant", "attribute"))
            notes = [text[:_LONGEST_NOTE] for text in told][:_MOST_NOTES]
            item = item._replace(notes=(*item.notes, *notes), change="changed" if changes else "")
        if item.id in holds_changes or (row and row.inner and row.inner.has_changes):
            item = item._replace(change=item.change or "inside")
        if item.change:
            holds_changes.add(item.parent)
        items.append(item)
    return Diagram(items[::-1], diagram.edges)
