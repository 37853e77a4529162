"""`stale_value`: a Python value has changed since the trace, which holds the old one."""

from __future__ import annotations

import gc
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphlens.analysis.sites import Finding, Site, finding_at
from graphlens.analysis.wording import code
from graphlens.model import Source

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


def check(baked: Sequence[tuple[Site, BakedValues]]) -> Iterator[Finding]:
    suspects = [(site, values) for site, values in baked if any(values.changed())]
    if not all(values.is_known_to_live for _, values in suspects):
        # A function that is only waiting for the collector will never be called again.
        gc.collect()
    for site, values in suspects:
        values.is_known_to_live = True
        for old, now in values.changed():
            message = (
                f"`{old.text}` was {reprlib.repr(old.value)} when "
                f"`{site.function}` was traced, and "
                f"is now {reprlib.repr(now.value)}. The graph still uses the old value: changing a "
                "Python value causes no new trace."
            )
            source = values.locate(old.file, old.line)
            yield finding_at("stale_value", source, site, message, _fix(site, old, now))


def _fix(site: Site, old: PlainRead, now: PlainRead) -> str:
    if isinstance(old.value, str) or isinstance(now.value, str):
        return (
            f"Pass `{old.text}` to `{site.function}` as an argument, so each value gets its trace."
        )
    first = float(old.value) if isinstance(now.value, float) else old.value
    dtype = " Give it the dtype of the tensors that it meets." if type(first) is int else ""
    return (
        "Keep it in a variable, which the graph reads at each "
        f"call, and change it with assign.{dtype}"
        + code(
            f"{old.text} = tf.Variable({first!r}, trainable=False)",
            f"{old.text}.assign({now.value!r})",
        )
    )
