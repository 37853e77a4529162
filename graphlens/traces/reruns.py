"""Decides which of a notebook's call sites remain after a cell has run.

A site stays until its cause is gone. TensorFlow keeps its traces when a cell runs again, so a run
that traces little proves nothing: it may have used all the old graphs.
"""

from __future__ import annotations

import difflib
import gc
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphlens.source import cells
from graphlens.traces.arguments import Argument, argument_at
from graphlens.traces.records import RETRACING_FROM, CallSite, TraceRecord
from graphlens.traces.site_stats import CallSiteStats, is_retrace

_MOST_RETIRED = 200
# A cell counts as an edited copy of another if it has this share of the other's words.
_SHARE_OF_A_COPY = 0.7
_MOST_WORDS_COMPARED = 2_000


class Sites(NamedTuple):
    """Holds the counts of the current call sites, and of those that were fixed or replaced."""

    current: Mapping[CallSite, CallSiteStats]
    # Those that were fixed or replaced, oldest first. Their graphs may still be in use.
    retired: Sequence[CallSiteStats] = ()


class CellRun:
    """Holds one run of a cell, and the sites as they were before it."""

    def __init__(self, before: Sites, number: int | None, earlier: int | None) -> None:
        """Start a run. `earlier` is the execution count of the cell's last run, if known."""
        self.before, self.number, self.earlier = before, number, earlier
        self.has_ended = self.has_failed = False
        sites = (*before.current.values(), *before.retired)
        self._runs_before = {id(t.usage): t.usage.runs for each in sites for t in each.history}
        self._copies: dict[int | None, bool] = {}
        self._has_collected = False

    @property
    def is_complete(self) -> bool:
        """True if the cell ran to its end without an error."""
        return self.has_ended and not self.has_failed

    def sites(self, fresh: Mapping[CallSite, CallSiteStats]) -> Sites:
        """Combine the earlier sites with those that this run has traced so far."""
        return _Update(self, fresh).result()

    def calls(self, trace: TraceRecord) -> int:
        """Return how often this run called the trace's graph."""
        return trace.usage.runs - self._runs_before.get(id(trace.usage), 0)

    def resembles(self, cell: int | None) -> bool:
        """True if the running cell is that cell's code, with small changes."""
        if cell not in self._copies:
            old, new = (_words(each) for each in (cell, self.number))
            blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
            self._copies[cell] = sum(each.size for each in blocks) > _SHARE_OF_A_COPY * len(old)
        return self._copies[cell]

    def collect_garbage(self) -> None:
        """Free unreachable functions, at most once, after the cell has ended."""
        if self.has_ended and not self._has_collected:
            self._has_collected = True
            gc.collect()


class _Update:
    def __init__(self, run: CellRun, fresh: Mapping[CallSite, CallSiteStats]) -> None:
        self._run, self._fresh = run, fresh
        self._current = dict(fresh)
        self._retired: list[CallSiteStats] = []
        self._by_name: dict[str, list[CallSiteStats]] = {}
        for stats in fresh.values():
            self._by_name.setdefault(name_of(stats), []).append(stats)
        # The fresh sites that stand for an old one of the same cell, or at the same line.
        self._matched: set[CallSite] = set()

    def result(self) -> Sites:
        run, olds = self._run, list(self._run.before.current.values())
        for old in run.before.retired:
            # The fix was undone, and TensorFlow still has the old graphs.
            is_back = len(self._reused(old)) >= RETRACING_FROM and self._is_rerun(old)
            (olds if is_back else self._retired).append(old)
        successors = self._successors(olds)
        for old in olds:
            new = successors.get(old.site)
            if self._is_rerun(old):
                self._after_rerun(old, new)
            else:
                self._after_other_cell(old, new)
        self._recall_retired()
        return Sites(self._current, self._retired[-_MOST_RETIRED:])

    def _is_rerun(self, old: CallSiteStats) -> bool:
        cell = cells.identity(self._run.earlier)
        return cell is not None and (
            cells.identity(old.site.source.cell) == cell
            or {*map(cells.identity, old.runs)} == {cell}
        )

    def _successors(self, olds: Sequence[CallSiteStats]) -> dict[CallSite, CallSiteStats]:
        """Pair old and fresh sites: at the same place, with the same line, or by name alone."""
        tests: list[Callable[[CallSiteStats, CallSiteStats], bool]] = [
            lambda old, new: _is_same_place(old.site, new.site),
            lambda old, new: self._is_rerun(old) and old.site.source.text == new.site.source.text,
            lambda old, new: self._is_rerun(old) and self._moved(old, is_exact=True) is None,
            lambda old, new: self._is_rerun(old) and _is_gone(old),
        ]
        found: dict[CallSite, CallSiteStats] = {}
        for test in tests:
            for old in olds:
                for new in self._by_name.get(name_of(old), ()):
                    if old.site not in found and new.site not in self._matched and test(old, new):
                        found[old.site] = new
                        self._matched.add(new.site)
        return found

    def _reused(self, old: CallSiteStats) -> list[TraceRecord]:
        return [each for each in old.history if self._run.calls(each)]

    # The same cell has run again

    def _after_rerun(self, old: CallSiteStats, new: CallSiteStats | None) -> None:
        run, reused = self._run, self._reused(old)
        if new and not (reused or _share_a_function(old, new)):
            self._replace(old, new)
            return
        site = new.site if new else self._moved(old, is_exact=not reused)
        if site is None and not run.is_complete:
            # A cell with a typo in that line has not shown that the call is gone.
            site = old.site
        if site is None or not (new or reused or self._may_be_in_use(old)):
            self._retired.append(old)
            return
        used = [*reused, *(new.history if new else ())]
        is_fixed = self._needs_fewer(old, used)
        # A failed trace is not cached, so it fails again for as long as its cause is there.
        keeps_failures = not (new or run.is_complete)
        kept = CallSiteStats(site, old.traces if is_fixed else old.earlier)
        if is_fixed:
            kept.add_all(reused)
            self._retired.append(old)
        else:
            kept.take_traces(old, keeps_failures)
        if not (is_fixed or self._has_other_arguments(old)):
            kept.take_events(old)
        if new:
            kept.take_traces(new)
            kept.take_events(new)
        # A cell that only defines the function around the call again is not one that runs it.
        callers = {each for each in old.runs if _is_current(each)}
        kept.runs = callers if callers and not (new or reused) else callers | {run.number}
        kept.cells |= old.cells | {run.number}
        if kept.traces or kept.has_events:
            self._current[site] = kept

    def _may_be_in_use(self, old: CallSiteStats) -> bool:
        """True if a site may still be used, although the cell was not seen to run its graphs.

        The runs of a nested function are not seen.
        """
        run = self._run
        if _is_gone(old):
            return False
        if not run.is_complete:
            return True
        if old.site.source.cell != run.earlier:
            return run.resembles(run.earlier)
        is_taken = any(site.source.text == old.site.source.text for site in self._fresh)
        return not is_taken or all(each.function.has_a_name for each in old.history)

    def _has_other_arguments(self, old: CallSiteStats) -> bool:
        """True if the call's arguments were edited.

        XLA's cache cannot be read, so only an edit shows that the call's compiles are out of date.
        """
        arguments = old.site.source.text.partition("  #")[0].partition("(")[2].rstrip(")")
        text = "".join(cells.typed(self._run.number or 0).text.split())
        is_here = old.site.source.cell == self._run.earlier
        return is_here and self._run.is_complete and "".join(arguments.split()) not in text

    def _moved(self, old: CallSiteStats, is_exact: bool) -> CallSite | None:
        """Return the site at its line in the cell's new text, or None if that line is gone."""
        cell, running = old.site.source.cell, self._run.number or 0
        if cell is None or _is_current(cell):
            return old.site
        # The line may be in a function whose own cell was edited before this one ran.
        runs = (n for n in range(running, cell, -1) if cells.identity(n) == cells.identity(cell))
        found = (_site_in(n, old.site, is_exact) for n in (next(runs, running), running))
        return next(filter(None, found), None)

    # Another cell has run

    def _after_other_cell(self, old: CallSiteStats, same_place: CallSiteStats | None) -> None:
        keeps_failures = True
        for new in self._by_name.get(name_of(old), ()):
            if self._is_fixed_by(old, new):
                self._replace(old, new)
                return
            if old.failed and self._is_failure_fixed_by(old, new):
                keeps_failures = False
                self._inherit(new, old)
        if keeps_failures and not same_place:
            self._current.setdefault(old.site, old)
            return
        site = (same_place or old).site
        kept = CallSiteStats(site, old.earlier)
        kept.take_traces(old, keeps_failures)
        kept.take_events(old)
        if same_place:
            kept.take_traces(self._current[site])
            kept.take_events(self._current[site])
        if kept.traces or kept.has_events:
            self._current[site] = kept

    def _is_fixed_by(self, old: CallSiteStats, new: CallSiteStats) -> bool:
        if not (old.history and new.history):
            return False
        is_copy = any(map(self._run.resembles, old.runs))
        if _share_a_function(old, new):
            is_loop = sum(map(self._run.calls, new.history)) > new.traces
            is_meant = is_copy or (is_loop and _takes_any_value(old, new.history))
            return is_meant and self._needs_fewer(old, [*self._reused(old), *new.history])
        names = old.history[-1].function.name, new.history[-1].function.name
        if not (is_copy or (names[0] and names[0] == names[1])) or self._reused(old):
            return False
        if not (_is_gone(old) or old.site.is_helper or old.history[-1].function.has_a_name):
            self._run.collect_garbage()
        is_still_slow = new.worst_run >= RETRACING_FROM
        return _is_gone(old) and (
            old.worst_run < RETRACING_FROM or is_still_slow or self._needs_fewer(old, new.history)
        )

    def _is_failure_fixed_by(self, old: CallSiteStats, new: CallSiteStats) -> bool:
        if new.failed or not new.history:
            return False
        is_same_call = old.site.source.text == new.site.source.text
        if not _share_a_function(old, new):
            # The traceback of the failure keeps a replaced model alive.
            return is_same_call and not old.history[-1].function.has_a_name
        failed = {each.arguments for each in old.history if each.failure}
        return is_same_call or any(e.cause == "first" or e.arguments in failed for e in new.history)

    # Both

    def _needs_fewer(self, old: CallSiteStats, used: Sequence[TraceRecord]) -> bool:
        """True if these traces do the work of the old ones, and not just a part of it."""
        if not 0 < len(used) < min(old.worst_run, RETRACING_FROM) or any(e.failure for e in used):
            return False
        if _takes_any_value(old, used):
            return True
        if used[0].is_nested or used[0].origin not in ("function", "method"):
            # Its runs are not seen. Only a new function must have traced all that it needs.
            return self._run.is_complete and used[0].function_id not in old.functions
        return self._run.is_complete and sum(map(self._run.calls, used)) > len(used)

    def _replace(self, old: CallSiteStats, new: CallSiteStats) -> None:
        self._retired.append(old)
        self._inherit(new, old)
        if new.traces >= old.traces or self._needs_fewer(old, new.history):
            successor = self._current[new.site]
            successor.earlier = max(successor.earlier or 0, old.traces)

    def _inherit(self, new: CallSiteStats, old: CallSiteStats) -> None:
        """Make the explorers that showed the old site show the new one."""
        if self._current[new.site] is new:
            self._current[new.site] = new.copy()
        self._current[new.site].cells |= old.cells

    def _recall_retired(self) -> None:
        """Link a new site to the one that was retired when its function was defined again."""
        for old in reversed(self._run.before.retired):
            cell = cells.identity(old.site.source.cell)
            for new in self._by_name.get(name_of(old), ()) if cell else ():
                is_same_cell = cell == cells.identity(new.site.source.cell)
                if is_same_cell and new.site not in self._matched:
                    self._matched.add(new.site)
                    if self._needs_fewer(old, new.history):
                        self._inherit(new, old)
                        self._current[new.site].earlier = old.traces


def name_of(stats: CallSiteStats) -> str:
    """Return the function's name, without the underscore that a fix may put before it."""
    return stats.site.function.strip("_")


def _site_in(cell: int, site: CallSite, is_exact: bool) -> CallSite | None:
    """Return the site at the same line, or the most similar one, in another run of a cell."""
    source = site.source
    was = "".join(cells.typed(source.cell or 0).lines[source.line - 1 : source.line]).strip()
    lines = [each.strip() for each in cells.typed(cell).lines]
    close = [was] if is_exact else difflib.get_close_matches(was, lines, 1, 0.3)
    places = [index + 1 for index, each in enumerate(lines) if each in close]
    if not places:
        return None
    line = min(places, key=lambda each: abs(each - source.line))
    text = source.text if close == [was] else close[0]
    moved = replace(source, line=line, text=text, cell=cell, offset=line - source.file_line)
    return site._replace(source=moved)


def _is_same_place(old: CallSite, new: CallSite) -> bool:
    """True if both are at one line. A site that moved with its cell still has the old file name."""
    source = old.source
    is_same_line = (source.cell, source.line) == (new.source.cell, new.source.line)
    return old == new or (source.cell is not None and is_same_line and old.function == new.function)


def _words(cell: int | None) -> list[str]:
    return re.findall(r"\w+", cells.typed(cell or 0).text)[:_MOST_WORDS_COMPARED]


def _is_current(cell: int | None) -> bool:
    return cell is None or cells.is_current(cell)


def _share_a_function(old: CallSiteStats, new: CallSiteStats) -> bool:
    """True if both sites traced one function, or if the new site has only compiles."""
    return not new.traces or not old.functions.keys().isdisjoint(new.functions)


def _is_gone(old: CallSiteStats) -> bool:
    """True if the site's function has been defined again, or was made for one call only."""
    last = old.history[-1] if old.history else None
    return bool(last and (last.cause == "new_function" or last.function.is_gone()))


def _takes_any_value(old: CallSiteStats, traces: Iterable[TraceRecord]) -> bool:
    """True if each argument that made the old site retrace is gone, or now fits all its values."""
    causes = {
        (each.differences[0].path, each.cause)
        for each in old.history
        if is_retrace(each) and each.differences
    }
    return bool(causes) and all(
        _is_general(argument_at(trace.traced, path), cause)
        for trace in traces
        for path, cause in causes
    )


def _is_general(argument: Argument | None, cause: str) -> bool:
    if argument is None or argument.tensor is None:
        return argument is None
    if cause == "shape":
        return argument.tensor.shape is None or None in argument.tensor.shape
    return cause != "dtype"
