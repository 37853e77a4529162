"""What a graph's picture holds, without a browser."""

import gzip
import json

import graphlens
from graphlens.analysis.subgraphs.flattening import build_subgraphs
from graphlens.diagram.drawing import draw
from graphlens.ir.graph import resolved_graph_of
from graphlens.viewer.payload import pack


def levels(obj, *args):
    return build_subgraphs(graphlens.trace(obj, *args)._program)


def texts(obj):
    """Return what is sent to the page."""
    packed = pack(resolved_graph_of(graphlens.trace(obj)).entry.graph)
    return [gzip.decompress(part).decode() for part in packed.parts().values()]


def parts(obj):
    """The same as data: each part's tables, its rows by level, and its diagrams' modes."""
    found = []
    for text in texts(obj):
        tables, *lines = map(json.loads, text.split("\n"))
        found.append({**tables, "rows": {}, "modes": [e[1] for e in lines if e[1] != "rows"]})
        for level, _, rows in (line for line in lines if line[1] == "rows"):
            found[-1]["rows"].setdefault(level, []).extend(rows)
    return found


def loops(obj, *args):
    return [level for level in levels(obj, *args) if level.loop_vars]


def lines(level, parent=None):
    """The first line of each box."""
    return [
        " ".join(filter(None, (item.title, item.assigned and "=", item.label, item.detail)))
        for item in draw(level, "folded").items
        if parent is None or item.parent == parent
    ]


def roles(level):
    return {
        s.value.label.rpartition("/")[2]: s.role for s in level.loop_vars if not s.is_bookkeeping
    }


def children(diagram, *titles):
    """The items in the box that these titles lead to."""
    parent = ""
    for title in titles:
        parent = next(i.id for i in diagram.items if (i.parent, i.title) == (parent, title))
    return [item for item in diagram.items if item.parent == parent]


def titles(diagram, *way):
    return [item.title or item.label for item in children(diagram, *way)]


def main_diagram(obj, *args):
    return draw(levels(obj, *args)[0], "folded")
