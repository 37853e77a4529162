"""Collects the value of chosen ops, each time that they run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import InputError
from graphlens.program.constants import TensorType
from graphlens.program.model_file import Subject
from graphlens.program.walk import Visit
from graphlens.tf.replay import addresses, watching
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.original import Library
from graphlens.tf.replay.signature import Signature
from graphlens.tf.replay.watching import Watch
from graphlens.wording import counted

MOST_BYTES = 2**30
# What NumPy spends on an array beside its data.
_BYTES_FOR_A_ROW = 112


def tap(
    subject: Subject, ops: Iterable[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The values by path, and what the user should know about them."""
    __tracebackhide__ = True
    library = Library(subject, "tapped")
    visits = addresses.locate(subject.program, ops)
    arguments = Signature(library.live, subject.offer.name).flat_inputs(args, kwargs)
    taps = Taps(visits)
    notes = watching.run(library, taps.watches(), arguments)
    if empty := [visit.path for visit in visits if not array_ports(visit)]:
        others = f", like {counted(len(empty) - 1, 'other op')}," if len(empty) > 1 else ""
        notes.append(
            f"'{empty[0]}'{others} gives no array, but a TensorList, a handle or nothing, so "
            "each of its rows is None. Tap the op that gives it a value or reads one from it."
        )
    return taps.values(), notes


class Taps:
    """The rows of one run. Past the cap they are only counted, to say how many there were."""

    def __init__(self, visits: Sequence[Visit]) -> None:
        self._visits = {visit.path: visit for visit in visits}
        self._rows: dict[str, list[list[Any]]] = {path: [] for path in self._visits}
        self._bytes = dict.fromkeys(self._visits, 0)
        self._total = 0

    def watches(self) -> dict[Address, Watch]:
        by_body: dict[Address, list[Visit]] = {}
        for visit in self._visits.values():
            by_body.setdefault(addresses.address_of_call(visit.call), []).append(visit)
        return {address: self._watch(visits) for address, visits in by_body.items()}

    def _watch(self, visits: Sequence[Visit]) -> Watch:
        ports = [(visit.path, visit.node.tensorflow_name, array_ports(visit)) for visit in visits]

        def pick(outputs: Mapping[str, Sequence[tf.Tensor]]) -> list[tf.Tensor]:
            return [outputs[name][port] for _, name, kept in ports for port in kept]

        def receive(*arrays: Any) -> None:
            rest = iter(arrays)
            for path, _, kept in ports:
                self._keep(path, [next(rest) for _ in kept])

        return Watch(pick, receive)

    def _keep(self, path: str, values: list[Any]) -> None:
        size = sum(map(_size, values)) + _BYTES_FOR_A_ROW * max(len(values), 1)
        self._bytes[path] += size
        self._total += size
        if self._total <= MOST_BYTES:
            # TensorFlow lends its own memory, and may use it again.
            self._rows[path].append([_own(value) for value in values])
        elif self._rows:
            self._rows = {}

    def values(self) -> dict[str, Any]:
        """Empties this object as it goes, so that no row is held twice."""
        if self._total > MOST_BYTES:
            largest = max(self._bytes, key=self._bytes.__getitem__)
            raise InputError(
                f"The tapped values come to {_gibibytes(self._total)}, and the cap is "
                f"{_gibibytes(MOST_BYTES)}. '{largest}' alone gives "
                f"{_gibibytes(self._bytes[largest])}. Tap fewer ops at once, or pass a smaller "
                "batch or a shorter sequence."
            )
        return {path: _arranged(v, self._rows.pop(path)) for path, v in self._visits.items()}


def array_ports(visit: Visit) -> list[int]:
    return [port for port, held in enumerate(visit.node.outputs) if not held.is_handle]


def _own(value: Any) -> Any:
    return np.array(value, dtype=object if isinstance(value, bytes) else None)


def _size(value: Any) -> int:
    if isinstance(value, bytes):
        return len(value)
    return int(value.nbytes) + (sum(map(len, value.flat)) if value.dtype == object else 0)


def _gibibytes(count: int) -> str:
    return f"{count / 2**30:.3g} GiB"


def _arranged(visit: Visit, rows: list[list[Any]]) -> Any:
    """An op with several outputs gives a tuple, with one item for each."""
    kept = array_ports(visit)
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
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows
