"""Wraps the function that TensorFlow runs on a cache miss, and reports each trace."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphlens.capture import active_traces
from graphlens.capture.active_traces import ActiveTrace, thread
from graphlens.capture.registry import function_registry
from graphlens.errors import optional
from graphlens.recording import interrupts
from graphlens.recording.describe import describe
from graphlens.recording.events import creations, install_hooks
from graphlens.recording.store import TraceStore
from graphlens.tf_internal import hooks
from graphlens.tf_internal.functions import TraceRequest, trace_request

# Failed traces that are nested deeper are those of a function that calls itself.
_DEEPEST_KEPT = 8
# Python 3.11 and later keep frames in blocks of 16 kB, and map and unmap a block at each call that
# crosses the end of one. A trace can do that thousands of times, and more often with our hooks on
# its stack. A frame of this size gets a block of 128 kB, whose free half holds the trace's frames.
_FRAME_SLOTS = 8192

_Active = Callable[[], Sequence[TraceStore]]


@contextlib.contextmanager
def our_traces() -> Iterator[None]:
    """Keep the traces of this block, nested ones too, out of all counts. They are graphlens's."""
    before, thread.is_ours = thread.is_ours, True
    try:
        yield
    finally:
        thread.is_ours = before


def install(active: _Active, give_up: Callable[[Exception], None]) -> hooks.Undo:
    """Set all the hooks of a recording, and return the function that removes them."""
    return hooks.together(
        hooks.wrap_tracing(functools.partial(_recording_wrapper, active, give_up)),
        install_hooks.start(active),
        interrupts.install(),
    )


def _recording_wrapper(
    active: _Active, give_up: Callable[[Exception], None], hook: hooks.Hook
) -> Callable[..., Any]:
    def build_and_record(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not hook.is_on:
            return hook.inner(*args, **kwargs)
        before, outer = thread.running, active_traces.innermost()
        running = thread.running = ActiveTrace(sys._getframe())  # noqa: SLF001
        active_traces.everywhere.append(running)
        concrete, failure = None, None
        try:
            concrete = hook.inner(*args, **kwargs)
            return concrete
        except BaseException as error:
            failure = error
            hooks.drop_own_frame(error)
            raise
        finally:
            seconds = time.perf_counter() - running.started - running.nested_seconds
            thread.running = before
            active_traces.everywhere.remove(running)
            running.spares.end()
            try:
                request = trace_request(args, kwargs, sys._getframe(1))  # noqa: SLF001
                _record(active(), request, concrete, failure, max(seconds, 0.0), running)
            except RecursionError:
                pass  # The user's own recursion has used up the stack; outer traces still count.
            except Exception as fault:
                give_up(fault)
            # The error's traceback leads back to this frame, so holding it would make a cycle.
            failure = None
            running.frames.hand_over(outer.frames if outer else None)
            if outer:
                outer.nested_seconds += time.perf_counter() - running.started

    build_and_record.__code__ = build_and_record.__code__.replace(co_stacksize=_FRAME_SLOTS)
    return build_and_record


def _record(
    recordings: Sequence[TraceStore],
    request: TraceRequest,
    concrete: Any,
    error: BaseException | None,
    seconds: float,
    running: ActiveTrace,
) -> None:
    graph = None
    if concrete is not None:
        with optional("A trace's graph"):
            graph = function_registry.store_trace(
                concrete.graph, request.python_function, request.arguments
            )
            function_registry.note_origin(graph, concrete, request.options)
    elif (
        request.graph is not None
        and not isinstance(error, RecursionError)
        and len(active_traces.everywhere) < _DEEPEST_KEPT
    ):
        with optional("A failed trace's graph"):
            graph = function_registry.store_unfinished(request.graph)
    if not thread.is_ours:
        running.events += creations.of(request.owner)
        described = describe(request, concrete, graph, error, seconds, running)
        for recording in recordings:
            recording.add(*described)
