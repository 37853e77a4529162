"""Writes the explorer as text, for places where widgets do not run."""

from __future__ import annotations

import html
import textwrap

from graphlens.viewer import file_summary, run_profile
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import pack
from graphlens.viewer.summary import summary


def as_text(catalog: Catalog) -> str:
    """Return the first graph's outline, followed by the call sites or the file's contents."""
    first = catalog.first()
    lines = []
    if first:
        lines.append(f"{first.name}{first.signature}  {first.note}".rstrip())
        lines += pack(first.graph).outline
        lines.append("")
    if catalog.file:
        return "\n".join([*lines, file_summary.as_text(catalog.file, with_counts=False)])
    sites = [catalog.message, summary(catalog.recording) if catalog.recording else ""]
    lines += "Call sites", textwrap.indent("\n".join(filter(None, sites)), "  ")
    return "\n".join([*lines, *["", run_profile.as_text(catalog.run)] * catalog.is_of_a_recording])


def as_html(text: str) -> str:
    """Escape the text, and wrap it in a `pre` element."""
    return f'<pre class="graphlens-outline">{html.escape(text)}</pre>'
