"""Finds the op that stands for one of the user's lines, or for a layer, in a graph."""

from __future__ import annotations

from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.walk import walk_ops
from graphlens.location import Source

# The picture folds these into the op that uses them.
_FOLDED = ("Const", "ReadVariableOp", "Identity", "Placeholder", "NoOp", "Cast", "Shape")


def op_of(graph: StoredGraph | None, *places: Source | str) -> tuple[str, str] | None:
    """Return the graph's key and the path of an op at the first place that has one.

    A place is a line, or the name of a layer.
    """
    if graph is None:
        return None
    paths = graph.derived(_paths)
    keys = (each if isinstance(each, str) else (each.file, each.line) for each in places)
    return next(((graph.key, paths[key]) for key in keys if key in paths), None)


def _paths(graph: StoredGraph) -> dict[object, str]:
    """Map each line to its first op, and each name scope to its last."""
    paths: dict[object, str] = {}
    for instance in walk_ops(graph.program()):
        node = instance.node
        if not (instance.is_dead or node.is_gradient or node.type in _FOLDED):
            if line := node.user_source:
                paths.setdefault((line.file, line.line), instance.path)
            for scope in node.tensorflow_name.split("/")[:-1]:
                paths[scope] = instance.path
    return paths
