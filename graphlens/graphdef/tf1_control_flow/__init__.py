"""Rebuilds TF1's dataflow control flow (Enter, Merge, Switch…) into While and If.

No op is lost. The primitives stay, in or beside the new op, as copies of the value that they route.
"""

from __future__ import annotations

from dataclasses import replace

from graphlens.graphdef.tf1_control_flow.branches import with_branches
from graphlens.graphdef.tf1_control_flow.frames import with_loops
from graphlens.ir.model import PATH_SEPARATOR, Function, Program
from graphlens.ir.nesting import check_depth
from graphlens.ir.op_categories import SWITCHES


def rebuilt(program: Program) -> Program:
    """Return the program with While and If ops. Its `raw` keeps the graph as it was stored."""
    stored = program.functions
    numbers = [n for n, f in enumerate(stored) if SWITCHES.among([node.type for node in f.nodes])]
    functions = list(stored)

    def add_branches(number: int, depth: int) -> None:
        check_depth(depth)
        functions[number] = with_branches(functions[number], functions)
        for node in functions[number].nodes:
            for body in node.bodies:
                if body.function >= len(stored):
                    add_branches(body.function, depth + 1)

    try:
        for number in numbers:
            functions[number] = with_loops(stored[number], functions)
            add_branches(number, 0)
    except LookupError:
        return program  # Its edges are such that TensorFlow could not run it either.
    if len(functions) == len(stored):
        return program
    raw = list(stored)
    for number in numbers:
        raw[number] = _under_new_paths(stored[number], functions[number], functions, len(stored))
    return Program(tuple(functions), raw=Program(tuple(raw)))


def _under_new_paths(
    raw: Function, new: Function, functions: list[Function], first_new: int
) -> Function:
    """Rename the stored ops, so that an op has the same path in the raw and the rebuilt graph."""
    paths: dict[tuple[str, str], str] = {}
    pending = [(new, "")]
    for function, prefix in pending:
        parameters = set(function.parameters) if prefix else set()
        for index, node in enumerate(function.nodes):
            if index not in parameters:
                paths.setdefault((node.tensorflow_name, node.type), prefix + node.name)
            for body in node.bodies:
                if body.function >= first_new:
                    inner = PATH_SEPARATOR.join((prefix + node.name, body.role, ""))
                    pending.append((functions[body.function], inner))
    nodes = (n.replaced(name=paths.pop((n.tensorflow_name, n.type), n.name)) for n in raw.nodes)
    return replace(raw, nodes=tuple(nodes))
