"""Counts one call site's traces, in memory that does not grow with their number."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import replace

from graphlens.traces.records import CAUSES, UNAVOIDABLE, CallSite, Facts, Reason, Site, Trace

# Counts are always exact. A site keeps the details of this many first and as many latest traces.
KEPT_AT_EACH_END = 250

_MOST_REASONS = 12
_MOST_CODES = 1_000
_WORDS = {
    "first": "the first trace",
    "other_step": "the validation step, which shares its code with the train step",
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


def is_retrace(cause: str, facts: Facts) -> bool:
    """Keras relaxes its steps' shapes itself, so those traces stop of their own accord."""
    if cause == "shape" and facts.origin == "keras":
        return False
    return cause != "first" and cause not in UNAVOIDABLE


class Tally:
    def __init__(self, site: CallSite) -> None:
        self._site = site
        self.traces = 0
        self._failed = 0
        self._seconds = 0.0
        self._through = ""
        self._causes: collections.Counter[str] = collections.Counter()
        self._reasons: dict[tuple[str, str], Reason] = {}
        self._first: list[Trace] = []
        self._latest: collections.deque[Trace] = collections.deque(maxlen=KEPT_AT_EACH_END)
        # These three start afresh when a cell is run again.
        self._run: int | None = None
        self._functions: dict[Hashable, int] = {}
        self._in_run: collections.Counter[str] = collections.Counter()
        # The most traces in one run that a fix could bring down, the first included.
        self.worst_run = 0

    def add(self, trace: Trace, facts: Facts) -> Trace:
        """Returns the trace with its number and its final cause."""
        if facts.run != self._run:
            self._run, self._functions, self._in_run = facts.run, {}, collections.Counter()
        cause = trace.cause
        earlier = self._functions.get(facts.code, facts.function_id)
        if cause == "first" and earlier != facts.function_id:
            cause = "new_function"
        is_other_step = cause == "new_function" and not self._in_run[facts.step]
        if len(self._functions) < _MOST_CODES:
            self._functions.setdefault(facts.code, facts.function_id)
        self.traces += 1
        self._failed += trace.error is not None
        self._seconds += trace.seconds
        self._through = facts.through
        self._causes[cause] += 1
        # `fit` runs a train and a test step that share their code; each needs its one trace.
        if is_retrace(cause, facts) or (cause == "first" and not self._in_run[facts.step]):
            self._in_run[facts.step] += 1
            self.worst_run = max(self.worst_run, self._in_run[facts.step])
        self._add_reason("other_step" if is_other_step else cause, cause, trace, facts)
        trace = replace(trace, cause=cause, number=self.traces)
        (self._first if len(self._first) < KEPT_AT_EACH_END else self._latest).append(trace)
        return trace

    def _add_reason(self, about: str, cause: str, trace: Trace, facts: Facts) -> None:
        text = _NEW_FUNCTION[facts.origin] if about == "new_function" else _WORDS.get(about, "")
        path = facts.differences[0].path if facts.differences else about
        if (cause, path) not in self._reasons and len(self._reasons) >= _MOST_REASONS:
            path = ""
        earlier = self._reasons.get((cause, path))
        count = earlier.traces + 1 if earlier else 1
        self._reasons[cause, path] = Reason(cause, count, text or trace.differences[0])

    def site(self) -> Site:
        source = self._site.source
        return Site(
            function=self._site.function,
            file=source.file,
            line=source.line,
            cell=source.cell,
            text=source.text,
            through=self._through,
            traces=self.traces,
            failed=self._failed,
            seconds=self._seconds,
            causes={cause: self._causes[cause] for cause in CAUSES if self._causes[cause]},
            workers={},
            history=(*self._first, *self._latest),
            _reasons=tuple(sorted(self._reasons.values(), key=lambda reason: -reason.traces)),
            _is_helper=self._site.is_helper,
        )
