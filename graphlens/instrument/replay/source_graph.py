"""Reads the graph to be copied: the snapshot that was shown, completed from the live function."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.capture.registry import function_registry
from graphlens.errors import InputError
from graphlens.graphdef import graph_def, op_types
from graphlens.graphdef.names import tensor_name
from graphlens.graphdef.raw import RawFunction, Snapshot
from graphlens.ir.constants import TensorType
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.order import dependency_order
from graphlens.ir.walk import FunctionInstance, OpInstance
from graphlens.tf_internal import MOVED
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.graphs import variable_handles
from graphlens.tf_internal.op_stacks import for_new_ops
from graphlens.tf_internal.stacks import Stack

_TF1_ONLY = {
    **dict.fromkeys(
        ("Enter", "Merge", "Switch", "RefEnter", "RefMerge", "RefSwitch"), "control flow"
    ),
    **dict.fromkeys(("Variable", "VariableV2"), "reference variables"),
}


class SourceOp(NamedTuple):
    """Describes one op to copy. Each input is `(op name, port)`."""

    node: Any
    inputs: tuple[tuple[str, int], ...]
    controls: tuple[str, ...]
    outputs: tuple[TensorType, ...]
    stack: Any


class SourceFunction:
    """Holds one function of the traced program, with producers before their consumers."""

    def __init__(self, raw: RawFunction, entry: Any) -> None:
        self.name = raw.name
        self.entry = entry
        self._raw = raw
        # Custom gradients refer to this graph's tensors, even after TensorFlow has emptied it.
        self.graph = private.entry_graph(entry)
        self._is_live = self.graph is not None and self.graph.num_operations() > 0
        self.parameters = [tensor_name(name).op for name in raw.parameters]
        self.results = [tensor_name(name)[:2] for name in raw.results or ()]
        ops = list(self._read(raw))
        numbers = {op.node.name: number for number, op in enumerate(ops)}
        needs = [[numbers[tensor_name(name).op] for name in op.node.input] for op in ops]
        ordered = dependency_order(range(len(ops)), needs.__getitem__)
        self.ops = {ops[number].node.name: ops[number] for number in ordered}

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """Return the function's own attributes, such as `_XlaMustCompile`."""
        return private.entry_attributes(self.entry)

    @functools.cached_property
    def frames(self) -> dict[str, Stack]:
        """Return the Python stack of each op, outermost first. A loaded function has none."""
        names = [tf.compat.v1.NodeDef.FromString(op.node_def).name for op in self._raw.ops]
        return dict(zip(names, self._raw.stacks() or [()] * len(names), strict=True))

    @property
    def result_types(self) -> list[TensorType]:
        """Return the dtype and shape of each result."""
        return [self.ops[name].outputs[port] for name, port in self.results]

    def live_outputs(self, name: str) -> Sequence[tf.Tensor]:
        """Return the op's tensors in the original graph, or none if that has been emptied."""
        op = self._live_op(name)
        return () if op is None else op.outputs

    def _live_op(self, name: str) -> tf.Operation | None:
        try:
            return self.graph.get_operation_by_name(name) if self._is_live else None
        except KeyError:
            return None

    @functools.cached_property
    def _defined(self) -> dict[str, Any]:
        return {node.name: node for node in self.entry.cached_definition.node_def}

    def _read(self, raw: RawFunction) -> Iterator[SourceOp]:
        try:
            stacks = for_new_ops(raw.stacks())
        except MOVED:
            stacks = {}
        for number, op in enumerate(raw.ops):
            node = tf.compat.v1.NodeDef.FromString(op.node_def)
            if node.op in _TF1_ONLY:
                raise InputError(
                    f"'{node.name}' is a {node.op}, and a graph with TensorFlow 1's "
                    f"{_TF1_ONLY[node.op]} cannot be tapped or edited. Build the model again in "
                    "TensorFlow 2, and pass it before it is frozen."
                )
            if "value" in node.attr and node.attr["value"].HasField("tensor"):
                # A snapshot keeps only a summary of a large constant or a long string.
                live = self._live_op(node.name)
                whole = self._defined[node.name] if live is None else live.node_def
                node.attr["value"].CopyFrom(whole.attr["value"])
            named = list(map(tensor_name, node.input))
            inputs = tuple(each[:2] for each in named if not each.is_control)
            controls = tuple(sorted(each.op for each in named if each.is_control))
            yield SourceOp(node, inputs, controls, op.outputs, stacks.get(number))


class SourceLibrary:
    """Holds the traced function and every function that it can call."""

    def __init__(self, resolved: ResolvedGraph, verb: str) -> None:
        live = resolved.runtime
        copy = resolved.entry.graph.snapshot
        if not live or not isinstance(copy, Snapshot):
            raise InputError(
                f"This graph cannot be {verb}: it comes from a file, a recording or a tf.Graph, "
                "and has no function and weights behind it. Pass the model or function itself "
                "to graphlens.trace; for a SavedModel, graphlens.trace(tf.saved_model.load(path))."
            )
        self.runtime, self.concrete = live, live.concrete
        self.program = resolved.program
        self.main = SourceFunction(copy.main, private.entry_of(self.concrete))
        self.captures = copy.main.captures
        self._stored = copy.library
        self._read: dict[str, SourceFunction] = {}
        self._entries = private.library_entries(self.concrete.graph)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def entry(self, name: str) -> Any:
        """Return TensorFlow's own object for the function of this name."""
        return self._entries[name]

    def graphs(self) -> list[Any]:
        """Return the original graph of each function."""
        return [self.main.graph, *map(private.entry_graph, self._entries.values())]

    def function(self, name: str) -> SourceFunction:
        """Return the function of this name. It is read on first use."""
        if name not in self._read:
            entry = self._entries[name]
            graph = private.entry_graph(entry)
            # A tape may have given a body new functions, which only the body's graph lists.
            self._entries = private.library_entries(graph) | self._entries
            raw = self._stored.get(name)
            if raw is None and graph is not None and graph.num_operations():
                raw = function_registry.copy(graph, {}).main
            if not isinstance(raw, RawFunction):
                reader = graph_def.OpReader(self._definitions())
                raw = graph_def.read_function(entry.cached_definition, reader, {})
            self._read[name] = SourceFunction(raw, entry)
        return self._read[name]

    def original_of(self, call: FunctionInstance) -> SourceFunction:
        """Return the function that this call runs."""
        if call.caller is None or call.body is None:
            return self.main
        node = self.original_of(call.caller.call).ops[call.caller.node.tensorflow_name].node
        names = {role: name for role, _, name in op_types.functions_of(node)}
        return self.function(names.get(call.body.role, node.op))

    def frames(self, instance: OpInstance) -> Stack:
        """Return the Python stack that made the op, outermost first."""
        return self.original_of(instance.call).frames.get(instance.node.tensorflow_name, ())

    def named_variables(self) -> Iterator[tuple[str, tf.Variable]]:
        """Yield each captured variable with the name that the diagram shows for it."""
        held = {id(h): each for each in self.runtime.variables for h in variable_handles(each)}
        for outer, inner in self.concrete.graph.captures:
            if (named := self.captures.get(inner.op.name)) and id(outer) in held:
                yield named.path, held[id(outer)]

    def _definitions(self) -> dict[str, Any]:
        return {name: entry.cached_definition for name, entry in self._entries.items()}
