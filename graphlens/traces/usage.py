"""How one trace's graph is used: its runs, and the Python values that it holds."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphlens.location import Source


@dataclass(frozen=True)
class Held:
    """A tensor, a variable or an array, which is told from others by a serial number."""

    serial: Hashable
    noun: str = field(compare=False)

    def __repr__(self) -> str:
        return self.noun


Plain = bool | int | float | str | Held

# A graph's values are checked at each of its first runs, and then as often as keeps the checks
# under this share of the time.
_ALWAYS_CHECKED = 32
_SHARE_OF_TIME = 0.005

_moments = itertools.count()


class PlainRead(NamedTuple):
    # The expression as it is written, such as `self.rate`.
    text: str
    value: Plain
    source: Source
    # The class of the object that has it as an attribute, if one has.
    holder: str = ""
    # Whether the holder is a tuple or is frozen, so that only all of it can be replaced.
    is_fixed: bool = False


class Now(NamedTuple):
    """What a name stands for now."""

    value: Plain


class Usage:
    def __init__(self, held: Sequence[tuple[PlainRead, Callable[[], Now | None]]] = ()) -> None:
        """Each read comes with a way to read it again, which holds none of the user's objects."""
        self._held = held
        self.runs = 0
        # Orders a function's graphs by their last use.
        self.last_used = next(_moments)
        # The values that had changed when the graph ran.
        self.stale: dict[PlainRead, Now] = {}
        self.is_last_run_checked = True
        self.is_alive: Callable[[], object] = lambda: True
        # The cell in which it last outlived a collection; None outside a notebook.
        self.seen_alive_in: int | None = -1
        self._next_check = 0.0

    @property
    def reads(self) -> list[PlainRead]:
        return [read for read, _ in self._held]

    def run(self) -> bool:
        """Whether this run may show something new, as the second does of Python that ran once."""
        self.runs += 1
        if not self._held:
            return self.runs == 2
        known = len(self.stale)
        self.last_used, started = next(_moments), time.perf_counter()
        self.is_last_run_checked = self.runs <= _ALWAYS_CHECKED or started > self._next_check
        if self.is_last_run_checked:
            self.stale.update(self.changed())
            self._next_check = started + (time.perf_counter() - started) / _SHARE_OF_TIME
        return len(self.stale) > known or self.runs == 2

    def changed(self) -> Iterator[tuple[PlainRead, Now]]:
        for read, again in self._held:
            now = again()
            is_nan = now and now.value != now.value and read.value != read.value
            if now and now.value != read.value and not is_nan:
                yield read, now
