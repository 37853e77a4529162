"""Lets several programs use one subgraph where they call equal functions in the same way."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.ir.model import Node, Program


class SharedSubgraphs:
    """Keeps the subgraphs of a file's graphs, which mostly call the same few functions."""

    def __init__(self) -> None:
        self._subgraphs: dict[Hashable, Subgraph] = {}
        # Equal functions have one token, whatever their numbers in their programs.
        self._tokens: dict[Hashable, object] = {}
        self._by_number: dict[tuple[int, int], object] = {}
        # No other program can take the id of one that is kept.
        self._programs: dict[int, Program] = {}

    def subgraph(
        self, program: Program, caller: Node, given: Hashable, build: Callable[[], Subgraph]
    ) -> Subgraph:
        """Return the subgraph of an op's bodies. `given` is all else that `build` depends on."""
        self._programs[id(program)] = program
        key = (
            self._node(program, caller.replaced(inputs=(), controls=())),
            given,
            program.main.layers,
        )
        if (found := self._subgraphs.get(key)) is None:
            found = self._subgraphs[key] = build()
        return found

    def content(self, program: Program) -> Hashable:
        """Return a key that is equal only for programs with the same content."""
        self._programs[id(program)] = program
        if program.raw or program.compared or program.main.notes:
            return id(program)
        return self._function(program, 0), program.main.layers

    def _node(self, program: Program, node: Node) -> Hashable:
        bodies = [(e.role, self._function(program, e.function), e.arguments) for e in node.bodies]
        return node.replaced(bodies=()), *bodies

    def _function(self, program: Program, number: int) -> object:
        if (key := (id(program), number)) not in self._by_number:
            self._by_number[key] = object()  # A recursive function equals no other.
            function = program.functions[number]
            nodes = [self._node(program, each) if each.bodies else each for each in function.nodes]
            content = replace(function, nodes=()), *nodes
            self._by_number[key] = self._tokens.setdefault(content, object())
        return self._by_number[key]
