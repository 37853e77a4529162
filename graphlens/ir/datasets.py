"""Describes one stage of a `tf.data` pipeline: its settings and its elements."""

from __future__ import annotations

from typing import NamedTuple

from graphlens.ir.constants import TensorType
from graphlens.ir.model import Node

CACHE_FILE = "caches to file"
# The settings of a stage, by their names in `tf.data`, each with the default that is not shown.
SETTINGS: dict[str, object] = {
    **dict.fromkeys(("batch_size", "batch_sizes", "buffer_size", "size", "shift")),
    **{"stride": 1, "count": -1, "num_shards": None, "index": None},
    **{"start": 0, "stop": None, "step": 1, "cycle_length": None, "block_length": 1},
    **dict.fromkeys(("num_parallel_calls", "num_parallel_reads", "compression_type", "seed")),
    **{"drop_remainder": False, "deterministic": "default", "reshuffle_each_iteration": True},
    **{"rerandomize_each_iteration": False, "stop_on_empty_dataset": False},
    **{"padding_values": None, "record_bytes": None, "header_bytes": 0, "footer_bytes": 0},
    **{"row_shape": None, CACHE_FILE: None},
}


class ElementPart(NamedTuple):
    """Describes one tensor in a dataset's elements."""

    # Its path in the element, if it is inside a dict or a namedtuple.
    key: str
    # "ragged", "sparse" or "dataset of"; empty for a plain tensor.
    kind: str
    type: TensorType

    def __str__(self) -> str:
        return " ".join(filter(None, (self.key and f"{self.key}:", self.kind, str(self.type))))


def elements_of(node: Node) -> list[ElementPart]:
    """Return the tensors in a stage's elements. A dataset op in a graph has types but no keys."""
    if (parts := node.attribute("element_spec")) is not None:
        return list(parts)
    types = zip(*(node.attribute(n) or () for n in ("output_types", "output_shapes")), strict=False)
    return [ElementPart("", "", TensorType(dtype, shape.shape)) for dtype, shape in types]
