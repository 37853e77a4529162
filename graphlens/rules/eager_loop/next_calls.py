"""Catches the start of a function's next call, to review it with its real arguments.

`sys.setprofile` slows all calls, so it is on only between two calls and during the first reviewed.
"""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from graphlens.autofix import slow_calls
from graphlens.errors import optional
from graphlens.rules.eager_loop.evidence import Calls
from graphlens.rules.eager_loop.reviewing import Reviewer
from graphlens.source import user_code
from graphlens.tf_internal import eager_ops, keras_runs

# The calls after these are reviewed. The later ones show what changes in the course of a run.
_DUE = frozenset([2, 3, 4, 8, *(32 * 4**n for n in range(10))])
# So many reviews also follow the call, to meet the user's code that a library calls.
_FOLLOWED = (0, 3)
_FEWEST_OPS_IN_A_CALL = 6
# A call that does not come is waited for twice as long as the run has taken for each, plus this.
_SPARE_SECONDS = 0.05


class _Expected(NamedTuple):
    calls: Calls
    is_step: bool
    deadline: float


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # By the id of their code, since a code object's hash is slow.
        self.expected: dict[int, _Expected] = {}
        self.followed: dict[FrameType, Reviewer] = {}


class NextCalls:
    """Reviews a few calls of each function that runs eager ops again and again."""

    def __init__(self) -> None:
        self._thread, self._is_on = _ThreadState(), True
        self._started = time.perf_counter()

    @staticmethod
    def is_due(calls: Calls) -> bool:
        """True if the call after this one should be reviewed."""
        return (
            calls.count in _DUE
            and calls.ops_in_a_call >= _FEWEST_OPS_IN_A_CALL
            and not any(each.obstacle for each in calls.reviews)
        )

    def expecter(self, calls: Calls, code: CodeType, is_step: bool) -> Callable[[], None]:
        """Return a function that starts to wait for the next call. Call it when this one ends."""
        thread = threading.get_ident()

        def expect() -> None:
            # The user's own profiler keeps its place.
            if self._is_on and thread == threading.get_ident() and self._is_free():
                now = time.perf_counter()
                patience = _SPARE_SECONDS + 2 * (now - self._started) / calls.count
                self._thread.expected[id(code)] = _Expected(calls, is_step, now + patience)
                sys.setprofile(self._on_event)

        return expect

    def stop(self) -> None:
        """Stop waiting. Other threads stop at their next call."""
        self._is_on = False
        self._thread.followed.clear()
        if self._is_free():
            sys.setprofile(None)

    def _is_free(self) -> bool:
        return sys.getprofile() in (None, self._on_event)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event != "call":
            if event == "return" and self._thread.followed:
                self._thread.followed.pop(frame, None)
            return
        expected, followed = self._thread.expected, self._thread.followed
        if followed and user_code.is_users(frame.f_code.co_filename):
            with optional("The review of an eager function"):
                for reviewer in followed.values():
                    reviewer.meet(frame)
        if found := expected.pop(id(frame.f_code), None):
            with optional("The review of an eager function"):
                self._review(frame, found)
        if not (followed and self._is_on):
            now = time.perf_counter()
            if not (self._is_on and any(now < each.deadline for each in expected.values())):
                expected.clear()
                sys.setprofile(None)

    def _review(self, frame: FrameType, expected: _Expected) -> None:
        reviewer, reviews = Reviewer(), expected.calls.reviews
        outer = (each for each, _ in traceback.walk_stack(frame.f_back))
        caller = next((e for e in outer if user_code.is_users(e.f_code.co_filename)), None)
        if expected.is_step:
            step, args, kwargs = eager_ops.step_in(frame)
            reviewer.review.settings = keras_runs.settings_of(getattr(step, "__self__", None))
            call = caller and slow_calls.SlowCall(caller, args, kwargs, step=step)
        else:
            args, kwargs = reviewer.begin(frame)
            callee = frame.f_code.co_filename, frame.f_code.co_firstlineno
            call = caller and slow_calls.SlowCall(caller, args, kwargs, callee)
            if caller is not frame.f_back:
                reviewer.review.obstacle = "is called by a library or a decorator"
        if not reviewer.review.obstacle:
            if expected.is_step or len(reviews) in _FOLLOWED:
                self._thread.followed[frame] = reviewer
            if call:
                slow_calls.notify(call)
        reviews.append(reviewer.review)
