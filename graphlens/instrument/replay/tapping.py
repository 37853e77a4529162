"""Collects the value of chosen ops, each time that they run."""

from __future__ import annotations

import contextlib
import itertools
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
from graphlens.ir.walk import Visit

MOST_BYTES = 2**30
# What NumPy spends on an array beside its data.
_BYTES_FOR_A_ROW = 112
# Past the cap a run goes on for so long, only counting, so that a short one tells its whole size.
_SECONDS_OVER_THE_CAP = 0.5


class Tapped(dict[str, Any]):
    """Rows by path. `steps[path]` has, for each row, the step of each loop around the op."""

    steps: dict[str, Any]
    # For gradients, what was differentiated.
    target = ""


class Rows:
    """The arrays of one run, by path, then row, then port. Past the cap they are only counted."""

    def __init__(self, ports: Iterable[tuple[Visit, list[int]]]) -> None:
        self.ports = {visit.path: (visit, kept) for visit, kept in ports}
        self.arrays: dict[str, list[list[Any]]] = {path: [] for path in self.ports}
        self._bytes = dict.fromkeys(self.ports, 0)
        self._total = 0
        self._full_since: float | None = None

    def admit(self, path: str, size: int) -> bool:
        size += _BYTES_FOR_A_ROW * max(len(self.ports[path][1]), 1)
        self._bytes[path] += size
        self._total += size
        if self._total > MOST_BYTES and self._full_since is None:
            self._full_since, self.arrays = time.monotonic(), {}
        return self._full_since is None

    def fill(
        self, watcher: InstrumentedRun, example: ExampleInputs, is_over: Callable[[], bool]
    ) -> list[str]:
        """Runs the graph, unless its shapes alone say that the rows will not fit."""
        runs = RunCounts(watcher.library.program)
        _check_size(
            {
                path: (runs.of(visit.call) or 0)
                * sum(size_in_bytes(visit.node.outputs[port]) or 0 for port in kept)
                for path, (visit, kept) in self.ports.items()
            }
        )
        with contextlib.suppress(Stopped):
            notes = watcher.run(example, lambda: is_over() or self._has_overrun())
            _check_size(self._bytes)
            return notes
        _check_size(self._bytes, "more than ")
        raise Stopped

    def _has_overrun(self) -> bool:
        since = self._full_since
        return since is not None and time.monotonic() - since > _SECONDS_OVER_THE_CAP

    def tapped(self, watcher: InstrumentedRun) -> Tapped:
        """Empties this object as it goes, so that no row is held twice."""
        timeline, result = Timeline(watcher.library.program), Tapped()
        result.steps = {}
        for path, (visit, kept) in self.ports.items():
            moments = watcher.clock.moments(addresses.address_of_call(visit.call))
            columns = timeline.numbers(visit, moments)
            result.steps[path] = np.array(columns, np.int64).reshape(len(columns), len(moments)).T
            result[path] = _arranged(visit, kept, self.arrays.pop(path))
        return result


def tap(
    subject: ResolvedGraph, ops: Iterable[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Tapped, list[str]]:
    """The values by path, and what the user should know about them."""
    __tracebackhide__ = True
    library = SourceLibrary(subject, "tapped")
    visits = addresses.locate(subject.program, ops)
    rows = Rows((visit, array_ports(visit)) for visit in visits)
    watcher = InstrumentedRun(library, watches_for(rows))
    notes = rows.fill(watcher, call_of(subject, args, kwargs), bool)
    if empty := [visit.path for visit in visits if not array_ports(visit)]:
        notes.append(
            f"{first_of(empty)} gives no array, but a TensorList, a handle or nothing, so "
            "each of its rows is None. Tap the op that gives it a value or reads one from it."
        )
    return rows.tapped(watcher), notes


def watches_for(rows: Rows) -> dict[Address, Watch]:
    by_body: dict[Address, list[tuple[Visit, list[int]]]] = {}
    for visit, kept in rows.ports.values():
        by_body.setdefault(addresses.address_of_call(visit.call), []).append((visit, kept))
    return {address: _watch(rows, ports) for address, ports in by_body.items()}


def _watch(rows: Rows, ports: Sequence[tuple[Visit, list[int]]]) -> Watch:
    named = [(visit.path, visit.node.tensorflow_name, kept) for visit, kept in ports]
    ends = itertools.pairwise(itertools.accumulate((len(kept) for _, kept in ports), initial=0))
    spans = [(visit.path, slice(*each)) for (visit, _), each in zip(ports, ends, strict=True)]

    def pick(outputs: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        return [outputs[name][port] for _, name, kept in named for port in kept]

    def receive(_moment: IterationIndex, *arrays: Any) -> None:
        for path, span in spans:
            values = arrays[span]
            if rows.admit(path, sum(map(_size, values))):
                # TensorFlow lends its own memory, and may use it again.
                rows.arrays[path].append(list(map(_own, values)))

    return Watch(pick, receive)


def array_ports(visit: Visit) -> list[int]:
    return [port for port, held in enumerate(visit.node.outputs) if not held.is_handle]


def first_of(paths: Sequence[str]) -> str:
    """The subject of a sentence in the singular."""
    others = f", like {counted(len(paths) - 1, 'other op')}," if len(paths) > 1 else ""
    return f"'{paths[0]}'{others}"


def _check_size(sizes: Mapping[str, int], bound: str = "") -> None:
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The tapped values come to {bound}{_gibibytes(total)}, and the cap is "
            f"{_gibibytes(MOST_BYTES)}. '{largest}' alone gives {bound}"
            f"{_gibibytes(sizes[largest])}. Tap fewer ops at once, or pass a smaller "
            "batch or a shorter sequence."
        )


def _own(value: Any) -> Any:
    return np.array(value, dtype=object if isinstance(value, bytes) else None)


def _size(value: Any) -> int:
    if isinstance(value, bytes):
        return len(value)
    size: int = value.nbytes
    return size + sum(map(len, value.flat)) if value.dtype.hasobject else size


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:.3g} GiB"


def _arranged(visit: Visit, kept: list[int], rows: list[list[Any]]) -> Any:
    """An op with several outputs gives a tuple, with one item for each."""
    if not kept:
        return [None] * len(rows)
    outputs = [
        _stacked([row[kept.index(port)] for row in rows], held) if port in kept else None
        for port, held in enumerate(visit.node.outputs)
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
