"""Marks the place where tracing raised an error, in the graph that was built until then."""

from __future__ import annotations

from dataclasses import replace

from graphlens.ir.model import Node, Program, Ref

STOP_NODE_NAME = "(raised here)"

_MOST_UNUSED_VALUES = 4


def partial_program(program: Program) -> Program:
    """Return the program with a stop node that reads the last values that nothing has used."""
    main = program.main
    used = {ref.node for node in main.nodes for ref in node.inputs}
    unused = [
        i for i, n in enumerate(main.nodes) if i not in used and n.outputs and n.type != "Const"
    ]
    ends = tuple(Ref(index, 0) for index in unused[-_MOST_UNUSED_VALUES:])
    stop = Node(STOP_NODE_NAME, STOP_NODE_NAME, "Tracing stopped", ends, has_effect=True)
    return replace(
        program,
        functions=(replace(main, nodes=(*main.nodes, stop), results=None), *program.functions[1:]),
    )
