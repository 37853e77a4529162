"""Guards training outside any `tf.function`. There is no graph to replay, so each op is kept."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.errors import optional
from graphlens.ir.probe import NanTrace
from graphlens.nan.guard.eager_ops import EagerOps
from graphlens.nan.guard.training_position import current_position
from graphlens.nan.numeric_checks import mark_of
from graphlens.rules import non_finite
from graphlens.rules.non_finite import BadStep
from graphlens.tf_internal import calls, keras_loops
from graphlens.tf_internal.graphs import variable_handles
from graphlens.tf_internal.wrappers import unwrapped


@contextlib.contextmanager
def guarding(on_catch: Callable[[BadStep], None], reported: set[Hashable]) -> Iterator[None]:
    """Hook `tf.GradientTape` during the block, and report each model's first bad eager step.

    `reported` holds the keys of the variables that have been reported already.
    """
    with contextlib.ExitStack() as hooks:
        guard = _EagerGuard(on_catch, reported, hooks)
        hooks.enter_context(calls.wrapping(tf.GradientTape, "__enter__", guard.enter))
        hooks.enter_context(calls.wrapping(tf.GradientTape, "__exit__", guard.leave))
        hooks.enter_context(calls.wrapping(tf.GradientTape, "gradient", guard.gradient))
        yield


class _EagerGuard:
    def __init__(
        self,
        on_catch: Callable[[BadStep], None],
        reported: set[Hashable],
        hooks: contextlib.ExitStack,
    ) -> None:
        self._on_catch, self._reported, self._hooks = on_catch, reported, hooks
        # A tape inside another shares its ops, which go when the tapes do.
        self._ops: MutableMapping[Any, EagerOps] = weakref.WeakKeyDictionary()
        self._recording: dict[int, contextlib.ExitStack] = {}
        self._batches: collections.Counter[Hashable] = collections.Counter()
        self._hooked: set[type] = set()

    def _start(self, owner: Any) -> None:
        ops = self._ops[owner] = self._ops.get(owner) or EagerOps.current()
        self._recording[id(owner)] = contextlib.ExitStack()
        self._recording[id(owner)].enter_context(ops.recording())

    def _stop(self, owner: Any) -> None:
        self._recording.pop(id(owner), contextlib.ExitStack()).close()

    def enter(self, method: Callable[..., Any], tape: Any) -> Any:
        __tracebackhide__ = True
        entered = method(tape)
        if tf.executing_eagerly():
            self._start(tape)
        return entered

    def leave(self, method: Callable[..., Any], tape: Any, *raised: Any) -> Any:
        __tracebackhide__ = True
        self._stop(tape)
        return method(tape, *raised)

    def gradient(
        self,
        method: Callable[..., Any],
        tape: Any,
        target: Any,
        sources: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        __tracebackhide__ = True
        ops = self._ops.get(tape) if tf.executing_eagerly() else None
        with ops.recording() if ops else contextlib.nullcontext():
            gradients = method(tape, target, sources, *args, **kwargs)
        if ops:
            with optional("The search for a NaN"):
                self._check(ops, _tensors(target), tf.nest.flatten(sources), gradients)
                self._hook_validation()
            if not calls.is_persistent(tape):
                del self._ops[tape]
        return gradients

    def _check(self, ops: EagerOps, losses: list[Any], weights: list[Any], gradients: Any) -> None:
        keys = _keys(weights)
        if not keys or not self._reported.isdisjoint(keys):
            return
        self._batches[keys] += 1
        bad = [
            (getattr(weight, "path", None) or weight.name.removesuffix(":0"), part)
            for weight, each in zip(weights, tf.nest.flatten(gradients), strict=False)
            for part in filter(mark_of, _tensors(each))
            if _keys([weight])
        ]
        # Loss scaling expects some gradients to overflow, and skips those steps.
        if any(map(mark_of, losses)) or (bad and not ops.has_half_precision()):
            self._report(ops.search(losses, bad), keys, self._batches[keys] - 1)

    def _report(self, found: NanTrace | None, keys: frozenset[Hashable], batch: int) -> None:
        if found and not found.is_harmless:
            self._reported.update(keys)
            self._on_catch(BadStep(non_finite.explained(found, current_position("", batch))))

    def _hook_validation(self) -> None:
        """Hook Keras's callbacks. An eager validation step has no tape to show where it begins."""
        loop = keras_loops.running_loop()
        if loop and (kind := type(loop.callbacks)) not in self._hooked:
            self._hooked.add(kind)
            self._hooks.enter_context(calls.wrapping(kind, "on_test_batch_begin", self._begin))
            self._hooks.enter_context(calls.wrapping(kind, "on_test_batch_end", self._end))
            self._hooks.callback(self._stop_all)

    def _stop_all(self) -> None:
        """Stop every recording. Keras does not call `on_test_batch_end` after an error."""
        while self._recording:
            self._recording.popitem()[1].close()

    def _begin(self, method: Callable[..., Any], callbacks: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = method(callbacks, *args, **kwargs)
        with optional("The search for a NaN"):
            self._stop(callbacks)
            if callbacks.model.run_eagerly or tf.config.functions_run_eagerly():
                self._start(callbacks)
        return result

    def _end(self, method: Callable[..., Any], callbacks: Any, batch: Any, logs: Any = None) -> Any:
        __tracebackhide__ = True
        with optional("The search for a NaN"):
            self._stop(callbacks)
            ops, loss = self._ops.pop(callbacks, None), (logs or {}).get("loss")
            if ops and mark_of(loss):
                weights = _keys(callbacks.model.weights)
                keys = frozenset[Hashable](("evaluation", each) for each in weights)
                if self._reported.isdisjoint(weights | keys):
                    self._report(ops.search([loss]), keys, batch)
        return method(callbacks, batch, logs)


def _keys(weights: Sequence[Any]) -> frozenset[Hashable]:
    handles = (handle for each in weights for handle in variable_handles(unwrapped(each)))
    return frozenset(map(calls.tensor_id, handles))


def _tensors(values: Any) -> list[tf.Tensor]:
    leaves = tf.nest.flatten(values, expand_composites=True)
    return [each for each in leaves if isinstance(each, tf.Tensor)]
