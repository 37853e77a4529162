"""Finds the loops around an op, unrolled ones included, and whether each runs backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphlens.ir import op_categories
from graphlens.ir.model import Node, Program, Ref
from graphlens.ir.order import skip_copies
from graphlens.ir.periods import RepeatedSteps
from graphlens.ir.probe import IterationIndex, LoopStep
from graphlens.ir.repetition import RepetitionFinder
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances

# Returns how many steps a loop made, given the loop and the iteration in which it began.
Lengths = Callable[[OpInstance, IterationIndex], int]


class _Copies(NamedTuple):
    """One op of an unrolled loop, in each of its steps."""

    indexes: Sequence[int]
    step: int
    reads_backwards: bool


class Timeline:
    """Tells which step of which loop an op ran in."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._repetition = RepetitionFinder(program.functions)
        self._copies: dict[int, dict[int, _Copies]] = {}
        self._directions: dict[str, bool] = {}

    def copies(self, instance: OpInstance) -> list[OpInstance]:
        """Return the op in each step of the unrolled loop around it, or else only the op."""
        if found := self._unrolled(instance):
            return [OpInstance(instance.call, index, instance.is_dead) for index in found.indexes]
        if instance.call.caller is None:
            return [instance]
        # Each step has bodies of its own, with their ops in the same places.
        position = instance.call.caller.node.bodies.index(instance.call.body)
        inside = (
            list(body_instances(self._program, each)) for each in self.copies(instance.call.caller)
        )
        return [OpInstance(bodies[position], instance.index, instance.is_dead) for bodies in inside]

    def numbers(
        self, instance: OpInstance, moments: Sequence[IterationIndex]
    ) -> list[Sequence[int]]:
        """Return, for each loop around the op from the outermost, its step in each iteration."""
        columns: list[Sequence[int]] = []
        for depth, each in enumerate(_call_chain(instance)):
            if found := self._unrolled(each):
                columns.append([found.step] * len(moments))
            if each is not instance and _is_loop(each.node):
                columns.append([moment[depth] for moment in moments])
        return columns

    def steps(
        self, instance: OpInstance, moment: IterationIndex, lengths: Lengths
    ) -> tuple[LoopStep, ...]:
        """Return the step of each loop around the op in one iteration, outermost first."""
        steps = []
        for depth, each in enumerate(_call_chain(instance)):
            node = each.node
            if found := self._unrolled(each):
                steps.append(
                    LoopStep(
                        None,
                        found.step,
                        len(found.indexes),
                        node.is_gradient,
                        found.reads_backwards,
                    )
                )
            if each is not instance and _is_loop(node):
                length = lengths(each, moment[:depth])
                steps.append(
                    LoopStep(
                        each, moment[depth], length, node.is_gradient, self._reads_backwards(each)
                    )
                )
        return tuple(steps)

    def _unrolled(self, instance: OpInstance) -> _Copies | None:
        number = instance.call.number
        if number not in self._copies:
            self._copies[number] = {
                index: _Copies(indexes, step, is_reversed)
                for run in self._repetition.runs(number)
                for is_reversed in [_unpacks_backwards(instance.call.function.nodes, run)]
                for indexes in (run.ops[op :: run.period] for op in range(run.period))
                for step, index in enumerate(indexes)
            }
        return self._copies[number].get(instance.index)

    def _reads_backwards(self, loop: OpInstance) -> bool:
        """True if the loop reads its sequence from the end, as with `go_backwards`.

        A gradient loop is judged by its forward loop, whose step count is one of its inputs.
        """
        if loop.path not in self._directions:
            nodes, inputs = loop.call.function.nodes, loop.node.inputs
            if loop.node.is_gradient and len(inputs) > 2:
                inputs = nodes[skip_copies(nodes, inputs[2]).node].inputs
            self._directions[loop.path] = any(_is_reversed(loop.call, ref) for ref in inputs)
        return self._directions[loop.path]


def _call_chain(instance: OpInstance) -> list[OpInstance]:
    return [*_call_chain(instance.call.caller), instance] if instance.call.caller else [instance]


def _is_loop(node: Node) -> bool:
    return node.kind == "loop" or node.type in op_categories.DATASET_LOOPS


def _unpacks_backwards(nodes: Sequence[Node], run: RepeatedSteps) -> bool:
    """True if each step reads an earlier slice of an unstacked tensor than the step before."""
    pairs = zip(run.ops[: run.period], run.ops[run.period :], strict=False)
    return any(
        first.node == second.node
        and first.port > second.port
        and nodes[first.node].type == "Unpack"
        for a, b in pairs
        for first, second in zip(nodes[a].inputs, nodes[b].inputs, strict=True)
    )


def _is_reversed(call: FunctionInstance, ref: Ref) -> bool:
    """True if this is a list of the steps of a reversed tensor."""
    nodes = call.function.nodes
    listed = nodes[skip_copies(nodes, ref).node]
    if listed.type != "TensorListFromTensor":
        return False
    reversing = nodes[skip_copies(nodes, listed.inputs[0]).node]
    axes = nodes[reversing.inputs[1].node].constant if reversing.type == "ReverseV2" else None
    return axes is not None and axes.vector == (0,)
