"""Reads the values of the weights of a GraphDef, a meta graph or a SavedModel."""

from __future__ import annotations

import contextlib
import functools
import importlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphlens.compare.weights import VOCABULARIES
from graphlens.graphdef import attributes, elements
from graphlens.importers import protos
from graphlens.importers.object_graph import ObjectGraph
from graphlens.ir.model_file import StoredWeight
from graphlens.ir.op_categories import OpPattern

_FILLING = OpPattern("LookupTableImport.*|InitializeTable.*")
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def weights_of(path: Path, name: str) -> Iterator[StoredWeight]:
    """Yield the frozen weights, then the variables of the checkpoint that belongs to the file."""
    # The file is parsed again, since its graphs keep no large constants.
    format_name, graphs = protos.parse(path, name)
    is_saved_model = format_name == "saved_model"
    for proto in graphs:
        yield from constants_of(proto.graph_def)
    if is_saved_model:
        yield VOCABULARIES, np.array(sorted(_vocabularies(graphs[0].graph_def, path.parent)), str)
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


def constants_of(graph: Any) -> Iterator[StoredWeight]:
    """Yield the float constants of a GraphDef and of its functions, by their checksums."""
    for nodes in (graph.node, *(each.node_def for each in graph.library.function)):
        for node in nodes:
            if node.op == "Const" and "value" in node.attr and (frozen := _frozen(node)):
                yield frozen


def _vocabularies(graph: Any, folder: Path) -> Iterator[str]:
    """Yield a checksum of each asset file, and of each list of constants that fills a table."""
    for file in filter(Path.is_file, (folder / "assets").glob("*")):
        with contextlib.suppress(OSError), file.open("rb") as opened:
            blocks = iter(functools.partial(opened.read, 1 << 20), b"")
            yield str(functools.reduce(lambda crc, block: zlib.crc32(block, crc), blocks, 0))
    functions = graph.library.function
    fillers = {e.signature.name for e in functions if any(n.op in _FILLING for n in e.node_def)}
    read = {
        name
        for node in graph.node
        if node.op in _FILLING or ("f" in node.attr and node.attr["f"].func.name in fillers)
        for name in node.input
    }
    for node in graph.node:
        # A scalar is the path of an asset, or describes the checkpoint.
        if node.name in read and (tensor := node.attr["value"].tensor).tensor_shape.dim:
            yield str(attributes.tensor_checksum(tensor))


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
