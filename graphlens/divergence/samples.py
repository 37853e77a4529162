"""Keeps each op's error, and a small sample of both sides' values for the picture."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlens.divergence import measures
from graphlens.divergence.outcome import OpError, Pairs
from graphlens.divergence.side import Precision
from graphlens.ir.probe import IterationIndex

# Returns, for each loop around the op, its step in each of these iterations.
_Steps = Callable[[Sequence[IterationIndex]], Sequence[Sequence[int]]]

_MOST_POINTS = 200
# In a loop these elements are followed from the start, and a few more from their first large error.
_FOLLOWED = 32
_MOST_FOLLOWED = 48


class Samples:
    """Collects the runs of one op. Of several outputs it keeps the worst."""

    def __init__(self) -> None:
        self.error = 0.0
        # The same, but a sum that is zero on paper is measured against its terms.
        self._fair_error = 0.0
        self._shape: tuple[int, ...] = ()
        self._places: Any = None
        self._rows: dict[IterationIndex, tuple[float, Any, Any]] = {}
        self._precision = Precision()

    def add(
        self,
        iteration: IterationIndex,
        arrays: tuple[Any, Any],
        error: float,
        precision: Precision,
        in_loop: bool,
        terms: float | None,
    ) -> None:
        """Note one output of one run. `terms` is the size of what cancelled in it, if any did."""
        wanted, got = arrays
        fair = error = error if wanted.shape == got.shape else 1.0
        if terms is not None and wanted.shape == got.shape and 0 < error < math.inf:
            fair = min(error, terms and measures.size_of(measures.distance(wanted, got)) / terms)
        self._fair_error = max(self._fair_error, fair)
        is_new_worst, self.error = error > 4 * self.error, max(self.error, error)
        is_kept = self._rows.get(iteration, (-1.0,))[0] < error
        if not is_kept or wanted.shape != got.shape or wanted.dtype.kind in "OSU" or not got.size:
            return
        if self._places is None or not in_loop:
            most = _FOLLOWED if in_loop else _MOST_POINTS
            self._rows.clear()
            self._shape = wanted.shape
            self._places = np.linspace(0, got.size - 1, min(most, got.size)).astype(int)
        is_partial = len(self._places) < got.size
        if is_partial and error and (not in_loop or is_new_worst):
            worst = measures.distance(wanted, got).argmax()
            if not in_loop or len(self._places) < _MOST_FOLLOWED:
                self._places = np.append(self._places, worst)
        self._precision = precision
        pair = (each.flat[np.minimum(self._places, got.size - 1)] for each in arrays)
        self._rows[iteration] = error, *pair  # type: ignore[assignment]

    def result(self, most: int, blamed: IterationIndex | None, steps: _Steps) -> OpError:
        """Return the error with at most `most` pairs. `blamed` is a run to keep and mark."""
        held, error = self._precision, self._fair_error if blamed is None else self.error
        limits = (held.low, held.high, held.step) if held.step else None
        if not self._rows:
            return OpError(error, Pairs((), ()))
        table = np.full((2, len(self._rows), len(self._places)), math.nan)
        for number, (_, *pair) in enumerate(self._rows.values()):
            values = (
                np.abs(pair) if pair[0].dtype.kind == "c" else [each.astype(float) for each in pair]
            )
            table[:, number, : len(pair[0])] = values
        apart = measures.distance(*table)
        if len(self._rows) == 1:
            kept = _thinned(apart.shape[1], most, int(apart[-1].argmax()))
            wanted, got = table[:, -1, kept].tolist()
            return OpError(error, Pairs(wanted, got, range=limits))
        mark = list(self._rows).index(blamed) if blamed in self._rows else None
        # The element that is furthest off when the op is blamed, or else in any run.
        column = int((apart.max(axis=0) if mark is None else apart[mark]).argmax())
        runs = _thinned(len(self._rows), most, int(apart[:, column].argmax()), mark or 0)
        place = min(self._places[column], math.prod(self._shape) - 1)
        element = tuple(map(int, np.unravel_index(place, self._shape)))
        wanted, got = table[:, runs, column].tolist()
        # The side may lack some steps. Under several loops the runs are only counted.
        loops = steps(list(self._rows))
        numbers = loops[0] if len(loops) == 1 else range(len(self._rows))
        runs, mark = [numbers[run] for run in runs], None if mark is None else numbers[mark]
        return OpError(error, Pairs(wanted, got, runs, element, limits, mark))


def _thinned(count: int, most: int, *kept: int) -> list[int]:
    return sorted({*np.linspace(0, count - 1, min(most, count)).astype(int).tolist(), *kept})
