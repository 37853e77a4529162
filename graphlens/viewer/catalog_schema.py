"""Defines the catalog as the page gets it. schema.ts is generated from these types too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from graphlens.ir.model_file import Listing
from graphlens.traces.records import Paragraph
from graphlens.viewer.protocol import MetricInfo, RunProfile


class GraphRow(TypedDict):
    """Describes one entry in the list of graphs."""

    key: str
    name: str
    signature: str
    note: str
    group: str


class TraceRow(TypedDict):
    """Describes one trace of a call site."""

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
    """Describes what a patch does to one file or cell."""

    name: str
    # Each line with its mark: "+", "-", " ", or "…" for lines left out.
    lines: list[tuple[str, str]]
    # What the Copy button copies: the whole fixed cell, or for a file the patch.
    copy: str
    is_cell: bool


class FindingCard(TypedDict):
    """Describes one finding, with its fix."""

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
    """Describes one call site, with its traces and findings."""

    function: str
    place: str
    text: str
    traces: int
    # How many traces the same call had before its code was changed.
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
    """Describes what a model file holds besides its graphs."""

    name: str
    description: str
    listings: Sequence[Listing]


class CatalogPayload(TypedDict):
    """Holds everything that the page lists."""

    file: FileContents | None
    first: GraphRow | None
    entries: list[GraphRow]
    sites: list[SiteRow]
    # The findings that belong to no call site.
    findings: list[FindingCard]
    message: str
    metrics: list[MetricInfo]
    run: RunProfile | None
    # For a recording with no profile: how to get one.
    untimed: str
