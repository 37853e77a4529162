"""Reads the values of the weights of a GraphDef, a meta graph or a SavedModel."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphlens.graphdef import attributes, elements
from graphlens.importers import protos
from graphlens.importers.object_graph import ObjectGraph
from graphlens.ir.model_file import StoredWeight

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def weights_of(path: Path, name: str) -> Iterator[StoredWeight]:
    """Yield the frozen weights, then the variables of the checkpoint that belongs to the file."""
    # The file is parsed again, since its graphs keep no large constants.
    format_name, graphs = protos.parse(path, name)
    is_saved_model = format_name == "saved_model"
    for node in (node for proto in graphs for node in proto.graph_def.node):
        if node.op == "Const" and "value" in node.attr and (frozen := _frozen(node)):
            yield frozen
    prefix = path.parent / "variables" / "variables" if is_saved_model else path.with_suffix("")
    if not Path(f"{prefix}.index").is_file():
        return
    tf = importlib.import_module("tensorflow")
    keys = {key + _VALUE: each.path for key, each in ObjectGraph(graphs[0]).variables()}
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        for key in keys or sorted(reader.get_variable_to_shape_map()):
            if reader.has_tensor(key):
                yield keys.get(key, key), np.asarray(reader.get_tensor(key))
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError):
        return  # The checkpoint is missing a part or is damaged, which `diff` reports.


def _frozen(node: Any) -> StoredWeight | None:
    tensor = node.attr["value"].tensor
    dtype, sizes = attributes.dtype_name(tensor.dtype), [e.size for e in tensor.tensor_shape.dim]
    if not dtype.startswith("float"):
        return None
    try:
        if tensor.tensor_content:
            values = np.frombuffer(tensor.tensor_content, dtype).reshape(sizes)
        else:
            values = np.asarray(elements.of_proto(tensor, dtype, sizes), dtype)
    except (ValueError, TypeError, KeyError, MemoryError):
        return None
    return attributes.tensor_checksum(tensor), values
