"""Defines the records that a recording holds: traces, call sites and findings."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from graphlens.formatting import counted
from graphlens.ir.constants import TensorType
from graphlens.location import Source
from graphlens.source.patch import Patch
from graphlens.traces.arguments import DIFFERENCES, Argument, Arguments, Difference, signature
from graphlens.traces.events import Compile
from graphlens.traces.executed_code import ExecutedCode
from graphlens.traces.public import Finding, RelatedLine, Site, Trace
from graphlens.traces.usage import Usage

CAUSES = ("variable_creation", "new_function", "first", *DIFFERENCES, "context")
# No change to the user's code avoids these.
UNAVOIDABLE = ("variable_creation", "context")
# This many traces of one function are a finding.
RETRACING_FROM = 5

# Where the traced function came from, which decides the advice for it.
FunctionOrigin = Literal["function", "method", "dataset", "keras", "loaded", "library"]
# What a patch is meant to achieve.
PatchGoal = Literal["call_runs", "fewer_traces", "faster"]
SiteKey = tuple[str, str, int, int | None]
_Event = TypeVar("_Event")


class CallSite(NamedTuple):
    """Names a function, and the user's line that made it trace."""

    function: str
    source: Source
    # Traced by Keras or TensorFlow for its own purposes.
    is_helper: bool = False

    @property
    def key(self) -> SiteKey:
        """Return what identifies the site, without the text of its line."""
        return self.function, self.source.file, self.source.line, self.source.cell


class Culprit(NamedTuple):
    """Describes the value that an error is about."""

    # The Python variable, where TensorFlow knows it.
    name: str
    # For a loop's variable: as it enters a step and as it leaves.
    types: tuple[TensorType, ...]
    made_at: Source | None
    # For each variable of a `tf.while_loop`, whether it is this one.
    among: tuple[bool, ...] = ()


class Failure(NamedTuple):
    """Describes an error that was raised while tracing."""

    error_type: str
    gist: str
    message: str
    source: Source | None
    # The variables that a loop assigns and that the failing line, or a call of it, reads there.
    loop_state: tuple[tuple[str, Argument], ...] = ()
    loop_line: Source | None = None
    culprit: Culprit | None = None
    # The user's lines that led to `source`, innermost first.
    callers: tuple[Source, ...] = ()
    # Where a loaded function had no trace for a call: the call, and each signature that was saved.
    signatures: tuple[Arguments, ...] = ()

    def __str__(self) -> str:
        return f"{self.error_type}: {self.gist}" if self.gist else self.error_type


class FunctionRef(NamedTuple):
    """Tells a notebook whether a `tf.function` was defined again. It keeps nothing alive."""

    # The qualified name of the user's `def`; empty for a lambda or a library's function.
    name: str = ""
    # Whether a variable of the notebook held it, or the object whose method it is.
    has_a_name: bool = False
    is_gone: Callable[[], bool] = bool
    # Returns that variable's value, or None.
    holder: Callable[[], object] = type(None)


@dataclass(frozen=True)
class TraceRecord:
    """Holds all that is known about one trace."""

    function_id: int
    code: Hashable
    origin: FunctionOrigin
    # The execution count of the cell that was running, if one was.
    run: int | None
    # The library call that traced it, such as `model.predict`, and within that the Keras step.
    through: str
    step: str
    # Whether the site's line calls the function itself.
    is_direct: bool
    seconds: float
    cause: str
    # The call's types, and those that were traced, which `reduce_retracing` may have relaxed.
    arguments: Arguments
    traced: Arguments
    differences: tuple[Difference, ...]
    reduces_retracing: bool
    is_compiled: bool
    ran: ExecutedCode
    usage: Usage
    events: tuple[object, ...]
    failure: Failure | None
    # Its own graph, and that of the nearest earlier trace. Empty for none.
    graph_key: str
    nearest_key: str
    number: int = 0
    function: FunctionRef = field(default_factory=FunctionRef)
    # Whether another function's trace called it.
    is_nested: bool = False

    def events_of(self, kind: type[_Event]) -> list[_Event]:
        """Return the events of one class that were collected during this trace."""
        return [each for each in self.events if isinstance(each, kind)]

    @functools.cached_property
    def view(self) -> Trace:
        """Return the public form of this trace."""
        differences, error = tuple(map(str, self.differences)), self.failure and str(self.failure)
        text = signature(self.traced)
        return Trace(text, self.seconds, self.cause, differences, error or None, self.number)


class Reason(NamedTuple):
    """Counts the traces with one cause at one argument, and keeps the latest difference."""

    cause: str
    traces: int
    latest: Difference | str
    argument: str = ""

    def __str__(self) -> str:
        is_example = self.traces > 1 and self.cause in DIFFERENCES and self.cause != "object"
        return f"{self.latest}{', and the like' * is_example}"


def summed(reasons: Iterable[Reason]) -> list[Reason]:
    """Add up the reasons with the same cause and argument. Return the most frequent first."""
    sums: dict[Hashable, Reason] = {}
    for reason in reasons:
        key = reason.cause, reason.argument or reason.latest
        earlier = sums[key].traces if key in sums else 0
        sums[key] = reason._replace(traces=earlier + reason.traces)
    return sorted(sums.values(), key=lambda reason: -reason.traces)


@dataclass(frozen=True)
class SiteRecord:
    """Holds the counts, traces and events of one call site."""

    where: CallSite
    through: str
    traces: int
    failed: int
    seconds: float
    causes: Mapping[str, int]
    reasons: Sequence[Reason]
    history: Sequence[TraceRecord] = ()
    # The most traces in one run that a fix could reduce, the first included.
    worst_run: int = 0
    # How many traces the same call took before its code was changed, if that is known.
    earlier: int | None = None
    # None where XLA's compiles could not be counted.
    compiles: int | None = 0
    compile_seconds: float | None = 0.0
    # The first and the latest of them.
    compiled: Sequence[Compile] = ()
    # What rules collected at this site outside a trace.
    events: Sequence[Hashable] = ()
    # For a site read from reports: its traces as text, and after a merge each worker's count.
    reported: tuple[Trace, ...] = ()
    workers: Mapping[str, int] = field(default_factory=dict)
    # Why the site is out of date, if it is.
    note: str = ""

    @property
    def avoidable(self) -> int:
        """Return the number of traces that count against a trace budget."""
        unavoidable = sum(self.causes.get(cause, 0) for cause in UNAVOIDABLE)
        return 0 if self.where.is_helper else self.traces - unavoidable

    @functools.cached_property
    def view(self) -> Site:
        """Return the public form of this site."""
        history = self.reported or tuple(trace.view for trace in self.history)
        function, file, line, cell = self.where.key
        counts = self.traces, self.failed, self.seconds, dict(self.causes), dict(self.workers)
        own = function, file, line, cell, self.where.source.text, self.through
        return Site(*own, *counts, history, self.compiles, self.compile_seconds)


class Paragraph(NamedTuple):
    """Holds one paragraph of a fix."""

    kind: Literal["prose", "code", "forecast"]
    text: str

    def __str__(self) -> str:
        return textwrap.indent(self.text, "    ", bool) if self.kind == "code" else self.text


class SavedPatch(NamedTuple):
    """Holds a patch as a report stores it: the diff and its safety, without the source."""

    diff: str
    is_safe: bool
    why: str


@dataclass(frozen=True)
class FindingRecord:
    """Holds one problem at one line, with its fix."""

    kind: str
    source: Source
    # The call site that it is shown under.
    site: SiteKey | None
    message: str
    fix: Sequence[Paragraph]
    repeats: int | None = None
    # Whether the message only restates that site's counts and causes.
    restates_site: bool = False
    patch: Patch | SavedPatch | None = None
    related: tuple[Source, ...] = ()
    # The key of a graph and the path of the op in it that this is about.
    op: tuple[str, str] | None = None
    patch_goal: PatchGoal | None = None

    @property
    def heading(self) -> str:
        """Return the kind and the line, as text output names a finding."""
        return f"{self.kind} at {self.source}"

    @functools.cached_property
    def view(self) -> Finding:
        """Return the public form of this finding."""
        place, fix = self.source, "\n".join(map(str, self.fix))
        diff, is_safe = (self.patch.diff, self.patch.is_safe) if self.patch else (None, None)
        related = tuple(
            RelatedLine(each.file, each.line, each.text, each.cell) for each in self.related
        )
        own = self.kind, place.file, place.line, self.message, fix, place.cell, self.repeats
        return Finding(*own, diff, related, is_safe)


class Fix(NamedTuple):
    """Holds one paragraph of advice for each change, and the patch that makes all the changes."""

    advice: Sequence[str]
    patch: Patch | None = None
    # The traces before and after, if the recorded calls are enough to know them.
    forecast: tuple[int, int] | None = None

    @property
    def paragraphs(self) -> list[Paragraph]:
        """Return the advice, followed by the expected number of traces if it is known."""
        found = [Paragraph("prose", each) for each in self.advice]
        if self.forecast:
            before, after = self.forecast
            found.append(Paragraph("forecast", f"Expected: {counted(before, 'trace')} -> {after}"))
        return found
