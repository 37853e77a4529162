"""Loads model files so that they can run, and gives them the arrays of an .npz file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens import importers
from graphlens.compare.interfaces import Interface
from graphlens.errors import InputError, explained
from graphlens.ir.graph import Graph, resolved_graph_of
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
    if resolved.file.format != "saved_model" or found.path.stem != "saved_model":
        raise CannotRun(f"'{path}' is a bare graph. Export it as a SavedModel.")
    if op := _REACHING_OUT.search(found.path.read_bytes()):
        raise CannotRun(f"'{path}' may write files or call Python ({op[0].decode()}).")
    try:
        loaded = tf.saved_model.load(str(found.path.parent))
        name = resolved.entry.name
        function = loaded.signatures[name] if name in loaded.signatures else getattr(loaded, name)
        traced = Graph(resolve(loaded if name == "serving_default" else function, (), {}))
    except Exception as error:
        cause = " ".join(explained(error).split())[:200]
        raise CannotRun(f"TensorFlow cannot load '{path}' ({cause}).") from None
    kept.append(loaded)
    return traced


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


def called_like(reference: ResolvedGraph, graph: Graph, count: int) -> Any:
    """Return `graph`, or a function that calls it, which takes the arguments of `reference`."""
    resolved = resolved_graph_of(graph)
    names = [[n for n, _ in Interface.of(e.program.main).inputs] for e in (reference, resolved)]
    if len(names[0]) != len(names[1]):
        raise InputError("The two models take other numbers of inputs. Leave out --inputs.")
    order = list(map(names[0].index, names[1])) if {*names[0]} == {*names[1]} else None
    order = order or list(range(count))
    if packed(reference, list(range(count))) == packed(resolved, order):
        return graph

    def call(*args: Any) -> Any:
        assert resolved.runtime
        concrete, given = resolved.runtime.concrete, tf.nest.flatten(args)
        layout = concrete.structured_input_signature
        own_args, own_kwargs = tf.nest.pack_sequence_as(layout, [given[each] for each in order])
        return concrete(*own_args, **own_kwargs)

    return call
