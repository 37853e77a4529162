"""Copies a live graph cheaply, as it is now.

A GradientTape rewrites a cached graph, and a function may be collected before anyone looks, so
the copy is made at trace time. It refers to no object of the user's. Reading it is left to
`convert`, which runs only for graphs that are looked at.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.model import TensorType, Variable
from graphlens.tf import _private
from graphlens.tf.attributes import LARGEST_PLAIN_NODE, without_tensor_data
from graphlens.tf.signatures import tensor_type


class RawOp(NamedTuple):
    node_def: bytes
    outputs: tuple[TensorType, ...]


@dataclass(frozen=True, slots=True)
class RawFunction:
    """Tensors go by their GraphDef names, `op:port`."""

    name: str
    ops: tuple[RawOp, ...]
    stacks: bytes = b""
    parameters: tuple[str, ...] = ()
    results: tuple[str, ...] | None = None
    result_names: tuple[str, ...] = ()
    # Placeholders for what the function takes from outside; None where that is not a variable.
    captures: dict[str, Variable | None] = field(default_factory=dict)
    # How many tensors each positional argument holds.
    argument_sizes: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    main: RawFunction
    # A function that has no live graph stays a FunctionDef until it is needed.
    library: dict[str, RawFunction | Any]

    @property
    def size(self) -> int:
        bodies = self.library.values()
        return len(self.main.ops) + sum(
            len(body.ops if isinstance(body, RawFunction) else body.node_def) for body in bodies
        )


# Most ops of a graph share the types of their outputs with others.
_Types = dict[Hashable, tuple[TensorType, ...]]

# Many traces can call one large function; it is copied again only when it has changed.
_bodies: weakref.WeakKeyDictionary[tf.Graph, tuple[int, RawFunction]] = weakref.WeakKeyDictionary()


def take(graph: tf.Graph, variables: dict[str, Variable | None]) -> Snapshot:
    main = replace(_function(graph), captures=variables)
    names = _result_names(getattr(graph, "structured_outputs", None))
    if main.results and 0 < len(names) <= len(main.results):
        # A tape appends the values that its gradient needs to the outputs.
        main = replace(main, results=main.results[: len(names)], result_names=names)
    try:
        library = _private.library(graph)
    except _private.MOVED:
        library = {each.signature.name: each for each in graph.as_graph_def().library.function}
    return Snapshot(main, {name: _body(body) for name, body in library.items()})


def forget(graph: tf.Graph) -> None:
    """Lets go of the copy that is kept for as long as this graph lives."""
    _bodies.pop(graph, None)


def _body(body: Any) -> Any:
    if isinstance(body, tf.Graph):
        return _function(body)
    copy = type(body)()
    copy.CopyFrom(body)
    for node in copy.node_def:
        without_tensor_data(node)
    # Parsing anew frees the memory that the cleared tensors held.
    return type(body).FromString(copy.SerializeToString())


def _function(graph: tf.Graph) -> RawFunction:
    outputs = getattr(graph, "outputs", None)
    version = graph.version + len(outputs or ())
    known = _bodies.get(graph)
    if known and known[0] == version:
        return known[1]
    types: _Types = {}
    live = graph.get_operations()
    ops = tuple([_op(op, types) for op in live])
    try:
        stacks = _private.pack_stacks(live)
    except _private.MOVED:
        stacks = b""
    if outputs is None:
        return RawFunction("graph", ops, stacks)
    positional = (graph.structured_input_signature or ((), {}))[0]
    function = RawFunction(
        graph.name,
        ops,
        stacks,
        parameters=tuple(tensor.op.name for tensor in graph.inputs),
        results=tuple(tensor.name for tensor in outputs),
        argument_sizes=tuple(len(tf.nest.flatten(a, expand_composites=True)) for a in positional),
    )
    _bodies[graph] = (version, function)
    return function


def _op(op: tf.Operation, types: _Types) -> RawOp:
    serialized = _private.serialized_node(op)
    if len(serialized) > LARGEST_PLAIN_NODE and op.type == "Const":
        node = tf.compat.v1.NodeDef.FromString(serialized)
        serialized = without_tensor_data(node).SerializeToString()
    outputs = op.outputs
    key = _private.type_key(outputs)
    if (known := types.get(key)) is None:
        known = types[key] = tuple([tensor_type(each.dtype, each.shape) for each in outputs])
    return RawOp(serialized, known)


def _result_names(structure: Any, name: str = "") -> tuple[str, ...]:
    """The key of each returned tensor, or "" where it has none."""
    if isinstance(structure, dict) and all(isinstance(key, str) for key in structure):
        parts = sorted(structure.items())
    elif isinstance(structure, (list, tuple)):
        fields = getattr(structure, "_fields", [name] * len(structure))
        parts = list(zip(fields, structure, strict=True))
    else:
        leaves = tf.nest.flatten(structure, expand_composites=True)
        return tuple(name for leaf in leaves if leaf is not None)
    return tuple(each for key, part in parts for each in _result_names(part, key))
