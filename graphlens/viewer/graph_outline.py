"""Writes a graph's boxes as indented lines, as many levels deep as fit."""

from __future__ import annotations

import collections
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
    def inside(subgraph: Subgraph) -> dict[str, list[Item]]:
        found = collections.defaultdict(list)
        for item in diagrams[subgraph].items if subgraph in diagrams else ():
            if not item.step:
                found[item.parent].append(item)
        return found

    def children(subgraph: Subgraph, item: Item) -> list[_Entry]:
        inner = None if item.row is None else subgraph.rows[item.row].inner
        for row in item.through:
            inner = inner and inner.rows[row].inner
        home, parent = (inner, "") if inner else (subgraph, item.id)
        return [(home, each) for each in inside(home).get(parent, ())]

    top = layer = [(main, item) for item in inside(main).get("", ())]
    count, deepest = len(top), 1
    while count <= _MOST_LINES and layer:
        layer = [child for entry in layer for child in children(*entry)]
        count += len(layer)
        deepest += count <= _MOST_LINES
    lines, pending = [], [(1, entry) for entry in reversed(top[:_MOST_LINES])]
    while pending:
        depth, entry = pending.pop()
        lines.append("  " * depth + _line(entry[1]))
        pending += [(depth + 1, e) for e in reversed(children(*entry))] if depth < deepest else []
    return lines + [f"  … {each}" for each in and_more(len(top) - _MOST_LINES)]


def _line(item: Item) -> str:
    words = " ".join(filter(None, (item.title, "=" * item.assigned, item.label, item.detail)))
    return f"{words}  ({'; '.join(item.notes)})" if item.notes else words
