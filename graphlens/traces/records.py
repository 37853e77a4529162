"""What a recording knows, as plain data: traces, call sites and findings."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphlens.location import Source
from graphlens.traces.arguments import DIFFERENCES, Argument, Arguments, Difference

CAUSES = ("variable_creation", "new_function", "first", *DIFFERENCES, "context")
# No change to the user's code avoids these.
UNAVOIDABLE = ("variable_creation", "context")

# How the traced function came to be, which decides the advice for it.
Origin = Literal["function", "method", "dataset", "keras", "loaded", "library"]


class CallSite(NamedTuple):
    function: str
    source: Source
    # Traced by Keras or TensorFlow for its own purposes.
    is_helper: bool = False


class Reads(NamedTuple):
    """The tensors and numbers that code takes from an object or from around itself."""

    values: Arguments = ()
    # Whether the code needs nothing else of it, so that these could be passed in its place.
    is_complete: bool = False


class Failure(NamedTuple):
    # The error's type and gist.
    summary: str
    message: str
    source: Source | None
    # The variables that a loop assigns and that the failing line, or a call of it, reads there.
    loop_state: tuple[tuple[str, Argument], ...] = ()
    loop_line: Source | None = None


@dataclass(frozen=True, slots=True)
class Facts:
    """What fixes are written from. A report does not store it."""

    function_id: int
    code: Hashable
    origin: Origin
    # The notebook's execution count, if there is one.
    run: int | None
    # The library call that traced it, such as `model.predict`, and within that the Keras step.
    through: str
    step: str
    arguments: Arguments
    differences: tuple[Difference, ...]
    is_positional: bool
    reduces_retracing: bool
    outside: Reads
    objects: Mapping[str, Reads]
    # The expression in which a parameter goes through plain Python, such as `math.sqrt(step)`.
    python_uses: Mapping[str, str]
    failure: Failure | None


@dataclass(frozen=True, slots=True)
class Trace:
    """One run of a function's Python to build a graph. `seconds` leaves out nested traces."""

    signature: str
    seconds: float
    cause: str
    differences: tuple[str, ...] = ()
    error: str | None = None
    number: int = 0
    _graph_key: str | None = field(default=None, repr=False, compare=False)
    # The graph of the nearest earlier trace.
    _nearest_key: str | None = field(default=None, repr=False, compare=False)
    _facts: Facts | None = field(default=None, repr=False, compare=False)


class Reason(NamedTuple):
    """Traces with one cause at one argument, and the latest of them in words."""

    cause: str
    traces: int
    text: str

    def __str__(self) -> str:
        is_example = self.traces > 1 and self.cause in DIFFERENCES and self.cause != "object"
        return f"{self.text}, and the like" if is_example else self.text


def summed(reasons: Iterable[Reason]) -> list[Reason]:
    """Adds up those with one cause at one argument, whatever the sizes were. The largest first."""
    sums: dict[tuple[str, str], Reason] = {}
    for reason in reasons:
        key = reason.cause, reason.text.partition(":")[0]
        earlier = sums[key].traces if key in sums else 0
        sums[key] = reason._replace(traces=earlier + reason.traces)
    return sorted(sums.values(), key=lambda reason: -reason.traces)


@dataclass(frozen=True, slots=True)
class Site:
    """One function, traced from one line of the user's code."""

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
    _reasons: tuple[Reason, ...] = field(repr=False)
    _is_helper: bool = field(repr=False)

    @property
    def _source(self) -> Source:
        return Source(self.file, self.line, self.text, self.cell)

    @property
    def _key(self) -> SiteKey:
        return self.function, self.file, self.line, self.cell

    @property
    def _avoidable(self) -> int:
        """What a trace budget counts."""
        if self._is_helper:
            return 0
        return self.traces - sum(self.causes.get(cause, 0) for cause in UNAVOIDABLE)


SiteKey = tuple[str, str, int, int | None]


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem at a line. In `fix`, lines of code are indented by four spaces."""

    kind: str
    file: str
    line: int
    message: str
    fix: str
    cell: int | None = None
    repeats: int | None = None
    # The call site that it is shown under.
    _site: SiteKey | None = field(default=None, repr=False, compare=False)
    # Whether the message only restates that site's counts and causes.
    _restates_site: bool = field(default=False, repr=False, compare=False)

    @property
    def _source(self) -> Source:
        return Source(self.file, self.line, cell=self.cell)


def finding_at(
    kind: str, source: Source, site: Site, message: str, fix: str, repeats: int | None = None
) -> Finding:
    return Finding(kind, source.file, source.line, message, fix, source.cell, repeats, site._key)
