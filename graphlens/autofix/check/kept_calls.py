"""Keeps a few calls at each call site while the script runs, on any thread."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import executing
import tensorflow as tf

from graphlens.autofix import slow_calls
from graphlens.autofix.check.copies import ObjectSnapshot
from graphlens.autofix.check.patched import ExpressionSpan, place_of
from graphlens.autofix.check.snapshots import SnapshotStore, TooLarge
from graphlens.source import documents, user_code
from graphlens.tf_internal import hooks, rerunning
from graphlens.traces.records import SiteKey, TraceRecord

# Which of a site's calls that traced are kept. The later ones bring other sizes and values.
_KEPT_TRACES = frozenset([*range(1, 9), 32, 128, 512, 2048])
# Which of a site's slow calls are kept.
_KEPT_SLOW_CALLS = frozenset([1, 2, 3, 4, 16, 64, 256])
# Set among the local variables of a call, because one call may trace several times.
_MARK = "<graphlens kept>"


class KeptCall(NamedTuple):
    """Holds one call of the script, saved so that it can be run again."""

    # Its place in the order of the run.
    number: int
    site: KeptSite
    # Its values are the `tf.function` with its arguments, or None if they are not known.
    snapshot: ObjectSnapshot
    has_arguments: bool


@dataclass(eq=False)
class KeptSite:
    """Holds the kept calls of one call expression, or of a function that no user's line calls."""

    place: ExpressionSpan | None
    module: dict[str, Any]
    calls: list[KeptCall] = field(default_factory=list)
    # Why a call could not be kept, if one could not.
    problem: str = ""
    has_run: bool = False
    has_failed: bool = False
    failed_call: KeptCall | None = None
    traces: int = 0
    # The longest of its traces.
    trace_seconds: float = 0.0
    # The names of its frame's variables, kept or not.
    names: set[str] = field(default_factory=set)
    # What was traced under it: call sites, `tf.function`s, and the user's functions by first line.
    traced: set[SiteKey | int | tuple[str, int]] = field(default_factory=set)
    # How many calls were reported as slow. These are run whole and timed, and need no trace.
    slow_calls: int = 0
    # If they build a dataset, how many elements its first replay read. The others read as many.
    elements: int = 0
    # Whether the patch that is being checked swaps the call with the next method of its result.
    is_swapped: bool = False
    # The file and line of its calls, if they are steps that only a setting keeps out of a graph.
    step_line: tuple[str, int] | None = None


class CallKeeper:
    """Saves a few calls at each call site while the script runs."""

    def __init__(self) -> None:
        self.sites: dict[Hashable, KeptSite] = {}
        self._store = SnapshotStore()
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._thread = threading.local()

    @contextlib.contextmanager
    def watching(self, keeps_datasets: bool = False) -> Iterator[None]:
        """Keep calls while the block runs. `keeps_datasets` adds those that build a dataset."""
        stop = hooks.together(
            rerunning.on_lookup(self._on_lookup),
            hooks.on_new_function(self._on_new_function),
            hooks.before(tf.data.Dataset, "__init__", self._on_dataset)
            if keeps_datasets
            else hooks.together(),
        )
        slow_calls.listeners.append(self._on_slow_call)
        try:
            yield
        finally:
            slow_calls.listeners.remove(self._on_slow_call)
            stop()

    def on_trace(self, key: SiteKey, trace: TraceRecord) -> None:
        """Note what the current call traced, and keep the call if its trace failed."""
        site: KeptSite | None = getattr(self._thread, "site", None)
        if site is None:
            return
        ran = {(os.path.realpath(each.source.file), each.source.line) for each in trace.ran.all}
        site.traced.update(ran, (key, trace.function_id))
        site.trace_seconds = max(site.trace_seconds, trace.seconds)
        if trace.failure and not site.has_failed and tf.executing_eagerly():
            site.has_failed = True
            self._on_lookup(will_trace=True, has_failed=True)
            site.failed_call = site.calls[-1] if site.calls else None

    def _on_slow_call(self, call: slow_calls.SlowCall, is_dataset: bool = False) -> None:
        user = call.frame
        with contextlib.suppress(Exception), self._lock:
            key = "slow", getattr(call.step, "__name__", ""), *_key_of(user)
            site = self.sites.get(key) or self.sites.setdefault(key, _new_site(user))
            site.slow_calls += 1
            if call.callee:
                site.traced.add((os.path.realpath(call.callee[0]), call.callee[1]))
            if call.step:
                site.place = None
                site.step_line = os.path.realpath(user.f_code.co_filename), user.f_lineno
            is_wanted = site.slow_calls in ((1,) if is_dataset else _KEPT_SLOW_CALLS)
            if is_wanted and (site.place or call.step):
                self._take(site, user, (call.step, call.args, call.kwargs), is_dataset)

    def _on_dataset(self, *_: Any) -> None:
        user, between = _users_frame()
        is_direct = not any(user_code.is_keras(each.f_code.co_filename) for each in between)
        if user and is_direct and tf.executing_eagerly():
            self._on_slow_call(slow_calls.SlowCall(user, (), {}), is_dataset=True)

    def _on_new_function(self, function: Any) -> None:
        with contextlib.suppress(Exception):
            user, between = _users_frame()
            if user and all(map(_is_tensorflow_wrapper, between)):
                found = executing.Source.executing(user)
                if node := found.decorator or found.node:
                    self._store.made_at[function] = place_of(user.f_code.co_filename, node)

    def _on_lookup(self, will_trace: bool, has_failed: bool = False) -> None:
        if not tf.executing_eagerly():
            return
        # Whatever goes wrong here costs a check, and must not reach the script.
        with contextlib.suppress(Exception):
            user, between = _users_frame()
            call = next(filter(rerunning.is_call, reversed(between)), None)
            if user:
                key: Hashable = _key_of(user)
            elif call:
                key = rerunning.call_in(call)[0].__name__
            else:
                return
            site = self.sites.get(key) or self.sites.setdefault(key, _new_site(user))
            self._thread.site = site
            if will_trace or not site.has_run:
                with self._lock:
                    self._keep(site, user, call, between[-1], will_trace, has_failed)

    def _keep(
        self,
        site: KeptSite,
        user: FrameType | None,
        call: FrameType | None,
        outermost: FrameType,
        will_trace: bool,
        has_failed: bool,
    ) -> None:
        values = rerunning.call_in(call) if call else None
        if not (call and values) or _takes_iterator(values):
            # `Dataset.map`, or a `fit` that hides its data, is reached only by the user's line.
            call, values = outermost, None
        was_kept = call.f_locals.get(_MARK)
        if was_kept or (was_kept is not None and not has_failed):
            return
        site.traces += will_trace
        is_wanted = not site.has_run or has_failed or (values and site.traces in _KEPT_TRACES)
        site.has_run, call.f_locals[_MARK] = True, bool(is_wanted)
        if is_wanted and (values or site.place):
            self._take(site, user, values)

    def _take(
        self, site: KeptSite, user: FrameType | None, values: Any, is_dataset: bool = False
    ) -> None:
        try:
            names = _names_at(user, is_dataset) if user and site.place else []
            local = _locals_of(user)
            site.names.update(local, site.module)
            snapshot = self._store.take(values, names, site.module, local)
            site.calls.append(KeptCall(next(self._numbers), site, snapshot, bool(values)))
        except TooLarge:
            site.problem = "the call's values were too large to keep"
        except Exception as error:
            site.problem = (
                f"the call's values could not be copied ({type(error).__name__}: {error})"
            )


def _key_of(frame: FrameType) -> tuple[str, int, str, int]:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, frame.f_lasti


def _users_frame() -> tuple[FrameType | None, list[FrameType]]:
    """Return the user's innermost frame, and the libraries' frames inside it, innermost first."""
    between = []
    frame = inspect.currentframe()
    while frame and not user_code.is_users(frame.f_code.co_filename):
        if not user_code.is_ours(frame.f_code.co_filename):
            between.append(frame)
        frame = frame.f_back
    return frame, between


def _is_tensorflow_wrapper(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("function", "decorated", "new_func")


def _takes_iterator(values: tuple[Any, Any, Any]) -> bool:
    iterators = tf.data.Iterator | tf.distribute.DistributedIterator
    return any(isinstance(each, iterators) for each in (*values[1], *values[2].values()))


def _new_site(user: FrameType | None) -> KeptSite:
    node = executing.Source.executing(user).node if user else None
    if user is None or not isinstance(node, ast.Call):
        return KeptSite(None, vars(sys.modules["__main__"]))
    documents.as_it_runs(user.f_code.co_filename)
    return KeptSite(place_of(user.f_code.co_filename, node), user.f_globals)


def _names_at(user: FrameType, adds_next_line: bool) -> list[str]:
    running = executing.Source.executing(user)
    after = max((each.end_lineno or 0 for each in running.statements), default=0) + 1
    following = running.source.statements_at_line(after) if adds_next_line else ()
    statements = *running.statements, *following
    parts = (part for statement in statements for part in _own_parts(statement))
    return [getattr(each, "id", None) or getattr(each, "attr", "") for each in parts]


def _own_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a statement, without the statements in its body and the names it sets."""
    if not isinstance(getattr(node, "ctx", None), ast.Store):
        yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _own_parts(child)


def _locals_of(user: FrameType | None) -> dict[str, Any]:
    # Before Python 3.13, reading them would change the dict that the script got from `locals()`.
    if user is None or {"locals", "vars"} & set(user.f_code.co_names) and _is_function(user):
        return {}
    own = user.f_locals
    found = {} if own is user.f_globals else dict(own)
    if isinstance(own, dict) and _is_function(user):
        own.clear()  # It is the frame's own cache, which would keep deleted variables alive.
    return found


def _is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)
