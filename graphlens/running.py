"""The public functions that run a graph or change it."""

from collections.abc import Sequence
from typing import Any

from graphlens.analysis.graph import Graph
from graphlens.analysis.probe import Probe


def probe_of(graph: Graph, args: Sequence[Any], kwargs: dict[str, Any]) -> Probe | None:
    """None unless the example inputs are real values."""
    return None
