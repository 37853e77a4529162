"""Counts and times the calls of `predict`, `fit` and `evaluate` at each of the user's lines."""

from __future__ import annotations

import ast
import contextlib
import inspect
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from graphlens.autofix import slow_calls
from graphlens.capture.active_traces import EventCollector, thread
from graphlens.errors import optional
from graphlens.rules.predict_in_loop.call_stats import ENOUGH_CALLS, CallStats
from graphlens.source import cells, locating, user_code
from graphlens.tf_internal import hooks, keras_runs
from graphlens.tf_internal.wrappers import is_keras_class

_MOST_BATCHES = 2
# More rows than this are a data set, however large the batches are.
_MOST_ROWS = 256
_MOST_LINES = 1_000
_RANDOM_LAYERS = ("Dropout", "Noise", "Random")


@dataclass(slots=True)
class _Run:
    started: float = field(default_factory=time.perf_counter)
    batches: int = 0
    batch_seconds: float = 0.0
    batch_started: float = 0.0


class _ThreadState(threading.local):
    run: _Run | None = None


class KerasCalls:
    """Counts the calls at each line, and adds them to its call site once they are slow."""

    def __init__(self, events: EventCollector) -> None:
        self._events, self._thread = events, _ThreadState()
        self._stats: dict[Hashable, CallStats] = {}
        # The set-up time of the small calls at all lines.
        self._set_up = 0.0

    def install(self) -> hooks.Undo:
        """Set the hooks, and return the function that removes them."""
        return keras_runs.on_keras_runs(self._during, self._on_batch)

    @contextlib.contextmanager
    def _during(self, verb: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
        finish, outer = None, self._thread.run
        with optional("The count of Keras's calls"):
            finish = self._begin(verb, args, kwargs)
        # The batches of a call that Keras makes itself count for the call around it.
        run = self._thread.run = _Run() if finish else outer
        try:
            yield
        finally:
            self._thread.run = outer
        if finish and run:
            with optional("The count of Keras's calls"):
                finish(run)

    def _on_batch(self, has_ended: bool) -> None:
        if run := self._thread.run:
            if has_ended:
                run.batches += 1
                run.batch_seconds += time.perf_counter() - run.batch_started
            run.batch_started = time.perf_counter()

    def _begin(
        self, verb: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[_Run], None] | None:
        """Return what to do after the call, or None if no line of the user's makes it."""
        frames = (each for each, _ in traceback.walk_stack(inspect.currentframe()))
        others = (each for each in frames if each.f_code.co_filename != contextlib.__file__)
        frame = next(each for each in others if not user_code.is_ours(each.f_code.co_filename))
        if thread.is_ours or not (args and user_code.is_users(frame.f_code.co_filename)):
            return None
        key = frame.f_code.co_filename, frame.f_lineno, verb, cells.running()
        if key not in self._stats and len(self._stats) >= _MOST_LINES:
            del self._stats[next(iter(self._stats))]
        stats = self._stats.setdefault(key, CallStats(verb, time.perf_counter(), self._set_up))
        model, data = args[0], args[1] if len(args) > 1 else kwargs.get("x")
        rows, is_warm = keras_runs.rows_in(data), keras_runs.has_step(model, verb)
        if is_warm and stats.small_calls and (rows or 0) <= _MOST_ROWS:
            _describe(stats, frame, model)
            if rows:
                slow_calls.notify(slow_calls.SlowCall(frame, args[1:], kwargs))

        def finish(run: _Run) -> None:
            now = time.perf_counter()
            stats.most_batches = max(stats.most_batches, run.batches)
            stats.note_rows(rows)
            if run.batches > _MOST_BATCHES or (rows or 0) > _MOST_ROWS:
                stats.large_calls += 1
                return
            stats.small_calls += 1
            stats.seconds += now - run.started
            # A model's first call also builds its step, which no patch avoids.
            set_up = (now - run.started - run.batch_seconds) * is_warm
            stats.set_up += set_up
            stats.warm_seconds += (now - run.started) * is_warm
            stats.warm_calls += is_warm
            self._set_up += set_up
            stats.ended, stats.all_set_up_at_end = now, self._set_up
            # A recording that began later must get it too.
            if stats.small_calls % ENOUGH_CALLS == 0 and stats.is_slow:
                self._events.add_to_site(verb, lambda: [stats])

        return finish


def _describe(stats: CallStats, frame: FrameType, model: Any) -> None:
    """Note the expression that makes the call, and what about the model a patch must respect."""
    if frame.f_lasti in stats.expressions:
        return
    import executing

    node = executing.Source.executing(frame).node
    stats.expressions[frame.f_lasti] = ast.dump(node) if node else ""
    is_called = frame.f_back and frame.f_code.co_name != "<module>"
    outer = (each for each, _ in traceback.walk_stack(frame.f_back)) if is_called else ()
    if caller := next((e for e in outer if user_code.is_users(e.f_code.co_filename)), None):
        stats.caller = locating.locate(caller.f_code.co_filename, caller.f_lineno)
    layers = keras_runs.all_layers(model)
    stats.has_own_code |= any(
        not is_keras_class(type(each)) or "Lambda" in type(each).__name__ for each in layers
    )
    stats.is_random |= any(
        any(word in type(each).__name__ for word in _RANDOM_LAYERS)
        or any(getattr(each, name, 0) for name in ("dropout", "recurrent_dropout"))
        for each in layers
    )
    optimizer = getattr(model, "optimizer", None)
    own = [e for e in type(model).__mro__ if not is_keras_class(e) and stats.verb in vars(e)]
    if keras_runs.is_distributed(model):
        stats.obstacle = "The model has a distribution strategy or `steps_per_execution`."
    elif stats.verb == "fit" and getattr(optimizer, "use_ema", False):
        stats.obstacle = "Each `fit` ends by setting the weights to their moving average."
    elif own:
        stats.obstacle = f"`{own[0].__name__}` has a `{stats.verb}` of its own."
    elif stats.verb != "predict" and not keras_runs.resets_metrics_on_batch(model):
        stats.obstacle = "In this version of Keras, it needs a call of `reset_metrics()` before it."
