"""What an explorer may ask of a graph that has real example inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from graphlens.program.walk import Visit


class Ran(NamedTuple):
    """What every run tells, whatever was asked."""

    # For each loop and each choice, how often each of its bodies ran, by role.
    counts: list[tuple[Visit, dict[str, int]]]
    # How the run differed from a plain call, in sentences.
    notes: list[str]


class NonFinite(NamedTuple):
    kind: Literal["NaN", "Inf"]
    visit: Visit
    port: int
    # How often the op had run before.
    row: int
    # Each loop around the op with the step that it was in, from 0, outermost first.
    steps: tuple[tuple[Visit, int], ...]


class Probe(Protocol):
    """Runs one graph on its example inputs, anew for each question."""

    def count(self) -> Ran: ...

    def rows(self, path: str, port: int) -> tuple[Ran, Visit, Sequence[Any]]:
        """One output of one op, with an array for each time that it ran."""

    def non_finite(self) -> tuple[Ran, list[NonFinite]]:
        """The first NaN or Inf. Then, where they differ, the first NaN and the first in a loop."""
