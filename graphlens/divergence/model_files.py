"""Loads model files so that they can run, and gives them the arrays of an .npz file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from graphlens import importers
from graphlens.compare.changes import arguments_of
from graphlens.compare.interfaces import Interface, ends_of
from graphlens.errors import InputError, explained
from graphlens.importers import protos
from graphlens.ir.graph import Graph, resolved_graph_of
from graphlens.ir.model import Function
from graphlens.ir.model_file import ResolvedGraph
from graphlens.resolve.resolving import resolve

# Loading a SavedModel runs its initialisers, whatever ops they hold.
_REACHING_OUT = re.compile(rb"WriteFile|PyFunc|DatasetToTFRecord|file://")


class CannotRun(Exception):
    """Says why a file cannot be run."""


def runnable(path: str, graph: Graph, kept: list[Any]) -> Graph | bytes:
    """Return a graph that can run, or a TFLite model. What must stay alive is added to `kept`."""
    resolved, found = resolved_graph_of(graph), importers.detect_format(path)
    assert resolved.file
    if found.kind == "tflite":
        return found.path.read_bytes()
    if resolved.runtime:
        return graph
    if resolved.file.format.startswith("keras"):
        raise CannotRun(
            f"'{path}' needs code of its own, or lacks its weights. Load the model in Python and "
            "use graphlens.compare_values."
        )
    is_saved_model = resolved.file.format == "saved_model" and found.path.stem == "saved_model"
    if not is_saved_model and not ends_of(resolved.program.main):
        raise CannotRun(f"'{path}' is a bare graph with state. Export it as a SavedModel.")
    if any(node.type in ("Variable", "VariableV2") for node in resolved.program.main.nodes):
        raise CannotRun(f"'{path}' has TensorFlow 1's reference variables. Freeze it first.")
    if resolved.program.raw:
        raise CannotRun(
            f"'{path}' has TensorFlow 1's control flow. Freeze the model with "
            "`lower_control_flow=False`, or export it as a SavedModel."
        )
    if op := _REACHING_OUT.search(found.path.read_bytes()):
        raise CannotRun(f"'{path}' may write files or call Python ({op[0].decode()}).")
    try:
        if not is_saved_model:
            return _frozen(found.path, resolved.program.main)
        loaded = tf.saved_model.load(str(found.path.parent))
        name = resolved.entry.name
        function = loaded.signatures[name] if name in loaded.signatures else getattr(loaded, name)
        traced = Graph(resolve(loaded if name == "serving_default" else function, (), {}))
    except Exception as error:
        cause = " ".join(explained(error).split())[:200]
        raise CannotRun(f"TensorFlow cannot load '{path}' ({cause}).") from None
    kept.append(loaded)
    return traced


def _frozen(path: Path, main: Function) -> Graph:
    stored = protos.parse(path, str(path))[1][0].graph_def
    inputs = [main.nodes[index] for index in arguments_of(main)]
    outputs = [f"{main.nodes[node].tensorflow_name}:{port}" for node, port in ends_of(main)]

    def frozen(*values: Any) -> Any:
        given = {node.tensorflow_name: each for node, each in zip(inputs, values, strict=True)}
        return tf.graph_util.import_graph_def(stored, given, outputs, name="")

    specs = [tf.TensorSpec(e.output(0).shape, e.output(0).dtype, e.name) for e in inputs]
    return Graph(
        resolve(tf.function(frozen, autograph=False).get_concrete_function(*specs), (), {})
    )


def fails_on_both(error: InputError) -> bool:
    """True if `compare_values` refused the inputs because an op of each side raised an error."""
    return isinstance(error.__cause__, tf.errors.OpError)


def in_order(resolved: ResolvedGraph, arrays: Mapping[str, Any]) -> list[Any]:
    """Return the arrays in the order of the graph's inputs: by name if all fit, or as stored."""
    inputs = Interface.of(resolved.program.main).inputs
    names = [name for name, _ in inputs]
    is_named = arrays.keys() >= set(names)
    is_numbered = len(names) == 1 or all(re.fullmatch(r"arr_\d+", key) for key in arrays)
    if not is_named and (len(arrays) != len(names) or not is_numbered):
        raise InputError(
            f"The model takes ({', '.join(f'{name}: {kind}' for name, kind in inputs)}), and the "
            f".npz file holds {', '.join(arrays)}. Save one array under each input's name."
        )
    return [arrays[name] for name in names] if is_named else list(arrays.values())


def packed(resolved: ResolvedGraph, flat: Sequence[Any]) -> list[Any]:
    """Nest flat inputs as the graph's arguments."""
    assert resolved.runtime
    args, kwargs = resolved.runtime.concrete.structured_input_signature
    specs = [*args, *(kwargs[key] for key in sorted(kwargs))]
    specs = [e for e in specs if any(isinstance(s, tf.TypeSpec) for s in tf.nest.flatten(e))]
    return list(tf.nest.pack_sequence_as(specs, flat))


def called_like(reference: ResolvedGraph, graph: Graph) -> Any:
    """Return `graph`, or a function that calls it, which takes the arguments of `reference`."""
    resolved = resolved_graph_of(graph)
    names = [[n for n, _ in Interface.of(e.program.main).inputs] for e in (reference, resolved)]
    if len(names[0]) != len(names[1]):
        raise InputError("The two models take other numbers of inputs.")
    order = list(map(names[0].index, names[1])) if {*names[0]} == {*names[1]} else None
    order = order or list(range(len(names[0])))
    if packed(reference, sorted(order)) == packed(resolved, order):
        return graph

    def call(*args: Any) -> Any:
        assert resolved.runtime
        concrete, given = resolved.runtime.concrete, tf.nest.flatten(args)
        layout = concrete.structured_input_signature
        own_args, own_kwargs = tf.nest.pack_sequence_as(layout, [given[each] for each in order])
        return concrete(*own_args, **own_kwargs)

    return call
