"""Reads the inputs and outputs of a SignatureDef, and finds the ops between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from graphlens.graphdef.attributes import dtype_name, shape_of
from graphlens.graphdef.names import tensor_name
from graphlens.graphdef.stored_ops import StoredOp, stored_ops
from graphlens.ir.constants import TensorType
from graphlens.ir.order import reachable_from
from graphlens.tf_internal.generated import proto

_SPARSE_PARTS = ("indices", "values", "dense_shape")


class KeyedTensor(NamedTuple):
    """Holds a tensor's key in a signature, and its name in the graph."""

    key: str
    name: str
    # None for a part of a sparse tensor, whose type only its op knows.
    info: Any


def tensors(infos: Mapping[str, Any]) -> list[KeyedTensor]:
    """Return the tensors in the order of their keys. A composite tensor gives all its parts."""
    return [each for key in sorted(infos) for each in _parts(key, infos[key]) if each.name]


def _parts(key: str, info: Any) -> Iterator[KeyedTensor]:
    yield KeyedTensor(key, info.name, info)
    for part in _SPARSE_PARTS:
        yield KeyedTensor(f"{key}.{part}", getattr(info.coo_sparse, f"{part}_tensor_name"), None)
    for number, component in enumerate(info.composite_tensor.components):
        yield from _parts(f"{key}[{number}]", component)


def text(signature: Any) -> str:
    """Return the inputs as text, such as `(x: float32[2])`."""
    return f"({_listed(signature.inputs)})"


def summary(signature: Any) -> str:
    """Return the inputs and the outputs as one line of text."""
    return f"{_listed(signature.inputs) or 'no inputs'} → {_listed(signature.outputs)}"


def _listed(infos: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}: {TensorType(dtype_name(infos[key].dtype), shape_of(infos[key].tensor_shape))}"
        for key in sorted(infos)
    )


def pruned(ops: Sequence[StoredOp], signature: Any) -> tuple[list[StoredOp], dict[str, str]]:
    """Return the ops that the outputs need, in their stored order, and the key of each input op."""
    stored = {node.name: node for node in ops}
    nodes = dict(stored)
    keys: dict[str, str] = {}
    renamed: dict[str, str] = {}
    for key, name, info in tensors(signature.inputs):
        owner = tensor_name(name).op
        if owner not in stored or (stored[owner].op != "Placeholder" and info is not None):
            # A signature may feed a tensor in the middle of the graph, which cuts it there.
            feed = proto("NodeDef")(name=f"{owner}/fed_{len(keys)}", op="Placeholder")
            if info is not None:
                feed.attr["dtype"].type = info.dtype
                feed.attr["shape"].shape.CopyFrom(info.tensor_shape)
            feed.name = key if key not in nodes else feed.name
            renamed |= dict.fromkeys((name, name.removesuffix(":0")), feed.name)
            owner = feed.name
            nodes = {owner: stored_ops([feed])[0], **nodes}
        keys[owner] = key
    for name, node in nodes.items() if renamed else ():
        if any(each in renamed for each in node.input):
            nodes[name] = replace(node, input=[renamed.get(each, each) for each in node.input])

    def producers(name: str) -> list[str]:
        return [tensor_name(each).op for each in nodes[name].input] if name in nodes else []

    outputs = (tensor_name(each.name).op for each in tensors(signature.outputs))
    needed = reachable_from([*keys, *outputs], producers)
    return [node for name, node in nodes.items() if name in needed], keys
