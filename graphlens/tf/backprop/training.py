"""Tells a training step by its updates, and finds the losses that it differentiates.

A gradient starts from a constant, which has no edge to the loss. So the loss is taken to be the
first value of that constant's type that depends on all the ops whose gradients were built.
"""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.measures.costs import computes_gradient
from graphlens.program import families
from graphlens.program.families import Family
from graphlens.program.model import Node, Ref
from graphlens.program.order import reach
from graphlens.program.walk import Call, Visit, calls
from graphlens.tf.backprop.forward_ops import ForwardOps
from graphlens.tf.replay.original import Library
from graphlens.tf_private.gradients import gradient_request, seeds_gradient

WRITES = Family("Assign(Add|Sub)?VariableOp|Resource((Sparse)?Apply|Scatter|StridedSliceAssign).*")


class Objective(NamedTuple):
    """What one call of `tape.gradient` differentiates: the sum of these values."""

    call: Call
    values: tuple[Ref, ...]

    @property
    def paths(self) -> set[str]:
        """Of the ops in its function that it depends on. They are dead if it is not returned."""
        behind = _ancestors(self.call.function.nodes, [ref.node for ref in self.values])
        return set(map(self.call.path, behind))


class Training:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.forward_ops = ForwardOps(library)
        self._calls: list[Call] = []
        # The paths of the ops that write something that comes from a gradient.
        self.updates: set[str] = set()
        self._follow_gradients(Call(library.program.main, 0), set())

    @functools.cached_property
    def objectives(self) -> list[Objective]:
        """In order. A gradient that is part of a later loss, such as a penalty, is left out."""
        found = []
        for call in self._calls:
            nodes, requests = call.function.nodes, list(self._requests(call))
            for number, ops in enumerate(requests):
                later = [index for each in requests[number + 1 :] for index in each]
                if _ancestors(nodes, later).isdisjoint(ops) and (values := self._losses(call, ops)):
                    found.append(Objective(call, values))
        return found

    def _follow_gradients(self, call: Call, derived: set[Ref]) -> set[int]:
        """Returns the positions of the results that come from a gradient."""
        self._calls.append(call)
        for index, node in enumerate(call.function.nodes):
            ports: Sequence[int] | set[int] = ()
            is_fed = not derived.isdisjoint(node.inputs)
            if node.bodies and not node.is_gradient:
                ports = set(range(len(node.outputs)) if is_fed and node.kind != "call" else ())
                for inner in calls(self._library.program, Visit(call, index, False)):
                    fed = zip(inner.function.parameters, inner.body.arguments, strict=False)  # type: ignore[union-attr]
                    given = {
                        Ref(parameter, 0)
                        for parameter, position in fed
                        if position is not None and node.inputs[position] in derived
                    }
                    ports |= self._follow_gradients(inner, given)
            elif is_fed or computes_gradient(node):
                ports = range(len(node.outputs))
                if is_fed and node.type in WRITES:
                    self.updates.add(call.path(index))
            derived.update(Ref(index, p) for p in ports if node.output(p).dtype != "resource")
        return {port for port, ref in enumerate(call.function.results or ()) if ref in derived}

    def _requests(self, call: Call) -> Iterator[list[int]]:
        """The ops that each call of `tape.gradient` made in this function."""
        nodes = call.function.nodes
        if not any(node.is_gradient for node in nodes):
            return
        frames = self._library.original_of(call).frames

        def request(index: int) -> object:
            node = nodes[index]
            return node.is_gradient and gradient_request(frames.get(node.tensorflow_name, ()))

        ops = (index for index, node in enumerate(nodes) if node.type != "Placeholder")
        yield from (list(group) for key, group in itertools.groupby(ops, request) if key)

    def _losses(self, call: Call, ops: Sequence[int]) -> tuple[Ref, ...]:
        nodes, frames = call.function.nodes, self._library.original_of(call).frames
        seeding = [i for i in ops if seeds_gradient(frames[nodes[i].tensorflow_name])]
        if not seeding:
            return ()
        # Each group of forward ops, with how many of them were differentiated.
        made = collections.Counter(
            (tuple(self.forward_ops.candidates(Visit(call, i, False))), id(stack), nodes[i].type)
            for i in ops
            for stack in [frames[nodes[i].tensorflow_name]]
        )
        wanted: dict[frozenset[int], int] = {}
        for (group, *_), count in made.items():
            forward = frozenset(index for index in group if index < seeding[0])
            wanted[forward] = max(wanted.get(forward, 0), count)
        parts = {ref.node for index in seeding for ref in nodes[index].inputs}
        losses: list[Ref] = []
        for seed in (index for index in seeding if index not in parts):
            own = reach([seed], lambda i: [r.node for r in nodes[i].inputs if r.node in seeding])
            shaped_like = [r for i in own for r in nodes[i].inputs if r.node not in seeding]
            losses += shaped_like[:1] or _covering(nodes, seed, seeding[0], wanted, losses)
        return tuple(losses)


def _covering(
    nodes: Sequence[Node],
    seed: int,
    end: int,
    wanted: dict[frozenset[int], int],
    others: Sequence[Ref],
) -> list[Ref]:
    source = nodes[seed].source
    spoken_of = set(re.findall(r"\w+", source.text if source else ""))
    best: tuple[tuple[int, bool], Ref, set[int]] | None = None
    for index, node in enumerate(nodes[:end]):
        for port in range(len(node.outputs) if node.inputs else 0):
            if node.outputs[port] != nodes[seed].output(0) or Ref(index, port) in others:
                continue
            behind = _ancestors(nodes, [index, *(ref.node for ref in others)])
            covered = sum(min(len(group & behind), count) for group, count in wanted.items())
            score = covered, node.assigned_to(port) in spoken_of
            # A sum's gradient needs no op, so `a + f(a)` covers no more than `f(a)` does.
            extends = best and node.type in families.SUMS and best[1] in node.inputs
            if (
                not best
                or score > best[0]
                or (
                    extends and score == best[0] and all(ref.node in best[2] for ref in node.inputs)
                )
            ):
                best = score, Ref(index, port), behind
    return [best[1]] if best else []


def _ancestors(nodes: Sequence[Node], roots: Sequence[int]) -> set[int]:
    return reach(roots, lambda index: [ref.node for ref in nodes[index].inputs])
