"""Runs `graphlens diff`, which compares two model files."""

from __future__ import annotations

import zipfile
from typing import Any

from graphlens.api import opening, showing
from graphlens.cli.running import write_page
from graphlens.cli.terminal import FOUND, print_output
from graphlens.errors import InputError
from graphlens.ir.graph import Graph, resolved_graph_of
from graphlens.progress import progress
from graphlens.recording.on_import import import_quietly
from graphlens.viewer import export
from graphlens.viewer.diff import Diff, catalog_of


def diff(a: str, b: str, inputs: str | None, html: str | None) -> int:
    """Print what differs between two files, and return the exit status."""
    if html:
        export.page_path(html)
    arrays = None if inputs is None else _arrays(inputs)
    with progress(f"comparing {a} with {b}"):
        before, after = _graph(a), _graph(b)
        found = Diff(resolved_graph_of(before), resolved_graph_of(after), lambda: None, True)
        lines, differs, shown = [repr(found)], bool(found), None
        if arrays is not None:
            import_quietly()
            from graphlens.api.running_files import compare_files

            values = compare_files((a, before), (b, after), arrays)
            lines += ["Values", *(f"  {line}" for line in values.text.splitlines())]
            differs, shown = differs or values.differs, values.result
        elif not differs and len({_is_lite(before), _is_lite(after)}) > 1:
            lines.append("To compare the results too, pass --inputs FILE.npz.")
        if html and shown is not None:
            showing.show(shown).save(html)
        elif html:
            write_page(catalog_of(found), html)
    print_output(*lines)
    return FOUND if differs else 0


def _graph(path: str) -> Graph:
    loaded = opening.load(path, None, None, import_quietly)
    if not isinstance(loaded, Graph):
        raise InputError(f"'{path}' is a report, and diff compares model files. Pass two models.")
    return loaded


def _is_lite(graph: Graph) -> bool:
    file = resolved_graph_of(graph).file
    return bool(file and file.format == "tflite")


def _arrays(path: str) -> dict[str, Any]:
    import numpy as np

    advice = 'Write it with np.savez("inputs.npz", x), or with a keyword for each input.'
    try:
        # A pickle could run code.
        with open(path, "rb") as file:
            stored = np.load(file, allow_pickle=False)
            arrays = {"arr_0": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror or error}. {advice}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        arrays = {}
    if not arrays or not all(isinstance(each, np.ndarray) for each in arrays.values()):
        raise InputError(f"'{path}' is not an .npz file of plain arrays. {advice}")
    return arrays
