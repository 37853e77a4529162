"""Keeps the traces that are running on each thread, and the events that they collect."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FrameType

from graphlens.capture.frames import Frames
from graphlens.errors import optional
from graphlens.tf_internal.functions import is_replica_thread
from graphlens.tf_internal.op_stacks import OpStackRecorder

_MOST_EVENTS = 500


class ActiveTrace:
    """Holds what is collected while one trace runs."""

    def __init__(self, start: FrameType) -> None:
        self.frames = Frames(start)
        self.spares = OpStackRecorder()
        self.events: list[object] = []
        self.started = time.perf_counter()
        self.nested_seconds = 0.0

    @property
    def takes_events(self) -> bool:
        """True if the user's code started this trace, and it is below its limit of events."""
        return not thread.is_ours and len(self.events) < _MOST_EVENTS


class _ThreadState(threading.local):
    # True while graphlens itself is tracing.
    is_ours = False
    running: ActiveTrace | None = None


thread = _ThreadState()
# The running traces of all threads, oldest first.
everywhere: list[ActiveTrace] = []


def innermost() -> ActiveTrace | None:
    """Return the innermost trace that this thread works for, or None.

    A distribution strategy runs each replica on its own thread, for the trace that called it.
    """
    if thread.running is None and everywhere and is_replica_thread():
        return next(reversed(everywhere), None)
    return thread.running


class EventCollector:
    """Takes the events from one rule's hooks. An error in `find` becomes a warning."""

    def __init__(self, what: str, add_to_site: Callable[[str, Sequence[Hashable]], None]) -> None:
        self._what, self._add_to_site = what, add_to_site

    def add_to_trace(self, find: Callable[[], Iterable[object]]) -> None:
        """Add the events that `find` returns to the running trace. Without one, do not call it."""
        running = innermost()
        if running and running.takes_events:
            with optional(self._what):
                running.events += find()

    def add_to_site(self, function: str, find: Callable[[], Iterable[Hashable]]) -> None:
        """Add the events that `find` returns to the user's line that is calling `function`."""
        with optional(self._what):
            self._add_to_site(function, list(dict.fromkeys(find())))
