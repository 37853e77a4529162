"""Counts one call site's traces, in memory that does not grow with their number."""

from __future__ import annotations

import collections
import copy
from collections.abc import Hashable, Iterable
from dataclasses import replace

from graphlens.traces.events import Compile
from graphlens.traces.records import CAUSES, UNAVOIDABLE, CallSite, Reason, SiteRecord, TraceRecord

# Counts are always exact. A site keeps the details of this many first and as many latest traces.
KEPT_AT_EACH_END = 250

_MOST_REASONS = 12
_MOST_CODES = 1_000
_WORDS = {
    "first": "the first trace",
    "variable_creation": "TensorFlow's second pass, after the first made variables",
    "context": "the same arguments under another replica, device or save context",
}
_NEW_FUNCTION = {
    "function": "a new tf.function object for the same code; each has its own cache",
    "method": "another instance; a decorated method has a cache for each",
    "dataset": "the dataset is built again, and its function traced with it",
    "keras": "a new or newly compiled model, with new step functions",
    "loaded": "the model is loaded again, with new functions",
    "library": "the library makes a new tf.function at each call",
}


def is_retrace(trace: TraceRecord) -> bool:
    """True if the user could have avoided this trace.

    Keras relaxes the shapes of its steps itself, so those traces stop without a fix.
    """
    if trace.cause == "shape" and trace.origin == "keras":
        return False
    return trace.cause != "first" and trace.cause not in UNAVOIDABLE


class CallSiteStats:
    """Counts the traces and events at one call site, and keeps its first and latest traces."""

    def __init__(self, site: CallSite, earlier: int | None = None) -> None:
        self.site, self.earlier, self.note = site, earlier, ""
        # The cells that were running at its traces.
        self.runs: set[int | None] = set()
        # Those cells, and the cells of the sites that this one replaced.
        self.cells: set[int | None] = set()
        # The function objects that traced here last, each with its avoidable traces.
        self.functions: dict[int, int] = {}
        self.traces = 0
        self.failed = 0
        self._seconds = 0.0
        self._through = ""
        self._causes: collections.Counter[str] = collections.Counter()
        self._reasons: dict[tuple[str, str], Reason] = {}
        self._first: list[TraceRecord] = []
        self._latest: collections.deque[TraceRecord] = collections.deque(maxlen=KEPT_AT_EACH_END)
        # These start again when a cell is run again with other functions.
        self._run: int | None = None
        self._by_code: dict[Hashable, int] = {}
        self._in_run: collections.Counter[str] = collections.Counter()
        # The most traces in one run that a fix could bring down, the first included.
        self.worst_run = 0
        self._compiles = 0
        self._compile_seconds = 0.0
        self._compiled: list[Compile] = []
        self._are_compiles_known = True
        self._events: dict[Hashable, None] = {}

    def add_event(self, event: Hashable, run: int | None) -> None:
        """Count an event from outside a trace. None stands for compiles that cannot be counted."""
        self.runs.add(run)
        self.cells.add(run)
        if event is None:
            self._are_compiles_known = False
        elif not isinstance(event, Compile):
            self._events.update({event: None} if len(self._events) < _MOST_REASONS else {})
        else:
            self._compiles += 1
            self._compile_seconds += event.seconds
            self._compiled.append(event)
            if len(self._compiled) > 2 * KEPT_AT_EACH_END:
                del self._compiled[KEPT_AT_EACH_END]

    def add(self, trace: TraceRecord) -> TraceRecord:
        """Count a trace, and return it with its number and its final cause."""
        if trace.run != self._run:
            if trace.function_id not in self.functions:
                self._by_code, self._in_run = {}, collections.Counter()
            self._run = trace.run
            self.runs.add(trace.run)
            self.cells.add(trace.run)
        is_avoidable = (trace.cause == "first" and not trace.failure) or is_retrace(trace)
        self.functions[trace.function_id] = self.functions.pop(trace.function_id, 0) + is_avoidable
        if len(self.functions) > _MOST_CODES:
            del self.functions[next(iter(self.functions))]
        cause = trace.cause
        # `fit` runs a train and a test step that share their code; each needs its one trace.
        code = trace.code, trace.step
        earlier = self._by_code.get(code, trace.function_id)
        if cause == "first" and earlier != trace.function_id:
            cause = "new_function"
        if len(self._by_code) < _MOST_CODES:
            self._by_code.setdefault(code, trace.function_id)
        self.traces += 1
        trace = replace(trace, cause=cause, number=self.traces)
        self.failed += trace.failure is not None
        self._seconds += trace.seconds
        self._through = trace.through
        self._causes[cause] += 1
        if is_retrace(trace) or (cause == "first" and not self._in_run[trace.step]):
            self._in_run[trace.step] += 1
            self.worst_run = max(self.worst_run, self._in_run[trace.step])
        self._add_reason(cause, trace)
        (self._first if len(self._first) < KEPT_AT_EACH_END else self._latest).append(trace)
        return trace

    @property
    def history(self) -> list[TraceRecord]:
        """Return the first and the latest traces, in order."""
        return [*self._first, *self._latest]

    @property
    def has_events(self) -> bool:
        """True if the site has compiles or other events."""
        return bool(self._compiles or self._events or not self._are_compiles_known)

    def copy(self) -> CallSiteStats:
        """Return a copy that can take other `cells`, `earlier` and `note`, and no more traces."""
        other = copy.copy(self)
        other.cells = set(self.cells)
        return other

    def add_all(self, traces: Iterable[TraceRecord]) -> None:
        """Count each of these traces."""
        for trace in traces:
            self.add(trace)

    def take_traces(self, other: CallSiteStats, with_failures: bool = True) -> None:
        """Add another site's traces, also those that it has only counted."""
        self.runs |= other.runs
        self.cells |= other.cells
        self.add_all(each for each in other._first if with_failures or not each.failure)
        history = other.history
        if (unkept := other.traces - len(history)) and (with_failures or not other.failed):
            self.traces += unkept
            self.failed += other.failed - sum(each.failure is not None for each in history)
            self._seconds += other._seconds - sum(each.seconds for each in history)
            causes = other._causes - collections.Counter(each.cause for each in history)
            self._causes += causes
            for key, reason in list(self._reasons.items()):
                count = causes.pop(reason.cause, 0)
                self._reasons[key] = reason._replace(traces=reason.traces + count)
        self.add_all(each for each in other._latest if with_failures or not each.failure)

    def take_events(self, other: CallSiteStats) -> None:
        """Add another site's compiles and other events."""
        self._compiles += other._compiles
        self._compile_seconds += other._compile_seconds
        self._compiled += other._compiled
        del self._compiled[KEPT_AT_EACH_END:-KEPT_AT_EACH_END]
        self._are_compiles_known &= other._are_compiles_known
        self._events |= other._events

    def _add_reason(self, about: str, trace: TraceRecord) -> None:
        words = _NEW_FUNCTION[trace.origin] if about == "new_function" else _WORDS.get(about, "")
        argument = "" if words else str(trace.differences[0].path)
        key = about, argument
        if key not in self._reasons and len(self._reasons) >= _MOST_REASONS:
            key = about, ""
        count = self._reasons[key].traces + 1 if key in self._reasons else 1
        self._reasons[key] = Reason(trace.cause, count, words or trace.differences[0], key[1])

    def record(self) -> SiteRecord:
        """Return the counts so far as a `SiteRecord`."""
        causes = {cause: self._causes[cause] for cause in CAUSES if self._causes[cause]}
        reasons = sorted(self._reasons.values(), key=lambda reason: -reason.traces)
        counts = self.traces, self.failed, self._seconds, causes, reasons
        history = (*self._first, *self._latest)
        is_known = self._are_compiles_known
        return SiteRecord(
            self.site,
            self._through,
            *counts,
            history,
            self.worst_run,
            self.earlier,
            compiles=self._compiles if is_known else None,
            compile_seconds=self._compile_seconds if is_known else None,
            compiled=tuple(self._compiled),
            events=tuple(self._events),
            note=self.note,
        )
