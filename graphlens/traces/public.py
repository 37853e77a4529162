"""Defines the results of `recording.sites` and `recording.findings`. See docs/reference.md."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Trace:
    """Describes one run of a function to build a graph. `seconds` leaves out nested traces."""

    signature: str
    seconds: float
    cause: str
    differences: tuple[str, ...] = ()
    error: str | None = None
    number: int = 0


@dataclass(frozen=True, slots=True)
class Site:
    """Describes the traces of one function from one line of the user's code."""

    function: str
    file: str
    line: int
    cell: int | None
    text: str
    through: str
    traces: int
    failed: int
    seconds: float
    causes: Mapping[str, int] = field(hash=False)
    # In merged reports, the traces of each worker.
    workers: Mapping[str, int] = field(hash=False, repr=False)
    history: tuple[Trace, ...] = field(repr=False)
    # None where XLA's compiles could not be counted.
    compiles: int | None = None
    compile_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class RelatedLine:
    """Points to another line that matters to a finding."""

    file: str
    line: int
    text: str
    cell: int | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """Describes a problem at a line. In `fix`, lines of code are indented by four spaces."""

    kind: str
    file: str
    line: int
    message: str
    fix: str
    cell: int | None = None
    repeats: int | None = None
    patch: str | None = None
    related: tuple[RelatedLine, ...] = ()
    # None without a patch.
    patch_is_safe: bool | None = None
