"""Defines `Diff`, which lists and draws the differences between two graphs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from graphlens.compare.changes import CapturedByPlaceholder
from graphlens.compare.comparison import compare
from graphlens.formatting import first_lines
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model_file import ResolvedGraph
from graphlens.recording.store import TraceStore
from graphlens.viewer.catalog import Catalog

_MOST_LISTED = 30


class Diff:
    """Holds the result of `graphlens.diff`. It is false if the graphs are the same.

    Attributes:
        added: The ops that only the second graph has.
        removed: The ops that only the first graph has.
        changed: The second graph's ops whose constant, attributes, types, inputs, order or
            variable differ.
        summary: One sentence on the whole.
    """

    def __init__(
        self,
        before: ResolvedGraph,
        after: ResolvedGraph,
        recording: Callable[[], TraceStore | None],
    ) -> None:
        captured, layouts = (_captured(before), _captured(after)), (_layout(before), _layout(after))
        found = compare(before.program, after.program, captured, layouts)
        self.added, self.removed, self.changed = found.added, found.removed, found.changed
        self.summary = found.summary
        self._changes = [str(change) for change in found.changes]
        names = [f"{each.entry.name}{each.entry.signature}" for each in (before, after)]
        self._titles = found.titles(*names)
        graph = StoredGraph(lambda: found.program(*names), size=0)
        entry = GraphEntry(after.entry.name, "", graph, "comparison")
        self._catalog = lambda: Catalog(entry, list, recording)

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def __repr__(self) -> str:
        lines = [f"- {op.path} ({op.type})" for op in self.removed]
        lines += [f"+ {op.path} ({op.type})" for op in self.added]
        lines += [
            f"~ {op.path}: {text}" for op, text in zip(self.changed, self._changes, strict=True)
        ]
        heads = [f"a: {self._titles[0]}", f"b: {self._titles[1]}", self.summary]
        return "\n".join([*heads, *first_lines(lines, _MOST_LISTED)])

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        from graphlens.viewer import outline
        from graphlens.viewer.explorer import Explorer

        explorer = Explorer(self._catalog())
        data, metadata = explorer._repr_mimebundle_(**kwargs)
        return {
            **data,
            "text/plain": repr(self),
            "text/html": outline.as_html(repr(self)),
        }, metadata

    def _ipython_display_(self) -> None:
        from graphlens.viewer.explorer import Explorer

        Explorer(self._catalog())._ipython_display_(repr(self))


def _captured(resolved: ResolvedGraph) -> CapturedByPlaceholder:
    captures = resolved.runtime.concrete.graph.captures if resolved.runtime else ()
    return {inner.op.name: id(outer) for outer, inner in captures}


def _layout(resolved: ResolvedGraph) -> str:
    """Return how a live function nests its outputs. A dict's are compared by their keys instead."""
    outputs = resolved.runtime.concrete.structured_outputs if resolved.runtime else None
    return "" if outputs is None or isinstance(outputs, Mapping) else _nesting(outputs)


def _nesting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_nesting, value))})"
    return "None" if value is None else "value"


def catalog_of(diff: Diff) -> Catalog:
    """Return a catalog whose one graph is the comparison."""
    return diff._catalog()  # noqa: SLF001
