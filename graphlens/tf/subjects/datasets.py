"""A `tf.data` pipeline as a graph of its stages.

TensorFlow's own serialisation would copy all the data, and drop the functions' source lines.
"""

from __future__ import annotations

import collections
import re
from dataclasses import replace
from typing import Any

import tensorflow as tf

from graphlens.graphdef.raw import RawFunction, RawOp, Snapshot
from graphlens.program.constants import TensorType
from graphlens.program.offers import Offer
from graphlens.program.order import in_order
from graphlens.tf.capture import variables
from graphlens.tf.capture.ledger import ledger, store
from graphlens.tf_private.graphs import dataset_stage

_DATASET = (TensorType("variant", ()),)


def offer_of(dataset: tf.data.Dataset) -> Offer:
    datasets = {id(dataset): dataset}

    def sources(key: int) -> list[int]:
        found = {id(each): each for each in dataset_stage(datasets[key]).inputs}
        datasets.update(found)
        return list(found)

    names: dict[int, str] = {}
    counts: collections.Counter[str] = collections.Counter()
    ops = []
    library: dict[str, Any] = {}
    for key in in_order([id(dataset)], sources):
        stage = dataset_stage(datasets[key])
        op_type = re.sub(r"^_|V\d$", "", type(datasets[key]).__name__)
        names[key] = f"{op_type}_{counts[op_type]}" if counts[op_type] else op_type
        counts[op_type] += 1
        node = tf.compat.v1.NodeDef(
            name=names[key], op=op_type, input=[names[id(each)] for each in stage.inputs]
        )
        _describe(node, datasets[key], stage.settings)
        for number, function in enumerate(stage.functions):
            node.attr[f"f{number or ''}"].func.name = name = f"{node.name}/{number}"
            library |= _bodies(name, function)
        ops.append(RawOp(node.SerializeToString(), _DATASET))
    results = (names[id(dataset)],)
    main = RawFunction("dataset", tuple(ops), results=results, result_names=("elements",))
    return Offer("dataset", "", store(Snapshot(main, library)), "input pipeline")


def _describe(node: Any, dataset: tf.data.Dataset, settings: dict[str, int | bool]) -> None:
    for spec in tf.nest.flatten(dataset.element_spec):
        if isinstance(spec, (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)):
            node.attr["output_types"].list.type.append(spec.dtype.as_datatype_enum)
            node.attr["output_shapes"].list.shape.append(spec.shape.as_proto())
    for name, value in settings.items():
        if isinstance(value, bool):
            node.attr[name].b = value
        elif value == tf.data.AUTOTUNE and name != "count":
            node.attr[name].s = b"AUTOTUNE"
        elif value >= 0:
            node.attr[name].i = value


def _bodies(name: str, function: Any) -> dict[str, Any]:
    copy = ledger.copy(function.graph, variables.captured(function.graph))
    # No op of this graph passes what the function captured, so it stays inside the function.
    elements = tuple(each for each in copy.main.parameters if each not in copy.main.captures)
    return {**copy.library, name: replace(copy.main, parameters=elements)}
