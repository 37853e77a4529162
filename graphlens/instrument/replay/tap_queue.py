"""Takes reports out of a running loop in batches. A call into Python costs more than most steps."""

from __future__ import annotations

import collections
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from graphlens.ir.model import Program

_MOST_REPORTS_AT_ONCE = 4096
_MOST_BYTES_AT_ONCE = 1 << 24
_PLAIN_DTYPES = {
    *("bool", "string", "bfloat16", "complex64", "complex128", "resource", "variant"),
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def suits(program: Program) -> bool:
    """`tf.data` may run its functions with resources of their own, and a queue pads few dtypes."""
    nodes = [node for function in program.functions for node in function.nodes]
    kinds = {node.kind for node in nodes}
    dtypes = {held.dtype for node in nodes for held in node.outputs}
    return "loop" in kinds and "function" not in kinds and dtypes <= _PLAIN_DTYPES


class _Queue:
    """It is found by its name, so no body needs another input."""

    def __init__(self, tensors: Sequence[tf.Tensor]) -> None:
        self._dtypes = [each.dtype for each in tensors]
        self._settings = {
            "component_types": self._dtypes,
            "shapes": [each.shape for each in tensors],
            "shared_name": f"graphlens_{uuid.uuid4().hex}",
        }
        self._handle: tf.Tensor | None = None

    def put(self, tensors: Sequence[tf.Tensor]) -> tf.Operation:
        handle = tf.raw_ops.PaddingFIFOQueueV2(**self._settings)
        return tf.raw_ops.QueueEnqueueV2(handle=handle, components=tensors)

    def take(self, most: int) -> list[Any]:
        """An array for each component, with the rows that are there now."""
        if self._handle is None:
            self._handle = tf.raw_ops.PaddingFIFOQueueV2(**self._settings)
        count = min(most, int(tf.raw_ops.QueueSizeV2(handle=self._handle)))
        if not count:
            return []
        taken = tf.raw_ops.QueueDequeueManyV2(
            handle=self._handle, n=count, component_types=self._dtypes
        )
        return [each.numpy() for each in taken]

    def close(self) -> None:
        handle = tf.raw_ops.PaddingFIFOQueueV2(**self._settings)
        tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)


class _Values:
    """One body's tensors. One whose shape is open travels flat, with its shape and its rank."""

    def __init__(self, tensors: Sequence[tf.Tensor]) -> None:
        self._is_open = [not each.shape.is_fully_defined() for each in tensors]
        parts = []
        for tensor, is_open in zip(tensors, self._is_open, strict=True):
            if is_open:
                sizes = tf.shape(tensor, tf.int64), tf.rank(tensor), tf.size(tensor, tf.int64)
                parts += [tf.reshape(tensor, [-1]), *sizes]
            else:
                parts.append(tensor)
        self.queue = _Queue(parts)
        self.putting = self.queue.put(parts)
        self._waiting: collections.deque[tuple[Any, ...]] = collections.deque()
        self._rows_at_once = 1

    def next(self) -> tuple[Any, ...]:
        if not self._waiting:
            taken = self.queue.take(self._rows_at_once)
            row_size = sum(each.nbytes for each in taken) // len(taken[0])
            self._rows_at_once = min(_MOST_BYTES_AT_ONCE // (row_size + 1) + 1, 8 * len(taken[0]))
            self._waiting += zip(*self._columns(iter(taken)), strict=True)
        return self._waiting.popleft()

    def _columns(self, parts: Iterator[Any]) -> Iterator[Any]:
        for is_open in self._is_open:
            values = next(parts)
            if not is_open:
                yield values
                continue
            shapes, ranks, sizes = (next(parts).tolist() for _ in range(3))
            rows = zip(values, shapes, ranks, sizes, strict=True)
            yield [flat[:size].reshape(shape[:rank]) for flat, shape, rank, size in rows]


class TapQueue:
    """Keeps the reports of all bodies in the order in which they were made."""

    def __init__(self) -> None:
        self._order: _Queue | None = None
        self._readers: list[tuple[Callable[..., None], _Values | None]] = []

    def post(self, receive: Callable[..., None], tensors: Sequence[tf.Tensor]) -> tf.Operation:
        """An op of the default graph, each run of which later calls `receive` with arrays."""
        values = _Values(tensors) if tensors else None
        number = [tf.constant(len(self._readers))]
        self._readers.append((receive, values))
        self._order = self._order or _Queue(number)
        with tf.control_dependencies([values.putting] if values else []):
            return self._order.put(number)

    def deliver(self) -> bool:
        """Whether more may be waiting."""
        taken = self._order.take(_MOST_REPORTS_AT_ONCE) if self._order else []
        numbers = taken[0].tolist() if taken else []
        for receive, values in map(self._readers.__getitem__, numbers):
            receive(*values.next()) if values else receive()
        return len(numbers) == _MOST_REPORTS_AT_ONCE

    def close(self) -> None:
        for queue in (self._order, *(values and values.queue for _, values in self._readers)):
            if queue:
                queue.close()
