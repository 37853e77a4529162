"""Finds the op that a finding is about in its graph, with the user's lines for it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from graphlens.location import Source
from graphlens.program.layer_names import LayerNames
from graphlens.program.offers import StoredGraph
from graphlens.program.walk import Visit, visits
from graphlens.source import layer_lines, owners


class Located(NamedTuple):
    # The graph's key and the op's path.
    op: tuple[str, str]
    visit: Visit

    @property
    def line(self) -> Source | None:
        source = self.visit.node.source
        return source if source and owners.is_users(source.file) else None


def locate(graphs: Iterable[StoredGraph], name: str, op_type: str = "") -> Located | None:
    """By TensorFlow's name, to which an error may have put the names of the calls around it."""
    alike = None
    for graph, visit in ((g, each) for g in graphs for each in visits(g.program())):
        node = visit.node
        if op_type in ("", node.type):
            if f"/{name}".endswith(
                f"/{node.tensorflow_name}"
            ) or f"/{node.tensorflow_name}".endswith(f"/{name}"):
                return Located((graph.key, visit.path), visit)
            alike = alike or (Located((graph.key, visit.path), visit) if op_type else None)
    return alike


def in_layer(op_name: str, graph: StoredGraph | None = None) -> tuple[str, Source | None]:
    """Words for the layer that has the op, and the line that made that layer."""
    op_name = graph.derived(_layer_names).of(op_name) if graph and op_name else op_name
    found = layer_lines.layer_around(op_name)
    return (f" in the layer `{found[0]}`", found[1]) if found else ("", None)


def _layer_names(graph: StoredGraph) -> LayerNames:
    return LayerNames(graph.program())
