"""Reads what Keras's `fit` and `evaluate` are doing from their frames."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

DATA_ARGUMENTS = ("x", "y", "sample_weight")


class KerasLoop(NamedTuple):
    """Describes a running `fit` or `evaluate`."""

    model: Any
    callbacks: Any
    # What was passed for each of `DATA_ARGUMENTS`.
    data: tuple[Any, ...]
    batch: int
    # None in an `evaluate` that is not the validation of a `fit`.
    epoch: int | None
    is_evaluation: bool


def running_loop() -> KerasLoop | None:
    """Return the innermost `fit` or `evaluate` on this thread that has begun its batches."""
    frames = _frames()
    for name, local in frames:
        batch, epoch = local.get("begin_step", local.get("step")), local.get("epoch")
        if batch is None:
            return None
        if local.get("use_cached_eval_dataset"):
            epoch = next((outer.get("epoch") for _, outer in frames), None)
        data = tuple(map(local.get, DATA_ARGUMENTS))
        callbacks = local.get("callbacks")
        return KerasLoop(local["self"], callbacks, data, int(batch), epoch, name == "evaluate")
    return None


def _frames() -> Iterator[tuple[str, dict[str, Any]]]:
    frame = inspect.currentframe()
    while frame:
        name, module = frame.f_code.co_name, str(frame.f_globals.get("__name__"))
        if name in ("fit", "evaluate") and module.startswith(("keras.", "tf_keras.")):
            yield name, frame.f_locals
        frame = frame.f_back


def leaves_with_paths(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Return each tensor or spec of a nest with its keys, which the parts of a composite share."""
    paths = tf.__internal__.nest.yield_flat_paths(structure)
    return [
        (path, part)
        for path, leaf in zip(paths, tf.nest.flatten(structure), strict=True)
        for part in tf.nest.flatten(leaf, expand_composites=True)
        if part is not None
    ]
