"""Keeps the batches that a graph takes from an iterator, and hands them out again in a replay."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from graphlens.tf_internal import calls
from graphlens.tf_internal import graph_building as private

_ENDLESS = 2**62


class RecordingIterator:
    """Wraps the user's iterator and keeps what is read. It never reads ahead of its caller."""

    def __init__(self, source: tf.Tensor, specs: Sequence[tf.TensorSpec]) -> None:
        self._specs = specs
        taken: list[Sequence[tf.Tensor]] = []
        self._taken = taken

        def element(_index: tf.Tensor, iterator: tf.Tensor) -> Sequence[tf.Tensor]:
            parts: Sequence[tf.Tensor] = tf.raw_ops.IteratorGetNext(
                iterator=iterator, **_types(specs)
            )
            _, self._callback = calls.call_back_with_tensors(lambda *x: taken.append(x), parts)
            return parts

        self._dataset, self._function = _mapped(_ENDLESS, element, specs, [source])
        self.handle = _iterator_handle(self._dataset)

    def take(self) -> Batches:
        """Return what was read since the last time."""
        batches = Batches(list(self._taken), self._specs)
        self._taken.clear()
        return batches


class Batches:
    """Holds the elements that one call took from an iterator."""

    def __init__(self, elements: Sequence[Any], specs: Sequence[tf.TensorSpec]) -> None:
        self._elements, self._specs = elements, specs

    def iterator(self) -> tf.Tensor:
        """Return the handle of a new iterator over them, valid for as long as this object is."""
        return _iterator_handle(self._dataset[0])

    @functools.cached_property
    def _dataset(self) -> tuple[tf.data.Dataset, object]:
        elements, dtypes = self._elements, [each.dtype for each in self._specs]

        def element(index: tf.Tensor) -> Sequence[tf.Tensor]:
            op, self._callback = calls.call_back_with_tensors(
                lambda number: elements[int(number)], [index], dtypes
            )
            return list(op.outputs)

        return _mapped(len(elements), element, self._specs, [])


def _types(specs: Sequence[tf.TensorSpec]) -> dict[str, Any]:
    return {"output_types": [e.dtype for e in specs], "output_shapes": [e.shape for e in specs]}


def _mapped(
    count: int,
    element: Callable[..., Sequence[tf.Tensor]],
    specs: Sequence[tf.TensorSpec],
    handles: Sequence[tf.Tensor],
) -> tuple[tf.data.Dataset, object]:
    """Return `Dataset.range(count).map(element)`, built without a trace that could be recorded.

    The dataset works for as long as the second result is kept.
    """
    graph = private.new_graph("graphlens_element", "function", "body")
    with private.building(graph):
        dtypes = [tf.int64, *(each.dtype for each in handles)]
        graph.inputs = [tf.compat.v1.placeholder(dtype, ()) for dtype in dtypes]
        graph.outputs = list(element(*graph.inputs))
    function = private.body_entry(graph, {})
    variant = tf.raw_ops.MapDataset(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(count)),
        other_arguments=handles,
        f=function.name,
        # The end of the user's iterator then ends this one, and is no error.
        preserve_cardinality=False,
        **_types(specs),
    )
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return tf.data.experimental.from_variant(variant, tuple(specs)).with_options(options), function


def _iterator_handle(dataset: tf.data.Dataset) -> tf.Tensor:
    return tf.nest.flatten(iter(dataset), expand_composites=True)[0]
