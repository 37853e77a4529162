"""Defines `Diff`, which lists and draws the differences between two graphs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from graphlens.compare.changes import CapturedByPlaceholder
from graphlens.gc_pause import gc_paused
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model import Program
from graphlens.ir.model_file import ResolvedGraph, StoredWeight
from graphlens.recording.store import TraceStore
from graphlens.viewer.catalog import Catalog


class Diff:
    """Holds the result of `graphlens.diff`. It is false if the two are the same.

    Attributes:
        added: The ops that only the second graph has.
        removed: The ops that only the first graph has.
        changed: The second graph's ops whose constant, attributes, types, inputs, order or
            variable differ.
        summary: A sentence on the ops, and one each on the signatures, layers and weights that
            differ.
    """

    def __init__(
        self,
        before: ResolvedGraph,
        after: ResolvedGraph,
        recording: Callable[[], TraceStore | None],
        is_whole: bool = False,
    ) -> None:
        """Compare two graphs or, if `is_whole`, all the signatures of their files."""
        # These import NumPy, which the other commands do not need.
        from graphlens.compare.interfaces import Interface
        from graphlens.compare.models import Model, ModelComparison

        formats = {each.file.format for each in (before, after) if each.file}
        is_converted = not formats.isdisjoint(("tflite", "graphdef"))

        def model(resolved: ResolvedGraph) -> Model:
            file = resolved.file
            kind = file.format if file else ""
            is_layers = kind.startswith("keras") and resolved.entry.graph.snapshot is None
            return Model(
                resolved.entry,
                "tflite" if kind == "tflite" else "layers" if is_layers else "tensorflow",
                kind,
                file.signatures() if file and is_whole else {},
                itertools.chain(
                    file.weights() if file else (),
                    _live_weights(resolved),
                    _live_constants(resolved) if is_converted else (),
                ),
                _captured(resolved),
                _layout(resolved),
            )

        with gc_paused():
            found = ModelComparison(model(before), model(after))
        self.added = [op for each in found.ops.values() for op in each.added]
        self.removed = [op for each in found.ops.values() for op in each.removed]
        self.changed = [op for each in found.ops.values() for op in each.changed]
        self.summary = summary = found.summary
        self._is_different = bool(found)
        names = [_title(each) for each in (before, after)]
        old, new = (
            name + Interface.of(each.program.main).outputs_text
            for name, each in zip(names, (before, after), strict=True)
        )
        self._lines = [f"a: {old}", f"b: {new}", summary, *found.sections()]
        main, second = found.main, after.program

        def program() -> Program:
            if main:
                return main.program(names[0], names[1], summary)
            return replace(second, compared=(old, new, summary))

        entry = GraphEntry(after.entry.name, "", StoredGraph(program, size=0), "comparison")
        self._catalog = lambda: Catalog(entry, list, recording)

    def __bool__(self) -> bool:
        return self._is_different

    def __repr__(self) -> str:
        return "\n".join(self._lines)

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


def _title(resolved: ResolvedGraph) -> str:
    file, entry = resolved.file, resolved.entry
    place = f"{file.name}: " if file and file.name != entry.name else ""
    return place + entry.name + entry.signature


def _live_weights(resolved: ResolvedGraph) -> Iterator[StoredWeight]:
    if resolved.runtime and resolved.runtime.variables:
        import numpy as np

        from graphlens.instrument.replay.source_graph import SourceLibrary

        for path, variable in SourceLibrary(resolved, "compared").named_variables():
            # Inside a trace, or in a TF1 graph, a variable has no value to read.
            with contextlib.suppress(NotImplementedError):
                yield path, np.asarray(variable.numpy())


def _live_constants(resolved: ResolvedGraph) -> Iterator[StoredWeight]:
    if resolved.runtime:
        from graphlens.importers.stored_weights import constants_of

        graph = resolved.runtime.concrete.graph
        yield from constants_of(graph.as_graph_def())
        for outer, inner in graph.captures:
            if outer.dtype.is_floating and hasattr(outer, "numpy"):
                yield inner.op.name, outer.numpy()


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
