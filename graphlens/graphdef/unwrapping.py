"""Removes the calls that saving wraps around a function, so that it looks as it did when live."""

from __future__ import annotations

from dataclasses import replace

from graphlens.ir.model import Function, Node, Program, Ref
from graphlens.ir.order import skip_copies


def without_saving_calls(program: Program) -> Program:
    """Replace a main function that only calls another with that other function."""
    functions = list(program.functions)
    opened = {0}
    while (index := _sole_call(functions[0], functions)) is not None:
        number = functions[0].nodes[index].bodies[0].function
        if number in opened:
            break
        opened.add(number)
        functions[0] = _in_place_of(functions[0], index, functions[number])
    return replace(program, functions=tuple(functions))


def _sole_call(outer: Function, functions: list[Function]) -> int | None:
    work = [i for i, n in enumerate(outer.nodes) if n.inputs and n.type != "Identity"]
    if len(work) != 1 or outer.results is None or outer.nodes[work[0]].kind != "call":
        return None
    call = outer.nodes[work[0]]
    inner = functions[call.bodies[0].function]
    results = [skip_copies(outer.nodes, ref) for ref in outer.results]
    sources = [skip_copies(outer.nodes, ref).node for ref in call.inputs]
    is_plain = (
        len(set(sources)) == len(sources) == len(inner.parameters)
        and not any(outer.nodes[each].inputs or outer.nodes[each].bodies for each in sources)
        and all(ref.node == work[0] and ref.port < len(inner.results or ()) for ref in results)
    )
    return work[0] if is_plain else None


def _in_place_of(outer: Function, index: int, inner: Function) -> Function:
    """Return the called function, with the caller's inputs and variables as its parameters."""
    nodes = list(inner.nodes)
    taken = {node.name for node in nodes}
    for parameter, ref in zip(inner.parameters, outer.nodes[index].inputs, strict=True):
        given: Node = outer.nodes[skip_copies(outer.nodes, ref).node]
        if given.variable and given.type != "Const":
            nodes[parameter] = nodes[parameter].replaced(variable=given.variable)
            continue
        name = nodes[parameter].name if given.name in taken else given.name
        taken.add(name)
        nodes[parameter] = given.replaced(name=name, controls=())
    ports = (skip_copies(outer.nodes, ref).port for ref in outer.results or ())
    results: tuple[Ref, ...] = tuple((inner.results or ())[port] for port in ports)
    return replace(inner, nodes=tuple(nodes), results=results, result_names=outer.result_names)
