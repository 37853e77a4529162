"""Decides whether patches pass, fail or cannot be checked, from old and new runs of kept calls."""

from __future__ import annotations

import ast
import itertools
import os
import re
from collections.abc import Sequence

from graphlens.autofix.check import replay, results
from graphlens.autofix.check.kept_calls import KeptCall, KeptSite
from graphlens.autofix.check.patched import PatchedFile, PatchedSource, place_of
from graphlens.autofix.check.replay import Outcome
from graphlens.autofix.check.verdicts import Candidate, Status, Verdict
from graphlens.formatting import counted, duration
from graphlens.source import syntax

# With fewer traces than this, the kept calls cannot show that a patch fails to stop retracing.
_ENOUGH_TRACES = 5
# A smaller ratio of two times may be noise.
_CLEAR_GAIN = 1.2


def check(candidates: Sequence[Candidate], sites: Sequence[KeptSite]) -> Verdict:
    """Check the patches, applied together. The sandbox must be active."""
    # A setting is not run again. The steps that it kept eager are run as graphs instead.
    steps = [site for site in sites if site.step_line]
    settings = [each for each in candidates if _changes_a_setting(each, steps)]
    edits = (edit for each in candidates if each not in settings for edit in each.patch.edits)
    source = PatchedSource(edits, compiles_steps=bool(settings))
    own: set[object] = {e.finding.site for e in candidates if e.finding.patch_goal != "faster"}
    is_timed = any(each.finding.patch_goal == "faster" for each in candidates)
    wanted = [e for e in sites if not e.step_line and (is_timed or not e.slow_calls)]
    affected, edited = _affected(wanted, source, own)
    affected += steps * bool(settings)
    if not any(own & site.traced or site.slow_calls for site in affected):
        return Verdict(Status.UNCHECKED, "no call at this line was kept")
    kept = sorted((call for site in affected for call in _calls(site)), key=lambda e: e.number)
    old = replay.replay(kept, PatchedSource(), edited)
    pairs = list(zip(old, replay.repeat(old, source, edited), strict=True))
    usable = [pair for pair in pairs if not _obstacle(*pair)]
    ran = {marker for _, new in usable for marker in new.ran}
    not_run = list(source.not_run(ran))
    gaps = [
        f"no kept call runs line {file.old_line(node)} of {file.name}" for _, file, node in not_run
    ]
    is_safe = all(each.patch.is_safe for each in candidates)
    failing = {each.finding.site for each in candidates if each.finding.patch_goal == "call_runs"}
    change = ""
    for before, after in usable:
        fault = ""
        if after.error and (not before.error or failing & before.call.site.traced):
            which = "call still" if before.error else "patched call"
            fault = f"the {which} raises {_error_of(after)}"
        elif not (before.error or change):
            change = results.difference(before.results, after.results)
            if change and not _repeats(old, edited):
                return Verdict(Status.UNCHECKED, "two runs of the unpatched call already differ")
            fault = change and f"results differ: {change}" if is_safe else ""
        if fault:
            # The fault may be only that a change outside the traced code was not made.
            outside = (
                gap for gap, e in zip(gaps, not_run, strict=True) if _is_outside(*e, affected)
            )
            gap = next(outside, "")
            return Verdict(Status.UNCHECKED, gap) if gap else Verdict(Status.DROPPED, fault)
    for site in affected:
        reasons = [_obstacle(*pair) for pair in pairs if pair[0].call.site is site]
        if all(reasons) and (reasons or site.problem):
            return Verdict(Status.UNCHECKED, [*reasons, site.problem][0])
    if gaps:
        return Verdict(Status.UNCHECKED, gaps[0])
    return _evidence(usable, change, candidates)


def _changes_a_setting(candidate: Candidate, steps: list[KeptSite]) -> bool:
    finding = candidate.finding
    line = os.path.realpath(finding.source.file), finding.source.line
    return finding.kind == "eager_loop" and any(e.step_line == line for e in steps)


def _affected(
    sites: list[KeptSite], source: PatchedSource, own: set[object]
) -> tuple[list[KeptSite], set[KeptSite]]:
    """Return the sites whose calls the patch may change, and those whose own text it changes."""
    edited = set()
    covered: set[object] = set()
    for site in sites:
        site.is_swapped = False
        if site.place and (file := source.edited.get(site.place.file)):
            old = file.old.at(site.place)
            new = old and file.new_call(old)
            new = file.extended(new) if new and site.slow_calls else new
            if old and not (new and ast.dump(new) == ast.dump(old)):
                edited.add(site)
            if old and not new and site.slow_calls and (pair := file.with_next_method(old)):
                # The two calls are run as one. Alone, the second would get another dataset.
                site.is_swapped, second = True, [*pair.values()][1]
                calls = second, *file.old.around(second, ast.Call)
                covered.update(place_of(site.place.file, each) for each in calls)
    sites = [site for site in sites if site.place not in covered]
    functions = {e for site in sites if own & site.traced for e in site.traced if type(e) is int}
    changed = {
        (path, syntax.first_line(each))
        for path, file in source.edited.items()
        for each in file.changed
    }
    wanted = own | functions | changed
    affected = [site for site in sites if site in edited or wanted & site.traced]
    # A slow call is run whole, which covers the graphs that it calls.
    whole = {site.place for site in affected if site.slow_calls}
    is_needed = (e.slow_calls or e.place not in whole or own & e.traced for e in affected)
    return list(itertools.compress(affected, is_needed)), edited


def _calls(site: KeptSite) -> list[KeptCall]:
    """Run a whole line such as `fit` only if the arguments of its steps are not known."""
    return [e for e in site.calls if e.has_arguments or e is site.failed_call] or site.calls


def _obstacle(old: Outcome, new: Outcome) -> str:
    """Say why this call shows nothing about the patch, or return an empty string."""
    if reason := old.obstacle or new.obstacle:
        return reason
    if old.error and old.call is not old.call.site.failed_call:
        return f"on copies, even the unpatched call raises {_error_of(old)}"
    # The patch may read a value that the old code did not, and that was therefore not kept.
    missing = (
        re.search(r"NameError: name '(\w+)'|\bMissing\b", _error_of(new)) if new.error else None
    )
    if missing and missing[1] in (None, *old.call.site.names):
        return "the patched call needs a value that was not kept"
    return ""


def _is_outside(path: str, file: PatchedFile, node: ast.AST, sites: list[KeptSite]) -> bool:
    """Tell whether a statement is in none of the functions that the script traced."""
    scopes = {node, *file.new.around(node, ast.FunctionDef, ast.Lambda)}
    lines = {(path, syntax.first_line(old)) for old, new in file.pairs.items() if new in scopes}
    return not (scopes & set(file.inserted) or any(lines & site.traced for site in sites))


def _repeats(old: list[Outcome], edited: set[KeptSite]) -> bool:
    again = replay.repeat(old, PatchedSource(), edited)
    return not any(
        results.difference(a.results, b.results) for a, b in zip(old, again, strict=True)
    )


def _evidence(
    pairs: list[tuple[Outcome, Outcome]], change: str, candidates: Sequence[Candidate]
) -> Verdict:
    goals = {each.finding.patch_goal for each in candidates}
    fixed = [old for old, new in pairs if old.error and not new.error]
    compared = [old for old, _ in pairs if any(e.is_evidence for e in old.results.values())]
    if "call_runs" in goals and not fixed:
        return Verdict(Status.UNCHECKED, "the failure did not happen again on copies")
    if not (fixed or compared):
        return Verdict(Status.UNCHECKED, "the calls give no finite result and change no variable")
    parts = ["the call that failed now runs"] * bool(fixed)
    if compared:
        parts.append("results change" if change else f"{'other ' * bool(fixed)}results agree")
    if "fewer_traces" in goals:
        # A call that makes variables has traces that no patch can avoid.
        steady = [pair for pair in pairs if not pair[0].made_variables]
        before, after = (sum(pair[side].traces for pair in steady) for side in (0, 1))
        if after >= before >= _ENOUGH_TRACES:
            return Verdict(
                Status.DROPPED, f"the patched calls still need {counted(after, 'trace')}"
            )
        parts += [f"{counted(before, 'trace')} -> {after}"] * (before > after)
    timed = [pair for pair in pairs if pair[0].seconds and pair[1].seconds]
    if timed and len(candidates) == 1:
        gain = _gain(timed)
        if gain.status is not Status.PASSED:
            return gain
        parts += filter(None, [gain.words])
    calls = counted(sum(not new.error for _, new in pairs), "call")
    return Verdict(Status.PASSED, f"checked on {calls}: {', '.join(parts)}")


def _gain(pairs: list[tuple[Outcome, Outcome]]) -> Verdict:
    """Compare the quickest calls at the slowest site, which hold no tracing and little noise."""
    site = max(pairs, key=lambda pair: pair[0].seconds)[0].call.site
    sides = list(zip(*(pair for pair in pairs if pair[0].call.site is site), strict=True))
    clock = [min(each.seconds for each in side) for side in sides]
    # On a busy machine, the clock mostly shows how long threads wait for a core.
    cpu = [min(each.cpu_seconds for each in side) for side in sides]
    what = f"reading {counted(site.elements, 'element')}" if site.elements else "a call"
    for (slow, fast), unit in [(clock, ""), (cpu, " of CPU time")][: 1 if site.elements else 2]:
        if fast and slow > _CLEAR_GAIN * fast:
            times = f"{duration(slow)} -> {duration(fast)}{unit}"
            return Verdict(Status.PASSED, f"{what} takes {times} ({slow / fast:.1f} times as fast)")
    if site.elements:
        # A cache or a prefetch gains only in later epochs, or beside the model's step.
        return Verdict(Status.PASSED, "")
    if len(sides[0]) < 2:
        return Verdict(Status.UNCHECKED, "too few calls were kept to measure a gain")
    return Verdict(Status.DROPPED, f"a call is no faster: {' -> '.join(map(duration, clock))}")


def _error_of(outcome: Outcome) -> str:
    """Return the error's type and first line. AutoGraph puts a stack before them."""
    name, lines = type(outcome.error).__name__, str(outcome.error).strip().splitlines() or [""]
    own = (each.strip() for each in reversed(lines) if each.strip().startswith(f"{name}: "))
    return f"{next(own, f'{name}: {lines[0]}'):.200}"
