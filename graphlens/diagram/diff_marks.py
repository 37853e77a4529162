"""Marks the changes that a comparison found in a diagram, those in folded ops included."""

from __future__ import annotations

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.diagram.items import Diagram, rows_behind
from graphlens.ir.model import Change

_MOST_NOTES = 2


def mark_changes(subgraph: Subgraph, diagram: Diagram) -> Diagram:
    """Mark each box that was added, removed or changed, and the boxes around it."""
    if not subgraph.has_changes:
        return diagram
    behind, holds_changes = rows_behind(subgraph, diagram), set()
    for item in reversed(diagram.items):
        row = subgraph.rows[item.row] if item.row is not None else None
        own = row.node.change if row and row.node else None
        if own and own.kind != "changed":
            item.change = own.kind
        elif row:
            nodes = (subgraph.rows[each].node for each in behind[item.id])
            changes = [node.change for node in nodes if node and node.change]
            texts = dict.fromkeys(_note(each, row) for each in changes)
            notes = tuple(filter(None, texts))[:_MOST_NOTES]
            # Under a changed loop, a note such as `carries h` would read as what changed.
            kept = () if notes and row.inner else item.notes
            item.notes, item.change = (*kept, *notes), "changed" if changes else ""
        if item.id in holds_changes or (row and row.inner and row.inner.has_changes):
            item.change = item.change or "inside"
        if item.change:
            holds_changes.add(item.parent)
    return diagram


def _note(change: Change, row: Row) -> str:
    """Describe a change on its box. A plain op's type is written on its edge already."""
    if change.aspect not in ("shape", "dtype"):
        return str(change)
    if not row.inner or not row.node or change is not row.node.change:
        return ""
    if change.port is None or change.port >= len(row.inner.loop_vars):
        return str(change)
    return f"{row.inner.loop_vars[change.port].value.label}: {change}"
