"""Training outside any `tf.function`. With no graph to replay, each op under a tape is noted."""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from typing import Any

import tensorflow as tf

from graphlens.errors import optional
from graphlens.findings import non_finite
from graphlens.findings.non_finite import Caught
from graphlens.program.probe import Spoilage
from graphlens.tf.nan_guard.eager_ops import EagerOps, mark_of
from graphlens.tf.nan_guard.occasions import occasion_now
from graphlens.tf_private import calls
from graphlens.tf_private.graphs import variable_handles
from graphlens.tf_private.wrappers import unwrapped


@contextlib.contextmanager
def guarding(on_catch: Callable[[Caught], None], spoilt: set[Hashable]) -> Iterator[None]:
    # A tape inside another shares its notes, which go when the tapes do.
    notes: MutableMapping[Any, EagerOps] = weakref.WeakKeyDictionary()
    hearing: dict[int, contextlib.ExitStack] = {}
    batches: collections.Counter[Hashable] = collections.Counter()

    def enter(method: Callable[..., Any], tape: Any) -> Any:
        __tracebackhide__ = True
        entered = method(tape)
        if tf.executing_eagerly():
            ops = notes[tape] = notes.get(tape) or EagerOps.current()
            hearing[id(tape)] = contextlib.ExitStack()
            hearing[id(tape)].enter_context(ops.hearing())
        return entered

    def leave(method: Callable[..., Any], tape: Any, *raised: Any) -> Any:
        __tracebackhide__ = True
        hearing.pop(id(tape), contextlib.ExitStack()).close()
        return method(tape, *raised)

    def gradient(
        method: Callable[..., Any], tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        ops = notes.get(tape) if tf.executing_eagerly() else None
        with ops.hearing() if ops else contextlib.nullcontext():
            gradients = method(tape, target, sources, *args, **kwargs)
        if ops:
            with optional("The search for a NaN"):
                check(ops, target, tf.nest.flatten(sources), gradients)
            if not calls.is_persistent(tape):
                del notes[tape]
        return gradients

    def check(ops: EagerOps, target: Any, weights: list[Any], gradients: Any) -> None:
        handles = (handle for each in weights for handle in variable_handles(unwrapped(each)))
        keys = frozenset(map(calls.tensor_id, handles))
        if not keys or not spoilt.isdisjoint(keys):
            return
        batches[keys] += 1
        losses = list(filter(mark_of, _tensors(target)))
        bad = {
            getattr(weight, "path", None) or weight.name.removesuffix(":0"): part
            for weight, each in zip(weights, tf.nest.flatten(gradients), strict=False)
            for part in filter(mark_of, _tensors(each))
        }
        # Loss scaling expects some gradients to overflow, and skips those steps.
        if not losses and (not bad or ops.has_half_precision()):
            return
        trail = ops.trail([*losses, *bad.values()][0])
        is_dropped = not losses and trail[0].origin == "op"
        found = Spoilage(trail, bool(losses), False, tuple(bad), is_dropped)
        occasion = occasion_now("", batches[keys] - 1)
        spoilt.update(keys)
        on_catch(Caught(non_finite.explained(found, occasion)))

    with (
        calls.wrapping(tf.GradientTape, "__enter__", enter),
        calls.wrapping(tf.GradientTape, "__exit__", leave),
        calls.wrapping(tf.GradientTape, "gradient", gradient),
    ):
        yield


def _tensors(values: Any) -> list[tf.Tensor]:
    leaves = tf.nest.flatten(values, expand_composites=True)
    return [each for each in leaves if isinstance(each, tf.Tensor)]
