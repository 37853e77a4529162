"""Compares the values of two model files, without running any Python code from them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphlens import importers
from graphlens.api.comparing import compare_values
from graphlens.api.showing import trace
from graphlens.compare.interfaces import Interface
from graphlens.errors import InputError, explained
from graphlens.ir.graph import Graph, resolved_graph_of
from graphlens.ir.model_file import ResolvedGraph

# Loading a SavedModel runs its initialisers, whatever ops they hold.
_REACHING_OUT = re.compile(rb"WriteFile|PyFunc|DatasetToTFRecord|file://")


class FileValues(NamedTuple):
    """Holds the outcome. `result` is that of `compare_values`, if it was used."""

    text: str
    differs: bool = False
    result: Any = None


class _CannotRun(Exception):
    """Says why a file cannot be run."""


def compare_files(
    a: tuple[str, Graph], b: tuple[str, Graph], arrays: Mapping[str, Any]
) -> FileValues:
    """Run two files, each given by its path and its graph, on the arrays of an .npz file."""
    # A SavedModel's tables live only as long as the loaded object.
    kept: list[Any] = []
    try:
        one, other = _runnable(*a, kept), _runnable(*b, kept)
    except _CannotRun as reason:
        return FileValues(f"Values were not compared: {reason}")
    if isinstance(one, bytes) and isinstance(other, bytes):
        from graphlens.divergence.lite.two_files import compare_outputs

        differs, text = compare_outputs(one, other, arrays)
        return FileValues(text, differs)
    reference, other = (other, one) if isinstance(one, bytes) else (one, other)
    assert isinstance(reference, Graph)
    resolved = resolved_graph_of(reference)
    flat = _in_order(resolved, arrays)
    second = other if isinstance(other, bytes) else _called_like(resolved, other, len(flat))
    result = compare_values(reference, second, *_packed(resolved, flat))
    return FileValues(str(result.finding or result.summary), bool(result), result)


def _runnable(path: str, graph: Graph, kept: list[Any]) -> Graph | bytes:
    resolved, found = resolved_graph_of(graph), importers.detect_format(path)
    assert resolved.file
    if found.kind == "tflite":
        return found.path.read_bytes()
    if resolved.runtime:
        return graph
    if resolved.file.format.startswith("keras"):
        raise _CannotRun(
            f"'{path}' needs code of its own, or lacks its weights. Load the model in Python and "
            "use graphlens.compare_values."
        )
    if resolved.file.format != "saved_model" or found.path.stem != "saved_model":
        raise _CannotRun(f"'{path}' is a bare graph. Export it as a SavedModel.")
    if op := _REACHING_OUT.search(found.path.read_bytes()):
        raise _CannotRun(f"'{path}' may write files or call Python ({op[0].decode()}).")
    import tensorflow as tf

    try:
        loaded = tf.saved_model.load(str(found.path.parent))
        name = resolved.entry.name
        function = loaded.signatures[name] if name in loaded.signatures else getattr(loaded, name)
        traced = trace(loaded if name == "serving_default" else function)
    except Exception as error:
        cause = " ".join(explained(error).split())[:200]
        raise _CannotRun(f"TensorFlow cannot load '{path}' ({cause}).") from None
    kept.append(loaded)
    return traced


def _in_order(resolved: ResolvedGraph, arrays: Mapping[str, Any]) -> list[Any]:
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


def _packed(resolved: ResolvedGraph, flat: Sequence[Any]) -> list[Any]:
    """Nest flat inputs as the graph's arguments."""
    import tensorflow as tf

    assert resolved.runtime
    args, kwargs = resolved.runtime.concrete.structured_input_signature
    specs = [*args, *(kwargs[key] for key in sorted(kwargs))]
    specs = [e for e in specs if any(isinstance(s, tf.TypeSpec) for s in tf.nest.flatten(e))]
    return list(tf.nest.pack_sequence_as(specs, flat))


def _called_like(reference: ResolvedGraph, graph: Graph, count: int) -> Any:
    """Return `graph`, or a function that calls it, which takes the arguments of `reference`."""
    import tensorflow as tf

    resolved = resolved_graph_of(graph)
    names = [[n for n, _ in Interface.of(e.program.main).inputs] for e in (reference, resolved)]
    if len(names[0]) != len(names[1]):
        raise InputError("The two models take other numbers of inputs. Leave out --inputs.")
    order = list(map(names[0].index, names[1])) if {*names[0]} == {*names[1]} else None
    order = order or list(range(count))
    if _packed(reference, list(range(count))) == _packed(resolved, order):
        return graph

    def call(*args: Any) -> Any:
        assert resolved.runtime
        concrete, given = resolved.runtime.concrete, tf.nest.flatten(args)
        layout = concrete.structured_input_signature
        own_args, own_kwargs = tf.nest.pack_sequence_as(layout, [given[each] for each in order])
        return concrete(*own_args, **own_kwargs)

    return call
