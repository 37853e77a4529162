"""Tracks how a trace's graph is used: its runs, and the Python values that it holds."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphlens.location import Source


@dataclass(frozen=True)
class CapturedObject:
    """Identifies a tensor, a variable or an array by a serial number."""

    serial: Hashable
    noun: str = field(compare=False)

    def __repr__(self) -> str:
        return self.noun


@dataclass(frozen=True)
class Text:
    """Stands for a string, which is compared by its hash and shown only if it is a literal."""

    hash: int
    shown: str = field(compare=False)

    def __repr__(self) -> str:
        return self.shown


Plain = bool | int | float | Text | CapturedObject

# A graph's values are checked at each of its first runs. After that, runs are left out so that the
# checks stay under this share of the time.
_ALWAYS_CHECKED = 32
_SHARE_OF_TIME = 0.001

_use_order = itertools.count()


class Setting(NamedTuple):
    """Describes the Keras object whose attribute Keras's own code read in a trace."""

    # Its name, if it is a layer.
    layer: str
    serial: Hashable
    # "train", "test" or "predict" if the graph is a step of Keras, and else "".
    step: str


class PlainRead(NamedTuple):
    """Describes a Python value that a trace read, and that its graph now holds."""

    # The expression as it is written, such as `self.rate`.
    text: str
    value: Plain
    source: Source
    # The class of the object that has it as an attribute, if one has.
    holder: str = ""
    # Whether the holder is a tuple or is frozen, so that only all of it can be replaced.
    is_fixed: bool = False
    # For a setting of Keras, `text` is the attribute and `source` is the line that changed it.
    setting: Setting | None = None


class CurrentValue(NamedTuple):
    """Holds the value that an expression has now."""

    value: Plain


class Usage:
    """Counts the runs of one graph, and notes the Python values that changed after its trace."""

    def __init__(
        self, held: Sequence[tuple[PlainRead, Callable[[], CurrentValue | None]]] = ()
    ) -> None:
        """Take each read with a function that repeats it and holds none of the user's objects."""
        self._held = held
        self.runs = 0
        # Orders a function's graphs by their last use.
        self.last_used = next(_use_order)
        # The values that had changed when the graph ran.
        self.stale: dict[PlainRead, CurrentValue] = {}
        # Whether each layer whose weights the trace listed was trainable, by its serial number.
        self.trainable: dict[Hashable, bool] = {}
        self.is_alive: Callable[[], object] = lambda: True
        # The cell in which it last survived a garbage collection; None outside a notebook.
        self.seen_alive_in: int | None = -1
        # The run at which `check` is next due, and the run and time of the last check.
        self.next_check = 1
        self._last_check = 0, 0.0

    def hold(self, read: PlainRead, again: Callable[[], CurrentValue | None]) -> None:
        """Add a value to those that are checked."""
        self._held = [*self._held, (read, again)]

    @property
    def reads(self) -> list[PlainRead]:
        """Return the Python values that the trace read."""
        return [read for read, _ in self._held]

    @property
    def is_last_run_checked(self) -> bool:
        """True if the values were checked at the graph's latest run, or if there are none."""
        return self._last_check[0] == self.runs or not self._held

    def check(self) -> bool:
        """Check the values at a run. Return True if there may be a new finding.

        That is always so at the second run, which is the first to skip the function's Python.
        """
        if not self._held:
            self.next_check = 2 * self.runs
            return self.runs == 2
        known, started, (runs, last) = len(self.stale), time.perf_counter(), self._last_check
        self.stale.update(self.changed())
        self.last_used, ended = next(_use_order), time.perf_counter()
        per_run = (started - last) / max(self.runs - runs, 1)
        skipped = int((ended - started) / _SHARE_OF_TIME / max(per_run, 1e-6)) + 1
        self.next_check = self.runs + (
            1 if self.runs < _ALWAYS_CHECKED else min(skipped, self.runs)
        )
        self._last_check = self.runs, ended
        return len(self.stale) > known or self.runs == 2

    def changed(self) -> Iterator[tuple[PlainRead, CurrentValue]]:
        """Yield each read whose value is different now, with the new value."""
        for read, again in self._held:
            now = again()
            is_nan = now and now.value != now.value and read.value != read.value
            if now and now.value != read.value and not is_nan:
                yield read, now
