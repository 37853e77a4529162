"""Defines `Graph` and `Op`, the public classes with which users query a traced graph."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphlens.errors import InputError
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.walk import OpInstance, walk_ops
from graphlens.location import Source

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, slots=True)
class Op:
    """Identifies one op in a graph. Ops of two traces are equal if their paths and types are."""

    path: str
    name: str = field(repr=False)
    type: str
    source: Source | None = field(repr=False, compare=False)


def op_of(instance: OpInstance) -> Op:
    """Return the public `Op` for an op that a walk of the program reached."""
    return Op(instance.path, instance.node.name, instance.node.type, _source(instance))


def _source(instance: OpInstance) -> Source | None:
    """Return the line that made the op's layer, or else the line that made the op."""
    node, caller = instance.node, instance.call.caller
    while caller and not (caller.node.kind == "loop" and caller.node.library_source):
        caller = caller.call.caller
    # In a layer's own loop, only the library's line tells one gate from another.
    is_by_layer = not caller and node.user_source is not node.call_source
    return (is_by_layer and node.user_source) or node.source


class Graph:
    """Holds a traced graph with all its bodies. `graphlens.trace` and `graphlens.load` make one."""

    def __init__(self, resolved: ResolvedGraph) -> None:
        self._resolved = resolved
        self._program = resolved.program

    def find(
        self,
        type: str | None = None,
        name: str | None = None,
        in_loop: bool | None = None,
        dead: bool = False,
    ) -> list[Op]:
        """Return the matching ops from all bodies, producers before consumers.

        Args:
            type: An op type, such as "Sigmoid".
            name: A glob, tried on the op's name and on TensorFlow's full name for it.
            in_loop: True for ops inside a loop only, False for those outside any.
            dead: Also give the ops that reach no output and have no effect.
        """
        for argument, value in (("type", type), ("name", name)):
            if not isinstance(value, str | None):
                raise InputError(f'find() takes text for `{argument}`, as in {argument}="MatMul".')
        return [
            op_of(instance)
            for instance in walk_ops(self._program)
            if (dead or not instance.is_dead)
            and (type is None or instance.node.type == type)
            and (in_loop is None or instance.call.in_loop == in_loop)
            and (
                name is None
                or fnmatch.fnmatchcase(instance.node.name, name)
                or fnmatch.fnmatchcase(instance.node.tensorflow_name, name)
            )
        ]

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """Return a networkx graph of all ops, keyed by `op.path`.

        It includes dead ops, and the edges into and out of bodies.
        """
        from graphlens.ir.networkx_export import network

        return network(self._program)

    def __repr__(self) -> str:
        return f"<Graph {self._resolved.entry.name}{self._resolved.entry.signature}>"


def resolved_graph_of(graph: Graph) -> ResolvedGraph:
    """Return the internal data behind a public `Graph`."""
    return graph._resolved  # noqa: SLF001
