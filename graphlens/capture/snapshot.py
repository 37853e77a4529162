"""Copies a live graph cheaply, as it is now.

A GradientTape rewrites a cached graph, and a function may be collected before anyone looks, so
the copy is made at trace time. It refers to no object of the user's. Reading it is left to
`convert`, which runs only for graphs that are looked at.
"""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from graphlens.graphdef.attributes import LARGEST_PLAIN_NODE, tensor_type, without_tensor_data
from graphlens.graphdef.raw import Captures, RawFunction, RawOp, Snapshot
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Variable
from graphlens.ir.notes import Note
from graphlens.source import literals
from graphlens.tf_internal import MOVED
from graphlens.tf_internal.graphs import functions_in_reach, output_types, serialized_node
from graphlens.tf_internal.op_stacks import take_stacks

# Gives a graph's earlier copy, by the version that the graph had then.
_Earlier = Callable[[tf.Graph], dict[int, RawFunction]]

# What a recording has noted about each graph, to be copied with it.
notes: weakref.WeakKeyDictionary[tf.Graph, list[Note]] = weakref.WeakKeyDictionary()


def take(graph: tf.Graph, variables: dict[str, Variable | None], earlier: _Earlier) -> Snapshot:
    """Copy a graph and all the functions that it can call."""
    literals.note_running_files()
    layers = variables.layers if isinstance(variables, Captures) else ()
    main = replace(_function(graph, earlier(graph)), captures=variables, layers=layers)
    names = _result_names(getattr(graph, "structured_outputs", None))
    if main.results and 0 < len(names) <= len(main.results):
        # A tape appends the values that its gradient needs to the outputs.
        main = replace(main, results=main.results[: len(names)], result_names=names)
    try:
        library = functions_in_reach(graph)
    except MOVED:
        library = {each.signature.name: each for each in graph.as_graph_def().library.function}
    bodies = {name: _body(body, earlier) for name, body in library.items()}
    return Snapshot(main, bodies, time.time())


def _body(body: Any, earlier: _Earlier) -> Any:
    if isinstance(body, tf.Graph):
        return _function(body, earlier(body))
    copy = type(body)()
    copy.CopyFrom(body)
    for node in copy.node_def:
        without_tensor_data(node)
    # Parsing anew frees the memory that the cleared tensors held.
    return type(body).FromString(copy.SerializeToString())


def _function(graph: tf.Graph, known: dict[int, RawFunction]) -> RawFunction:
    outputs = getattr(graph, "outputs", None)
    version = graph.version + len(outputs or ())
    if version in known:
        return known[version]
    live = graph.get_operations()
    ops = tuple(map(_op, live))
    try:
        stacks = take_stacks(graph, live)
    except MOVED:
        stacks = list
    if outputs is None:
        return RawFunction("graph", ops, stacks)
    positional = (graph.structured_input_signature or ((), {}))[0]
    function = RawFunction(
        graph.name,
        ops,
        stacks,
        parameters=tuple(tensor.op.name for tensor in graph.inputs),
        results=tuple(tensor.name for tensor in outputs),
        argument_keys=tuple(_keys(each, "", hides_data=True) for each in positional),
        captured_constants=frozenset(
            inner.op.name for _, inner in getattr(graph, "captures", ()) if inner.op.type == "Const"
        ),
        notes=tuple(notes.get(graph, ())),
    )
    known.clear()
    known[version] = function
    return function


def _op(op: tf.Operation) -> RawOp:
    serialized = serialized_node(op)
    if len(serialized) > LARGEST_PLAIN_NODE and op.type == "Const":
        node = tf.compat.v1.NodeDef.FromString(serialized)
        serialized = without_tensor_data(node).SerializeToString()
    try:
        return RawOp(serialized, _shared_types(output_types(op)))
    except MOVED:
        return RawOp(serialized, tuple(tensor_type(each.dtype, each.shape) for each in op.outputs))


@functools.lru_cache(maxsize=1024)
def _shared_types(outputs: tuple[tuple[int, Any], ...]) -> tuple[TensorType, ...]:
    """Return the types for the outputs of an op. Most ops have the same as some other."""
    return tuple(tensor_type(tf.as_dtype(dtype), tf.TensorShape(sizes)) for dtype, sizes in outputs)


def _keys(structure: Any, key: str = "", hides_data: bool = False) -> tuple[str, ...]:
    """Return the path to each tensor, in the order in which TensorFlow flattens them."""
    if isinstance(structure, dict) and all(isinstance(each, str) for each in structure):
        shown = literals.shown_name if hides_data else str
        parts = [(f".{shown(name)}", structure[name]) for name in sorted(structure)]
    elif isinstance(structure, tuple) and hasattr(structure, "_fields"):
        kind, fields = type(structure), structure._fields
        names = [literals.shown_field(kind, e) if hides_data else e for e in fields]
        parts = [(f".{name}", e) for name, e in zip(names, structure, strict=True)]
    elif isinstance(structure, (list, tuple)):
        parts = [(f"[{i}]" * (len(structure) > 1), each) for i, each in enumerate(structure)]
    else:
        leaves = tf.nest.flatten(structure, expand_composites=True)
        count = sum(leaf is not None for leaf in leaves)
        return tuple(key + f"[{i}]" * (count > 1) for i in range(count))
    return tuple(each for step, part in parts for each in _keys(part, key + step, hides_data))


def _result_names(structure: Any) -> tuple[str, ...]:
    """Return the path to each returned tensor from its first key, or "" if it has no key."""
    return tuple(key.partition(".")[2] for key in _keys(structure))
