"""Seeds a run, and samples what its graphs and datasets give and what its variables end as."""

from __future__ import annotations

import contextlib
import re
import threading
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.tf_private import hooks
from graphlens.traces.results import Result, Results, Sample

_MOST_ELEMENTS = 256
# After so many results, one in so many is kept.
_ALL_KEPT, _THEN_ONE_IN = 2_000, 100
# Variables are held until the end, as the script may let go of them first.
_MOST_VARIABLES, _MOST_VARIABLE_BYTES = 5_000, 512 << 20
_OWN_FUNCTIONS = re.compile(r"_traced_(save|restore)|initialize_variables")


class Listener:
    def __init__(self, results: Results, seed: int) -> None:
        self._results = results
        self._variables: list[Any] = []
        self._bytes = 0
        tf.random.set_seed(seed)
        hooks.wrap_calls(lambda call: self._sampling(call, lambda concrete: concrete.graph.name))
        hooks.wrap_elements(lambda take: self._sampling(take, lambda _: "a dataset"))
        hooks.wrap_new_variables(self._holding)

    def finish(self) -> None:
        for variable in self._variables:
            # One that was made for a graph, or restored later, may never have got a value.
            with contextlib.suppress(Exception):
                name = variable.name.removesuffix(":0")
                self._results.variables.append(
                    Result(f"the variable `{name}`", _samples(variable.read_value()))
                )

    def _sampling(self, call: Any, name_of: Callable[[Any], str]) -> Callable[..., Any]:
        results = self._results

        def call_and_sample(owner: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                given = call(owner, *args, **kwargs)
            except tf.errors.OpError as error:
                results.raised += not isinstance(error, tf.errors.OutOfRangeError)
                raise
            # The order of calls on other threads differs from run to run.
            is_main = threading.current_thread() is threading.main_thread()
            if (
                is_main
                and tf.executing_eagerly()
                and not _OWN_FUNCTIONS.search(name := name_of(owner))
            ):
                results.count += 1
                if results.count <= _ALL_KEPT or results.count % _THEN_ONE_IN == 0:
                    origin = name if " " in name else f"`{name}`"
                    results.calls.append(Result(origin, _samples(given)))
            return given

        return call_and_sample

    def _holding(self, make: Any) -> Callable[..., Any]:
        def make_and_hold(variable: Any, *args: Any, **kwargs: Any) -> None:
            make(variable, *args, **kwargs)
            # The result of `assign` is a stand-in for the variable that was assigned.
            if type(variable).__name__ != "_UnreadVariable":
                self._bytes += (variable.shape.num_elements() or 0) * 4
                if len(self._variables) < _MOST_VARIABLES and self._bytes < _MOST_VARIABLE_BYTES:
                    self._variables.append(variable)

        return make_and_hold


def _samples(value: Any) -> tuple[Sample, ...]:
    leaves = (
        each
        for each in tf.nest.flatten(value, expand_composites=True)
        if isinstance(each, tf.Tensor)
    )
    plain = (
        e
        for e in leaves
        if not tf.is_symbolic_tensor(e) and e.dtype not in (tf.resource, tf.variant)
    )
    return tuple(map(_sample, plain))


def _sample(tensor: tf.Tensor) -> Sample:
    flat = np.ravel(
        tensor.numpy() if tensor.dtype != tf.string else np.array(tensor.numpy(), object)
    )
    some = flat[:: flat.size // _MOST_ELEMENTS + 1]
    if tensor.dtype == tf.string:
        values = [float(zlib.crc32(each)) for each in some]
    else:
        numbers = (flat.real + flat.imag if tensor.dtype.is_complex else flat).astype(np.float64)
        with np.errstate(all="ignore"):
            values = [
                *numbers[:: flat.size // _MOST_ELEMENTS + 1].tolist(),
                float(numbers.sum() / max(flat.size, 1)),
            ]
    return Sample(tensor.dtype.name, tuple(tensor.shape), tuple(values))
