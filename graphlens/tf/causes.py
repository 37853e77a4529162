"""Why TensorFlow traced: how a call differs from the traces in the function's cache."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, NamedTuple

from graphlens.analysis.arguments import DIFFERENCES, Arguments, Difference, differences
from graphlens.analysis.findings.stale import BakedValues
from graphlens.tf import _private, signatures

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


class Cause(NamedTuple):
    name: str
    differences: tuple[Difference, ...] = ()
    # The concrete function of the nearest earlier trace.
    nearest: Any = None


_states: weakref.WeakKeyDictionary[Any, FunctionState] = weakref.WeakKeyDictionary()
_traced_types: weakref.WeakKeyDictionary[Any, Arguments] = weakref.WeakKeyDictionary()


def state_of(request: _private.TraceRequest) -> FunctionState:
    if request.owner is None:
        return FunctionState()
    return _states.get(request.owner) or _states.setdefault(request.owner, FunctionState())


def remember(state: FunctionState, concrete: Any, traced: Arguments) -> None:
    """Types are read now, while the objects among the arguments are alive."""
    _traced_types[concrete] = traced
    state.hashes.add(hash(traced))


def cause_of(request: _private.TraceRequest, state: FunctionState, called: Arguments) -> Cause:
    earlier = list(itertools.islice(_private.latest_traces(request), _MOST_COMPARED))
    if not earlier:
        return Cause("first")
    best: tuple[list[Difference], Any] | None = None
    for concrete in earlier:
        if concrete not in _traced_types:
            _traced_types[concrete] = signatures.arguments_of(concrete.function_type)
        found = differences(_traced_types[concrete], called)
        if best is None or _distance(found) < _distance(best[0]):
            best = found, concrete
    assert best is not None
    if best[0] and hash(called) not in state.hashes:
        return Cause(best[0][0].cause, tuple(best[0]), best[1])
    name = "variable_creation" if _private.is_second_pass(request) else "context"
    return Cause(name, (), None if best[0] else best[1])


def _distance(found: list[Difference]) -> tuple[int, int]:
    """Fewer differences are nearer, and then slighter ones. A change of structure hides many."""
    weight = sum(1 + (each.cause == "structure") for each in found)
    return weight, -DIFFERENCES.index(found[0].cause) if found else 0
