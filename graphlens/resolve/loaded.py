"""Gives the inputs, variables and tables of a loaded SavedModel the names that its file has."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from graphlens.capture.registry import function_registry, store
from graphlens.graphdef import resources
from graphlens.graphdef.attributes import tensor_type
from graphlens.importers.object_graph import checkpoint_key, variable_name
from graphlens.ir import op_categories
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import Variable
from graphlens.ir.order import shortest_paths
from graphlens.source import literals
from graphlens.tf_internal import MOVED
from graphlens.tf_internal import formats as private
from graphlens.tf_internal.graphs import variable_handles


def with_saved_names(graph: StoredGraph, concrete: Any, model: Any) -> StoredGraph:
    """Return a loaded function's graph with its saved names, and any other graph unchanged.

    `model` is the object that the function belongs to, or None.
    """
    has_model = private.is_loaded_model(model)
    is_wrapped = type(concrete).__name__ == "WrappedFunction"
    if not has_model and not is_wrapped:
        return graph
    # An explorer asks for its graphs again after every cell.
    known = graph.derived(_named_copies)
    if has_model not in known:
        keys: dict[str, str] = {}
        variables: dict[str, Variable] = {}
        with contextlib.suppress(*MOVED):
            inputs = [tensor.op.name for tensor in concrete.inputs]
            if is_wrapped:
                given = zip(inputs, private.argument_keys(concrete), strict=False)
                keys = {name: key for name, key in given if key}
            if has_model:
                by_handle = dict(_resources(model))
                bound = zip(reversed(inputs), reversed(concrete.captured_inputs), strict=False)
                variables = {n: by_handle[id(h)] for n, h in bound if id(h) in by_handle}
                variables |= _v1_tables(model, concrete)
        copy: Any = graph.snapshot
        main = replace(copy.main, captures=copy.main.captures | variables)
        with literals.from_a_model_file(has_model and is_wrapped):
            known[has_model] = store(replace(copy, main=main), keys)
    return known[has_model]


def _named_copies(_graph: StoredGraph) -> dict[bool, StoredGraph]:
    return {}


def _resources(model: Any) -> Iterator[tuple[int, Variable]]:
    for path, part in _tracked_objects(model):
        if isinstance(part, tf.Variable):
            name = variable_name(part.name.removesuffix(":0"), checkpoint_key(path))
            variable = Variable(name, tensor_type(part.dtype, part.shape))
            yield from ((id(handle), variable) for handle in variable_handles(part))
        elif (handle := private.resource_handle(part)) is not None:
            assets = (
                each for _, each in _tracked_objects(part) if isinstance(each, tf.saved_model.Asset)
            )
            names = [resources.file_name(each.asset_path.numpy()) for each in assets]
            yield id(handle), resources.table(".".join(path), names)


def _tracked_objects(root: Any) -> list[tuple[tuple[str, ...], Any]]:
    """Return each tracked object with the shortest path to it, which is its checkpoint name."""
    return shortest_paths(root, private.tracked_children)


def _v1_tables(model: Any, concrete: Any) -> dict[str, Variable]:
    """Return the tables of a TF1 model by op name.

    A signature is pruned from the whole graph, and only the whole graph has the tables'
    initialisers.
    """
    whole = getattr(model, "graph", None)
    if not isinstance(whole, tf.Graph):
        return {}
    if not any(op.type in op_categories.TABLES for op in concrete.graph.get_operations()):
        return {}
    with literals.from_a_model_file(True):
        nodes = function_registry.store_graph(whole).program().main.nodes
    return {
        n.tensorflow_name: n.variable
        for n in nodes
        if n.variable and n.type in op_categories.TABLES
    }
