"""The graph of a trace that raised, with a node for the place where it stopped."""

from __future__ import annotations

from dataclasses import replace

from graphlens.ir.model import Node, Program, Ref

STOP = "(raised here)"

_MOST_LOOSE_ENDS = 4


def partial_program(program: Program) -> Program:
    """The values that nothing has used yet lead to the stop."""
    main = program.main
    used = {ref.node for node in main.nodes for ref in node.inputs}
    loose = [
        i for i, n in enumerate(main.nodes) if i not in used and n.outputs and n.type != "Const"
    ]
    ends = tuple(Ref(index, 0) for index in loose[-_MOST_LOOSE_ENDS:])
    stop = Node(STOP, STOP, "Tracing stopped", ends, has_effect=True)
    return replace(
        program,
        functions=(replace(main, nodes=(*main.nodes, stop), results=None), *program.functions[1:]),
    )
