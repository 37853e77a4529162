"""Runs kept calls again, on copies, with the old source or the patched one."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import itertools
import math
import queue
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.autofix.check import results, sandbox
from graphlens.autofix.check.copies import Namespace, ObjectCopies
from graphlens.autofix.check.kept_calls import KeptCall, KeptSite
from graphlens.autofix.check.patched import PatchedFile, PatchedSource, compiled
from graphlens.source.scopes import names_bound
from graphlens.tf_internal import calls, functions, hooks, rerunning

# After so long, call sites that have had so many calls get no more.
_ENOUGH_SECONDS, _ENOUGH_CALLS = 15, 4
# A call is stopped after so long, plus five times what its trace took in the script.
_MOST_SECONDS = 60
# Of a slow dataset, so many elements are read and timed, or as many as come in so many seconds.
_TIMED_ELEMENTS, _TIMED_SECONDS = 64, 1.0
_SECONDS_OF_REPEATS = 0.1


@dataclass(eq=False)
class Outcome:
    """Records what one call did. At most one of `error` and `obstacle` is set."""

    call: KeptCall
    results: results.Results = field(default_factory=dict)
    error: BaseException | None = None
    # Why the call cannot be run on copies.
    obstacle: str = ""
    traces: int = 0
    made_variables: bool = False
    # Whether the user's line calls the `tf.function` itself.
    is_direct: bool = False
    # The markers of the changed statements that ran.
    ran: frozenset[int] = frozenset()
    # For a slow call: its least time. If it built a dataset, how long its first elements took.
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class _FirstGraphRan(BaseException):
    """Ends a call such as `fit` after its first step, and carries that step's result."""


def replay(kept: Sequence[KeptCall], source: PatchedSource, edited: set[KeptSite]) -> list[Outcome]:
    """Run the calls in order, for as long as time allows. `edited` are the patched call sites."""
    planned = [Outcome(each) for each in kept]
    return _run_on_a_thread(planned, _CallReplayer(source, edited, decides=True), None)


def repeat(
    earlier: Sequence[Outcome], source: PatchedSource, edited: set[KeptSite]
) -> list[Outcome]:
    """Run the same calls as an earlier replay, in the same way."""
    planned = [Outcome(each.call, is_direct=each.is_direct) for each in earlier]
    return _run_on_a_thread(planned, _CallReplayer(source, edited, decides=False), earlier)


def _run_on_a_thread(
    planned: list[Outcome], runner: _CallReplayer, earlier: Sequence[Outcome] | None
) -> list[Outcome]:
    """Run the calls on a new thread.

    It can be abandoned, and has none of the script's scopes, tapes or writers.
    """
    done: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()
    cancellable, cancel = rerunning.cancellation()

    def work() -> None:
        started, counts = time.monotonic(), dict.fromkeys((e.call.site for e in planned), 0)
        is_stale = False
        with cancellable:
            for index, outcome in enumerate(planned):
                counts[outcome.call.site] += 1
                is_late = time.monotonic() - started > _ENOUGH_SECONDS
                if (
                    is_late
                    and not earlier
                    and counts[outcome.call.site] > _ENOUGH_CALLS
                    or runner.is_over
                ):
                    done.put(None)
                    continue
                # Later snapshots hold the script's own new variables, and the traces hold ours.
                # But a call may have failed only because it was not the function's first.
                if is_stale and outcome.call is not outcome.call.site.failed_call:
                    runner.reset()
                    is_stale = False
                runner.run(outcome, is_last=outcome is planned[-1])
                done.put(outcome)
                is_stale |= (earlier[index] if earlier else outcome).made_variables

    thread = threading.Thread(target=work, name="graphlens-check", daemon=True)
    found: list[Outcome] = []
    # In older versions the context is global, so an abandoned thread must not be left to end it.
    with runner.hooked(), cancellable:
        thread.start()
        try:
            for each in planned:
                limit = _MOST_SECONDS + 5 * each.call.site.trace_seconds
                try:
                    found += filter(None, [done.get(timeout=limit)])
                except queue.Empty:
                    late = f"the call did not end within {limit:.0f} s"
                    return found + [
                        Outcome(e.call, obstacle=late) for e in planned[planned.index(each) :]
                    ]
            thread.join()
            return found
        finally:
            runner.is_over = True
            if thread.is_alive():
                cancel()
                _raise_exit_in(thread)
                thread.join(5)
                # While no thread has taken such an exception, Python 3.11 hangs in `setprofile`.
                with contextlib.suppress(SystemExit):
                    _raise_exit_in(threading.current_thread())
                    for _ in range(100):
                        time.sleep(0.001)


def _raise_exit_in(thread: threading.Thread) -> None:
    ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)


class _CallReplayer:
    def __init__(self, source: PatchedSource, edited: set[KeptSite], decides: bool) -> None:
        # `decides` is for the first replay, which works out how each call is to be made.
        self._source, self._edited, self._decides = source, edited, decides
        self._outcome: Outcome | None = None
        self._random_counter = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._stops_early = self.is_over = False
        self.reset()

    def reset(self) -> None:
        """Drop all copies, so that the next call makes new ones."""
        self._copies = ObjectCopies(self._source)
        self._source.namespaces.clear()
        # By module or function: the variables of its frame, and those that no snapshot overrides.
        self._frames: dict[ast.AST, Namespace] = {}
        self._pinned: dict[ast.AST, Namespace] = {}
        self._done: set[ast.AST] = set()
        self._steps: dict[Any, Any] = {}

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        """Count traces, fix the random numbers, and redirect the script's variables to copies."""
        own = weakref.WeakValueDictionary({id(self._random_counter): self._random_counter})

        def on_lookup(will_trace: bool) -> None:
            if self._outcome and sandbox.is_checking():
                self._outcome.traces += will_trace

        def on_variable(variable: Any, *_: Any) -> None:
            if sandbox.is_checking():
                own[id(variable)] = variable
                if self._outcome and type(variable).__name__ != "_UnreadVariable":
                    self._outcome.made_variables = True

        def stand_in(variable: Any) -> Any:
            """A loaded model's graphs, for example, still use the script's own variables."""
            if id(variable) in own or not sandbox.is_checking():
                return variable
            outcome, self._outcome = self._outcome, None
            copy, self._outcome = self._copies.share(variable), outcome
            return copy

        def call(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if self._stops_early and tf.executing_eagerly() and sandbox.is_checking():
                raise _FirstGraphRan(result)
            return result

        undo = hooks.together(
            rerunning.on_lookup(on_lookup),
            hooks.before(rerunning.variable_class(), "__init__", on_variable),
            rerunning.make_random_repeatable(
                lambda: self._random_counter if sandbox.is_checking() else None
            ),
            rerunning.swap_variables(stand_in),
        )
        try:
            with calls.wrapping(functions.function_class(), "__call__", call):
                yield
        finally:
            undo()

    def run(self, outcome: Outcome, is_last: bool) -> None:
        """Run one call, and fill in its outcome."""
        call, is_loaded = outcome.call, False
        try:
            names = vars(self._copies.module(call.site.module))
            values, local = self._copies.load(call.snapshot)
            is_loaded, self._outcome = True, outcome
            # A trace freezes a Python random number. That shows only if each call gets another.
            random.seed(call.number)
            np.random.seed(call.number)
            # This also drops all kernels, so a call that is timed would be a cold one.
            if not (call.site.slow_calls and call is not call.site.calls[0]):
                tf.random.set_seed(0)
            self._random_counter.assign(call.number << 16)
            try:
                result = self._call(outcome, values, names, local)
            except _FirstGraphRan as stop:
                result = stop.args[0]
            self._outcome, self._stops_early = None, False
            outcome.results = results.read(result, self._copies)
            # One short call is mostly noise. After the last, more of them change no result.
            if is_last and outcome.seconds and not call.site.elements:
                until = time.perf_counter() + _SECONDS_OF_REPEATS
                with contextlib.suppress(Exception):
                    while time.perf_counter() + outcome.seconds < until:
                        self._call(outcome, values, names, local)
        except BaseException as error:
            outcome.error = error
        self._outcome, self._stops_early = None, False
        outcome.obstacle = sandbox.take_refusal()
        if outcome.error and not is_loaded:
            outcome.obstacle = (
                outcome.obstacle or f"its values could not be copied ({outcome.error!r})"
            )
        outcome.error = None if outcome.obstacle else outcome.error
        outcome.ran = frozenset(self._source.ran)
        self._source.ran.clear()

    def _call(self, outcome: Outcome, values: Any, names: Namespace, local: Namespace) -> Any:
        site, place = outcome.call.site, outcome.call.site.place
        if site.step_line:
            return self._step(outcome, *values)
        file = self._source.file(place.file) if place else None
        old = file.old.at(place) if file and place else None
        new = file.new_call(old) if file and old else None
        if file and old and site.is_swapped:
            self._source.evaluated |= (pair := file.with_next_method(old))
            first, second = pair
            joined = ast.Call(ast.Attribute(first, second.func.attr), second.args, second.keywords)
            frame = self._set_up(site, file, first, names, local, {})
            return _timed(outcome, eval, compiled(file.marked(joined), "eval"), frame)
        if place and not new:
            sandbox.refuse("the call was not found in the patched code")
        known = _arguments(old, *values[1:]) if old and values else {}
        replaced = {text: f"__argument{n}__" for n, text in enumerate(known)}
        local |= {replaced[text]: value for text, value in known.items()}
        frame = self._set_up(site, file, new, names, local, replaced)
        if site.slow_calls:
            assert file and old and new
            self._source.evaluated[whole := file.extended(new)] = old
            result = _timed(outcome, eval, compiled(file.marked(whole, replaced), "eval"), frame)
            is_unused = isinstance(file.old.parent(old), ast.Expr) and not site.traced
            return None if is_unused else result
        if self._decides and values and new:
            with contextlib.suppress(Exception):
                callee = eval(compiled(new.func, "eval"), frame)
                outcome.is_direct = isinstance(callee, functions.function_class())
        if values and not outcome.is_direct and site not in self._edited:
            return values[0](*values[1], **values[2])
        assert file and old and new
        self._stops_early, self._source.evaluated[new] = not outcome.is_direct, old
        expression = file.marked(new, replaced if outcome.is_direct else None)
        return eval(compiled(expression, "eval"), frame)

    def _step(self, outcome: Outcome, step: Any, args: Any, kwargs: Namespace) -> Any:
        """Run a step eagerly as the script did, or as a graph if the patch lets it."""
        if not isinstance(step, functions.function_class()):
            key = id(getattr(step, "__self__", step)), step.__name__
            step = self._steps.get(key) or self._steps.setdefault(key, tf.function(step))
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(not self._source.compiles_steps)
        try:
            result = _timed(outcome, lambda: step(*args, **kwargs))
        finally:
            tf.config.run_functions_eagerly(before)
        if not isinstance(result, dict):
            return result
        # In older versions of Keras 3, an eager step has already turned its logs into floats.
        return {key: np.float32(e) if type(e) is float else e for key, e in result.items()}

    def _set_up(
        self,
        site: KeptSite,
        file: PatchedFile | None,
        call: ast.Call | None,
        names: Namespace,
        local: Namespace,
        replaced: dict[str, str],
    ) -> Namespace:
        """Run the statements that the patch adds before the call. Return the names it can read."""

        def run(file: PatchedFile, names: Namespace, is_global: bool, call: ast.AST | None) -> None:
            for statement, is_repeated in file.setup_for(call):
                scope = file.new.scope(statement)
                if (scope is file.new.tree) != is_global or statement in self._done:
                    continue
                # It may be meant for another call site, whose snapshot has the names that it reads.
                with contextlib.suppress(NameError):
                    file.run(statement, names, replaced if is_repeated else None)
                    if not is_repeated:
                        self._done.add(statement)
                        pinned = self._pinned.setdefault(scope, {})
                        pinned.update((k, names[k]) for k in names_bound(statement))

        for path, own in self._source.namespaces.items():
            each = self._source.edited.get(path) or (file if own is names else None)
            if each:
                own |= self._pinned.get(each.new.tree, {})
                own |= {k: local[k] for k in replaced.values()}
                run(each, own, True, call if each is file else None)
        if not (file and call):
            return names
        scopes = list(file.new.around(call, ast.FunctionDef))
        # A function that the patch moved to the top is no longer a local variable.
        inner = (e for scope in scopes[-1:] for e in ast.walk(scope) if isinstance(e, ast.stmt))
        bound = {name for each in inner for name in names_bound(each)}
        moved = self._pinned.get(file.new.tree, {}).keys() - bound
        frame = self._frames.setdefault(file.new.scope(call), {})
        frame |= names | {k: v for k, v in local.items() if k not in moved}
        for scope in scopes:
            frame |= self._pinned.get(scope, {})
        run(file, frame, False, call)
        # A copied function has its old closure, so it reads a new local variable as a global.
        added = {name for each in file.inserted for name in names_bound(each)}
        names |= {name: frame[name] for name in (added & frame.keys()) - site.module.keys()}
        return frame


def _timed(outcome: Outcome, function: Callable[..., Any], *args: Any) -> Any:
    started, cpu, result = time.perf_counter(), time.process_time(), function(*args)
    if isinstance(result, tf.data.Dataset):
        site, elements, result = outcome.call.site, iter(result), []
        started = time.perf_counter()
        for each in itertools.islice(elements, site.elements or _TIMED_ELEMENTS):
            result.append(each)
            if not site.elements and time.perf_counter() - started > _TIMED_SECONDS:
                break
        site.elements = site.elements or len(result)
    if tf.config.list_logical_devices("GPU"):
        tf.test.experimental.sync_devices()
    outcome.seconds = min(outcome.seconds or math.inf, time.perf_counter() - started)
    outcome.cpu_seconds = min(outcome.cpu_seconds or math.inf, time.process_time() - cpu)
    return result


def _arguments(call: ast.Call, args: Sequence[Any], kwargs: Namespace) -> Namespace:
    """Match a call's expressions to their values, so that `next(batches)` is not run again."""
    spread = next(
        (i for i, e in enumerate(call.args) if isinstance(e, ast.Starred)), len(call.args)
    )
    pairs = list(zip(call.args[:spread], args, strict=False))
    pairs += ((each.value, kwargs[each.arg]) for each in call.keywords if each.arg in kwargs)
    # A name may stand for a function that the patch has moved.
    return {ast.dump(e): value for e, value in pairs if not isinstance(e, ast.Name | ast.Constant)}
