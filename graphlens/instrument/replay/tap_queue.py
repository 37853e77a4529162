"""Takes values out of a running loop in batches, because a Python call per step is too slow."""

from __future__ import annotations

import collections
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from graphlens.ir.model import Program

_MAX_REPORTS_AT_ONCE = 4096
_MAX_BYTES_AT_ONCE = 1 << 24
_PLAIN_DTYPES = {
    *("bool", "string", "bfloat16", "complex64", "complex128", "resource", "variant"),
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def can_use_queues(program: Program) -> bool:
    """True if the program has a loop, and its values can go through queues.

    `tf.data` may run its functions with resources of their own, and a padding queue supports only
    some dtypes.
    """
    nodes = [node for function in program.functions for node in function.nodes]
    kinds = {node.kind for node in nodes}
    dtypes = {held.dtype for node in nodes for held in node.outputs}
    return "loop" in kinds and "function" not in kinds and dtypes <= _PLAIN_DTYPES


class _Queue:
    """Wraps a TensorFlow queue. It is found by its name, so no body needs another input."""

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
        """Remove up to `most` rows that are waiting, and return an array for each component."""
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
    """Queues one body's tensors. One of unknown shape is sent flat, with its shape and rank."""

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
        self.enqueue_op = self.queue.put(parts)
        self.waiting: collections.deque[tuple[Any, ...]] = collections.deque()
        self._rows_at_once = 1

    def next(self) -> tuple[Any, ...]:
        if not self.waiting:
            self.fetch()
        return self.waiting.popleft()

    def fetch(self) -> bool:
        """Move rows from the queue to `waiting`, and return True if more may be left."""
        most = self._rows_at_once
        if not (taken := self.queue.take(most)):
            return False
        count = len(taken[0])
        fitting = _MAX_BYTES_AT_ONCE // (sum(each.nbytes for each in taken) // count + 1) + 1
        self._rows_at_once = min(fitting, 8 * count, _MAX_REPORTS_AT_ONCE)
        self.waiting += zip(*self._columns(iter(taken)), strict=True)
        return count == most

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
        self._first: tuple[Callable[..., None], _Values] | None = None
        self._due: list[int] = []

    def enqueue(
        self, receive: Callable[..., None], tensors: Sequence[tf.Tensor], is_first: bool
    ) -> tf.Operation:
        """Add an op to the default graph. Each run of it later calls `receive` with arrays.

        `is_first` says that all its runs come before any other report. They then need no place in
        the order, which halves what a step of a loop pays.
        """
        values = _Values(tensors) if tensors else None
        number = [tf.constant(len(self._readers))]
        self._readers.append((receive, values))
        if values and is_first:
            self._first = receive, values
            return values.enqueue_op
        self._order = self._order or _Queue(number)
        with tf.control_dependencies([values.enqueue_op] if values else []):
            return self._order.put(number)

    def deliver(self) -> bool:
        """Pass waiting reports to their receivers, and return True if more may be waiting."""
        taken = self._order.take(_MAX_REPORTS_AT_ONCE) if self._order else []
        self._due += taken[0].tolist() if taken else []
        # After the order is read, since a report there means that these are all in their queue.
        if self._first:
            receive_first, first = self._first
            has_more = first.fetch()
            while first.waiting:
                receive_first(*first.waiting.popleft())
            if has_more:
                return True
        numbers, self._due = self._due, []
        for receive, values in map(self._readers.__getitem__, numbers):
            receive(*values.next()) if values else receive()
        return len(numbers) >= _MAX_REPORTS_AT_ONCE

    def close(self) -> None:
        """Free the queues."""
        for queue in (self._order, *(values and values.queue for _, values in self._readers)):
            if queue:
                queue.close()
