"""Keeps the weights from before each training step, and looks at them after it."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import optional
from graphlens.findings import non_finite
from graphlens.findings.non_finite import Caught
from graphlens.tf.nan_guard import eager
from graphlens.tf.nan_guard.occasions import in_terms_of_fit, occasion_now
from graphlens.tf.nan_guard.step import Draws, Step
from graphlens.tf.probing import ReplayProbe
from graphlens.tf.replay.example import Example
from graphlens.tf.subjects import resolving
from graphlens.tf_private import calls
from graphlens.tf_private import copies as private


@contextlib.contextmanager
def guarding(on_catch: Callable[[Caught], None]) -> Iterator[None]:
    """`on_catch` gets the first bad step of each model. Training goes on as if unwatched."""
    guard = _Guard(on_catch)
    with calls.intercepting(guard.call), eager.guarding(on_catch, guard.spoilt):
        yield


class _Guard:
    def __init__(self, on_catch: Callable[[Caught], None]) -> None:
        self._on_catch = on_catch
        self._steps: MutableMapping[Any, tuple[Step, Hashable] | None] = weakref.WeakKeyDictionary()
        # A function's traces for other shapes count their batches together.
        self._batches: collections.Counter[Hashable] = collections.Counter()
        # The variables of the steps that have been reported. All that follows is an effect.
        self.spoilt: set[Hashable] = set()

    def call(
        self,
        concrete: Any,
        arguments: Sequence[tf.Tensor],
        captures: Sequence[tf.Tensor],
        plain: Callable[[], Any],
    ) -> Any:
        __tracebackhide__ = True
        known = self._steps.get(concrete, ...)
        if known is None or calls.is_recorded_by_a_tape():
            return plain()
        inputs, before = [*arguments, *captures], None
        self._steps[concrete] = None
        with optional(f"Watching '{concrete.graph.name}' for NaN"):
            known = self._step(concrete, inputs, len(arguments)) if known is ... else known
            if known and self.spoilt.isdisjoint(_variables(inputs) if self.spoilt else ()):
                # A variable that this very call sets for the first time has nothing to keep.
                with contextlib.suppress(tf.errors.FailedPreconditionError):
                    before = known[0].read(inputs)
            self._steps[concrete] = known
        if before is None or not isinstance(known, tuple):
            return plain()
        (step, family), draws = known, Draws()
        batch = self._batches[family]
        self._batches[family] += 1
        try:
            result = step.call(concrete, inputs, plain, draws)
        except tf.errors.InvalidArgumentError:
            if step.checks_itself:
                with optional("The search for a NaN"):
                    self._replay(step, concrete, inputs, before, draws, batch, [])
            raise
        with optional("The search for a NaN"):
            outputs, weights = step.bad_outputs(result), _newly_bad(step, inputs, before)
            if outputs or weights:
                # Where the replay finds them harmless, it would do so at every step.
                step.excused |= outputs
                self._replay(step, concrete, inputs, before, draws, batch, weights)
        return result

    def _step(
        self, concrete: Any, inputs: Sequence[tf.Tensor], arguments: int
    ) -> tuple[Step, Hashable] | None:
        step = Step(concrete, inputs, arguments)
        if not step.is_training:
            return None
        step.prepare(concrete, inputs)
        return step, (concrete.graph.name, frozenset(_variables(inputs)))

    def _replay(
        self,
        step: Step,
        concrete: Any,
        inputs: Sequence[tf.Tensor],
        before: Mapping[int, tf.Tensor],
        draws: Draws,
        batch: int,
        weights: Sequence[int],
    ) -> None:
        subject = resolving.resolve(concrete, (), {})
        occasion, main = occasion_now(subject.offer.name, batch), subject.program.main
        held = (main.nodes[main.parameters[position]] for position in weights)
        names = [node.variable.path if node.variable else node.name for node in held]
        if step.is_local:
            probe = ReplayProbe(subject, _rewound(inputs, before, draws))
            _, found = probe.non_finite()
            caught = Caught(non_finite.unexplained(occasion, names), subject.offer, "", probe)
        else:
            found, caught = None, Caught(non_finite.on_workers(occasion, names), subject.offer)
        if found and not found.is_harmless:
            if occasion.epoch is not None:
                found, occasion = in_terms_of_fit(found, occasion, concrete, draws)
            finding = non_finite.explained(found, occasion)
            caught = caught._replace(finding=finding, path=found.culprit.place.visit.path)
        elif not weights:
            return
        self.spoilt.update(_variables(inputs))
        self._on_catch(caught)


def _rewound(inputs: Sequence[tf.Tensor], before: Mapping[int, tf.Tensor], draws: Draws) -> Example:
    """With copies of all the variables as they were before the step."""
    earlier = {id(inputs[p]): private.copy_of_variable(inputs[p], v) for p, v in before.items()}
    rewound = [earlier[id(each)].handle if id(each) in earlier else each for each in inputs]
    return Example(Example(rewound).on_copies()[0], draws=draws)


def _variables(inputs: Sequence[tf.Tensor]) -> Iterator[Hashable]:
    handles = (each for each in inputs if each.dtype == tf.resource)
    return (calls.tensor_id(each) for each in handles if private.variable_dtype(each))


def _newly_bad(
    step: Step, inputs: Sequence[tf.Tensor], before: Mapping[int, tf.Tensor]
) -> list[int]:
    """An Inf that was there before, and has stayed one, is a mask. A NaN never is."""
    if not step.may_have_bad_weights(inputs):
        return []
    after = step.read(inputs)
    return [
        position
        for position in step.weights
        for old, new in [(before[position].numpy(), after[position].numpy())]
        if np.isnan(new).any() or np.isinf(new).sum() > np.isinf(old).sum()
    ]
