"""`Graph` and `Op`: a traced program as users query it."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphlens.errors import InputError
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.walk import Visit, visits
from graphlens.location import Source

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, slots=True)
class Op:
    """One op at one place. Ops of two traces are equal if their paths and types are."""

    path: str
    name: str = field(repr=False)
    type: str
    source: Source | None = field(repr=False, compare=False)


def op_of(visit: Visit) -> Op:
    return Op(visit.path, visit.node.name, visit.node.type, _source(visit))


def _source(visit: Visit) -> Source | None:
    """Returns the line that made the op's layer, or else the line that made the op."""
    node, caller = visit.node, visit.call.caller
    while caller and not (caller.node.kind == "loop" and caller.node.library_source):
        caller = caller.call.caller
    # In a layer's own loop, only the library's line tells one gate from another.
    is_by_layer = not caller and node.user_source is not node.call_source
    return (is_by_layer and node.user_source) or node.source


class Graph:
    """A traced graph with all its bodies. `graphlens.trace` and `graphlens.load` make one."""

    def __init__(self, subject: ResolvedGraph) -> None:
        self._subject = subject
        self._program = subject.program

    def find(
        self,
        type: str | None = None,
        name: str | None = None,
        in_loop: bool | None = None,
        dead: bool = False,
    ) -> list[Op]:
        """The ops that match, through all bodies, producers before consumers.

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
            op_of(visit)
            for visit in visits(self._program)
            if (dead or not visit.is_dead)
            and (type is None or visit.node.type == type)
            and (in_loop is None or visit.call.in_loop == in_loop)
            and (
                name is None
                or fnmatch.fnmatchcase(visit.node.name, name)
                or fnmatch.fnmatchcase(visit.node.tensorflow_name, name)
            )
        ]

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """Every op, dead ones too, keyed by `op.path`, with edges into and out of bodies."""
        from graphlens.ir.networkx_export import network

        return network(self._program)

    def __repr__(self) -> str:
        return f"<Graph {self._subject.offer.name}{self._subject.offer.signature}>"


def resolved_graph_of(graph: Graph) -> ResolvedGraph:
    return graph._subject  # noqa: SLF001
