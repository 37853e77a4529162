"""Collects the value of chosen ops, each time that they run."""

from __future__ import annotations

import contextlib
import itertools
import operator
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.analysis.flops import size_in_bytes
from graphlens.analysis.run_counts import RunCounts
from graphlens.analysis.timeline import Timeline
from graphlens.errors import InputError
from graphlens.formatting import counted
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.example import ExampleInputs, Stopped, call_of
from graphlens.instrument.replay.instrumented_run import InstrumentedRun, Watch
from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.constants import TensorType
from graphlens.ir.model_file import ResolvedGraph
from graphlens.ir.probe import IterationIndex
from graphlens.ir.walk import OpInstance

MAX_BYTES = 2**30
# The memory that NumPy needs for an array, apart from its data.
_BYTES_FOR_A_ROW = 112
# Over the cap, a run goes on for this long and only counts, so that the error can give the size.
_SECONDS_OVER_THE_CAP = 0.5


class Tapped(dict[str, Any]):
    """Maps each op's path to its rows. `steps[path]` gives each row's step in each loop."""

    steps: dict[str, Any]
    # For gradients, what was differentiated.
    target = ""


class Rows:
    """Collects the arrays of one run, by path, row and port. Over the cap it only counts bytes."""

    def __init__(self, ports: Iterable[tuple[OpInstance, list[int]]]) -> None:
        self.ports = {instance.path: (instance, kept) for instance, kept in ports}
        self.arrays: dict[str, list[list[Any]]] = {path: [] for path in self.ports}
        self._bytes = dict.fromkeys(self.ports, 0)
        self._total = 0
        self._full_since: float | None = None

    def reserve(self, path: str, size: int) -> bool:
        """Count the bytes of one more row, and return True if it still fits under the cap."""
        size += _BYTES_FOR_A_ROW * (len(self.ports[path][1]) or 1)
        self._bytes[path] += size
        self._total += size
        if self._total > MAX_BYTES and self._full_since is None:
            self._full_since, self.arrays = time.monotonic(), {}
        return self._full_since is None

    def fill(
        self, runner: InstrumentedRun, example: ExampleInputs, is_over: Callable[[], bool] = bool
    ) -> list[str]:
        """Run the graph and return its notes. Raise an error if the rows do not fit."""
        runs = RunCounts(runner.library.program)
        _check_size(
            {
                path: (runs.of(instance.call) or 0)
                * sum(size_in_bytes(instance.node.outputs[port]) or 0 for port in kept)
                for path, (instance, kept) in self.ports.items()
            }
        )
        with contextlib.suppress(Stopped):
            notes = runner.run(example, lambda: is_over() or self._has_overrun())
            _check_size(self._bytes)
            return notes
        _check_size(self._bytes, "more than ")
        raise Stopped

    def _has_overrun(self) -> bool:
        since = self._full_since
        return since is not None and time.monotonic() - since > _SECONDS_OVER_THE_CAP

    def tapped(self, runner: InstrumentedRun) -> Tapped:
        """Move the rows into a `Tapped`. This object is emptied, so no row is held twice."""
        timeline, result = Timeline(runner.library.program), Tapped()
        result.steps = {}
        for path, (instance, kept) in self.ports.items():
            iterations = runner.counter.iterations(addresses.address_of_call(instance.call))
            columns = timeline.numbers(instance, iterations)
            result.steps[path] = (
                np.array(columns, np.int64).reshape(len(columns), len(iterations)).T
            )
            result[path] = _arranged(instance, kept, self.arrays.pop(path))
        return result


def tap(
    resolved: ResolvedGraph, ops: Iterable[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Tapped, list[str]]:
    """Run the graph once, and return the values by path, with warnings for the user."""
    __tracebackhide__ = True
    library = SourceLibrary(resolved, "tapped")
    instances = addresses.locate(resolved.program, ops)
    rows = Rows((instance, array_ports(instance)) for instance in instances)
    runner = InstrumentedRun(library, watches_for(rows))
    notes = rows.fill(runner, call_of(resolved, args, kwargs))
    if empty := [instance.path for instance in instances if not array_ports(instance)]:
        notes.append(
            f"{name_ops(empty)} gives no array, but a TensorList, a handle or nothing, so "
            "each of its rows is None. Tap the op that gives it a value or reads one from it."
        )
    return rows.tapped(runner), notes


def watches_for(rows: Rows) -> dict[Address, Watch]:
    """Return a `Watch` for each body that contains a tapped op."""
    by_body: dict[Address, list[tuple[OpInstance, list[int]]]] = {}
    for instance, kept in rows.ports.values():
        by_body.setdefault(addresses.address_of_call(instance.call), []).append((instance, kept))
    return {address: _watch(rows, ports) for address, ports in by_body.items()}


def _watch(rows: Rows, ports: Sequence[tuple[OpInstance, list[int]]]) -> Watch:
    named = [(instance.path, instance.node.tensorflow_name, kept) for instance, kept in ports]
    ends = itertools.pairwise(itertools.accumulate((len(kept) for _, kept in ports), initial=0))
    spans = [(instance.path, slice(*each)) for (instance, _), each in zip(ports, ends, strict=True)]
    # A loop's every step pays for these, and numbers need no function of ours.
    has_text = any(
        each.dtype == "string" for instance, _ in ports for each in instance.node.outputs
    )
    size, copy = (_size, _copy_array) if has_text else (operator.attrgetter("nbytes"), np.array)

    def pick(outputs: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        return [outputs[name][port] for _, name, kept in named for port in kept]

    def receive(_iteration: IterationIndex, *arrays: Any) -> None:
        for path, span in spans:
            values = arrays[span]
            if rows.reserve(path, sum(map(size, values))):
                # These arrays are TensorFlow's own memory, which it may use again.
                rows.arrays[path].append(list(map(copy, values)))

    return Watch(pick, receive)


def array_ports(instance: OpInstance) -> list[int]:
    """Return the op's outputs that hold arrays, and not handles."""
    return [port for port, held in enumerate(instance.node.outputs) if not held.is_handle]


def name_ops(paths: Sequence[str]) -> str:
    """Name the first op and count the others, in words that take a singular verb."""
    others = f", like {counted(len(paths) - 1, 'other op')}," if len(paths) > 1 else ""
    return f"'{paths[0]}'{others}"


def _check_size(sizes: Mapping[str, int], bound: str = "") -> None:
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The tapped values come to {bound}{_gibibytes(total)}, and the cap is "
            f"{_gibibytes(MAX_BYTES)}. '{largest}' alone gives {bound}"
            f"{_gibibytes(sizes[largest])}. Tap fewer ops at once, or pass a smaller "
            "batch or a shorter sequence."
        )


def _copy_array(value: Any) -> Any:
    return np.array(value, dtype=object if isinstance(value, bytes) else None)


def _size(value: Any) -> int:
    if isinstance(value, bytes):
        return len(value)
    size: int = value.nbytes
    return size + sum(map(len, value.flat)) if value.dtype.hasobject else size


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:.3g} GiB"


def _arranged(instance: OpInstance, kept: list[int], rows: list[list[Any]]) -> Any:
    """Stack an op's rows. An op with several outputs gives a tuple, with one item for each."""
    if not kept:
        return [None] * len(rows)
    outputs = [
        _stacked([row[kept.index(port)] for row in rows], held) if port in kept else None
        for port, held in enumerate(instance.node.outputs)
    ]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _stacked(rows: list[Any], held: TensorType) -> Any:
    if not rows:
        shape = [0, *(size or 0 for size in held.shape or ())]
        return np.empty(shape, tf.as_dtype(held.dtype).as_numpy_dtype)
    if len({row.shape for row in rows}) > 1:
        return rows
    # `np.array` is several times faster, but would keep each scalar string in an array of its own.
    return np.stack(rows) if rows[0].dtype.hasobject else np.array(rows)
