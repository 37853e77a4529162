"""Keeps what is known of live functions: their traces, the causes of those, and their graphs.

Everything is held weakly, and is dropped when TensorFlow frees the function or the graph.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.capture import snapshot, trace_types, variables
from graphlens.capture.input_names import input_names
from graphlens.graphdef import convert
from graphlens.graphdef.raw import RawFunction, Snapshot
from graphlens.graphdef.resources import with_input_keys
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import Variable
from graphlens.ir.partial_graph import partial_program
from graphlens.source import literals
from graphlens.tf_internal.functions import (
    TraceRequest,
    cached_traces,
    fits_another_context,
    has_one_context,
    is_second_pass,
    latest_traces,
    owner_of,
    unfit_parameters,
)
from graphlens.traces import site_stats
from graphlens.traces.arguments import Arguments, Difference, Key, KeyPath
from graphlens.traces.causes import nearest
from graphlens.traces.usage import Usage

# Comparing with every earlier trace would make each new one slower than the last.
_MOST_COMPARED = 16


class Cause(NamedTuple):
    """Why a function was traced, and how the call differs from the nearest earlier one."""

    name: str
    differences: tuple[Difference, ...] = ()
    # The copy of the nearest earlier trace's graph.
    nearest: StoredGraph | None = None


@dataclass(slots=True)
class TracedFunction:
    """What is remembered about the traces of one `tf.function`."""

    id: int = field(default_factory=itertools.count(1).__next__)
    # Finds a trace with the same arguments, however long ago it was.
    hashes: set[int] = field(default_factory=set)
    traces: int = 0
    # The latest graphs, not counting the first, which are never forgotten.
    latest: collections.deque[weakref.ref[tf.Graph]] = field(default_factory=collections.deque)


@dataclass(slots=True)
class _TracedGraph:
    # The graph as it was first seen.
    stored: StoredGraph | None = None
    arguments: Arguments | None = None
    usage: Usage | None = None
    function_id: int | None = None
    # Many traces can call one large function; it is copied again only when it has changed.
    by_version: dict[int, RawFunction] = field(default_factory=dict)


class FunctionRegistry:
    """Maps live functions and graphs to what graphlens knows about them."""

    def __init__(self) -> None:
        self._functions: MutableMapping[Any, TracedFunction] = weakref.WeakKeyDictionary()
        self._graphs: MutableMapping[tf.Graph, _TracedGraph] = weakref.WeakKeyDictionary()
        self._origins: MutableMapping[StoredGraph, tuple[Any, Any]] = weakref.WeakKeyDictionary()

    def function(self, owner: Any) -> TracedFunction:
        """Return the record of a function, which is made on first use."""
        if owner is None:
            return TracedFunction()
        return self._functions.get(owner) or self._functions.setdefault(owner, TracedFunction())

    def only_failed(self, function: Any) -> int | None:
        """Return the id of a `tf.function` if all its traces failed, or else None."""
        owner = owner_of(function)
        state = None if owner is None else self._functions.get(owner)
        return state.id if state and not cached_traces(function) else None

    def cause(self, request: TraceRequest, function: TracedFunction, called: Arguments) -> Cause:
        """Explain a new trace by comparing its arguments with those of the latest traces."""
        is_new = hash(called) not in function.hashes
        latest = list(itertools.islice(latest_traces(request), _MOST_COMPARED))
        earlier = ((self._arguments(concrete), concrete) for concrete in latest)
        best = nearest(called, earlier, bool(latest) and is_new and has_one_context(request))
        if best is None:
            return Cause("first")
        found, graph = best[0], self.stored(best[1].graph)
        if not (found and is_new) and fits_another_context(request):
            name = "variable_creation" if is_second_pass(request) else "context"
            return Cause(name, (), None if found else graph)
        if not found:
            # TensorFlow saw a difference, even though our comparison found none.
            names = unfit_parameters(request, best[1]) or ["a captured value"]
            found = [
                Difference("structure", KeyPath([Key("parameter", n)]), None, None) for n in names
            ]
        return Cause(found[0].cause, tuple(found), graph)

    def add(
        self, function: TracedFunction, graph: tf.Graph, traced: Arguments, usage: Usage
    ) -> None:
        """Record a finished trace, with its arguments and the Python values that it used."""
        entry = self._entry(graph)
        entry.arguments, entry.usage, entry.function_id = traced, usage, function.id
        function.hashes.add(hash(traced))
        function.traces += 1
        if function.traces > site_stats.KEPT_AT_EACH_END:
            function.latest.append(weakref.ref(graph))
        # TensorFlow keeps every trace while the function lives, and our copies must not grow with
        # it. A recording or an explorer that holds one keeps it, and a later look copies anew.
        is_full = len(function.latest) > max(site_stats.KEPT_AT_EACH_END, _MOST_COMPARED)
        if is_full and (old := function.latest.popleft()()) is not None:
            self._graphs.pop(old, None)

    def usage(self, graph: tf.Graph) -> Usage | None:
        """Return the Python values that a graph's trace used, if a recording saw it."""
        entry = self._graphs.get(graph)
        return entry.usage if entry else None

    def function_id(self, graph: tf.Graph) -> int | None:
        """Return the id of the `tf.function` that traced the graph, if a recording saw that."""
        entry = self._graphs.get(graph)
        return entry.function_id if entry else None

    def note_origin(self, stored: StoredGraph, concrete: Any, options: Any) -> None:
        """Remember, weakly, what it takes to trace a recorded graph again."""
        self._origins[stored] = weakref.ref(concrete), weakref.ref(options)

    def origin(self, stored: StoredGraph) -> list[Any]:
        """Return a recorded graph's concrete function and tracing options, each None if gone."""
        return [each() for each in self._origins.get(stored, ())] or [None, None]

    def store_unfinished(self, graph: tf.Graph) -> StoredGraph:
        """Copy the part of a graph that was built before its trace raised an error."""
        copy = self.copy(graph, variables.captured(graph))
        return StoredGraph(lambda: partial_program(convert.program(copy)), copy.size)

    def stored(self, graph: tf.Graph) -> StoredGraph | None:
        """Return the copy of a graph, if one is kept."""
        return self._graphs[graph].stored if graph in self._graphs else None

    def store_trace(
        self, graph: tf.Graph, function: Any = None, arguments: Mapping[str, Any] | None = None
    ) -> StoredGraph:
        """Copy a traced graph once, and keep the copy.

        The Python `function` and its `arguments` give names to the variables that have none.
        """
        entry = self._entry(graph)
        if entry.stored is None:
            copy = self.copy(graph, variables.captured(graph, function, arguments))
            entry.stored = store(copy, input_names(graph, function))
        return entry.stored

    def store_graph(self, graph: tf.Graph) -> StoredGraph:
        """Copy a graph that may still grow. The copy is not kept."""
        return self.stored(graph) or store(self.copy(graph, variables.captured(graph)))

    def copy(self, graph: tf.Graph, captures: dict[str, Variable | None]) -> Snapshot:
        """Take a snapshot of a graph. Functions that have not changed are not copied again."""
        return snapshot.take(graph, captures, lambda body: self._entry(body).by_version)

    def _entry(self, graph: tf.Graph) -> _TracedGraph:
        return self._graphs.get(graph) or self._graphs.setdefault(graph, _TracedGraph())

    def _arguments(self, concrete: Any) -> Arguments:
        entry = self._entry(concrete.graph)
        if entry.arguments is None:
            entry.arguments = trace_types.arguments_of(concrete.function_type)
        return entry.arguments


function_registry = FunctionRegistry()


def store(copy: Snapshot, keys: Mapping[str, str] | None = None) -> StoredGraph:
    """Wrap a snapshot in a `StoredGraph`, which converts it when it is first needed."""
    is_from_file = literals.is_in_a_model_file()
    return StoredGraph(
        lambda: with_input_keys(convert.program(copy, is_from_file), keys or {}),
        copy.size,
        snapshot=copy,
    )
