"""Finds the losses that a training step differentiates.

A gradient starts from a constant, which has no edge to the loss. Unless a recording noted it, the
loss is the first value of that constant's type that depends on all the differentiated ops.
"""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import tensorflow as tf

from graphlens.analysis.training import TrainingStep
from graphlens.instrument.gradients.forward_ops import ForwardOps
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir import op_categories
from graphlens.ir.model import Node, Ref
from graphlens.ir.order import reachable_from, skip_copies
from graphlens.ir.walk import FunctionInstance, OpInstance
from graphlens.tf_internal.gradients import gradient_request, seeds_gradient


class Objective(NamedTuple):
    """Holds what one call of `tape.gradient` differentiates: the sum of these values."""

    call: FunctionInstance
    values: tuple[Ref, ...]
    # By value, the tensor that was given for it as `output_gradients`.
    weights: Mapping[Ref, Ref] = MappingProxyType({})

    @property
    def paths(self) -> set[str]:
        """Return the paths of the ops that it depends on. They are dead if it is not returned."""
        behind = _ancestors(self.call.function.nodes, [ref.node for ref in self.values])
        return set(map(self.call.path, behind))


class LiveStep(TrainingStep):
    """Finds the losses of a step that still has its stacks, also if no recording saw it."""

    def __init__(self, library: SourceLibrary) -> None:
        super().__init__(library.program)
        self.library = library
        self.forward_ops = ForwardOps(library)

    @functools.cached_property
    def objectives(self) -> list[Objective]:
        """Return the losses in order, but not one whose gradient is part of a later loss."""
        found = []
        for call in self.calls:
            nodes, requests = call.function.nodes, list(self._requests(call))
            for number, ops in enumerate(requests):
                later = [index for each in requests[number + 1 :] for index in each]
                if _ancestors(nodes, later).isdisjoint(ops):
                    found.append(self._objective(call, ops))
        return [each for each in found if each.values]

    @property
    def has_requests(self) -> bool:
        """True if the stacks show a call of `tape.gradient`. A loaded function has no stacks."""
        return any(next(self._requests(call), None) for call in self.calls)

    def _requests(self, call: FunctionInstance) -> Iterator[list[int]]:
        """Yield the ops that each call of `tape.gradient` made in this function."""
        nodes = call.function.nodes
        if not any(node.is_gradient for node in nodes):
            return
        frames = self.library.original_of(call).frames

        def request(index: int) -> object:
            node = nodes[index]
            return node.is_gradient and gradient_request(frames.get(node.tensorflow_name, ()))

        ops = (index for index, node in enumerate(nodes) if node.type != "Placeholder")
        yield from (list(group) for key, group in itertools.groupby(ops, request) if key)

    def _objective(self, call: FunctionInstance, ops: Sequence[int]) -> Objective:
        nodes, frames = call.function.nodes, self.library.original_of(call).frames
        # Under `tf.gradients`, an Identity among the seeds passes on a given gradient.
        seeding = [
            i
            for i in ops
            if seeds_gradient(frames[nodes[i].tensorflow_name]) and not nodes[i].is_copy
        ]
        parts = {ref.node for index in seeding for ref in nodes[index].inputs}
        seeds = [index for index in seeding if index not in parts]
        # A target without a seed was given its gradient, which a recording does not note.
        if seeds and len(noted := self.noted_targets(call, set(ops))) == len(seeds):
            return Objective(call, tuple(noted))
        end = min(seeding, default=ops[0])
        candidates = {i: self.forward_ops.candidates(OpInstance(call, i, False)) for i in ops}
        # Each group of forward ops, with how many of them were differentiated.
        made = collections.Counter(
            (tuple(candidates[i]), id(frames[nodes[i].tensorflow_name]), nodes[i].type) for i in ops
        )
        wanted: dict[frozenset[int], int] = {}
        for (group, *_), count in made.items():
            forward = frozenset(index for index in group if index < end)
            wanted[forward] = max(wanted.get(forward, 0), count)
        losses: list[Ref] = []
        for seed in seeds:
            own = reachable_from(
                [seed], lambda i: [r.node for r in nodes[i].inputs if r.node in seeding]
            )
            shaped_like = [r for i in own for r in nodes[i].inputs if r.node not in seeding]
            losses += shaped_like[:1] or _find_loss(nodes, seed, end, wanted, losses)
        weights = _given_gradients(nodes, candidates, seeding, wanted, losses)
        if weights and not _added_in(nodes, candidates) <= set(weights.values()):
            return Objective(call, ())  # A given gradient is left over, and its target is unknown.
        return Objective(call, (*losses, *weights), weights)


def _given_gradients(
    nodes: Sequence[Node],
    candidates: Mapping[int, Sequence[int]],
    seeding: Sequence[int],
    wanted: dict[frozenset[int], int],
    losses: Sequence[Ref],
) -> dict[Ref, Ref]:
    """Return each target that has `output_gradients`, with the tensor that was given for it.

    Such a gradient has no seed. Its first op reads one tensor that its forward op never touched.
    `candidates` has the possible forward ops of each op of one call of `tape.gradient`.
    """
    found: dict[Ref, Ref] = {}
    explained, start, added = set(seeding), min(candidates), _added_in(nodes, candidates)
    while True:
        for index in candidates:
            inputs = nodes[index].inputs
            if any(r.node in explained or skip_copies(nodes, r) in found.values() for r in inputs):
                explained.add(index)
        targets = [*losses, *found]
        so_far = _score(nodes, targets[0], start, wanted, targets)[0][0] if targets else 0
        if so_far >= sum(min(len(group), count) for group, count in wanted.items()):
            return found
        pairs = {
            pair
            for index in candidates.keys() - explained
            for forward in candidates[index]
            for pair in _unrelated_input(nodes, index, forward, candidates)
        }
        # A gradient that is also added to another one has come through a sum.
        options = [
            (_score(nodes, each, start, wanted, targets)[0], is_sum, -each.node, each, gradient)
            for value, gradient in pairs
            for each in _with_same_gradient(nodes, value, start)
            for is_sum in [gradient in added and bool(_terms(nodes[each.node]))]
        ]
        if not options or max(options)[0][0] <= so_far:
            return found
        *_, value, gradient = max(options)
        found[value] = gradient


def _added_in(nodes: Sequence[Node], request: Collection[int]) -> set[Ref]:
    """Return the tensors from elsewhere that a call of `tape.gradient` adds to its gradients."""
    added = (
        skip_copies(nodes, r) for i in request if nodes[i].type == "AddN" for r in nodes[i].inputs
    )
    return {ref for ref in added if ref.node not in request}


def _unrelated_input(
    nodes: Sequence[Node], index: int, forward: int, request: Container[int]
) -> list[tuple[Ref, Ref]]:
    """Pair the forward op's outputs with the one other tensor that a gradient op reads."""
    own = {skip_copies(nodes, ref) for ref in nodes[forward].inputs}
    sources = {skip_copies(nodes, ref) for ref in nodes[index].inputs if _is_float(nodes, ref)}
    others = [r for r in sources - own if r.node != forward and r.node not in request]
    if len(others) != 1:
        return []
    given = nodes[others[0].node].output(others[0].port)
    return [
        (Ref(forward, port), others[0])
        for port, held in enumerate(nodes[forward].outputs)
        if held.dtype == given.dtype and tf.TensorShape(held.shape).is_compatible_with(given.shape)
    ]


def _with_same_gradient(nodes: Sequence[Node], value: Ref, end: int) -> list[Ref]:
    """Return the value and those made from it by ops whose gradient needs no op of its own."""
    found = [value]
    for index in range(value.node + 1, end):
        node = nodes[index]
        for position in (p for p, ref in enumerate(node.inputs) if ref in found):
            if node.is_copy or node.inputs[position] in _terms(node):
                found.append(Ref(index, position if node.is_copy else 0))
    return found


def _terms(node: Node) -> Sequence[Ref]:
    """Return the inputs to which a sum or a difference passes its gradient unchanged."""
    return node.inputs if node.type in op_categories.SUMS else node.inputs[: node.type == "Sub"]


def _is_float(nodes: Sequence[Node], ref: Ref) -> bool:
    return "float" in nodes[ref.node].output(ref.port).dtype


def _score(
    nodes: Sequence[Node],
    value: Ref,
    line: int,
    wanted: dict[frozenset[int], int],
    others: Sequence[Ref],
) -> tuple[tuple[int, bool], set[int]]:
    """Rate a value as the target of the call that made the op `line`, and give its ancestors."""
    source = nodes[line].call_source
    names_on_line = re.findall(r"\w+", source.text if source else "")
    behind = _ancestors(nodes, [value.node, *(ref.node for ref in others)])
    covered = sum(min(len(group & behind), count) for group, count in wanted.items())
    return (covered, nodes[value.node].assigned_to(value.port) in names_on_line), behind


def _find_loss(
    nodes: Sequence[Node],
    seed: int,
    end: int,
    wanted: dict[frozenset[int], int],
    others: Sequence[Ref],
) -> list[Ref]:
    """Return the first value of the seed's type that depends on the most differentiated ops."""
    best: tuple[tuple[int, bool], Ref, set[int]] | None = None
    for index, node in enumerate(nodes[:end]):
        for port in range(len(node.outputs) if node.inputs else 0):
            if node.outputs[port] != nodes[seed].output(0) or Ref(index, port) in others:
                continue
            score, behind = _score(nodes, Ref(index, port), seed, wanted, others)
            # A sum's gradient needs no op, so `a + f(a)` covers no more than `f(a)` does.
            is_sum = best and best[1] in _terms(node)
            extends = (
                best and is_sum and score == best[0] and _adds_no_gradient(nodes, node, best[2])
            )
            if not best or score > best[0] or extends:
                best = score, Ref(index, port), behind
    return [best[1]] if best else []


def _adds_no_gradient(nodes: Sequence[Node], total: Node, known: set[int]) -> bool:
    """True if each term of a sum is known already, or depends on no weight."""
    others = [ref.node for ref in total.inputs if ref.node not in known]
    return not any(nodes[index].is_weight for index in _ancestors(nodes, others))


def _ancestors(nodes: Sequence[Node], roots: Sequence[int]) -> set[int]:
    return reachable_from(roots, lambda index: [ref.node for ref in nodes[index].inputs])
