"""Holds the inputs of one call, and runs it in a way that the user can interrupt."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from graphlens.instrument.replay.iterators import Batches
from graphlens.instrument.replay.signature import Signature
from graphlens.ir.model_file import ResolvedGraph
from graphlens.tf_internal import graph_building as private
from graphlens.tf_internal.calls import Cancellable

_T = TypeVar("_T")
_POLL_SECONDS = 0.05
# A running op cannot be stopped. If it takes longer, it ends in the background.
_CANCEL_WAIT_SECONDS = 1.0


class Stopped(Exception):
    """The run was ended early, on request."""


class ExampleInputs(NamedTuple):
    """Holds the flat inputs of one call of a traced function."""

    # The arguments, then what the function takes from outside.
    inputs: Sequence[tf.Tensor]
    # Keeps the user's arguments alive: a variable lives only as long as its Python object.
    kept: object = None
    # Only for a call that has been made before: what it took from each iterator among the inputs.
    batches: Mapping[int, Batches] | None = None
    # True where the run stands for one call by the user, and so calls their Python callbacks.
    calls_python: bool = False

    def on_copies(self) -> list[tf.Tensor]:
        """Return the inputs with a copy of each variable, and a new iterator over kept batches."""
        handles = {id(tensor): tensor for tensor in self.inputs if tensor.dtype == tf.resource}
        copies = {
            key: private.copy_of_variable(handle).handle
            for key, handle in handles.items()
            if private.is_variable(handle)
        }
        copies |= {id(self.inputs[p]): each.iterator() for p, each in (self.batches or {}).items()}
        return [copies.get(id(each), each) for each in self.inputs]


def example_of(
    resolved: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ExampleInputs:
    """Check the user's arguments against the traced signature, and flatten them."""
    assert resolved.runtime
    arguments = Signature(resolved.runtime, resolved.entry.name).flat_inputs(args, kwargs)
    return ExampleInputs([*arguments, *resolved.runtime.concrete.captured_inputs], (args, kwargs))


def call_of(
    resolved: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ExampleInputs:
    """Return the inputs for a single run that the user asks for, which calls Python callbacks."""
    return example_of(resolved, args, kwargs)._replace(calls_python=True)


def run_interruptibly(work: Callable[[Cancellable], _T], is_over: Callable[[], bool] = bool) -> _T:
    """Run `work` on another thread, until it ends, `is_over()` is true or the user interrupts.

    Python handles an interrupt only between its own instructions, so it could not stop TensorFlow
    on this thread.
    """
    call, outcome = Cancellable(), futures.Future[_T]()

    def run() -> None:
        try:
            outcome.set_result(work(call))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="graphlens run", daemon=True).start()
        while not futures.wait([outcome], _POLL_SECONDS).done:
            if is_over():
                raise Stopped
    finally:
        if not outcome.done():
            call.cancel()
            futures.wait([outcome], _CANCEL_WAIT_SECONDS)
    return outcome.result()
