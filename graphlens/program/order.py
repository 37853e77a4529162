"""The order of a function's nodes, and which of them matter."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from graphlens.program.model import Function, Node, Program, Ref


def producers_first(function: Function) -> Function:
    """Keeps the given order as far as the edges allow."""
    nodes = function.nodes
    if all(before < index for index, node in enumerate(nodes) for before in _producers(node)):
        return function
    position = {old: new for new, old in enumerate(_in_order(nodes))}

    def moved(refs: Iterable[Ref]) -> tuple[Ref, ...]:
        return tuple([Ref(position[node], port) for node, port in refs])

    return replace(
        function,
        nodes=tuple(
            node.rewired(moved(node.inputs), tuple(map(position.__getitem__, node.controls)))
            for node in map(nodes.__getitem__, position)
        ),
        parameters=tuple(position[each] for each in function.parameters),
        results=None if function.results is None else moved(function.results),
    )


def _in_order(nodes: Sequence[Node]) -> Iterator[int]:
    """Unlike a plain topological sort, it gets past a cycle, by its first node."""
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for before in _producers(node):
            # A TF1 loop is a cycle, closed by its NextIteration ops.
            if not (node.type.endswith("Merge") and nodes[before].type.endswith("NextIteration")):
                readers[before].append(index)
                waiting[index] += 1
    ready = [index for index, count in enumerate(waiting) if not count]
    stuck = (index for index in range(len(nodes)) if waiting[index] > 0)
    for _ in nodes:
        index = heapq.heappop(ready) if ready else next(stuck)
        waiting[index] = 0
        yield index
        for reader in readers[index]:
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, reader)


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
            if function.results is None:
                self._live[number] = set(range(len(nodes)))
            else:
                roots = [index for index, node in enumerate(nodes) if self.has_effect(node)]
                roots += [ref.node for ref in function.results]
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
    return [*[ref[0] for ref in node.inputs], *node.controls]
