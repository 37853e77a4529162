"""Represents a fix as edits to spans of the user's source. Other text and comments stay as is."""

from __future__ import annotations

import difflib
import functools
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
    is_safe: bool = False
    # One sentence for the user that says why it is safe, or what it changes.
    why: str = ""
    # They map a place in the old text to the new, and let several patches be combined.
    edits: tuple[Edit, ...] = ()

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
        return "".join(line for change in self.changes for line in _unified(*change))


def _unified(before: Document, after: Document) -> Iterator[str]:
    name = before.name
    is_relative = before.cell is None and name != before.file
    names = (f"a/{name}", f"b/{name}") if is_relative else (name, name)
    # A file's first line begins with its byte order mark, as `patch` and git see it.
    mark = "\ufeff" * (before.encoding == "utf-8-sig")
    old, new = (each._replace(text=mark + each.text).lines for each in (before, after))
    for line in difflib.unified_diff(old, new, *names, n=_CONTEXT):
        has_end = line.endswith(("\n", "\r"))
        yield line if has_end else f"{line}\n\\ No newline at end of file\n"
