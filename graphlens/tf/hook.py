"""Wraps the function that TensorFlow runs on a cache miss, and reports each trace."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphlens.analysis.recording import CallSite, Recording, Trace
from graphlens.tf import _private, call_sites, signatures
from graphlens.tf.stored import store_trace


class _ThreadState(threading.local):
    is_ours = False
    # Time spent so far in traces nested in the current one.
    nested_seconds = 0.0


_thread = _ThreadState()


@contextlib.contextmanager
def our_traces() -> Iterator[None]:
    """Traces that graphlens asks for, nested ones too, count at no call site."""
    before, _thread.is_ours = _thread.is_ours, True
    try:
        yield
    finally:
        _thread.is_ours = before


def install(
    active: Callable[[], Sequence[Recording]], give_up: Callable[[Exception], None]
) -> Callable[[], None]:
    """Returns the function that undoes it."""
    build = _private.trace_builder()
    installed = True

    @functools.wraps(build)
    def build_and_record(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not installed:
            return build(*args, **kwargs)
        outer_nested, _thread.nested_seconds = _thread.nested_seconds, 0.0
        concrete, failure = None, None
        started = time.perf_counter()
        try:
            concrete = build(*args, **kwargs)
            return concrete
        except BaseException as error:
            failure = _summary(error)
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            seconds = time.perf_counter() - started - _thread.nested_seconds
            try:
                request = _private.trace_request(args, kwargs, sys._getframe(1))
                _record(active(), request, concrete, seconds, failure)
            except RecursionError:
                pass  # The user's own recursion has used up the stack; outer traces still count.
            except Exception as fault:
                give_up(fault)
            _thread.nested_seconds = outer_nested + time.perf_counter() - started

    def uninstall() -> None:
        nonlocal installed
        installed = False
        # If another tool has wrapped ours since, ours stays as a plain pass-through.
        with contextlib.suppress(*_private.MOVED):
            if _private.trace_builder() is build_and_record:
                _private.set_trace_builder(build)

    _private.set_trace_builder(build_and_record)
    return uninstall


def _record(
    recordings: Sequence[Recording],
    request: _private.TraceRequest,
    concrete: Any,
    seconds: float,
    failure: str | None,
) -> None:
    graph = None
    if concrete is not None:
        # A graph that cannot be read must not cost the count.
        with contextlib.suppress(Exception):
            graph = store_trace(concrete, request.python_function, request.arguments)
    if _thread.is_ours:
        return
    site: CallSite = call_sites.current(request.name, request.python_function)
    trace = Trace(signatures.describe(request.function_type), seconds, failure)
    for recording in recordings:
        recording._add(site, trace, graph)


def _summary(error: BaseException) -> str:
    """The error's type and gist. AutoGraph puts the user's stack in front of the message."""
    name = type(error).__name__
    try:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    except Exception:
        return name
    gist = next((line for line in lines if line.startswith(f"{name}: ")), None)
    return (gist or ": ".join([name, *lines[:1]]))[:500]
