"""The fix for one function's retraces, as it is built up step by step.

Each step gives advice, drafts its edits, and makes the same change to the recorded calls. The
traces that the changed calls would need are the forecast.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from graphlens.findings.fixes import open_sizes
from graphlens.findings.fixes.workbench import Workbench
from graphlens.findings.retracing import forecast
from graphlens.findings.retracing.traced import Traced
from graphlens.location import Source
from graphlens.program.offers import StoredGraph
from graphlens.source.patch import NoPatch, Patch
from graphlens.traces.arguments import Argument, Arguments, KeyPath, argument_at, differences
from graphlens.traces.records import UNAVOIDABLE, TraceRecord


@dataclass
class Call:
    source: Source
    trace: TraceRecord
    # As they are after the steps so far.
    arguments: Arguments
    # Calls from other lines are not to be mended, but must not break.
    is_own: bool


class Plan:
    def __init__(self, name: str, calls: Sequence[Call], graphs: Mapping[str, StoredGraph]) -> None:
        traces = [each.trace for each in calls if each.trace.cause != "context"]
        making = {each.function_id for each in traces if each.cause == "variable_creation"}
        self.makes_variables = bool(making)
        # The trace that made the variables has ops for that, which no other has.
        alike = [
            each
            for each in traces
            if each.differences
            or each.cause == "variable_creation"
            or each.function_id not in making
        ]
        calls = [each for each in calls if each.trace.cause not in UNAVOIDABLE]
        self.name, self.calls = name, calls
        self.own = [each for each in calls if each.is_own]
        self.last = self.own[-1].trace
        self.bench = Workbench(alike, graphs)
        self.advice: list[str] = []
        self.reduces_retracing = self.last.reduces_retracing
        self.has_signature = False
        # The arguments whose sizes the body already reads with `tf.shape`.
        self.is_rewritten: set[str] = set()
        self._is_blocked = self._are_sizes_open = False
        self._later: list[Callable[[], object]] = []

    @functools.cached_property
    def traced(self) -> Traced:
        lines = {each.source: each.trace.is_direct for each in self.calls}
        return Traced(self.bench, self.last.ran.root, list(lines.items()))

    def step(self, advice: str, write: Callable[[], object] | None = None) -> None:
        """Without `write`, or if that cannot derive the code, the whole fix has none."""
        try:
            if write is None:
                raise NoPatch
            write()
        except NoPatch as why:
            self._is_blocked, advice = True, f"{advice} {why}".strip()
        self.advice.append(advice)

    def open_the_sizes(self, is_explained: bool = False) -> None:
        """Once sizes are left open, the code must read them as the graph runs."""
        if self._are_sizes_open:
            return
        self._are_sizes_open, bench = True, self.bench
        flow = open_sizes.read_at_run_time(bench, self.is_rewritten)
        is_explained |= flow.decides_what_is_built or bool(self.advice)
        if bench.builds_other_ops and (not is_explained or open_sizes.unstacks(bench)):
            raise NoPatch(
                "But the function builds other ops for each shape, so it cannot take an open size "
                "as it is. First replace tf.unstack or a Python loop over a size with tf.range; or "
                "pad to a few fixed sizes."
            )

    def later(self, write: Callable[[], object]) -> None:
        """For edits that copy or move text which later steps may change. The last runs first."""
        self._later.append(write)

    def patch(self) -> Patch | None:
        try:
            while self._later and not self._is_blocked:
                self._later.pop()()
            return None if self._is_blocked else self.bench.draft.patch()
        except NoPatch as why:
            self.advice[-1] = f"{self.advice[-1]} {why}".strip()
            return None

    def paths(self, cause: str) -> list[KeyPath]:
        """Where the calls still differ in this way, the most frequent first."""
        first = self.own[0].arguments
        found = [d for each in self.own[1:] for d in differences(first, each.arguments)]
        # A site's first trace differs from a call that came from elsewhere, or before recording.
        found += (d for d in self.own[0].trace.differences if argument_at(first, d.path) == d.after)
        return [
            p
            for p, _ in collections.Counter(d.path for d in found if d.cause == cause).most_common()
        ]

    def seen(self, path: KeyPath) -> list[Argument]:
        """In each call, and in the one that the first differs from."""
        earlier = [d.before for d in self.own[0].trace.differences if d.path == path and d.before]
        now = [found for each in self.calls if (found := argument_at(each.arguments, path))]
        return [
            *(
                e
                for e in earlier
                if len(self.own) == len(self.calls) and e.kind in {n.kind for n in now}
            ),
            *now,
        ]

    def apply(self, path: KeyPath, change: Callable[[Argument], Argument]) -> None:
        for call in self.calls:
            call.arguments = forecast.replaced(call.arguments, path, change)

    @property
    def needed(self) -> int:
        calls = [each.arguments for each in self.own]
        return 1 if self.has_signature else forecast.traces_needed(calls, self.reduces_retracing)
