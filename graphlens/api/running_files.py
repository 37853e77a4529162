"""Compares the values of two model files, without running any Python code from them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from graphlens.api.comparing import compare_values
from graphlens.divergence import model_files
from graphlens.divergence.lite.two_files import compare_outputs
from graphlens.divergence.side import Reference
from graphlens.errors import InputError
from graphlens.ir.graph import Graph, resolved_graph_of


class FileValues(NamedTuple):
    """Holds the outcome. `result` is that of `compare_values`, if it was used."""

    text: str
    differs: bool = False
    result: Any = None


def compare_files(
    a: tuple[str, Graph], b: tuple[str, Graph], arrays: Mapping[str, Any]
) -> FileValues:
    """Run two files, each given by its path and its graph, on the arrays of an .npz file."""
    # A SavedModel's tables live only as long as the loaded object.
    kept: list[Any] = []
    try:
        one, other = model_files.runnable(*a, kept), model_files.runnable(*b, kept)
    except model_files.CannotRun as reason:
        return FileValues(f"Values were not compared: {reason}")
    if isinstance(one, bytes) and isinstance(other, bytes):
        differs, text = compare_outputs(one, other, arrays)
        return FileValues(text, differs)
    reference, other = (other, one) if isinstance(one, bytes) else (one, other)
    assert isinstance(reference, Graph)
    resolved = resolved_graph_of(reference)
    flat = model_files.in_order(resolved, arrays)
    args = model_files.packed(resolved, flat)
    # Arrays that do not fit the reference are bad input. If they fit only that, the files differ.
    Reference(resolved, args, {})
    try:
        second = other if isinstance(other, bytes) else model_files.called_like(resolved, other)
        result = compare_values(reference, second, *args)
    except InputError as error:
        if model_files.fails_on_both(error):
            raise
        return FileValues(f"Values were not compared: {error}", True)
    # A file holds no source, so the finding's line says nothing.
    found = result.finding
    return FileValues(
        f"{found.message}\n{found.fix}" if found else repr(result), bool(found), result
    )
