"""Gathers all that a recording keeps of one trace."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import Any, NamedTuple

from graphlens.errors import optional
from graphlens.program.offers import StoredGraph
from graphlens.source import locating
from graphlens.source.reads import reads_of
from graphlens.tf.capture import python_objects, trace_types
from graphlens.tf.capture.ledger import ledger
from graphlens.tf.recorder import call_sites, outside
from graphlens.tf.recorder.exceptions import failure_of
from graphlens.tf_private.functions import TraceRequest
from graphlens.traces.arguments import leaves
from graphlens.traces.baked_values import BakedValues
from graphlens.traces.records import CallSite, Reads, TraceRecord

_MOST_DIFFERENCES = 12
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Described(NamedTuple):
    site: CallSite
    trace: TraceRecord
    graph: StoredGraph | None
    baked: BakedValues | None


def describe(
    request: TraceRequest,
    concrete: Any,
    graph: StoredGraph | None,
    error: BaseException | None,
    seconds: float,
) -> Described:
    target = python_objects.users_callable(request.python_function)
    caller = call_sites.current(request.name, target)
    state = ledger.function(request.owner)
    called = trace_types.arguments_of(request.called_type)
    is_relaxed = request.function_type is not request.called_type
    traced = trace_types.arguments_of(request.function_type) if is_relaxed else called
    cause = ledger.cause(request, state, called)
    if concrete is not None:
        ledger.add(state, concrete.graph, traced)
    reads = None
    with optional("What a function's source reads"):
        reads = outside.reads_by(target, request.arguments)
        if concrete is not None and reads and (values := outside.plain_values(target)):
            state.baked = state.baked or outside.watch_values(request.python_function)
            state.baked.add(values)
    source = reads_of(target.function.__code__) if reads else None
    trace = TraceRecord(
        function_id=state.id,
        code=_code(target),
        origin=caller.origin,
        run=getattr(locating.running_shell(), "execution_count", None),
        through=caller.through,
        step=caller.step,
        seconds=seconds,
        cause=cause.name,
        arguments=called,
        traced=traced,
        differences=cause.differences[:_MOST_DIFFERENCES],
        is_positional=all(p.kind in _POSITIONAL for p in request.called_type.parameters.values()),
        reduces_retracing=request.reduces_retracing,
        outside=_around(target, reads),
        objects={
            path: _use_of(path[0].name, request.arguments.get(path[0].name), reads)
            for path, leaf in leaves(called)
            if leaf.kind == "object" and len(path) == 1
        },
        python_uses=source.python_uses if source else {},
        failure=failure_of(error, target) if error is not None else None,
        graph_key=graph.key if graph else "",
        nearest_key=cause.nearest.key if cause.nearest else "",
    )
    return Described(caller.site, trace, graph, state.baked)


def _code(target: python_objects.Target) -> Hashable:
    """A code object would do, but holding one keeps the constants of the user's function."""
    code = target.function.__code__ if target.function else None
    return (code.co_filename, code.co_firstlineno, hash(code)) if code else None


def _around(target: python_objects.Target, reads: list[outside.Found] | None) -> Reads:
    """What the function would have to be passed if it were moved out of where it is defined."""
    if target.owner is not None:
        return outside.passable(reads if target.is_decorated_method else None, "self", "closure")
    # Moving a nested function out loses its closure; one in a loop at the top has globals instead.
    is_nested = bool(target.function and "<locals>" in target.function.__qualname__)
    return outside.passable(reads, "closure" if is_nested else "global")


def _use_of(name: str, value: Any, reads: list[outside.Found] | None) -> Reads:
    if inspect.isfunction(value):
        return outside.passable(outside.reads_by(python_objects.unwrap(value)), "closure", "global")
    found = outside.passable(reads, name)
    return found._replace(
        is_complete=found.is_complete and not any(v.is_number for _, v in found.values)
    )
