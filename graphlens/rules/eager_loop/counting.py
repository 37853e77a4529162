"""Counts eager ops and calls by the user's stack, from a sample of the ops."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import tensorflow as tf

from graphlens.capture import active_traces
from graphlens.errors import optional
from graphlens.rules.eager_loop.evidence import Calls, EagerCode, Function, Line, Setting, Stack
from graphlens.rules.eager_loop.next_calls import NextCalls
from graphlens.source import user_code
from graphlens.tf_internal import eager_ops, hooks, rerunning

# The stack is read at one op in so many: densely for a while after each new stack, then sparsely.
_DENSE, _SPARSE, _DENSE_SAMPLES = 8, 96, 400
# It is also read at each op that is notable, or that takes this long.
_LARGE_SECONDS = 3e-3
# Starting an op takes less than this. The rest of a longer one is its real work.
_SMALL_SECONDS = 1e-4
_FEW_NUMBERS = 1024
# These draw other numbers in a graph, also with a seed.
_RANDOM = frozenset(
    f"Random{each}"
    for each in ("Uniform", "UniformInt", "StandardNormal", "Shuffle", "Gamma", "PoissonV2")
) | {"Multinomial", "TruncatedNormal", "ParameterizedTruncatedNormal"}
_NOTABLE = _RANDOM | {"VarHandleOp"}
# Reading the stack at each random op would slow a loop that has little else.
_MOST_NOTABLE = 2_000
_MOST_STACKS = 10_000


class _Mark:
    """Marks a frame as counted, in the place of its trace function, and reports the frame's end.

    Holding the frame would keep its variables alive, and its id is soon used again.
    """

    on_end: Callable[[], None] | None = None

    def __call__(self, *_: Any) -> None:
        """Do nothing, for a debugger that starts later."""

    def __del__(self) -> None:
        if self.on_end:
            self.on_end()


class OpCounter:
    """Fills an `EagerCode` while the program runs."""

    def __init__(self, found: EagerCode) -> None:
        self._found, self._next_calls = found, NextCalls()
        # Uneven gaps cannot keep step with a loop. The user's own generator is left alone.
        self._draw = random.Random(0).randrange
        self._gap, self._dense_left = _DENSE, _DENSE_SAMPLES
        self._ops_left, self._notable_left = 1, _MOST_NOTABLE

    def install(self) -> hooks.Undo:
        """Set the hook, and return the function that removes it."""
        return hooks.together(eager_ops.on_eager_op(self._on_op), self._next_calls.stop)

    def _on_op(self, op_type: str, seconds: float, inputs: Any, result: Any) -> None:
        self._ops_left -= 1
        if self._ops_left > 0 and seconds < _LARGE_SECONDS:
            if op_type not in _NOTABLE or (op_type in _RANDOM and self._notable_left <= 0):
                return
            self._notable_left -= op_type in _RANDOM
        # How many ops this one stands for.
        count = self._gap * (self._ops_left <= 0)
        if count:
            self._dense_left -= 1
            self._gap = _DENSE if self._dense_left > 0 else _SPARSE
            self._ops_left = self._draw(1, 2 * self._gap)
        if active_traces.thread.is_ours or active_traces.thread.running:
            return
        try:
            # Such an op has no work to do. If it took long, the machine was busy.
            if (
                seconds > _SMALL_SECONDS
                and "PyFunc" not in op_type
                and eager_ops.has_only_few_numbers((inputs, result), _FEW_NUMBERS)
            ):
                seconds = 0.0
            self._note(sys._getframe(2), op_type, count, seconds, result)  # noqa: SLF001
        except Exception:
            # Entering `optional` each time would cost as much as the work.
            with optional("The count of eager ops"):
                raise

    def _note(self, top: FrameType, op_type: str, count: int, seconds: float, result: Any) -> None:
        users, called, step = _frames(top)
        lines = tuple(_line_of(each) for each in users)
        setting: Setting = ""
        if step:
            setting = (
                "run_functions_eagerly" if tf.config.functions_run_eagerly() else "run_eagerly"
            )
        # A function that calls itself would give a new stack at each depth.
        stack = Stack(tuple(dict.fromkeys(lines)), setting)
        if not lines or (
            len(self._found.stacks) > _MOST_STACKS and stack not in self._found.stacks
        ):
            return
        if stack not in self._found.stacks:
            self._dense_left = _DENSE_SAMPLES
        ops = self._found.stacks[stack]
        ops.count += count
        ops.work += max(seconds - _SMALL_SECONDS, 0) * (count if seconds < _LARGE_SECONDS else 1)
        ops.is_random |= op_type in _RANDOM
        dtype, device = eager_ops.first_output(result)
        ops.dtypes.add(dtype)
        self._found.has_gpu |= "GPU" in device
        if called and called is not step and called.f_trace is None:
            ops.library_calls, called.f_trace = ops.library_calls + 1, _Mark()
        watched: Any = [(lines[-1], step)] if step else zip((e.function for e in lines), users)  # noqa: B905
        for key, frame in watched:
            calls = self._found.calls[key]
            calls.ops += count
            calls.dense_ops += count * (count == _DENSE)
            if frame.f_trace is None:
                calls.dense_count += self._gap == _DENSE
                self._count_call(calls, frame, is_step=frame is step)
            calls.makes_variables_again |= op_type == "VarHandleOp" and calls.count > 1

    def _count_call(self, calls: Calls, frame: FrameType, is_step: bool) -> None:
        calls.count += 1
        mark = frame.f_trace = _Mark()
        if self._next_calls.is_due(calls):
            mark.on_end = self._next_calls.expecter(calls, frame.f_code, is_step)


def _line_of(frame: FrameType) -> Line:
    code = frame.f_code
    return Line(Function(code.co_filename, code.co_firstlineno, code.co_name), frame.f_lineno)


def _frames(top: FrameType) -> tuple[list[FrameType], FrameType | None, FrameType | None]:
    """Return the user's frames, outermost first, the library's frame next to them, and a step's.

    If there is a step that would run as a graph but for a setting, the frames inside are left out.
    """
    users: list[FrameType] = []
    frame: FrameType | None = top
    inner = called = step = None
    while frame:
        code = frame.f_code
        # As in the profile's stacks, generated code is left out. It starts many worker processes.
        if user_code.is_users(code.co_filename) and not user_code.is_from_a_string(
            code.co_filename
        ):
            called = called if users else inner
            users.append(frame)
        elif code.co_name == "__call__":
            is_in_keras = step is not None and eager_ops.is_keras_step(step.f_code) and not users
            if rerunning.is_call(frame) and tf.config.functions_run_eagerly() and not is_in_keras:
                users, step = [], frame
        elif eager_ops.is_keras_step(code):
            users, step = [], frame
        inner, frame = frame, frame.f_back
    return users[::-1], called, step
