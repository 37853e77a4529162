"""Defines `Difference`, the result of `compare_values`, and its view in an explorer."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from graphlens.divergence.outcome import Outcome, Pairs
from graphlens.ir.model_file import ResolvedGraph
from graphlens.viewer import metrics, protocol
from graphlens.viewer.result import ShownAsExplorer


class Difference(ShownAsExplorer):
    """Holds the result of `graphlens.compare_values`. It is false if the sides agree to rounding.

    Attributes:
        summary: One sentence on the whole.
        finding: A `diverges` finding, or None.
        op: The op of the reference at which the sides part, or None.
        steps: The step of each loop around that op, outermost first.
        by_op: For each compared op's path, its `.error`, relative to its values.
    """

    def __init__(self, outcome: Outcome, show: Callable[[Difference], Any]) -> None:
        self.summary, self.by_op = outcome.summary, outcome.by_op
        self.op, self.steps = outcome.op, outcome.steps
        self.finding = outcome.finding.view if outcome.finding else None
        self._outcome, self._show = outcome, show

    def __bool__(self) -> bool:
        return self.finding is not None

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture (`.svg`), or a page with the whole viewer (`.html`)."""
        explorer = self._show(self)
        try:
            return Path(explorer.save(path))
        finally:
            explorer.close()

    def __repr__(self) -> str:
        found, notes = self._outcome.finding, self._outcome.notes
        if found is None:
            return "\n".join([self.summary, *notes])
        related = (f"see also {each}: {each.text}" for each in found.related)
        lines = [found.source.text, found.message, *notes, *related, *map(str, found.fix)]
        return "\n".join([found.heading, textwrap.indent("\n".join(filter(None, lines)), "  ")])


def view_of(difference: Difference) -> tuple[ResolvedGraph, dict[str, Any]]:
    """Return the reference's graph, and the view that opens on the blamed op, coloured by error."""
    outcome = difference._outcome  # noqa: SLF001
    key, path = outcome.resolved.entry.graph.key, outcome.op.path if outcome.op else ""
    found = outcome.finding
    compared: protocol.Compared = {
        "names": outcome.names,
        "summary": outcome.brief[0],
        "details": list(outcome.brief[1:]),
        "advice": " ".join(map(str, found.fix)) if found else "",
        "path": path,
        "pairs": {path: _packed(each.pairs) for path, each in outcome.by_op.items()},
    }
    errors = metrics.of_errors({path: each.error for path, each in outcome.by_op.items()})
    cached = protocol.CachedResults(amounts=[errors], compared=compared)
    view = protocol.ViewState(colouring=metrics.Error.name, cached={key: cached})
    return outcome.resolved, {"key": key, "path": path, "view": view}


def _packed(pairs: Pairs) -> protocol.ValuePairs:
    packed = protocol.ValuePairs(reference=_for_json(pairs.reference), other=_for_json(pairs.other))
    if pairs.runs:
        packed["runs"], packed["element"] = list(pairs.runs), list(pairs.element)
    if pairs.mark is not None:
        packed["mark"] = pairs.mark
    if pairs.range and all(map(math.isfinite, pairs.range)):
        packed["range"] = pairs.range
    return packed


def _for_json(numbers: Iterable[float]) -> list[float | None]:
    return [float(f"{each:.6g}") if math.isfinite(each) else None for each in numbers]
