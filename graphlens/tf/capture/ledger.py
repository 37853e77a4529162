"""Keeps each concrete function's graph as it was first seen."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from graphlens.graphdef import convert
from graphlens.graphdef.resources import with_input_keys
from graphlens.program.offers import StoredGraph
from graphlens.tf.capture import snapshot, variables
from graphlens.tf.lite import specs

_by_graph: weakref.WeakKeyDictionary[tf.Graph, StoredGraph] = weakref.WeakKeyDictionary()


def store_trace(
    concrete: Any, python_function: Any = None, arguments: Mapping[str, Any] | None = None
) -> StoredGraph:
    known = _by_graph.get(concrete.graph)
    if known is None:
        captures = variables.captured(concrete.graph, python_function, arguments)
        known = _by_graph[concrete.graph] = store(
            snapshot.take(concrete.graph, captures), specs.input_keys(concrete.graph)
        )
    return known


def forget_trace(concrete: Any) -> None:
    """A recording or an explorer that holds the copy keeps it. A later look copies anew."""
    _by_graph.pop(concrete.graph, None)
    snapshot.forget(concrete.graph)


def stored_graph_of(concrete: Any) -> StoredGraph | None:
    return None if concrete is None else _by_graph.get(concrete.graph)


def store_graph(graph: tf.Graph) -> StoredGraph:
    return _by_graph.get(graph) or store(snapshot.take(graph, variables.captured(graph)))


def store(copy: snapshot.Snapshot, keys: Mapping[str, str] | None = None) -> StoredGraph:
    return StoredGraph(
        lambda: with_input_keys(convert.program(copy), keys or {}), copy.size, snapshot=copy
    )
