"""Why TensorFlow traced: how a call differs from the traces in the function's cache."""

from __future__ import annotations

import collections
import itertools
import weakref
from typing import Any, NamedTuple

from graphlens.tf.capture import trace_types
from graphlens.tf.capture.ledger import forget_trace
from graphlens.tf_private.functions import (
    TraceRequest,
    has_one_context,
    is_second_pass,
    latest_traces,
)
from graphlens.traces import tally
from graphlens.traces.arguments import DIFFERENCES, Arguments, Difference, differences, leaves
from graphlens.traces.baked_values import BakedValues

# Comparing with every earlier trace would make each new one slower than the last.
_MOST_COMPARED = 16

_ids = itertools.count(1)


class FunctionState:
    """What is known of one `tf.function` object. It goes when the function does."""

    def __init__(self) -> None:
        self.id = next(_ids)
        self.baked: BakedValues | None = None
        # Finds a trace with the same arguments, however long ago it was.
        self.hashes: set[int] = set()
        self.traces = 0
        # The latest concrete functions, not counting the first, which are never forgotten.
        self.latest: collections.deque[weakref.ref[Any]] = collections.deque()


class Cause(NamedTuple):
    name: str
    differences: tuple[Difference, ...] = ()
    # The concrete function of the nearest earlier trace.
    nearest: Any = None


_states: weakref.WeakKeyDictionary[Any, FunctionState] = weakref.WeakKeyDictionary()
_traced_types: weakref.WeakKeyDictionary[Any, Arguments] = weakref.WeakKeyDictionary()


def state_of(request: TraceRequest) -> FunctionState:
    if request.owner is None:
        return FunctionState()
    return _states.get(request.owner) or _states.setdefault(request.owner, FunctionState())


def remember(state: FunctionState, concrete: Any, traced: Arguments) -> None:
    """Types are read now, while the objects among the arguments are alive."""
    _traced_types[concrete] = traced
    state.hashes.add(hash(traced))
    state.traces += 1
    if state.traces > tally.KEPT_AT_EACH_END:
        state.latest.append(weakref.ref(concrete))
    # TensorFlow keeps every trace while the function lives, and our copies must not grow with it.
    is_full = len(state.latest) > max(tally.KEPT_AT_EACH_END, _MOST_COMPARED)
    if is_full and (old := state.latest.popleft()()) is not None:
        _traced_types.pop(old, None)
        forget_trace(old)


def cause_of(request: TraceRequest, state: FunctionState, called: Arguments) -> Cause:
    is_new = hash(called) not in state.hashes
    best: tuple[list[Difference], Any] | None = None
    for concrete in list(itertools.islice(latest_traces(request), _MOST_COMPARED)):
        found = differences(_type_of(concrete), called)
        if best is None or _distance(found) < _distance(best[0]):
            best = found, concrete
            if is_new and _is_least(found, called) and has_one_context(request):
                break
    if best is None:
        return Cause("first")
    if best[0] and is_new:
        return Cause(best[0][0].cause, tuple(best[0]), best[1])
    name = "variable_creation" if is_second_pass(request) else "context"
    return Cause(name, (), None if best[0] else best[1])


def _type_of(concrete: Any) -> Arguments:
    known = _traced_types.get(concrete)
    if known is None:
        known = _traced_types[concrete] = trace_types.arguments_of(concrete.function_type)
    return known


def _is_least(found: list[Difference], called: Arguments) -> bool:
    """Whether no trace that these arguments do not fit could differ from them less."""
    if len(found) != 1:
        return False
    if found[0].cause == "shape":
        return all(leaf.kind != "value" for _, leaf in leaves(called))
    return found[0].cause == "python_value"


def _distance(found: list[Difference]) -> tuple[int, int]:
    """Fewer differences are nearer, and then slighter ones. A change of structure hides many."""
    weight = sum(1 + (each.cause == "structure") for each in found)
    return weight, -DIFFERENCES.index(found[0].cause) if found else 0
