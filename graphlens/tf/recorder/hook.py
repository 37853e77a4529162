"""Wraps the function that TensorFlow runs on a cache miss, and reports each trace."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from graphlens.errors import optional
from graphlens.recording import Journal
from graphlens.tf.capture.ledger import ledger
from graphlens.tf.recorder import calls
from graphlens.tf.recorder.describe import describe
from graphlens.tf.recorder.frames import Frames
from graphlens.tf_private import MOVED, hooks
from graphlens.tf_private.functions import (
    TraceRequest,
    is_replica_thread,
    set_trace_builder,
    trace_builder,
    trace_request,
)


class _Running:
    """A trace that has begun."""

    def __init__(self, start: FrameType) -> None:
        self.frames = Frames(start)
        self.started = time.perf_counter()
        self.nested_seconds = 0.0


class _ThreadState(threading.local):
    is_ours = False
    running: _Running | None = None


_thread = _ThreadState()
# On all threads, oldest first.
_running: list[_Running] = []


@contextlib.contextmanager
def our_traces() -> Iterator[None]:
    """Traces that graphlens asks for, nested ones too, count at no call site."""
    before, _thread.is_ours = _thread.is_ours, True
    try:
        yield
    finally:
        _thread.is_ours = before


def install(
    active: Callable[[], Sequence[Journal]], give_up: Callable[[Exception], None]
) -> Callable[[], None]:
    """Returns the function that undoes it."""
    build = trace_builder()
    installed = True

    @functools.wraps(build)
    def build_and_record(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not installed:
            return build(*args, **kwargs)
        before = outer = _thread.running
        if outer is None and is_replica_thread():
            outer = next(reversed(_running), None)
        running = _thread.running = _Running(sys._getframe())  # noqa: SLF001
        _running.append(running)
        concrete, failure = None, None
        try:
            concrete = build(*args, **kwargs)
            return concrete
        except BaseException as error:
            failure = error
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            seconds = time.perf_counter() - running.started - running.nested_seconds
            _thread.running = before
            _running.remove(running)
            try:
                request = trace_request(args, kwargs, sys._getframe(1))  # noqa: SLF001
                _record(active(), request, concrete, failure, max(seconds, 0.0), running.frames)
            except RecursionError:
                pass  # The user's own recursion has used up the stack; outer traces still count.
            except Exception as fault:
                give_up(fault)
            # The error's traceback leads back to this frame, so holding it would make a cycle.
            failure = None
            running.frames.hand_over(outer.frames if outer else None)
            if outer:
                outer.nested_seconds += time.perf_counter() - running.started

    def uninstall() -> None:
        nonlocal installed
        installed = False
        for undo in listening:
            undo()
        # If another tool has wrapped ours since, ours stays as a plain pass-through.
        with contextlib.suppress(*MOVED):
            if trace_builder() is build_and_record:
                set_trace_builder(build)

    def note_eager_call() -> None:
        for journal in active():
            journal.ran_eagerly = True

    listening = [
        hooks.hear_ops(_note_op),
        hooks.hear_eager_calls(note_eager_call),
        hooks.wrap_calls(functools.partial(calls.counting, active)),
    ]
    set_trace_builder(build_and_record)
    return uninstall


def _note_op(_op: Any) -> None:
    running = _thread.running
    if running is None and _running and is_replica_thread():
        running = _running[-1]
    if running and not _thread.is_ours:
        with optional("What a function's source reads"):
            running.frames.note(sys._getframe(1))  # noqa: SLF001


def _record(
    recordings: Sequence[Journal],
    request: TraceRequest,
    concrete: Any,
    error: BaseException | None,
    seconds: float,
    frames: Frames,
) -> None:
    graph = None
    if concrete is not None:
        with optional("A trace's graph"):
            graph = ledger.store_trace(concrete.graph, request.python_function, request.arguments)
    if not _thread.is_ours:
        described = describe(request, concrete, graph, error, seconds, frames)
        for recording in recordings:
            recording.add(*described)
