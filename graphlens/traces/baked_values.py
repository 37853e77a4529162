"""The Python values that a function's graphs hold, and whether they have changed since."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from graphlens.location import Source

_MOST_VALUES = 4


class PlainRead(NamedTuple):
    # The expression as it is written, such as `self.rate`.
    text: str
    value: bool | int | float | str
    file: str
    line: int


class BakedValues:
    """The Python values that one function's traces read, and a way to read them again."""

    def __init__(
        self,
        read_again: Callable[[], Mapping[str, PlainRead] | None],
        locate: Callable[[str, int], Source],
    ) -> None:
        self._read_again = read_again
        self.locate = locate
        self._values: dict[str, list[PlainRead]] = {}
        self.is_known_to_live = False

    def add(self, reads: Mapping[str, PlainRead]) -> None:
        for key, read in reads.items():
            held = self._values.setdefault(key, [])
            if len(held) < _MOST_VALUES and not any(_same(read, each) for each in held):
                held.append(read)

    def changed(self) -> Iterator[tuple[PlainRead, PlainRead]]:
        for key, now in (self._read_again() or {}).items():
            old = next((each for each in self._values.get(key, ()) if not _same(each, now)), None)
            if old:
                yield old, now


def _same(one: PlainRead, other: PlainRead) -> bool:
    return one.value == other.value or (one.value != one.value and other.value != other.value)
