"""The graphs, call sites and findings that the page lists. schema.ts has these types too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from graphlens.ir.model_file import Listing
from graphlens.traces.records import Paragraph
from graphlens.viewer.protocol import MetricInfo


class OfferRow(TypedDict):
    key: str
    name: str
    signature: str
    note: str
    group: str


class TraceRow(TypedDict):
    number: int
    signature: str
    seconds: float
    cause: str
    differences: Sequence[str]
    error: str | None
    key: str | None
    # The key of this trace's graph compared with the nearest earlier one.
    comparison: str | None


class PatchChange(TypedDict):
    """What a patch does to one file or cell."""

    name: str
    # Each line with its mark: "+", "-", " ", or "…" for lines left out.
    lines: list[tuple[str, str]]
    # What Copy gives: the whole mended cell, or for a file the patch.
    copy: str
    is_cell: bool


class FindingCard(TypedDict):
    kind: str
    title: str
    place: str
    # Empty where it would only restate the site's causes.
    message: str
    fix: Sequence[Paragraph]
    changes: list[PatchChange]
    # Whether the patch keeps the program's results, and why. None without a patch.
    safety: tuple[bool, str] | None
    # Each place with its line of code.
    related: list[tuple[str, str]]
    # The key of a graph and the path of the op in it that the finding is about.
    op: tuple[str, str] | None


class SiteRow(TypedDict):
    function: str
    place: str
    text: str
    traces: int
    # What the same call took before its code was changed.
    earlier: int | None
    # Why the row is out of date; "" if it is not.
    note: str
    failed: int
    seconds: float
    # XLA's compiles in words, or why they were not counted; "" if there were none.
    compiles: str
    helper: bool
    through: str
    workers: dict[str, int]
    reasons: list[tuple[int, str]]
    findings: list[FindingCard]
    history: list[TraceRow]


class FileContents(TypedDict):
    name: str
    description: str
    listings: Sequence[Listing]


class CatalogPayload(TypedDict):
    file: FileContents | None
    first: OfferRow | None
    offers: list[OfferRow]
    sites: list[SiteRow]
    # Those that belong to no site.
    findings: list[FindingCard]
    message: str
    metrics: list[MetricInfo]
