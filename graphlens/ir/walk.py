"""Visits every op through all bodies. A function that is called twice is visited twice."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct

from graphlens.ir import op_categories
from graphlens.ir.model import PATH_SEPARATOR, Body, Function, Node, Program
from graphlens.ir.order import Liveness


@dataclass(frozen=True, slots=True)
class FunctionInstance:
    """Identifies one function, as reached by one chain of calls."""

    function: Function
    number: int
    prefix: str = ""
    caller: OpInstance | None = None
    body: Body | None = None
    in_loop: bool = False

    def path(self, index: int) -> str:
        """Return the full path of the node at this position in the function."""
        return self.prefix + self.function.nodes[index].name


class OpInstance(Struct, frozen=True):
    """Identifies one op, as reached by one chain of calls."""

    call: FunctionInstance
    index: int
    is_dead: bool

    @property
    def node(self) -> Node:
        """Return the op's node."""
        return self.call.function.nodes[self.index]

    @property
    def path(self) -> str:
        """Return the op's full path, which is unique in the program."""
        return self.call.prefix + self.call.function.nodes[self.index].name


def walk_ops(program: Program) -> Iterator[OpInstance]:
    """Yield every op: producers before consumers, and an op before the ops in its bodies."""
    return _walk(program, Liveness(program), FunctionInstance(program.main, 0))


def op_at_path(program: Program, path: str) -> OpInstance | None:
    """Return the op with this path, or None. It is not checked for being dead."""
    call, rest = FunctionInstance(program.main, 0), path.split(PATH_SEPARATOR)
    while True:
        nodes = call.function.nodes
        index = next((i for i in _op_indexes(call) if nodes[i].name == rest[0]), None)
        if index is None:
            return None
        instance = OpInstance(call, index, is_dead=False)
        if len(rest) == 1:
            return instance
        inner = [
            each
            for each in body_instances(program, instance)
            if each.body and each.body.role == rest[1]
        ]
        if not inner or len(rest) == 2:
            return None
        call, rest = inner[0], rest[2:]


def body_instances(program: Program, instance: OpInstance) -> Iterator[FunctionInstance]:
    """Yield the op's bodies, except those that would call themselves again."""
    running = set()
    outer: OpInstance | None = instance if instance.node.bodies else None
    while outer:
        running.add(outer.call.number)
        outer = outer.call.caller
    repeats = instance.node.kind == "loop" or instance.node.type in op_categories.DATASET_LOOPS
    for body in instance.node.bodies:
        if body.function not in running:
            prefix = PATH_SEPARATOR.join((instance.path, body.role, ""))
            function = program.functions[body.function]
            yield FunctionInstance(
                function, body.function, prefix, instance, body, instance.call.in_loop or repeats
            )


def _op_indexes(call: FunctionInstance) -> Iterator[int]:
    parameters = set(call.function.parameters if call.caller else ())
    return itertools.filterfalse(parameters.__contains__, range(len(call.function.nodes)))


def _walk(program: Program, liveness: Liveness, call: FunctionInstance) -> Iterator[OpInstance]:
    live = () if call.caller and call.caller.is_dead else liveness.live_nodes(call.number)
    nodes = call.function.nodes
    for index in _op_indexes(call):
        instance = OpInstance(call, index, index not in live)
        yield instance
        for inner in body_instances(program, instance) if nodes[index].bodies else ():
            yield from _walk(program, liveness, inner)
