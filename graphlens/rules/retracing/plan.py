"""Builds the fix for one function's retraces, step by step.

Each step gives advice, drafts its edits, and makes the same change to the recorded calls. The
traces that the changed calls would need are the forecast.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from graphlens.autofix import dynamic_shapes
from graphlens.autofix.context import FixContext, refused
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.autofix.project import NodeRef
from graphlens.ir.graph_entry import StoredGraph
from graphlens.location import Source
from graphlens.rules.retracing import captures, forecast
from graphlens.rules.retracing.traced import TracedDefinition
from graphlens.source import cells
from graphlens.source.parsed_module import quoted
from graphlens.source.patch import NoPatch, Patch
from graphlens.traces.arguments import (
    Argument,
    Arguments,
    Key,
    KeyPath,
    argument_at,
    differences,
    leaves,
)
from graphlens.traces.executed_code import as_argument
from graphlens.traces.records import UNAVOIDABLE, TraceRecord

# Which sizes a trace leaves open: those that varied, all, or all and perhaps the rank.
_Open = Literal["varied", "sizes", "shapes"]
_WHY = "The function computes the same values from the same inputs, in fewer traces."


@dataclass
class RecordedCall:
    """Holds one call that made a trace."""

    source: Source
    trace: TraceRecord
    # As they are after the steps so far.
    arguments: Arguments
    # Calls from other lines are not what the fix is for, but must not break.
    is_own: bool


class FixPlan:
    """Collects the advice and the edits that stop one function's retraces."""

    def __init__(
        self, name: str, calls: Sequence[RecordedCall], graphs: Mapping[str, StoredGraph]
    ) -> None:
        first = next(each for each in calls if each.is_own)
        offered = (
            cells.offered.setdefault((first.source, first.trace.function_id), {})
            if first.source.cell
            else {}
        )
        # A cell that was pasted before the function's own has called it in the new way.
        calls = [
            e for e in calls if e.is_own or cells.typed(e.source.cell or 0).text not in offered
        ]
        traces = [each.trace for each in calls if each.trace.cause != "context"]
        making = {each.function_id for each in traces if each.cause == "variable_creation"}
        self.makes_variables = bool(making)
        # The trace that made the variables has ops for that, which no other has.
        comparable = [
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
        self.ctx = FixContext(comparable, graphs)
        self.ctx.project.offered = offered
        self.flow = TensorPromotion(self.ctx)
        self.advice: list[str] = []
        # Other lines that the advice names.
        self.related: list[Source] = []
        self.reduces_retracing = self.last.reduces_retracing
        self.has_signature = False
        # What the function took from around it and is now passed, as it is written.
        self.passed: set[str] = set()
        self._is_blocked = False
        self._open: _Open | None = None
        self._later: list[Callable[[], object]] = []

    @functools.cached_property
    def traced(self) -> TracedDefinition:
        """Return the function's definition and calls in the source."""
        lines = {each.source: each.trace.is_direct for each in self.calls}
        return TracedDefinition(self.ctx, self.last.ran.root, list(lines.items()))

    @functools.cached_property
    def has_fixed_types(self) -> bool:
        """True if the source shows that no call can pass a tensor of another dtype or rank."""
        try:
            traced, calls = self.traced, self.traced.all_calls()
        except NoPatch:
            return False
        # A function in a file of its own, or in another cell, can get new callers at any time.
        is_local = all(code.document.file == traced.code.document.file for code, _ in calls)
        is_fixed = self.ctx.is_fixed("dtype") and self.ctx.is_fixed("rank")
        has_nests = any(each.parts for _, each in self.last.arguments)
        return is_local and is_fixed and not (traced.added or has_nests)

    def step(self, advice: str, write: Callable[[], object] | None = None) -> None:
        """Add advice and draft its edits. Without `write`, the whole fix is in words only."""
        try:
            self._is_blocked |= write is None
            if write:
                write()
        except NoPatch as refusal:
            return self.refuse(advice, refusal.reason)
        return self.advice.append(advice)

    def refuse(self, advice: str, reason: str) -> None:
        """Add advice that has no patch, with the reason."""
        self.step(refused(advice, reason))

    def open_the_sizes(self, which: _Open = "varied") -> None:
        """Note that sizes are left open, so that the code must read them as the graph runs."""
        self._open = self._open if which == "varied" and self._open else which

    def later(self, write: Callable[[], object]) -> None:
        """Put off edits that move text which later steps may change. The last runs first."""
        self._later.append(write)

    def patch(self) -> Patch | None:
        """Finish the edits and return the patch, or add to the advice why there is none."""
        if self._is_blocked:
            return None
        draft = self.ctx.draft
        try:
            captures.check_unchanged(self.ctx, [each.trace for each in self.own], self.passed)
            self._read_open_sizes()
            self.flow.write(self.has_fixed_types)
            while self._later:
                self._later.pop()()
            sources = dict.fromkeys(each.source for each in self.calls)
            lines = [
                NodeRef(c := self.ctx.project.code(e), c.statement_at(e.line)) for e in sources
            ]
            draft.risks += itertools.islice(captures.risks(self.ctx, lines, self.passed), 1)
            return draft.patch(_WHY)
        except NoPatch as refusal:
            self.advice[-1] = refused(self.advice[-1], refusal.reason)
            return None

    def _read_open_sizes(self) -> None:
        ctx = self.ctx
        if self._open is None:
            return
        if self._open == "varied":
            dynamic_shapes.read_at_run_time(ctx, self.flow)
        else:
            dynamic_shapes.read_all_at_run_time(ctx, self.flow)
        if self._open == "shapes":
            self._check_rank()
        if dynamic_shapes.unstacks(ctx):
            ctx.draft.risks.append("tf.unstack raises once its size differs between calls.")
        is_explained = self.flow.decides_what_is_built or len(self.advice) > 1
        if ctx.builds_other_ops and (not is_explained or dynamic_shapes.unstacks(ctx)):
            raise NoPatch(
                "The function builds other ops for each shape, so it cannot take an open size as "
                "it is. First replace tf.unstack or a Python loop over a size with tf.range; or "
                "pad to a few fixed sizes."
            )

    def _check_rank(self) -> None:
        """Note a risk if a call of a second rank can come, and the code may need the rank.

        With `reduce_retracing`, TensorFlow traces such a call for an unknown rank.
        """
        tensors = [
            (path, leaf)
            for call in self.calls
            for path, leaf in leaves(call.arguments)
            if leaf.tensor
        ]
        # What the patch passes in place of an object is in no call of the source.
        recorded = {path for call in self.calls for path, _ in leaves(call.trace.arguments)}
        is_new = any(leaf.tensor and leaf.tensor.shape and p not in recorded for p, leaf in tensors)
        if not (is_new and self.traced.added) and self.ctx.is_fixed("rank in a run"):
            return
        use = next(dynamic_shapes.uses_of_the_rank(self.ctx), None)
        if use or any(leaf.label not in ("", "Variable") for _, leaf in tensors):
            self.ctx.draft.risks.append(
                "The source does not show that every call passes the same rank. After a call with "
                "another, TensorFlow would trace for an unknown rank, and "
                f"{quoted(use) if use else 'a ragged or sparse tensor'} may need to know it."
            )

    def paths(self, cause: str) -> list[KeyPath]:
        """Return the arguments that still differ for this cause, the most frequent first."""
        first = self.own[0].arguments
        found = [d for each in self.own[1:] for d in differences(first, each.arguments)]
        # A site's first trace differs from a call that came from elsewhere, or before recording.
        found += (d for d in self.own[0].trace.differences if argument_at(first, d.path) == d.after)
        return [
            p
            for p, _ in collections.Counter(d.path for d in found if d.cause == cause).most_common()
        ]

    def seen(self, path: KeyPath) -> list[Argument]:
        """Return an argument's type in each call, and in the call that the first differs from."""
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
        """Change an argument in all recorded calls, as the patch would."""
        for call in self.calls:
            call.arguments = forecast.replaced(call.arguments, path, change)

    def note_parameters(
        self, texts: dict[str, str], in_place_of: str = "", read_by: str = ""
    ) -> None:
        """Add the new parameters to the recorded calls: first, or in place of an old one.

        `read_by` names a passed function that read the values, if the traced one did not.
        """
        for call in self.calls:
            reader = call.trace.ran.passed[read_by] if read_by else call.trace.ran.root
            values = reader.values if reader else {}
            types = ((name, as_argument(values[text])) for name, text in texts.items())
            new = [
                (Key("parameter", name), self.traced.as_passed(name, each))
                for name, each in types
                if each
            ]
            names = [key.name for key, _ in call.arguments]
            at = names.index(in_place_of) if in_place_of else 0
            call.arguments = (*call.arguments[:at], *new, *call.arguments[at + bool(in_place_of) :])

    @property
    def needed(self) -> int:
        """Return how many traces the calls would need after the steps so far."""
        calls = [each.arguments for each in self.own]
        return 1 if self.has_signature else forecast.traces_needed(calls, self.reduces_retracing)
