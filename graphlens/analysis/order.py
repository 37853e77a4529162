"""The order of a function's nodes, and which of them matter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from graphlens.model import Function, Node, Program, Ref


def producers_first(function: Function) -> Function:
    """Keeps the given order as far as the edges allow."""
    nodes = function.nodes
    edges = [(before, index) for index, node in enumerate(nodes) for before in _producers(node)]
    if all(before < after for before, after in edges):
        return function
    import networkx as nx  # Slow to import, and traced graphs are in order already.

    # A TF1 loop is a cycle, closed by its NextIteration ops.
    graph = nx.DiGraph(edge for edge in edges if not nodes[edge[0]].type.endswith("NextIteration"))
    graph.add_nodes_from(range(len(nodes)))
    groups = nx.condensation(graph)
    members = {group: sorted(groups.nodes[group]["members"]) for group in groups}
    ordered = nx.lexicographical_topological_sort(groups, key=lambda group: members[group][0])
    position = {old: new for new, old in enumerate(i for group in ordered for i in members[group])}

    def moved(refs: Iterable[Ref]) -> tuple[Ref, ...]:
        return tuple(Ref(position[ref.node], ref.port) for ref in refs)

    return replace(
        function,
        nodes=tuple(
            replace(
                nodes[old],
                inputs=moved(nodes[old].inputs),
                controls=tuple(position[each] for each in nodes[old].controls),
            )
            for old in position
        ),
        parameters=tuple(position[each] for each in function.parameters),
        results=None if function.results is None else moved(function.results),
    )


def reach(roots: Iterable[int], producers: Callable[[int], Iterable[int]]) -> set[int]:
    reached = set(roots)
    pending = list(reached)
    while pending:
        for before in producers(pending.pop()):
            if before not in reached:
                reached.add(before)
                pending.append(before)
    return reached


class Liveness:
    """A node is dead if it reaches no result of its function and has no effect."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._live: dict[int, set[int]] = {}
        self._effects: dict[int, bool] = {}

    def live_nodes(self, number: int) -> set[int]:
        if number not in self._live:
            function = self._program.functions[number]
            nodes = function.nodes
            roots = [
                index
                for index, node in enumerate(nodes)
                if function.results is None or self.has_effect(node)
            ]
            roots += [ref.node for ref in function.results or ()]
            self._live[number] = reach(roots, lambda index: _producers(nodes[index]))
        return self._live[number]

    def has_effect(self, node: Node) -> bool:
        if node.kind in (None, "function"):
            return node.has_effect
        return any(self._function_has_effect(body.function) for body in node.bodies)

    def _function_has_effect(self, number: int) -> bool:
        if number not in self._effects:
            self._effects[number] = False  # Ends the search in a recursive function.
            self._effects[number] = any(map(self.has_effect, self._program.functions[number].nodes))
        return self._effects[number]


def _producers(node: Node) -> list[int]:
    return [*(ref.node for ref in node.inputs), *node.controls]
