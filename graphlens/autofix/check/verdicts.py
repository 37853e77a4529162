"""Gives each patch a verdict, and chooses the patches that can be applied together."""

from __future__ import annotations

import ast
import bisect
import contextlib
import enum
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graphlens.autofix.check.patched import PatchedSource
from graphlens.source.patch import Edit, NoPatch, Patch
from graphlens.source.scopes import names_bound
from graphlens.traces.records import FindingRecord


class Status(enum.Enum):
    """Says how the check of a patch ended."""

    PASSED = enum.auto()
    UNCHECKED = enum.auto()
    DROPPED = enum.auto()
    # It cannot be applied together with an earlier patch.
    POSTPONED = enum.auto()


class Verdict(NamedTuple):
    """Holds the status of one patch, with its explanation."""

    status: Status
    # The evidence, or the reason.
    words: str


class Candidate(NamedTuple):
    """Pairs a finding with the patch to check."""

    finding: FindingRecord
    patch: Patch


class Review(NamedTuple):
    """Holds the verdicts of all patches, and the diff of those that were chosen."""

    # In the order of the candidates.
    verdicts: list[Verdict]
    # The positions of the candidates that go into the diff, and that diff.
    chosen: list[int]
    combined: Patch | None


def is_safe(candidate: Candidate, verdict: Verdict) -> bool:
    """True if the patch is marked safe and passed its check."""
    return candidate.patch.is_safe and verdict.status is Status.PASSED


def review(
    candidates: Sequence[Candidate],
    check: Callable[[Sequence[Candidate]], Verdict],
    takes_unsafe: bool,
) -> Review:
    """Check each patch alone, and then choose those that can be applied together."""
    verdicts = [check([each]) for each in candidates]
    safe = [i for i, each in enumerate(candidates) if is_safe(each, verdicts[i])]

    def choose(wanted: Iterable[int], chosen: list[int], is_checked: bool) -> list[int]:
        for index in wanted:
            together = [candidates[i] for i in (*chosen, index)]
            is_free = all(_can_combine(each.patch, candidates[index].patch) for each in together)
            if is_free and not (is_checked and chosen and check(together).status != Status.PASSED):
                chosen = [*chosen, index]
            else:
                verdicts[index] = Verdict(Status.POSTPONED, "it conflicts with another patch")
        return chosen

    chosen = choose(safe, [], is_checked=False)
    # Patches that pass alone may still change the same function.
    if len(chosen) > 1 and check([candidates[i] for i in chosen]).status is not Status.PASSED:
        chosen = choose(chosen, [], is_checked=True)
    if takes_unsafe:
        others = (i for i, e in enumerate(verdicts) if i not in safe and e.status != Status.DROPPED)
        chosen = choose(list(others), chosen, is_checked=False)
    edits = [edit for index in chosen for edit in candidates[index].patch.edits]
    combined = Patch.of(edits, set(chosen) <= set(safe), why="") if edits else None
    return Review(verdicts, chosen, combined)


def _can_combine(one: Patch, other: Patch) -> bool:
    """Tell whether two patches neither rewrite the same line nor add the same name."""
    if set(one.edits) == set(other.edits) or not dict(one.changes).keys() & dict(other.changes):
        return True
    own = [set(a.edits) - set(b.edits) for a, b in ((one, other), (other, one))]
    try:
        if _lines_near(one.edits) & _lines_near(other.edits):
            PatchedSource(one.edits + other.edits)
    except (NoPatch, SyntaxError):
        return False
    lines, names = ([found(edits) for edits in own] for found in (_lines, _new_names))
    return not (lines[0] & lines[1] or names[0] & names[1])


def _lines(edits: Iterable[Edit]) -> set[tuple[str, int]]:
    """Return the lines that the edits rewrite, not counting whole lines that they insert."""
    return {
        (edit.document.file, bisect.bisect_right(edit.document.starts, edit.start))
        for edit in edits
        if edit.start < edit.end or not edit.text.endswith(("\n", "\r"))
    }


def _lines_near(edits: Iterable[Edit]) -> set[tuple[str, int]]:
    """Return the lines of the edits, and the line before each."""
    return {
        (document.file, line)
        for document, start, end, *_ in edits
        for line in range(
            bisect.bisect_right(document.starts, start) - 1,
            bisect.bisect_right(document.starts, end) + 1,
        )
    }


def _new_names(edits: Iterable[Edit]) -> set[str]:
    lines = (each for each in edits if each.start == each.end and each.text.endswith(("\n", "\r")))
    found: set[str] = set()
    for edit in lines:
        with contextlib.suppress(SyntaxError):
            found.update(*map(names_bound, ast.parse(textwrap.dedent(edit.text)).body))
    return found
