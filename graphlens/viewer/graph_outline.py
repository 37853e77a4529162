"""Writes a graph's boxes as indented lines, as many levels deep as fit."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.items import Diagram, Item
from graphlens.formatting import and_more

_MOST_LINES = 120

_Entry = tuple[Subgraph, Item]


def outline_lines(main: Subgraph, diagrams: Mapping[Subgraph, Diagram]) -> list[str]:
    """Return the lines. A body without a diagram stays closed; unrolled steps show the first."""

    @functools.cache
    def by_parent(subgraph: Subgraph) -> dict[str, list[_Entry]]:
        found: dict[str, list[_Entry]] = {}
        for item in diagrams[subgraph].items if subgraph in diagrams else ():
            if not item.step:
                found.setdefault(item.parent, []).append((subgraph, item))
        return found

    def children(subgraph: Subgraph, item: Item) -> list[_Entry]:
        inner = None if item.row is None else subgraph.rows[item.row].inner
        for row in item.through:
            inner = inner and inner.rows[row].inner
        return by_parent(inner).get("", []) if inner else by_parent(subgraph).get(item.id, [])

    top = layer = by_parent(main).get("", [])
    count, deepest = len(top), 1
    while count <= _MOST_LINES and layer:
        layer = [child for entry in layer for child in children(*entry)]
        count += len(layer)
        deepest += count <= _MOST_LINES

    def lines(entries: list[_Entry], depth: int) -> list[str]:
        found = []
        for subgraph, item in entries:
            found.append("  " * depth + _line(item))
            found += lines(children(subgraph, item), depth + 1) if depth < deepest else []
        return found

    rest = [f"  … {each}" for each in and_more(len(top) - _MOST_LINES)]
    return lines(top[:_MOST_LINES], 1) + rest


def _line(item: Item) -> str:
    words = " ".join(filter(None, (item.title, "=" * item.assigned, item.label, item.detail)))
    return f"{words}  ({'; '.join(item.notes)})" if item.notes else words
