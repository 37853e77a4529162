"""Writes an explorer as one HTML file that needs no kernel and no network."""

from __future__ import annotations

import base64
import contextlib
import html
import json
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from graphlens.atomic_write import output_path, write_atomically
from graphlens.errors import InputError, explained
from graphlens.gc_pause import gc_paused
from graphlens.traces.error_text import without_data
from graphlens.viewer import assets, outline
from graphlens.viewer.catalog import Catalog
from graphlens.viewer.payload import Packed, Shared, pack

# There can be one comparison for each trace, so their total size is limited.
_MOST_OPS_COMPARED = 30_000
# A SavedModel can hold hundreds of functions that call the same few.
_MOST_OPS_OF_A_FILE = 100_000

# Keeps the page off the network. Graphviz is WebAssembly, which counts as eval.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob:; "
    "worker-src blob:; style-src 'unsafe-inline'; img-src data: blob:"
)


def page_path(path: str | os.PathLike[str]) -> Path:
    """Return `path`, after checking that it ends in .html and can be written."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"The explorer is saved as an HTML page, and '{Path(path).name}' is not named as one. "
            "Use a name that ends in .html."
        )
    return output_path(path)


def save(catalog: Catalog, path: str | os.PathLike[str], shown: dict[str, Any]) -> Path:
    """Write the page to `path`, and return that path."""
    return write_atomically(page_path(path), page(catalog, shown))


@gc_paused()
def page(catalog: Catalog, shown: dict[str, Any]) -> str:
    """Return the HTML of a page that opens on the view `shown`."""
    digests, errors = {}, {}
    graphs: dict[str, Any] = {}
    wanted, ops = catalog.graphs(), 0
    for key, graph in catalog.comparisons().items():
        ops += graph.size or 0
        if ops <= _MOST_OPS_COMPARED:
            wanted[key] = graph
    ops = 0
    # A SavedModel holds many equal functions, often under other names.
    by_program: dict[Hashable, Packed] = {}
    shared = Shared()
    for key, graph in sorted(wanted.items(), key=lambda each: each[0] != shown["key"]):
        if catalog.file and ops > _MOST_OPS_OF_A_FILE:
            errors[key] = "It did not fit into this page. Open it from the file, with `signature`."
            continue
        try:
            is_extra = catalog.file and key != shown["key"]
            same = shared.subgraphs.content(graph.program()) if is_extra else id(graph.program())
            if same not in by_program:
                by_program[same] = Packed(graph, shared) if is_extra else pack(graph)
            packed = by_program[same]
            parts = packed.parts()
        except Exception as error:
            is_ours = isinstance(error, InputError)
            errors[key] = str(error) if is_ours else without_data(explained(error), error)
            continue
        # A graph whose costs cannot be counted is still drawn.
        with contextlib.suppress(Exception):
            if packed.digest not in graphs and not graph.program().compared:
                parts["costs"] = packed.part("costs")
        ops += graph.size or 0
        digests[key] = packed.digest
        if packed.digest not in graphs:
            graphs[packed.digest] = {k: base64.b64encode(e).decode() for k, e in parts.items()}
    data = {
        "catalog": catalog.describe(),
        "shown": shown,
        "digests": digests,
        "graphs": graphs,
        "errors": errors,
        "viewer": base64.b64encode(assets.packed_viewer()).decode(),
    }
    # With no "<" left, no name can end the script element or open a comment.
    embedded = json.dumps(data).replace("<", "\\u003c")
    first = catalog.first()
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{html.escape(first.name if first else "Traces")} · graphlens</title>
</head>
<body style="margin: 0">
<noscript>{outline.as_html(outline.as_text(catalog))}</noscript>
<script type="application/json" id="graphlens-data">{embedded}</script>
<script type="text/plain" id="graphlens-licences">
{html.escape(assets.text("LICENSES.txt"), quote=False)}
</script>
<script type="module">{assets.text("standalone.js")}</script>
</body>
</html>
"""
