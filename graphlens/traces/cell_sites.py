"""Picks the call sites that the explorer of one `%%graphlens` cell shows."""

from __future__ import annotations

from collections.abc import Container

from graphlens.formatting import counted
from graphlens.traces.reruns import Sites, name_of
from graphlens.traces.site_stats import CallSiteStats


def sites_of_cell(sites: Sites, cell: int | None, assigned: Container[int]) -> Sites:
    """Return what the cell traced, and the later sites of the functions that it used or made.

    `assigned` has the ids of the values that the cell assigned to variables.
    """

    def is_made_here(stats: CallSiteStats) -> bool:
        return any(
            (trace.ran.root and trace.ran.root.source.cell == cell)
            or id(trace.function.holder()) in assigned
            for trace in stats.history[-1:]
        )

    every = [*sites.current.values(), *sites.retired]
    own = {each for each in every if cell in each.cells or is_made_here(each)}
    replaced = {(name_of(each), run) for each in sites.retired if each in own for run in each.runs}
    own.update(each for each in every if any((name_of(each), e) in replaced for e in each.cells))
    functions = {function for each in own for function in each.functions}
    names = {each.site.function for each in own}
    for each in every:
        if any((run or 0) > (cell or 0) for run in each.runs):
            # A site that has only compiles knows its function by name.
            is_same = not functions.isdisjoint(each.functions)
            own.update(
                [each] if is_same or (not each.traces and each.site.function in names) else []
            )
    current = {site: each for site, each in sites.current.items() if each in own}
    retired = [each for each in sites.retired if each in own]
    # The cell's own definition is still above its output, so that keeps describing it.
    for old in [each for each in retired if cell in each.runs and is_made_here(each)]:
        later = [each for each in current.values() if name_of(each) == name_of(old)]
        others = [each for each in later if not is_made_here(each) and not each.note]
        if others:
            current = {site: each for site, each in current.items() if each not in others}
            retired.remove(old)
            current[old.site] = _replaced(old, others[0])
    return Sites(current, retired)


def _replaced(old: CallSiteStats, new: CallSiteStats) -> CallSiteStats:
    shown = old.copy()
    count = f"{new.earlier} -> " * (new.earlier not in (None, new.traces))
    count += counted(new.traces, "trace")
    shown.note = f"Out of date: this function was defined again. At {new.site.source}: {count}."
    return shown
