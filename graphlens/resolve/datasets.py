"""Describes a `tf.data` pipeline as a graph of its stages.

TensorFlow's own serialisation would copy all the data, and drop the functions' source lines.
"""

from __future__ import annotations

import collections
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.capture import variables
from graphlens.capture.registry import function_registry
from graphlens.graphdef import convert
from graphlens.graphdef.attributes import tensor_type
from graphlens.graphdef.raw import RawFunction, RawOp, Snapshot
from graphlens.ir.constants import UNKNOWN_TYPE, Attribute, TensorType, attribute_of
from graphlens.ir.datasets import CACHE_FILE, SETTINGS, ElementPart
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model import Layer, Program
from graphlens.ir.order import dependency_order
from graphlens.lite import keys
from graphlens.source import literals
from graphlens.tf_internal import datasets as private

_DATASET = (TensorType("variant", ()),)
_TUNABLE = ("buffer_size", "cycle_length", "num_parallel_calls", "num_parallel_reads")
_KINDS = {tf.TensorSpec: "", tf.RaggedTensorSpec: "ragged", tf.SparseTensorSpec: "sparse"}


class _Stage(NamedTuple):
    attributes: tuple[Attribute, ...]
    # For each of its functions, the name of each parameter.
    parameters: list[list[str]]


def stages_of(dataset: tf.data.Dataset) -> dict[str, tf.data.Dataset]:
    """Return the stages by their paths in the dataset's graph. Each comes after its inputs."""
    datasets = {id(dataset): dataset}

    def sources(key: int) -> list[int]:
        found = {id(each): each for each in private.inputs_of(datasets[key])}
        datasets.update(found)
        return list(found)

    counts: collections.Counter[str] = collections.Counter()
    stages = {}
    for key in dependency_order([id(dataset)], sources):
        op_type = _op_type(datasets[key])
        stages[f"{op_type}_{counts[op_type]}" if counts[op_type] else op_type] = datasets[key]
        counts[op_type] += 1
    return stages


def _op_type(stage: tf.data.Dataset) -> str:
    return re.sub(r"^_|V\d$", "", type(stage).__name__)


def dataset_entry(dataset: tf.data.Dataset) -> GraphEntry:
    """Return a graph with one op for each stage, and the stages' functions as bodies."""
    names: dict[int, str] = {}
    ops = []
    layers: list[Layer] = []
    stages: dict[str, _Stage] = {}
    library: dict[str, Any] = {}
    for path, stage in stages_of(dataset).items():
        names[id(stage)], functions = path, private.functions_of(stage)
        inputs = [names[id(each)] for each in private.inputs_of(stage)]
        node = tf.compat.v1.NodeDef(name=path, op=_op_type(stage), input=inputs)
        for number, function in enumerate(functions):
            role = function.role if len(functions) > 1 else "f"
            node.attr[role].func.name = name = f"{node.name}/{number}"
            library |= _bodies(name, function)
            layers += library[name].layers
        ops.append(RawOp(node.SerializeToString(), _DATASET))
        stages[node.name] = _Stage(_attributes(stage), list(map(_parameter_names, functions)))
    main = RawFunction(
        "dataset",
        tuple(ops),
        results=(names[id(dataset)],),
        result_names=("elements",),
        layers=tuple(layers),
    )
    copy = Snapshot(main, library)
    graph = StoredGraph(lambda: _described(convert.program(copy), stages), copy.size, snapshot=copy)
    return GraphEntry("dataset", "", graph, "input pipeline")


def _bodies(name: str, function: private.StageFunction) -> dict[str, Any]:
    graph = function.graph
    copy = function_registry.copy(graph, variables.captured(graph, function.python_function))
    # No op of this graph passes what the function captured, so it stays inside the function.
    elements = copy.main.parameters[: len(graph.inputs) - len(graph.internal_captures)]
    results = tuple(map(keys.label, _tensor_paths(function.returns)))
    return {**copy.library, name: replace(copy.main, parameters=elements, result_names=results)}


def _described(program: Program, stages: Mapping[str, _Stage]) -> Program:
    """Replace the default attributes of each stage's op type with the stage's real settings."""
    functions = list(program.functions)
    for stage in program.main.nodes:
        for body, names in zip(stage.bodies, stages[stage.name].parameters, strict=False):
            function = functions[body.function]
            nodes = list(function.nodes)
            for index, name in zip(function.parameters, names, strict=False):
                nodes[index] = nodes[index].replaced(assigned=(name,))
            functions[body.function] = replace(function, nodes=tuple(nodes))
    described = [e.replaced(attributes=stages[e.name].attributes) for e in program.main.nodes]
    return Program((replace(program.main, nodes=tuple(described)), *functions[1:]))


def _attributes(stage: tf.data.Dataset) -> tuple[Attribute, ...]:
    settings = private.settings_of(stage, (*SETTINGS, "filename"))
    path = settings.pop("filename", "")
    settings |= {name: "AUTOTUNE" for name in _TUNABLE if settings.get(name) == tf.data.AUTOTUNE}
    if settings.get("deterministic") in ("true", "false"):
        settings["deterministic"] = settings["deterministic"] == "true"
    if type(stage).__name__.endswith("DenseToSparseBatchDataset"):
        # The stage keeps `row_shape` in whatever form it was given. The spec has it as a shape.
        shape = tensor_type(stage.element_spec.dtype, stage.element_spec.shape[1:]).shape
        settings["row_shape"] = TensorType("", shape)
    settings["element_spec"] = tuple(_element_parts(stage.element_spec))
    found = [attribute_of(name, value) for name, value in settings.items()]
    if path:
        # The checksum is of the real path, so `diff` tells two hidden paths apart.
        found.insert(0, replace(attribute_of(CACHE_FILE, path), value=literals.shown_string(path)))
    return tuple(found)


def _element_parts(
    structure: Any, prefix: keys.Path = (), outer_kind: str = ""
) -> Iterator[ElementPart]:
    for path, spec in keys.leaves(structure, prefix):
        if isinstance(spec, tf.data.DatasetSpec):
            yield from _element_parts(spec.element_spec, path, f"{outer_kind}dataset of ")
        elif (kind := _KINDS.get(type(spec))) is not None:
            part_type = tensor_type(spec.dtype, spec.shape)
            yield ElementPart(keys.label(path), (outer_kind + kind).strip(), part_type)
        elif private.tensor_count(spec):
            kind = type(spec).__name__.removesuffix("Spec")
            yield ElementPart(keys.label(path), outer_kind + kind, UNKNOWN_TYPE)


def _tensor_paths(structure: Any) -> list[keys.Path]:
    leaves = keys.leaves(structure)
    return [path for path, spec in leaves for _ in range(private.tensor_count(spec))]


def _parameter_names(function: private.StageFunction) -> list[str]:
    """Name each tensor of an element by its key, or else by the parameter that takes it."""
    # `tf.data` spreads a plain tuple over the parameters, and passes anything else whole.
    arguments = function.takes if type(function.takes) is tuple else (function.takes,)
    declared = _positional_names(function.python_function)
    names = []
    for place, argument in enumerate(arguments):
        unnamed = "element" if len(arguments) == 1 else f"element[{place}]"
        name = declared[place] if place < len(declared) else unnamed
        names += [keys.label(e) or keys.written(name, e) for e in _tensor_paths(argument)]
    return names


def _positional_names(function: Any) -> Sequence[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
