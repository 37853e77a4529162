"""The traces that have begun and not ended, on each thread."""

from __future__ import annotations

import threading
import time
from types import FrameType

from graphlens.capture.frames import Frames
from graphlens.tf_internal.functions import is_replica_thread
from graphlens.tf_internal.stacks import OpStackRecorder
from graphlens.traces.events import Event


class ActiveTrace:
    def __init__(self, start: FrameType) -> None:
        self.frames = Frames(start)
        self.spares = OpStackRecorder()
        self.events: list[Event] = []
        self.started = time.perf_counter()
        self.nested_seconds = 0.0


class _ThreadState(threading.local):
    is_ours = False
    running: ActiveTrace | None = None


thread = _ThreadState()
# On all threads, oldest first.
everywhere: list[ActiveTrace] = []


def innermost() -> ActiveTrace | None:
    """A strategy runs each replica on a thread of its own, for the trace that called it."""
    if thread.running is None and everywhere and is_replica_thread():
        return next(reversed(everywhere), None)
    return thread.running
