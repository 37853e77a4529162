"""Training outside any `tf.function`. With no graph to replay, only the batch can be named."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.errors import optional
from graphlens.findings import non_finite
from graphlens.findings.non_finite import Caught
from graphlens.tf.nan_guard.occasions import occasion_now
from graphlens.tf_private import calls
from graphlens.tf_private.graphs import variable_handles
from graphlens.tf_private.wrappers import unwrapped


@contextlib.contextmanager
def guarding(on_catch: Callable[[Caught], None], spoilt: set[Hashable]) -> Iterator[None]:
    batches: collections.Counter[Hashable] = collections.Counter()

    def check(target: Any, sources: Any, gradients: Any) -> None:
        weights = [unwrapped(each) for each in tf.nest.flatten(sources)]
        keys = frozenset(calls.tensor_id(h) for each in weights for h in variable_handles(each))
        if not keys or not spoilt.isdisjoint(keys):
            return
        batches[keys] += 1
        if not _is_finite(target):
            what = "The loss was not finite."
        # Loss scaling expects some gradients to overflow, and skips those steps.
        elif not _scales_losses() and not _is_finite(gradients):
            what = "The loss was finite, and its gradient was not."
        else:
            return
        spoilt.update(keys)
        on_catch(
            Caught(non_finite.without_graph(occasion_now("tape.gradient", batches[keys] - 1), what))
        )

    def around(
        gradient: Callable[..., Any],
        tape: Any,
        target: Any,
        sources: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        __tracebackhide__ = True
        gradients = gradient(tape, target, sources, *args, **kwargs)
        if tf.executing_eagerly():
            with optional("The search for a NaN"):
                check(target, sources, gradients)
        return gradients

    with calls.wrapping(tf.GradientTape, "gradient", around):
        yield


def _is_finite(values: Any) -> bool:
    leaves = tf.nest.flatten(values, expand_composites=True)
    return all(np.isfinite(each.numpy()).all() for each in leaves if isinstance(each, tf.Tensor))


def _scales_losses() -> bool:
    return bool(tf.keras.mixed_precision.global_policy().compute_dtype == "float16")
