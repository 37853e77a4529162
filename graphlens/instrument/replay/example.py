"""The inputs of one call, and a way to run it that leaves the user's state and keyboard alone."""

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
_SECONDS_BETWEEN_LOOKS = 0.05
# One op cannot be stopped. If it takes longer, it ends in the background.
_SECONDS_TO_WIND_DOWN = 1.0


class Stopped(Exception):
    """The run was ended early, on request."""


class ExampleInputs(NamedTuple):
    # The arguments, then what the function takes from outside.
    inputs: Sequence[tf.Tensor]
    # A variable lives only as long as its Python object.
    kept: object = None
    # Only for a call that has been made before: what it took from each iterator among the inputs.
    batches: Mapping[int, Batches] | None = None
    # True where the run stands for one call by the user, and so calls their Python callbacks.
    calls_python: bool = False

    def on_copies(self) -> list[tf.Tensor]:
        """Returns the inputs with a copy of each variable, and a new iterator over kept batches."""
        handles = {id(tensor): tensor for tensor in self.inputs if tensor.dtype == tf.resource}
        copies = {
            key: private.copy_of_variable(handle).handle
            for key, handle in handles.items()
            if private.is_variable(handle)
        }
        copies |= {id(self.inputs[p]): each.iterator() for p, each in (self.batches or {}).items()}
        return [copies.get(id(each), each) for each in self.inputs]


def example_of(
    subject: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ExampleInputs:
    assert subject.live
    arguments = Signature(subject.live, subject.offer.name).flat_inputs(args, kwargs)
    return ExampleInputs([*arguments, *subject.live.concrete.captured_inputs], (args, kwargs))


def call_of(
    subject: ResolvedGraph, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ExampleInputs:
    """Returns the example for a single run that the user asks for."""
    return example_of(subject, args, kwargs)._replace(calls_python=True)


def interruptibly(work: Callable[[Cancellable], _T], is_over: Callable[[], bool] = bool) -> _T:
    """Python hears an interrupt only between its own instructions, so TensorFlow runs aside."""
    call, outcome = Cancellable(), futures.Future[_T]()

    def run() -> None:
        try:
            outcome.set_result(work(call))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="graphlens run", daemon=True).start()
        while not futures.wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
            if is_over():
                raise Stopped
    finally:
        if not outcome.done():
            call.cancel()
            futures.wait([outcome], _SECONDS_TO_WIND_DOWN)
    return outcome.result()
