"""Wraps the private API that is needed to run one op of a graph, and to undo an eager run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphlens.tf_internal import hooks
from graphlens.tf_internal.graph_building import variable_dtype

Kernel = Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]]

_DRAWS = (
    *("random_uniform", "random_uniform_int", "random_standard_normal", "truncated_normal"),
    *("multinomial", "random_shuffle", "random_gamma", "random_poisson_v2"),
    "parameterized_truncated_normal",
)


def eager_kernel(node: Any, outputs: int) -> Kernel:
    """Return a function that runs a NodeDef eagerly, on flat inputs."""
    from tensorflow.python.eager import context, execute

    named = ((name, value) for name, value in node.attr.items() if name[0] != "_")
    attributes = tuple(each for name, value in named for each in (name, _as_python(value)))
    eager, op_type = context.context(), node.op.encode()
    return lambda inputs: execute.execute(op_type, outputs, list(inputs), attributes, eager) or ()


def _as_python(value: Any) -> Any:
    def converted(field: str, item: Any) -> Any:
        if field == "shape":
            return None if item.unknown_rank else tf.TensorShape(item).as_list()
        return item.name if field == "func" else item

    if value.HasField("list"):
        return [converted(f.name, item) for f, items in value.list.ListFields() for item in items]
    field = value.WhichOneof("value")
    return converted(field, getattr(value, field))


def array_of(tensor: Any) -> Any:
    """Return an eager tensor's values without a copy, or None for a handle or a TensorList."""
    return np.asarray(tensor._numpy()) if tensor.dtype.is_numpy_compatible else None


@contextlib.contextmanager
def variables_restored() -> Iterator[None]:
    """Put back each variable that this thread's ops use in the block."""
    from tensorflow.python import pywrap_tfe

    thread = threading.get_ident()
    saved: dict[int, tuple[tf.Tensor, tf.Tensor | None]] = {}

    def save(*args: Any) -> None:
        given = (each for arg in args for each in (arg if type(arg) in (list, tuple) else [arg]))
        for handle in given if threading.get_ident() == thread else ():
            is_handle = isinstance(handle, tf.Tensor) and handle.dtype == tf.resource
            if is_handle and id(handle) not in saved and (dtype := variable_dtype(handle)):
                # It is entered first, because the ops below come here too.
                saved[id(handle)] = handle, None
                if tf.raw_ops.VarIsInitializedOp(resource=handle):
                    value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
                    saved[id(handle)] = handle, value

    undo = hooks.together(
        hooks.before(pywrap_tfe, "TFE_Py_FastPathExecute", save),
        hooks.before(pywrap_tfe, "TFE_Py_Execute", save),
    )
    try:
        yield
    finally:
        undo()
        for handle, value in saved.values():
            if value is not None:
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)


@contextlib.contextmanager
def seeds_restored() -> Iterator[None]:
    """Keep the block from advancing the sequences of `tf.random`.

    Eager ops with one seed share a kernel, which holds the state. In a function they get their own.
    """
    from tensorflow.python.eager import context
    from tensorflow.python.ops import gen_random_ops

    def replace(name: str) -> hooks.Undo:
        stateful = getattr(gen_random_ops, name)
        own = tf.function(lambda args, kwargs: stateful(*args, **kwargs), autograph=False)

        def draw(inner: Any, *args: Any, **kwargs: Any) -> Any:
            if not tf.executing_eagerly() or not (kwargs.get("seed") or kwargs.get("seed2")):
                return inner(*args, **kwargs)
            return own.get_concrete_function(args, kwargs)(args, kwargs)

        return hooks.around(gen_random_ops, name, draw)

    seeds = getattr(context.context(), "_rng", None)
    state = seeds and seeds.getstate()
    undo = hooks.together(*map(replace, _DRAWS))
    try:
        yield
    finally:
        undo()
        if seeds:
            seeds.setstate(state)
