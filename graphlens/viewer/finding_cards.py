"""Turns a finding into the card that both the page and the text summary show."""

from __future__ import annotations

import textwrap
from collections.abc import Container

from graphlens.formatting import counted, duration
from graphlens.rules.registry import title_of
from graphlens.source.documents import Document
from graphlens.source.patch import Patch
from graphlens.traces.records import FindingRecord, SavedPatch, SiteRecord
from graphlens.viewer import catalog_schema

_MOST_RELATED = 6
_UNCOUNTED = (
    "XLA's compiles are not counted: XLA first compiled before recording began, or XLA_FLAGS has a "
    "dump folder of its own. Start recording before the first compile."
)


def card_of(finding: FindingRecord, graphs: Container[str] = ()) -> catalog_schema.FindingCard:
    """Return the card of a finding. It links to an op only if that op's graph is in `graphs`."""
    # The site's own line is shown above the card.
    others = [
        e for e in finding.related if not finding.site or (e.file, e.line) != finding.site[1:3]
    ]
    is_restated = finding.restates_site and finding.site is not None
    related = [] if is_restated else others[:_MOST_RELATED]
    return {
        "kind": finding.kind,
        "title": title_of(finding.kind),
        "place": str(finding.source),
        "message": "" if is_restated else finding.message,
        "fix": finding.fix,
        "changes": _changes(finding.patch),
        "safety": (finding.patch.is_safe, finding.patch.why) if finding.patch else None,
        "related": [(str(each), each.text) for each in related],
        "op": finding.op if finding.op and finding.op[0] in graphs else None,
    }


def compiles_in_words(site: SiteRecord) -> str:
    """Describe the site's XLA compiles, or why they were not counted."""
    if site.compiles is None:
        # A report of an earlier release has no counts, which needs no explanation.
        return _UNCOUNTED if site.history or not site.traces else ""
    took = duration(site.compile_seconds or 0)
    return f"{counted(site.compiles, 'XLA compile')}, {took}" if site.compiles else ""


def _changes(patch: Patch | SavedPatch | None) -> list[catalog_schema.PatchChange]:
    if isinstance(patch, Patch):
        return [_change(patch, before, after) for before, after in patch.changes]
    # A report has the unified diff only, whose lines begin with their marks.
    if patch is None:
        return []
    lines = [(line[:1], line[1:]) for line in patch.diff.splitlines()]
    return [{"name": "Patch", "lines": lines, "copy": patch.diff, "is_cell": False}]


def _change(patch: Patch, before: Document, after: Document) -> catalog_schema.PatchChange:
    lines: list[tuple[str, str]] = []
    for hunk in patch.hunks(before, context=1):
        lines += [("…", "")] * bool(lines)
        lines += ((mark, text.rstrip()) for mark, text in hunk.lines)
    texts = textwrap.dedent("\n".join(text for _, text in lines)).split("\n")
    shown = [
        (mark, text) for (mark, _), text in zip(lines, texts, strict=True) if text or mark == "…"
    ]
    is_cell = before.cell is not None
    copy = after.text if is_cell else patch.diff_of(before)
    return {"name": before.name, "lines": shown, "copy": copy, "is_cell": is_cell}
