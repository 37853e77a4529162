"""Describes the stages of a dataset, and finds them in the pipeline that TensorFlow runs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from graphlens.analysis.run_times import StageWork
from graphlens.ir import op_categories
from graphlens.ir.op_categories import OpPattern
from graphlens.source.purity import is_pure, traces_alike
from graphlens.tf_internal import datasets as private

_DECORATION = re.compile(r"^_|Dataset|V\d$|Legacy|Parallel|Finite|Forever|Memory|File(?=Cache)")
_FUSED = {"map_and_batch": ("batch", "map"), "shuffle_and_repeat": ("repeat", "shuffle")}
# TensorFlow adds and removes these as it likes.
_UNMATCHED = ("root", "prefetch", "options", "cache_impl")
# It removes these where they do nothing, and may merge two in a row.
_REMOVABLE = ("take", "skip", "repeat", "shard", "map", "filter")

_CALLBACKS = OpPattern("(Eager)?PyFunc(Stateless)?")
# TensorFlow marks these as stateful, but they give the same whenever they run.
_REPEATABLE = OpPattern(
    r"ReadFile|Assert|StatefulPartitionedCall|If|While|Case|(?!Shuffle|Random).*Dataset(V\d)?"
)
_ELEMENTWISE = OpPattern(
    "Placeholder|Const|Identity|Cast|Add(V2)?|Sub|Mul|RealDiv|Floor(Div|Mod)?|Neg|Abs|Square|R?[Ss]qrt"
    "|Exp|Log(1p)?|Pow|Maximum|Minimum|Sin|Cos|Tanh|Sigmoid|Relu6?|Round|Ceil|Sign|(Not)?Equal"
    "|(Less|Greater)(Equal)?|Logical.*|SelectV2"
)
_FOR_ONE_EXAMPLE = OpPattern(".*(Decode(?!Raw|CSV)|Encode|File|Dataset|Random|Ragged).*|While|If")
# With these a function could do something else when it is traced for a batch.
_READS_OF_SHAPES = ("shape", "get_shape", "len", "ndim", "rank", "size")


def kind_of(stage: tf.data.Dataset) -> str:
    """Return the name of the method that makes such a stage, such as "map" for a parallel one."""
    return "from_generator" if private.generator_of(stage) else _kind(type(stage).__name__)


def _kind(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", _DECORATION.sub("", name)).lower()


def matched(model: Any, dataset: tf.data.Dataset) -> Iterator[tuple[Any, Any, list[Any]]]:
    """Yield each node of an iterator's model with its stage, and the roots of its inner datasets.

    A node whose stage is not certain is left out.
    """
    pending = [(model.nodes[model.output], dataset)]
    while pending:
        node, stage = pending.pop()
        inputs = [model.nodes[each] for each in node.inputs]
        if (kind := _kind(node.name)) in _UNMATCHED:
            pending += ((each, stage) for each in inputs)
            continue
        first, *rest = _FUSED.get(kind, (kind,))
        stage = _stage_for(first, stage)
        for each in rest:
            stage = _stage_for(each, private.inputs_of(stage)[0])
        sources = private.inputs_of(stage)
        own, inner = inputs[: len(sources)], inputs[len(sources) :]
        if not _is_merged(kind, model, own, sources):
            yield node, stage, inner
        if len(own) == len(sources):
            pending += zip(own, sources, strict=True)


def _stage_for(kind: str, stage: tf.data.Dataset) -> tf.data.Dataset:
    """Return this stage, or the first one before it that TensorFlow has kept."""
    while len(sources := private.inputs_of(stage)) == 1:
        own = _kind(type(stage).__name__)
        is_removed = own in _REMOVABLE and (own != kind or _is_identity(stage))
        if not (is_removed or own in _UNMATCHED or private.is_wrapper(stage)):
            break
        stage = sources[0]
    return stage


def _is_merged(kind: str, model: Any, inputs: list[Any], sources: list[Any]) -> bool:
    """True if a map or a filter has taken in the one before it."""
    kind = kind.removesuffix("_and_batch")
    if kind not in ("map", "filter") or not inputs:
        return False
    node = inputs[0]
    while _kind(node.name) in _UNMATCHED and node.inputs:
        node = model.nodes[node.inputs[0]]
    before = _kind(type(_stage_for(kind, sources[0])).__name__)
    stages_between = _kind(type(sources[0]).__name__) != kind
    return before == kind != _kind(node.name) and not stages_between


def _is_identity(stage: tf.data.Dataset) -> bool:
    for function in private.functions_of(stage):
        results = list(function.graph.outputs)
        for place, result in enumerate(results):
            while result.op.type in op_categories.IDENTITIES and not result.op.control_inputs:
                result = results[place] = result.op.inputs[result.value_index]  # noqa: PLW2901
        return [each.ref() for each in results] == [each.ref() for each in function.graph.inputs]
    return False


def work_of(stage: tf.data.Dataset) -> StageWork:
    """Say what a stage's functions do."""
    if generator := private.generator_of(stage):
        return StageWork("none" if is_pure(generator) else "unknown", calls_python=True)
    kind, functions = kind_of(stage), private.functions_of(stage)
    if kind in ("shuffle", "random", "directed_interleave"):
        return StageWork("order")
    nodes = []
    for definition in (each.graph.as_graph_def() for each in functions):
        nodes += [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    callbacks = [each.attr["token"].s.decode() for each in nodes if each.op in _CALLBACKS]
    types = {each.op for each in nodes if each.op not in _CALLBACKS}
    if any(private.is_stateful(each) and each not in _REPEATABLE for each in types):
        return StageWork("some", bool(callbacks))
    may_draw = not all(traces_alike(each.python_function) for each in functions)
    if callbacks:
        is_known = all(is_pure(private.callback_of(each)) for each in callbacks)
        return StageWork("none" if is_known else "unknown", calls_python=True, may_draw=may_draw)
    is_arithmetic = kind == "map" and not any(each in _FOR_ONE_EXAMPLE for each in types)
    is_elementwise = is_arithmetic and _is_elementwise(functions[0])
    return StageWork("none", False, is_arithmetic, is_elementwise, may_draw)


def _is_elementwise(function: private.StageFunction) -> bool:
    """True if each op works on one shape, or with a constant number, so a batch axis is safe."""
    graph = function.graph
    varying = {each.ref() for each in graph.inputs}
    for op in graph.get_operations():
        if op.type not in _ELEMENTWISE or not all(e.shape.is_fully_defined() for e in op.outputs):
            return False
        for each in op.inputs:
            if each.shape != (op.outputs[0].shape if each.ref() in varying else []):
                return False
        if any(each.ref() in varying for each in op.inputs):
            varying.add(op.outputs[0].ref())
    return (
        not graph.internal_captures
        and all(each.ref() in varying for each in graph.outputs)
        and is_pure(function.python_function, _READS_OF_SHAPES, may_branch=False)
    )
