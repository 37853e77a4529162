"""Provides the shared graph walks, sorts a function's nodes, and finds the dead ones."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from graphlens.ir import op_categories
from graphlens.ir.model import Function, Node, Program, Ref

_T = TypeVar("_T")
_NODE = operator.itemgetter(0)


def producers_first(function: Function) -> Function:
    """Sort the nodes so that producers come first. Other nodes keep their order if they can."""
    nodes = function.nodes
    # Only the nodes from the first that comes too early to the last that comes too late move.
    start, stop = len(nodes), 0
    for index, node in enumerate(nodes):
        last = max(node.controls) if node.controls else -1
        for ref in node.inputs:
            if ref[0] > last:
                last = ref[0]
        if last >= index:
            start, stop = min(start, index), max(stop, last + 1)
    if not stop:
        return function

    def needs(index: int) -> list[int]:
        found = sorted([each for each in _producers(nodes[index]) if each >= start])
        if nodes[index].type not in op_categories.MERGES:
            return found
        # A TF1 loop is a cycle, closed by its NextIteration ops.
        return [each for each in found if nodes[each].type not in op_categories.NEXT_ITERATIONS]

    order = dependency_order(range(start, stop), needs)
    position = list(range(len(nodes)))
    for new, old in enumerate(order, start):
        position[old] = new

    def moved(refs: Iterable[Ref]) -> tuple[Ref, ...]:
        return tuple([Ref(position[node], port) for node, port in refs])

    def rewired(node: Node) -> Node:
        controls = tuple(map(position.__getitem__, node.controls))
        return node.replaced(inputs=moved(node.inputs), controls=controls)

    others = [
        rewired(node) if node.controls or (node.inputs and min(node.inputs)[0] < stop) else node
        for node in (*map(nodes.__getitem__, order), *nodes[stop:])
    ]
    return replace(
        function,
        nodes=(*nodes[:start], *others),
        parameters=tuple(position[each] for each in function.parameters),
        results=None if function.results is None else moved(function.results),
    )


def dependency_order(roots: Iterable[int], producers: Callable[[int], Sequence[int]]) -> list[int]:
    """Return the roots and all that they depend on, each directly after its producers.

    Unlike the topological sort of networkx, this accepts a cycle.
    """
    seen, found = set(), []
    for root in roots:
        pending = [root]
        while pending:
            index = pending.pop()
            if index < 0:
                found.append(~index)
            elif index not in seen:
                seen.add(index)
                pending += (~index, *reversed(producers(index)))
    return found


class _HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Ref]: ...

    @property
    def is_copy(self) -> bool: ...


def copy_chain(ops: Sequence[_HasInputs], ref: Ref) -> list[Ref]:
    """Return an output, then each output that it is a copy of. The last one was computed."""
    chain = [ref]
    while (op := ops[ref.node]).is_copy and ref.port < len(op.inputs):
        if op.inputs[ref.port].node >= ref.node:
            break  # A cycle, in a damaged graph.
        chain.append(ref := op.inputs[ref.port])
    return chain


def skip_copies(ops: Sequence[_HasInputs], ref: Ref) -> Ref:
    """Return the computed output behind any number of copies, such as Identity ops."""
    return copy_chain(ops, ref)[-1]


def reachable_from(roots: Iterable[_T], producers: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """Return the roots and everything that can be reached from them through `producers`."""
    reached = set(roots)
    pending = list(reached)
    while pending:
        for before in producers(pending.pop()):
            if before not in reached:
                reached.add(before)
                pending.append(before)
    return reached


def shortest_paths(
    root: _T, children: Callable[[_T], Iterable[tuple[str, _T]]], key: Callable[[_T], Hashable] = id
) -> list[tuple[tuple[str, ...], _T]]:
    """Return the root and all that it leads to, nearest first, each with its path of names."""
    found: list[tuple[tuple[str, ...], _T]] = [((), root)]
    seen = {key(root)}
    for path, parent in found:
        for name, child in children(parent):
            if key(child) not in seen:
                seen.add(key(child))
                found.append(((*path, name), child))
    return found


class Liveness:
    """Finds dead nodes: those that reach no result of their function and have no side effect."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._live: dict[int, set[int]] = {}
        self._effects: dict[int, bool] = {}

    def live_nodes(self, number: int) -> set[int]:
        """Return the positions of the nodes that are not dead in the function with this number."""
        if number not in self._live:
            function = self._program.functions[number]
            nodes = function.nodes
            if function.results is None:
                self._live[number] = set(range(len(nodes)))
            else:
                roots = [index for index, node in enumerate(nodes) if self.has_effect(node)]
                roots += [ref.node for ref in function.results]
                self._live[number] = reachable_from(roots, lambda index: _producers(nodes[index]))
        return self._live[number]

    def has_effect(self, node: Node) -> bool:
        """True if the node, or any op in its loop body, branches or callee, has a side effect."""
        if node.kind in (None, "function"):
            return node.has_effect
        return any(self._function_has_effect(body.function) for body in node.bodies)

    def _function_has_effect(self, number: int) -> bool:
        if number not in self._effects:
            self._effects[number] = False  # Ends the search in a recursive function.
            self._effects[number] = any(map(self.has_effect, self._program.functions[number].nodes))
        return self._effects[number]


def _producers(node: Node) -> list[int]:
    return [*map(_NODE, node.inputs), *node.controls]
