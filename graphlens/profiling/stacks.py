"""Looks at the program's Python stack every few milliseconds, to give its time to its lines."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import math
import os
import random
import sys
import threading
import time
import traceback
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import Literal, NamedTuple

from graphlens.analysis.run_times import Part
from graphlens.errors import optional
from graphlens.source import user_code
from graphlens.tf_internal.activities import Activity, activity_of

_MEAN_INTERVAL = 0.005
# Where a look costs more than this share of the interval, as on a deep stack, the interval grows.
_SHARE_OF_TIME = 0.015
_LONGEST_INTERVAL = 0.025
# Python hands its lock to a waiting thread at the next op, or else after the switch interval. With
# the usual 5 ms, the plain Python between two ops would count for the second op.
_SWITCH_INTERVAL = 1e-6
# But threads that compete for the lock would lose much time by such switches. So the usual interval
# holds for this long after another thread was seen at work, as one of `tf.data` may be.
_SECONDS_OF_COMPANY = 2.0
_HOOKS = f"{os.sep}tf_internal{os.sep}"


class RawFrame(NamedTuple):
    """Names a running line of the user's code."""

    file: str
    line: int
    function: str
    first_line: int


# The user's frames, outermost first, and a `Part` or what a hook said that the thread was doing.
Sample = tuple[tuple[RawFrame, ...], Hashable]


class StackSampler:
    """Splits the time of the thread that made it. While that thread waits for others, theirs count.

    Attributes:
        seconds: The time of each kind of sample. They add up to the time of the block.
    """

    def __init__(self) -> None:
        self.seconds: dict[Sample, float] = collections.defaultdict(float)
        # What each thread is doing, by its id, where a hook knows more than the stack shows.
        self.doing: dict[int, Hashable] = {}
        self._owner = threading.get_ident()
        # Where each of the other threads was at the last look, and when one had last moved.
        self._places: set[tuple[int, int, int]] | None = None
        self._last_moved = -math.inf

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Take samples during the block."""
        has_ended, usual = threading.Event(), sys.getswitchinterval()
        arguments = has_ended, usual, time.perf_counter()
        thread = threading.Thread(target=self._run, args=arguments, name="graphlens", daemon=True)
        thresholds = gc.get_threshold()

        def restore_in_child() -> None:
            if not has_ended.is_set():
                sys.setswitchinterval(usual)
                gc.set_threshold(*(gc.get_threshold() if gc.get_threshold()[0] else thresholds))

        # A forked process has no sampler to undo its settings.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=restore_in_child)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
            sys.setswitchinterval(usual)

    def _run(self, has_ended: threading.Event, usual: float, last: float) -> None:
        # Uneven intervals cannot keep step with a loop. The user's own generator is left alone.
        draw = random.Random(0).uniform
        samples: list[Sample] = [((), "python")]
        is_over, looks = False, 1
        with optional("The time of each line"):
            while not is_over:
                affordable = min(time.thread_time() / looks / _SHARE_OF_TIME, _LONGEST_INTERVAL)
                is_over = has_ended.wait(draw(0.5, 1.5) * max(affordable, _MEAN_INTERVAL))
                looks += 1
                if not is_over:
                    sys.setswitchinterval(usual)
                    with _without_collection():
                        samples = self._look()
                    is_alone = last - self._last_moved > _SECONDS_OF_COMPANY
                    sys.setswitchinterval(_SWITCH_INTERVAL if is_alone else usual)
                now = time.perf_counter()
                for sample in samples:
                    self.seconds[sample] += (now - last) / len(samples)
                last = now

    def _look(self) -> list[Sample]:
        """Return the samples that share this moment."""
        frames, doing = sys._current_frames(), self.doing.copy()  # noqa: SLF001
        del frames[threading.get_ident()]
        own = frames.pop(self._owner, None)
        sample = _sample(own, doing.get(self._owner))
        running = {key: frame for key, frame in frames.items() if not _is_blocked(frame)}
        places = {(key, id(frame.f_code), frame.f_lasti) for key, frame in running.items()}
        if self._places is not None and places - self._places:
            self._last_moved = time.perf_counter()
        self._places = places
        if sample[1] != "python" or not (own is None or _is_blocked(own)):
            return [sample]
        others = (_sample(frame, doing.get(key)) for key, frame in running.items())
        return [each for each in others if each[0]] or [sample]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Keep the garbage collector from starting, and leave the user's `gc.disable` alone.

    Python 3.11 can start it while it makes an object for another thread's frame. That thread may
    then run on and free the frame, which corrupts memory. It also hangs if the collector frees a
    `threading.local` inside `sys._current_frames`.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        if not gc.get_threshold()[0]:
            gc.set_threshold(*thresholds)


def _is_blocked(frame: FrameType) -> bool:
    return frame.f_code.co_filename == threading.__file__


def _sample(innermost: FrameType | None, doing: Hashable) -> Sample:
    frames: list[RawFrame] = []
    # What the libraries are doing for the user's innermost line, innermost first.
    below: list[Activity | Part] = []
    for frame, line in traceback.walk_stack(innermost) if innermost else ():
        code = frame.f_code
        kind = _kind(code.co_filename, code.co_name)
        if kind == "user":
            frames.append(RawFrame(code.co_filename, line or 0, code.co_name, code.co_firstlineno))
        elif kind == "entry":
            below += ["graphlens"] * (not frames)
            break
        elif kind == "tracing":
            frames, below = [], [kind]
        elif kind and not frames:
            below.append(kind)
    # A function that calls itself would give a new stack at each depth.
    return tuple(reversed(dict.fromkeys(frames))), doing or _part(below)


def _part(below: list[Activity | Part]) -> Part:
    if "tracing" in below or "starting" in below:
        return "tracing" if "tracing" in below else "starting"
    if below[:1] == ["graphlens"]:
        return "graphlens"
    # The outermost decides: the ops that build a dataset or save a model are not the model's work.
    others = [each for each in below if each != "graphlens"]
    return others[-1] if others else "python"


@functools.lru_cache(maxsize=16384)
def _kind(file: str, function: str) -> Activity | Part | Literal["user", "entry"] | None:
    if user_code.is_from_a_string(file):
        return None
    if user_code.is_users(file):
        return "user"
    if user_code.is_ours(file):
        if _HOOKS in file:  # A hook stays on the stack while the library does its own work.
            return None
        return "entry" if user_code.is_entry_point(file) else "graphlens"
    return "starting" if file.startswith("<frozen importlib") else activity_of(file, function)
