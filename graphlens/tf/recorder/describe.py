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
from graphlens.tf.capture.ledger import stored_graph_of
from graphlens.tf.recorder import call_sites, outside
from graphlens.tf.recorder.exceptions import failure_of
from graphlens.tf_private.functions import TraceRequest
from graphlens.traces import causes
from graphlens.traces.arguments import leaves, signature
from graphlens.traces.baked_values import BakedValues
from graphlens.traces.records import CallSite, Facts, Reads, Trace

_MOST_DIFFERENCES = 12
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Described(NamedTuple):
    site: CallSite
    trace: Trace
    facts: Facts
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
    state = causes.state_of(request)
    called = trace_types.arguments_of(request.called_type)
    is_relaxed = request.function_type is not request.called_type
    traced = trace_types.arguments_of(request.function_type) if is_relaxed else called
    cause = causes.cause_of(request, state, called)
    if concrete is not None:
        causes.remember(state, concrete, traced)
    reads = None
    with optional("What a function's source reads"):
        reads = outside.reads_by(target, request.arguments)
        if concrete is not None and reads and (values := outside.plain_values(target)):
            state.baked = state.baked or outside.watch_values(request.python_function)
            state.baked.add(values)
    source = reads_of(target.function.__code__) if reads else None
    facts = Facts(
        function_id=state.id,
        code=_code(target),
        origin=caller.origin,
        run=getattr(locating.running_shell(), "execution_count", None),
        through=caller.through,
        step=caller.step,
        arguments=called,
        differences=cause.differences[:_MOST_DIFFERENCES],
        is_positional=all(p.kind in _POSITIONAL for p in request.called_type.parameters.values()),
        reduces_retracing=request.reduces_retracing,
        outside=_around(target, reads),
        objects={
            path: _use_of(path, request.arguments.get(path), reads)
            for path, leaf in leaves(called)
            if leaf.kind == "object" and path in request.arguments
        },
        python_uses=source.python_uses if source else {},
        failure=failure_of(error, target) if error is not None else None,
    )
    nearest = stored_graph_of(cause.nearest)
    trace = Trace(
        signature=signature(traced),
        seconds=seconds,
        cause=cause.name,
        differences=tuple(map(str, facts.differences)),
        error=facts.failure.summary if facts.failure else None,
        _graph_key=graph.key if graph else None,
        _nearest_key=nearest.key if nearest else None,
        _facts=facts,
    )
    return Described(caller.site, trace, facts, graph, state.baked)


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
