"""Finds random calls, clocks, counters and other side effects in the code that a trace ran.

Names are followed to the live objects, so an alias makes no difference.
"""

from __future__ import annotations

import ast
import collections
import datetime
import os
import random
import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.capture import python_objects, trace_types
from graphlens.capture.python_objects import UNKNOWN
from graphlens.recording.execution.call_frames import CallFrame, CallFrames
from graphlens.source import locating, side_effects, syntax, updates, user_code
from graphlens.source.reads import Chain, chain_of, reads_of
from graphlens.tf_internal.wrappers import unwrapped
from graphlens.traces.events import SideEffect

_GENERATORS = {"numpy": (np.random.RandomState, np.random.Generator), "random": (random.Random,)}
_NOT_RANDOM = ("seed", "get_state", "set_state", "getstate", "setstate", "spawn")
_ALWAYS_RANDOM = (os.urandom, uuid.uuid4, uuid.uuid1)
_SEEDABLE = (np.random.default_rng, np.random.RandomState, random.Random)
_CLOCKS = tuple(
    getattr(time, name + end)
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for end in ("", "_ns")
)
_DATES = ("now", "utcnow", "today")
_CONTAINERS = (list, collections.deque, set)


def effects_in(call_frames: CallFrames) -> list[SideEffect]:
    """Return the side effects in these calls, except in code that sets up a layer or object."""
    finder = _Finder(call_frames)
    found = (
        each
        for call_frame in call_frames
        if not call_frame.sets_up
        for each in finder.within(call_frame)
    )
    return list(dict.fromkeys(found))


class _Finder:
    def __init__(self, call_frames: CallFrames) -> None:
        self._in_loops = call_frames.in_loops
        # What the trace made for itself, by id, and what its code sets again or empties.
        self._made = {
            id(each.locals[name])
            for each in call_frames
            for name in side_effects.made_in(each.node)
            if name in each.locals
        }
        self._reset = {
            name
            for each in call_frames
            for name, guards in side_effects.reset_in(each.node)
            if each.ran(guards) is not False
        }

        chains = ((a, f) for a in call_frames for f in a.found)
        root = call_frames.root
        # What was there before: what is reached from a global, and the objects that were passed.
        self._outer = {
            id(v) for a, f in chains if f.read.chain.root not in a.locals for v in f.values
        }
        passed = (root.locals.get(each) for each in reads_of(root.node).parameters) if root else ()
        self._outer |= {
            id(each) for each in passed if not issubclass(type(each), dict | list | tuple)
        }

    def within(self, call_frame: CallFrame) -> Iterator[SideEffect]:
        for node, guards in side_effects.candidates(call_frame.node):
            if not call_frame.ran(guards):
                continue
            found = (
                self._call(call_frame, node)
                if isinstance(node, ast.Call)
                else self._update(call_frame, node)
            )
            if found:
                kind, text, detail, dtype = found
                loops = syntax.parse(call_frame.file).loops_around(node.lineno)
                repeats = any(
                    f == call_frame.file and syntax.spans(e, n)
                    for f, n in self._in_loops
                    for e in loops
                )
                yield SideEffect(
                    kind,
                    locating.locate(call_frame.file, node.lineno),
                    text,
                    detail,
                    repeats,
                    dtype,
                )

    def _call(self, call_frame: CallFrame, call: ast.Call) -> tuple[Any, str, str, str] | None:
        chain = chain_of(call.func)
        values = call_frame.follow(chain, into_libraries=True) if chain else ()
        if chain is None or len(values) <= len(chain.steps) - 1:
            return None
        callee = values[-1] if len(values) > len(chain.steps) else UNKNOWN
        holder = values[len(chain.steps) - 1] if chain.steps else None
        name = str(chain.steps[-1].key) if chain.steps else chain.root
        if random_name := self._random_call(call_frame, call, callee, holder, name):
            return (
                None
                if side_effects.starts_a_weight(call_frame.node, call)
                else ("draw", chain.text(), random_name, "")
            )
        if any(callee is each for each in _CLOCKS):
            return "clock", chain.text(), callee.__name__, ""
        if name in _DATES and any(holder is each for each in (datetime.datetime, datetime.date)):
            return "clock", chain.text(), name, ""
        if callee is next and call.args and (given := chain_of(call.args[0])):
            value = call_frame.follow(given)[-1]
            is_python = (
                not type(value).__module__.startswith("tensorflow")
                or "Numpy" in type(value).__name__
            )
            if value is not UNKNOWN and is_python and self._is_outer(call_frame, given):
                return "next", given.text(), "", ""
        if name in side_effects.APPENDS and issubclass(type(unwrapped(holder)), _CONTAINERS):
            container = Chain(chain.root, chain.steps[:-1])
            return (
                ("append", container.text(), "", "")
                if self._is_outer(call_frame, container)
                else None
            )
        return None

    def _random_call(
        self, call_frame: CallFrame, call: ast.Call, callee: Any, holder: Any, name: str
    ) -> str:
        if any(callee is each for each in _ALWAYS_RANDOM) or (
            name == "rvs" and type(holder).__module__.startswith("scipy")
        ):
            return name
        if any(callee is each for each in _SEEDABLE):
            return "" if call.args or call.keywords else name
        is_bound = type(callee).__name__ in ("method", "builtin_function_or_method")
        generator = callee.__self__ if is_bound else holder
        library = next(
            (k for k, kinds in _GENERATORS.items() if issubclass(type(generator), kinds)), ""
        )
        name = callee.__name__ if is_bound else name
        # One that the function makes or seeds itself gives the same numbers in eager calls too.
        is_fixed = id(generator) in self._made or side_effects.seeds(call_frame.node)
        return f"{library}.{name}" if library and name not in _NOT_RANDOM and not is_fixed else ""

    def _update(
        self, call_frame: CallFrame, statement: ast.stmt
    ) -> tuple[Any, str, str, str] | None:
        every = updates.updates_in(call_frame.node)[statement]
        return next(filter(None, (self._counter(call_frame, each) for each in every)), None)

    def _counter(
        self, call_frame: CallFrame, update: updates.Update
    ) -> tuple[Any, str, str, str] | None:
        chain = update.chain
        values = call_frame.follow(chain)
        if not self._is_outer(call_frame, chain) or values[-1] is UNKNOWN:
            return None
        if not any(_changes(call_frame, each) for each in update.routes):
            return None
        value, tensor = values[-1], trace_types.of_tensor(values[-1])
        if issubclass(type(unwrapped(value)), (*_CONTAINERS, tuple)):
            is_added = any(
                isinstance(e.steps[-1], ast.BinOp | ast.AugAssign) for e in update.routes if e.steps
            )
            return "append" if is_added else "counter", chain.text(), "", ""
        if (
            not chain.steps
            and chain.root
            in (*reads_of(call_frame.node).own, *reads_of(call_frame.node).parameters)
            and not issubclass(type(value), dict)
        ):
            return None
        if not (
            type(value) in (bool, int, float)
            or issubclass(type(unwrapped(value)), dict)
            or (tensor and tensor.is_plain_tensor)
        ):
            return None
        dtype = (
            tensor.tensor.dtype
            if tensor and tensor.tensor and tensor.tensor.shape == ()
            else {bool: "bool", int: "int64", float: "float64"}.get(type(value), "")
        )
        return "counter", chain.text(), type(values[-2]).__name__ if len(values) > 1 else "", dtype

    def _is_outer(self, call_frame: CallFrame, chain: Chain) -> bool:
        """True if the object existed before the trace, and the trace does not reset it."""
        values = call_frame.follow(chain)
        last = str(chain.steps[-1].key) if chain.steps else chain.root
        holders = [each for each in values if type(each) not in (bool, int, float)]
        if last in self._reset or any(id(each) in self._made for each in holders):
            return False
        source = reads_of(call_frame.node)
        if chain.root in source.parameters or chain.root in source.own:
            # A bare list may be a library's or a copy; an attribute belongs to its object.
            is_attribute = bool(chain.steps) and not issubclass(
                type(values[0]), dict | list | tuple
            )
            is_shared = id(values[0]) in self._outer and type(values[0]) not in (int, float)
            return is_attribute or is_shared
        return not side_effects.is_local_of_the_trace(
            call_frame.file, call_frame.node, chain.root, call_frame.called
        )


def _changes(call_frame: CallFrame, route: updates.Route) -> bool:
    """True if this code would give yet another value if it ran again, as a cast would not."""
    return bool(call_frame.ran(route.guards)) and any(
        updates.is_arithmetic(step)
        or (isinstance(step, ast.Call) and _call_changes(call_frame, step, given))
        for given, step in zip((route.read, *route.steps), route.steps, strict=False)
    )


def _call_changes(call_frame: CallFrame, call: ast.Call, given: ast.AST) -> bool:
    """True if the call mixes its argument `given` with the graph's data, or computes with it."""
    for chain in filter(None, map(chain_of, updates.other_inputs(call, given))):
        values = call_frame.follow(chain)
        # The traced function's parameters stand for what was passed to it.
        is_input = chain.root in reads_of(call_frame.node).parameters and tf.is_tensor(values[-1])
        if len(values) > len(chain.steps) and (is_input or tf.is_symbolic_tensor(values[-1])):
            return True
    name = chain_of(call.func)
    function, owner, _ = python_objects.unwrap(call_frame.follow(name)[-1] if name else None)
    if function is None or not user_code.is_users(file := function.__code__.co_filename):
        return False
    callee = syntax.parse(file).definition_of(function.__code__)
    return callee is not None and updates.computes_with(callee, call, given, owner is not None)
