"""Exports a program as one flat networkx graph."""

from __future__ import annotations

from collections.abc import Iterator

import networkx as nx

from graphlens.ir.model import Program, Ref
from graphlens.ir.walk import FunctionInstance, body_instances, walk_ops


def network(program: Program) -> nx.MultiDiGraph[str]:
    """Return a graph with one node for each op at each call, keyed by the op's path."""
    graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()

    def connect(
        call: FunctionInstance, ref: Ref, target: str, kind: str, input: int | None
    ) -> None:
        for owner, (index, port), crossing in _producers(call, ref):
            dtype, shape = owner.function.nodes[index].output(port)
            graph.add_edge(
                owner.path(index),
                target,
                kind=crossing or kind,
                output=port,
                input=input,
                dtype=dtype,
                shape=shape,
            )

    every = list(walk_ops(program))
    for instance in every:
        node = instance.node
        graph.add_node(
            instance.path,
            name=node.name,
            type=node.type,
            in_loop=instance.call.in_loop,
            dead=instance.is_dead,
        )
    for instance in every:
        for position, ref in enumerate(instance.node.inputs):
            connect(instance.call, ref, instance.path, "data", position)
        for index in instance.node.controls:
            for owner, ref, _ in _producers(instance.call, Ref(index, 0), through_loops=False):
                graph.add_edge(owner.path(ref.node), instance.path, kind="control")
        for inner in body_instances(program, instance):
            for ref in inner.function.results or ():
                if ref.node not in inner.function.parameters:
                    connect(inner, ref, instance.path, "exit", None)
    return graph


def _producers(
    call: FunctionInstance, ref: Ref, through_loops: bool = True
) -> Iterator[tuple[FunctionInstance, Ref, str | None]]:
    """Yield the ops that produce a value, each with the kind of boundary that the value crosses.

    A body's parameter comes from the caller, and in a loop also from the previous step.
    """
    if call.caller is None or call.body is None or ref.node not in call.function.parameters:
        yield call, ref, None
        return
    position = call.function.parameters.index(ref.node)
    caller, fed_by = call.caller, call.body.arguments[position]
    if fed_by is None:
        # The op makes this value itself, from its first input: a dataset's element.
        fed_by = 0
    for outer in caller.node.inputs[fed_by : fed_by + 1]:
        for owner, found, crossing in _producers(caller.call, outer, through_loops):
            yield owner, found, crossing or "enter"
    if through_loops and caller.node.kind == "loop" and call.body.role == "body":
        result = (call.function.results or ())[position]
        if result.node not in call.function.parameters:
            yield call, result, "carried"
