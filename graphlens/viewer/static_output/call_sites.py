"""Chooses the call sites for one saved output, so that a notebook does not repeat them all."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import cast

from graphlens.recording.store import TraceStore
from graphlens.traces.records import FindingRecord, SiteRecord
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.summary import summary

# The output that has each finding.
_holders: weakref.WeakValueDictionary[Hashable, CallSites] = weakref.WeakValueDictionary()


@dataclass
class _Excerpt:
    sites: list[SiteRecord]
    retired: list[SiteRecord]
    findings: list[FindingRecord]
    seconds: float | None = None


class CallSites:
    """Lists the sites that traced the shown model, and the findings that no other output has."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._was_shown = False

    def text(self) -> str:
        """Return the summary of this output's call sites and findings."""
        recording = self._catalog.recording
        if recording is None:
            return ""
        graphs = {entry.graph.key for entry in self._catalog.entries}
        sites, findings = recording.sites, recording.findings
        own = {
            site.where.key
            for site in sites
            if not graphs or any(trace.graph_key in graphs for trace in site.history)
        }
        shown = []
        for finding in findings:
            name = finding.kind, finding.source, finding.site
            is_own = not graphs or finding.site in own or (finding.op and finding.op[0] in graphs)
            # What later cells find belongs under them, not under an output further up.
            if is_own or not self._was_shown:
                _holders.setdefault(name, self)
            if is_own or _holders.get(name) is self:
                shown.append(finding)
        self._was_shown = True
        wanted = own | {finding.site for finding in shown}
        listed = [site for site in sites if site.where.key in wanted]
        excerpt = cast(TraceStore, _Excerpt(listed, list(recording.retired), shown))
        return "\n".join(filter(None, [recording.fault, summary(excerpt)]))

    def release(self) -> None:
        """Let other outputs show this one's findings, because it was cleared."""
        for name, holder in list(_holders.items()):
            if holder is self:
                del _holders[name]
