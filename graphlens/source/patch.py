"""Represents a fix as edits to spans of the user's source. Other text and comments stay as is."""

from __future__ import annotations

import bisect
import difflib
import functools
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from graphlens.source.documents import Document

_CONTEXT = 3


class NoPatch(Exception):
    """No patch can be made. `reason` is a sentence that tells the user why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Edit(NamedTuple):
    """The new text for one span of a document."""

    document: Document
    start: int
    end: int
    text: str
    # Orders the edits that start at one place.
    rank: int = 0


class Hunk(NamedTuple):
    """One part of a diff."""

    # The index of its first line in the old text.
    start: int
    # Each line after its sign: "-", "+" or " ".
    lines: list[tuple[str, str]]


def in_order(edits: Iterable[Edit]) -> list[Edit]:
    """Sort the edits of one document as they are applied. Equal edits count once."""
    return sorted(dict.fromkeys(edits), key=lambda each: (each.start, each.rank))


def applied(text: str, edits: Iterable[Edit], offset: int = 0) -> str:
    """Apply the edits to `text`, which begins at `offset` in their document."""
    parts: list[str] = []
    done = 0
    for edit in in_order(edits):
        if edit.start - offset < done:
            raise NoPatch("Two of the changes that it needs overlap.")
        parts += text[done : edit.start - offset], edit.text
        done = edit.end - offset
    return "".join([*parts, text[done:]])


@dataclass(frozen=True)
class Patch:
    """All edits of one fix, with the documents that they give."""

    # Each document before and after.
    changes: tuple[tuple[Document, Document], ...]
    # True if it keeps the program's results. False if it changes them on purpose, or may.
    is_safe: bool
    # One sentence for the user that says why it is safe, or what it changes.
    why: str
    # They map a place in the old text to the new, and let several patches be combined.
    edits: tuple[Edit, ...]

    @classmethod
    def of(cls, edits: Iterable[Edit], is_safe: bool, why: str) -> Patch:
        """Apply the edits and return the patch. Raise `NoPatch` for none, or an overlap."""
        unique = tuple(dict.fromkeys(edits))
        by_document: dict[Document, list[Edit]] = {}
        for edit in unique:
            by_document.setdefault(edit.document, []).append(edit)
        changes = [(d, d._replace(text=applied(d.text, own))) for d, own in by_document.items()]
        if not changes:
            raise NoPatch("graphlens found no code to change.")
        return cls(tuple(changes), is_safe, why, unique)

    @functools.cached_property
    def diff(self) -> str:
        """Return the patch as a unified diff."""
        return "".join(self.diff_of(before) for before, _ in self.changes)

    def diff_of(self, before: Document) -> str:
        """Return the unified diff of one of the documents."""
        name = before.name
        is_relative = before.cell is None and name != before.file
        old, new = (f"a/{name}", f"b/{name}") if is_relative else (name, name)
        # A file's first line begins with its byte order mark, as `patch` and git see it.
        mark = "\ufeff" * (before.encoding == "utf-8-sig")
        lines, growth = [], 0
        for start, marked in self.hunks(before, _CONTEXT, mark):
            had, has = (sum(sign != other for sign, _ in marked) for other in "+-")
            lines.append(f"@@ -{_range(start, had)} +{_range(start + growth, has)} @@\n")
            lines += (sign + _ended(line) for sign, line in marked)
            growth += has - had
        return "".join([f"--- {old}\n+++ {new}\n", *lines]) if lines else ""

    def hunks(self, before: Document, context: int, prefix: str = "") -> list[Hunk]:
        """Return the changed parts of one document, with `context` lines around each.

        Only the edited lines are compared, so the length of the document does not matter.
        `prefix` goes in front of the old and the new text.
        """
        edits = in_order(each for each in self.edits if each.document == before)
        whole = before._replace(text=prefix + before.text)
        old, hunks, done = whole.lines, list[Hunk](), 0
        for start, end, new in _replacements(whole, edits, len(prefix)):
            if not hunks or start - done > 2 * context:
                if hunks:
                    hunks[-1].lines.extend((" ", each) for each in old[done : done + context])
                done = max(start - context, 0)
                hunks.append(Hunk(done, []))
            for sign, lines in ((" ", old[done:start]), ("-", old[start:end]), ("+", new)):
                hunks[-1].lines.extend((sign, each) for each in lines)
            done = end
        if hunks:
            hunks[-1].lines.extend((" ", each) for each in old[done : done + context])
        return hunks


def _replacements(
    document: Document, edits: list[Edit], shift: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each range of lines that changes, with its new lines. `shift` moves all edits."""
    starts, old = document.starts, document.lines
    runs: list[tuple[int, int, list[Edit]]] = []
    for edit in edits:
        first, last = (
            bisect.bisect_right(starts, at + shift, hi=len(old) or 1) - 1
            for at in (edit.start, edit.end)
        )
        own: list[Edit] = []
        if runs and first <= runs[-1][1]:
            first, _, own = runs.pop()
        own.append(edit)
        runs.append((first, min(last + 1, len(old)), own))
    for first, end, own in runs:
        text = applied(document.text[starts[first] : starts[end]], own, starts[first] - shift)
        new = list(io.StringIO(text, newline=""))
        for kind, *spans in difflib.SequenceMatcher(None, old[first:end], new).get_opcodes():
            if kind != "equal":
                yield first + spans[0], first + spans[1], new[spans[2] : spans[3]]


def _range(start: int, length: int) -> str:
    return f"{start + 1}" if length == 1 else f"{start + bool(length)},{length}"


def _ended(line: str) -> str:
    return line if line.endswith(("\n", "\r")) else f"{line}\n\\ No newline at end of file\n"
