"""Collects all that a recording keeps about one trace."""

from __future__ import annotations

import functools
import inspect
import traceback
import weakref
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.capture import python_objects, trace_types
from graphlens.capture.active_traces import ActiveTrace, innermost
from graphlens.capture.registry import function_registry
from graphlens.errors import optional
from graphlens.ir.graph_entry import StoredGraph
from graphlens.recording import call_sites
from graphlens.recording.exceptions import failure_of
from graphlens.recording.execution import keras_settings
from graphlens.recording.execution.call_frames import CallFrames
from graphlens.recording.execution.call_records import describe_call_frame
from graphlens.recording.execution.effects import effects_in
from graphlens.recording.execution.frozen_values import frozen_values_of
from graphlens.source import cells, syntax, user_code
from graphlens.tf_internal.functions import TraceRequest, owner_of
from graphlens.traces.arguments import Arguments, leaves
from graphlens.traces.executed_code import ExecutedCode, ExecutedFunction, ObservedValue
from graphlens.traces.records import CallSite, FunctionRef, TraceRecord
from graphlens.traces.usage import Usage

_MOST_DIFFERENCES = 12
_MOST_FUNCTIONS = 40


class TraceDescription(NamedTuple):
    """Holds one trace's record, with its call site and the copy of its graph."""

    site: CallSite
    trace: TraceRecord
    graph: StoredGraph | None


def describe(
    request: TraceRequest,
    concrete: Any,
    graph: StoredGraph | None,
    error: BaseException | None,
    seconds: float,
    running: ActiveTrace,
) -> TraceDescription:
    """Describe a trace that has just ended. `concrete` is None if it raised `error`."""
    target = python_objects.users_callable(request.python_function)
    state = function_registry.function(request.owner)
    called = trace_types.arguments_of(request.called_type)
    is_relaxed = request.function_type is not request.called_type
    traced = trace_types.arguments_of(request.function_type) if is_relaxed else called
    cause = function_registry.cause(request, state, called)
    ran, usage, call_frames = ExecutedCode(), Usage(), None
    with optional("What a function's source reads"):
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None):
            running.frames.add(frame, line)
        call_frames = CallFrames(target, request, running.frames)
        ran, usage = _ran(call_frames, request, traced), Usage(frozen_values_of(call_frames))
        running.events += effects_in(call_frames)
        keras_settings.note_trace(usage, call_frames, call_sites.is_keras_step(request.name))
    caller = call_sites.current(request.name, target)
    if concrete is not None:
        usage.is_alive = weakref.ref(concrete.graph)
        function_registry.add(state, concrete.graph, traced, usage)
    trace = TraceRecord(
        function_id=state.id,
        code=_code(target),
        origin=caller.origin,
        run=cells.running(),
        through=caller.through,
        step=caller.step,
        is_direct=caller.is_direct,
        seconds=seconds,
        cause=cause.name,
        arguments=called,
        traced=traced,
        differences=cause.differences[:_MOST_DIFFERENCES],
        reduces_retracing=request.reduces_retracing,
        is_compiled=request.is_compiled,
        ran=ran,
        usage=usage,
        events=tuple(running.events),
        failure=failure_of(error, call_frames) if error is not None else None,
        graph_key=graph.key if graph else "",
        nearest_key=cause.nearest.key if cause.nearest else "",
        function=_function_ref(request, target),
        is_nested=innermost() is not None,
    )
    return TraceDescription(caller.site, trace, graph)


def _function_ref(request: TraceRequest, target: python_objects.UnwrappedCallable) -> FunctionRef:
    variables = getattr(cells.running_shell(), "user_ns", None)
    if variables is None or request.owner is None:
        return FunctionRef()
    function = target.function
    is_users = function is not None and user_code.is_users(function.__code__.co_filename)
    name = function.__qualname__ if is_users and function.__name__ != "<lambda>" else ""
    for value in _named_values(variables):
        is_function = issubclass(type(value), tf.types.experimental.GenericFunction)
        is_instance = target.is_decorated_method and value is target.owner
        if is_instance or (is_function and owner_of(value) is request.owner):
            holder = weakref.ref(value)
            return FunctionRef(name, True, functools.partial(_has_lost_its_name, holder), holder)
    owner = weakref.ref(request.owner)
    return FunctionRef(name, False, lambda: owner() is None)


def _named_values(variables: Mapping[str, Any]) -> list[Any]:
    """Return the notebook's variables, without IPython's cell results such as `_` and `_3`."""
    return [value for name, value in list(variables.items()) if name.strip("_0123456789")]


def _has_lost_its_name(holder: weakref.ref[Any]) -> bool:
    value, variables = holder(), getattr(cells.running_shell(), "user_ns", {})
    return value is None or not any(each is value for each in _named_values(variables))


def _code(target: python_objects.UnwrappedCallable) -> Hashable:
    """Return a key for the function's code. The code object would keep its constants alive."""
    code = target.function.__code__ if target.function else None
    return (code.co_filename, code.co_firstlineno, hash(code)) if code else None


def _ran(call_frames: CallFrames, request: TraceRequest, traced: Arguments) -> ExecutedCode:
    passed = {
        name: call_frames.of(python_objects.unwrap(value))
        for name, value in request.arguments.items()
        if inspect.isfunction(value)
    }
    # Of a method that ran for several objects, the first stands for all.
    described: dict[syntax.Definition, ExecutedFunction] = {}
    for each in call_frames:
        if each.node not in described and len(described) < _MOST_FUNCTIONS:
            described[each.node] = describe_call_frame(each)
    root = described.get(call_frames.root.node) if call_frames.root else None
    if root and call_frames.root:
        # Inside, an array is a tensor, and a size may have been left open.
        inside = {str(path): ObservedValue(leaf) for path, leaf in leaves(traced) if leaf.tensor}
        values = {text: inside.get(text, seen) for text, seen in root.values.items()}
        root = described[call_frames.root.node] = root._replace(values=values)
    return ExecutedCode(
        root,
        tuple(described.values()),
        {
            name: described[each.node]
            for name, each in passed.items()
            if each and each.node in described
        },
    )
