"""Finds the op that a finding is about in its graph, with the user's lines for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.layer_scopes import LayerScopes, explaining_layer
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.location import Source

_MOST_GRAPHS = 12


class LocatedOp(NamedTuple):
    """Holds an op that was found in a recorded graph."""

    # The graph's key and the op's path.
    op: tuple[str, str]
    instance: OpInstance
    graph: StoredGraph

    @property
    def line(self) -> Source | None:
        """Return the user's line that explains the op, unless it only started the trace."""
        return self.instance.node.user_source

    @property
    def layer(self) -> tuple[str, Source | None]:
        """Return a phrase that names the op's layer, and the line that made that layer."""
        chain = self.graph.derived(layer_scopes).chain(
            self.instance.call.number, self.instance.node.name
        )
        layer = explaining_layer(chain) or (chain[-1] if chain else None)
        if layer is None or layer.is_container:
            return "", None
        return f" in the layer `{layer.name}`", layer.source


def locate(graphs: Iterable[StoredGraph], name: str, op_type: str = "") -> LocatedOp | None:
    """Find an op by its TensorFlow name, or else by its type if one line made all such ops.

    If several graphs have the op, the first graph that knows its line is used.
    """
    best: tuple[tuple[bool, bool], LocatedOp] | None = None
    for graph in graphs:
        every = (each for each in walk_ops(graph.program()) if op_type in ("", each.node.type))
        scored = [(_match(name, each), each) for each in every]
        score = max((each for each, _ in scored), default=0)
        equals = [instance for each, instance in scored if each == score and (score or op_type)]
        if len({each.node.user_source for each in equals}) == 1:
            found = LocatedOp((graph.key, equals[0].path), equals[0], graph)
            rank = score > 0, found.layer[1] is not None or not found.instance.node.library_source
            if all(rank):
                return found
            best = best if best and best[0] >= rank else (rank, found)
    return best[1] if best else None


def own_and_latest(graphs: Mapping[str, StoredGraph], key: str) -> list[StoredGraph]:
    """Return the graph with this key, and then the latest graphs, which it may call."""
    latest = list(graphs.values())[::-1][:_MOST_GRAPHS]
    return list(dict.fromkeys([graphs[key], *latest])) if key in graphs else latest


def _match(name: str, instance: OpInstance) -> int:
    """Return how many characters of `name` match the op and the calls around it.

    An error message may put the names of those calls in front of the op's own name.
    """
    own = instance.node.tensorflow_name
    if f"/{own}".endswith(f"/{name}"):
        return len(name)
    if not name.endswith(f"/{own}"):
        return 0
    caller = instance.call.caller
    return len(own) + (_match(name[: -len(own) - 1], caller) if caller else 0)


def in_layer(op_name: str, graph: StoredGraph | None) -> tuple[str, Source | None]:
    """Return a phrase that names the op's layer, and the line that made that layer."""
    found = locate([graph], op_name) if graph and op_name else None
    return found.layer if found else ("", None)


def layer_scopes(graph: StoredGraph) -> LayerScopes:
    """Return the layers of a graph's ops. Pass this to `graph.derived`, to build it once."""
    return LayerScopes(graph.program().functions)
