"""Traces the loop form of a graph: the same model with loops in place of its cuDNN ops.

On a GPU, Keras makes an LSTM or a GRU one cuDNN op, which hides the gates.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from graphlens.capture.registry import function_registry
from graphlens.errors import InputError
from graphlens.graphdef.raw import RawFunction, Snapshot
from graphlens.ir import op_categories
from graphlens.ir.graph_entry import GraphEntry, RuntimeHandle, StoredGraph
from graphlens.ir.model import Function, Node, Program
from graphlens.recording.trace_hook import our_traces
from graphlens.tf_internal.loop_form import Arguments, argument_specs, trace_again

_CUDNN = "CudnnRNN"
_loop_forms: weakref.WeakKeyDictionary[StoredGraph, StoredGraph] = weakref.WeakKeyDictionary()


def traced(
    concrete: Any,
    options: Any,
    arguments: Arguments,
    function: Any = None,
    by_name: Mapping[str, Any] | None = None,
) -> tuple[RuntimeHandle, StoredGraph] | None:
    """Trace the loop form of a concrete function. Return None if there is none.

    The Python `function` and its arguments `by_name` give names to the layers and variables.
    """
    __tracebackhide__ = True
    if options is None or not (layers := _layers_of(concrete)):
        return None

    def again(use_loops: bool) -> Any:
        with our_traces():
            new = trace_again(options, arguments, lambda each: not _layers_of(each), use_loops)
        function_registry.store_trace(new.graph, function or options.python_function, by_name)
        return new

    loops, with_cudnn = again(use_loops=True), concrete
    if len(_layers_of(loops)) == len(layers):
        return None
    plain = function_registry.store_trace(loops.graph)
    scopes = {_layer_of(f, node) for f in plain.program().functions for node in f.nodes}
    if not layers <= scopes:
        # A layer that was built during the first trace has another name scope there.
        with_cudnn = again(use_loops=False)
    program = _marked(plain.program(), _layers_of(with_cudnn))
    live = RuntimeHandle(loops, tuple(loops.variables), with_cudnn=with_cudnn)
    return live, StoredGraph(lambda: program, plain.size, snapshot=plain.snapshot)


def loop_form_entries(entry: GraphEntry, concrete: Any, options: Any) -> Iterator[GraphEntry]:
    """Yield the loop form of an existing trace, if it may have one. It is traced when chosen."""
    if concrete is None or options is None or not entry.graph.derived(_cudnn_layers):
        return
    name, references = entry.name, (weakref.ref(concrete), weakref.ref(options))

    def read() -> Program:
        alive = [each() for each in references]
        if any(each is None for each in alive):
            raise InputError(f"'{name}' no longer exists. Show the model: graphlens.show(model).")
        with argument_specs(alive[0]) as arguments:
            found = traced(alive[0], alive[1], arguments)
        if found is None:
            raise InputError(
                f"'{name}' calls a loaded or concrete function, which cannot be traced again. "
                "Show the Keras model itself: graphlens.show(model)."
            )
        return found[1].program()

    graph = _loop_forms.setdefault(entry.graph, StoredGraph(read, size=None))
    yield GraphEntry(
        f"Loop form of {name}", entry.signature, graph, "traced when chosen", is_on_request=True
    )


def _layers_of(concrete: Any) -> frozenset[tuple[str, str]]:
    return function_registry.store_trace(concrete.graph).derived(_cudnn_layers)


def _cudnn_layers(graph: StoredGraph) -> frozenset[tuple[str, str]]:
    """Return the function name and the name scope of each cuDNN op that was traced from Python."""
    if not isinstance(graph.snapshot, Snapshot) or not _mentions_cudnn(graph.snapshot):
        return frozenset()
    return frozenset(
        _layer_of(function, node)
        for function in graph.program().functions
        for node in function.nodes
        if node.type in op_categories.FUSED_RNNS and node.source
    )


def _mentions_cudnn(snapshot: Snapshot) -> bool:
    """True if the graph may have a cuDNN op. No op is parsed, so this costs almost nothing."""
    wanted = _CUDNN.encode()
    return any(
        any(wanted in op.node_def for op in each.ops)
        if isinstance(each, RawFunction)
        else any(_CUDNN in node.op for node in each.node_def)
        for each in (snapshot.main, *snapshot.library.values())
    )


def _layer_of(function: Function, node: Node) -> tuple[str, str]:
    return function.name, node.tensorflow_name.rpartition("/")[0]


def _marked(program: Program, layers: frozenset[tuple[str, str]]) -> Program:
    def marked(function: Function, node: Node) -> Node:
        is_replacement = node.kind == "loop" and _layer_of(function, node) in layers
        return node.replaced(replaces_cudnn=True) if is_replacement else node

    functions = (replace(f, nodes=tuple(marked(f, n) for n in f.nodes)) for f in program.functions)
    return replace(program, functions=tuple(functions))
