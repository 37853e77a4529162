"""Finds repeated steps, such as those of an unrolled loop, by their structure and not by names.

Steps are the same if they have the same ops, attributes, types and bodies, read the same weights,
and are wired alike. A constant or an outside value is either the same in all steps or new in each.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from graphlens.ir import op_categories
from graphlens.ir.model import Function, Node
from graphlens.ir.order import dependency_order
from graphlens.ir.periods import LEAST_OPS, LEAST_REPEATS, PeriodSearch, RepeatedSteps

_UNIQUE_ATTRIBUTES = ("_", "seed")


class StepPosition(NamedTuple):
    """Says where an op is in one of its subgraph's runs of unrolled steps."""

    run: int
    step: int
    # Its position in the step, or -1 for a constant or a variable read.
    op: int


class RepetitionFinder:
    """Finds the repeated steps in each function of a program, and caches them.

    `is_exact=False` lets sizes and constants vary. Such steps come from one loop, but cannot be
    drawn as one box.
    """

    def __init__(self, functions: Sequence[Function], is_exact: bool = True) -> None:
        self._is_exact = is_exact
        self._functions = functions
        self._tokens: dict[Hashable, int] = {}
        self._plain_tokens: dict[Hashable, int] = {}
        self._kept_attributes: dict[int, Hashable] = {}
        self._signatures: dict[int, int] = {}
        self._runs: dict[int, list[RepeatedSteps]] = {}

    def runs(self, number: int) -> list[RepeatedSteps]:
        """Return the runs of repeated steps in the function with this number."""
        if number not in self._runs:
            self._runs[number] = self._find(self._functions[number].nodes)
        return self._runs[number]

    def _find(self, nodes: Sequence[Node]) -> list[RepeatedSteps]:
        if len(nodes) < LEAST_OPS:
            return []
        leaves = leaves_of(nodes)
        order = [index for index in range(len(nodes)) if index not in leaves]
        tokens = dict(zip(order, map(self._token, map(nodes.__getitem__, order)), strict=True))
        search = PeriodSearch(nodes, leaves, order, tokens, self._is_exact)
        found = search.runs()
        covered = sum(len(run.ops) for run in found)
        if 2 * covered < search.repeatable and 4 * search.repeatable > len(order):
            # A file need not keep the order in which its ops were made.
            other = PeriodSearch(
                nodes, leaves, _depth_first(nodes, order), tokens, self._is_exact
            ).runs()
            found = other if sum(len(run.ops) for run in other) > covered else found
        return _without_false_loops(nodes, found)

    def _token(self, node: Node) -> int:
        """Return a number that is equal for ops of the same kind.

        Identical ops share their attribute and output objects, so most are found by identity.
        """
        if node.bodies or node.change:
            return self._new_token(node)
        key = node.type, id(node.attributes), id(node.outputs), len(node.inputs)
        if (token := self._plain_tokens.get(key)) is None:
            token = self._plain_tokens[key] = self._new_token(node)
        return token

    def _new_token(self, node: Node) -> int:
        shared = id(node.attributes)
        if shared not in self._kept_attributes:
            kept = tuple(e for e in node.attributes if not e.name.startswith(_UNIQUE_ATTRIBUTES))
            self._kept_attributes[shared] = self._tokens.setdefault(kept, len(self._tokens))
        bodies = node.bodies and self._bodies(node)
        change = node.change and node.change.kind
        key = (
            node.type,
            self._kept_attributes[shared],
            node.outputs if self._is_exact else len(node.outputs),
            len(node.inputs),
            bodies,
            change,
        )
        return self._tokens.setdefault(key, len(self._tokens))

    def _bodies(self, node: Node) -> Hashable:
        return tuple((body.role, self._signature(body.function)) for body in node.bodies)

    def _signature(self, number: int) -> int:
        """Return a number that is equal for functions with the same structure.

        Each step of an unrolled `tf.cond` has its own copies of the branches.
        """
        if number not in self._signatures:
            self._signatures[number] = -number  # Ends the search in a recursive function.
            function = self._functions[number]
            parts = tuple(
                (self._token(n), n.inputs, n.checksum * self._is_exact) for n in function.nodes
            )
            key = parts, function.results
            self._signatures[number] = self._tokens.setdefault(key, len(self._tokens))
        return self._signatures[number]


def _without_false_loops(nodes: Sequence[Node], runs: list[RepeatedSteps]) -> list[RepeatedSteps]:
    """Remove the runs that only look like loops.

    Identical layers have identical gradient and update ops, which may not read the weights that
    would tell the layers apart.
    """
    if not runs:
        return runs
    is_forward = [bool(e.inputs) and not (e.is_gradient or e.is_copy) for e in nodes]
    # A training loop's step has a forward pass beside its gradients and updates.
    is_loop = [
        sum(is_forward[i] and not nodes[i].training_role for i in run.ops) >= LEAST_REPEATS
        for run in runs
    ]
    has_loop = any(is_loop) or not any(is_forward)
    middles = (nodes[run.ops[len(run.ops) // 2]] for run in runs)
    return [
        run
        for run, middle, is_sure in zip(runs, middles, is_loop, strict=True)
        if is_sure or (middle.training_role != "optimizer" and (has_loop or not middle.is_gradient))
    ]


def leaves_of(nodes: Sequence[Node]) -> dict[int, int]:
    """Map each input, constant and variable to itself, and each read of one to what it reads."""
    leaves: dict[int, int] = {}
    for index, node in enumerate(nodes):
        if not node.inputs:
            if node.variable or node.constant is not None or node.type == "Placeholder":
                leaves[index] = index
        elif node.inputs[0].node in leaves and (
            node.type == "Identity" or node.type in op_categories.READS or node.only_routes
        ):
            leaves[index] = leaves[node.inputs[0].node]
    return leaves


def step_positions(
    nodes: Sequence[Node], runs: Sequence[RepeatedSteps], first_number: int
) -> dict[int, StepPosition]:
    """Return the position of each node that is in a step. Runs count from `first_number`."""
    places: dict[int, StepPosition | None] = {
        index: StepPosition(number, *divmod(position, run.period))
        for number, run in enumerate(runs, first_number)
        for position, index in enumerate(run.ops)
    }
    # A constant or a read belongs to a step if nothing else uses it.
    leaves = leaves_of(nodes)
    for index in reversed(range(len(nodes))):
        own = places.get(index)
        wanted = own and StepPosition(own.run, own.step, -1)
        for source, _ in nodes[index].inputs:
            if source in leaves and places.setdefault(source, wanted) != wanted:
                places[source] = None
    return {
        index: place
        for index, place in places.items()
        if place and nodes[index].type != "Placeholder" and not nodes[index].variable
    }


def _depth_first(nodes: Sequence[Node], order: list[int]) -> list[int]:
    """Return each op directly after its producers. This order repeats wherever the graph does."""
    ops = set(order)

    def needs(index: int) -> list[int]:
        node = nodes[index]
        before = [each for each, _ in node.inputs if each in ops]
        return before + [e for e in node.controls[::-1] if e in ops] if node.controls else before

    return dependency_order(reversed(order), needs)
