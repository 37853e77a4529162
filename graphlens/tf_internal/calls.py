"""Calls a traced function with flat inputs, intercepts such calls, and lets a graph call Python."""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

import tensorflow as tf

from graphlens.tf_internal import hooks

# Takes the concrete function, its arguments, its captures, and TensorFlow's own way to call it.
Interceptor = Callable[[Any, Sequence[Any], Sequence[Any], Callable[..., Any]], Any]


class Cancellable:
    """Calls functions in a way that another thread can end. A loop stops before its next step."""

    def __init__(self) -> None:
        from tensorflow.python.eager import cancellation

        self._manager = cancellation.CancellationManager()

    def __call__(self, entry: Any, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Run a library function on flat inputs, and return its flat outputs."""
        from tensorflow.python.eager import context, execute
        from tensorflow.python.eager.polymorphic_function import atomic_function

        eager = context.context()
        options = tuple(itertools.chain(*eager.function_call_options.as_attrs().items()))
        count = len(entry.function_type.flat_outputs)
        with atomic_function.InterpolateRuntimeError(entry):
            outputs = execute.execute_with_cancellation(
                tf.compat.as_str(entry.name), count, list(inputs), options, eager, self._manager
            )
        return outputs or ()

    def cancel(self) -> None:
        """Stop the running call, and all later ones."""
        self._manager.start_cancel()


def independent_copy(entry: Any, attributes: Mapping[str, Any]) -> Any:
    """Return the same function under a new name, with these attributes added.

    It gets kernels of its own, so that running it does not advance the original's seeded ops.
    """
    from tensorflow.python.eager.polymorphic_function import atomic_function
    from tensorflow.python.framework import ops

    definition = copy.deepcopy(entry.cached_definition)
    definition.signature.name += f"_{ops.uid()}"
    for name, value in attributes.items():
        definition.attr[name].CopyFrom(value)
    return atomic_function.from_function_def(definition, entry.function_type)


def other_implementations(graph: tf.Graph) -> dict[str, frozenset[str]]:
    """For each function that Grappler may swap for another, return the other one's op names."""
    groups = collections.defaultdict(list)
    for entry in graph._functions.values():
        stored = (definition := entry.cached_definition).attr
        if "api_implements" in stored and "api_preferred_device" in stored:
            role = "forward_function_name" in stored, "backward_function_name" in stored
            groups[stored["api_implements"].s, role].append(definition)
    return {
        own.signature.name: frozenset(
            node.name
            for other in group
            if other.attr["api_preferred_device"].s != own.attr["api_preferred_device"].s
            for node in other.node_def
        )
        for group in groups.values()
        for own in group
    }


def call_back(
    function: Callable[..., Any], inputs: Sequence[tf.Tensor], results: Sequence[tf.DType] = ()
) -> tf.Operation:
    """Add an op like `tf.numpy_function`. The caller keeps `function` alive, not the graph."""
    return call_token(token_of(function), inputs, results)


def token_of(function: Callable[..., Any]) -> str:
    """Register a Python function, weakly, and return the token by which an op calls it."""
    from tensorflow.python.ops import script_ops

    return str(script_ops._py_funcs.insert(function))


def call_token(
    token: str, inputs: Sequence[tf.Tensor], results: Sequence[tf.DType] = ()
) -> tf.Operation:
    """Add an op that calls the Python function with this token on NumPy arrays."""
    made = tf.raw_ops.PyFunc(input=inputs, token=token, Tout=list(results), name="graphlens")
    return made[0].op if results else made


def call_back_with_tensors(
    function: Callable[..., Any], inputs: Sequence[tf.Tensor], results: Sequence[tf.DType] = ()
) -> tuple[tf.Operation, object]:
    """Add an op like `tf.py_function`. It works for as long as the second result is kept."""
    from tensorflow.python.ops import script_ops

    kept = script_ops.EagerFunc(function, list(results), is_grad_func=False)
    made = tf.raw_ops.EagerPyFunc(
        input=inputs, token=token_of(kept), Tout=list(results), name="graphlens"
    )
    return made[0].op if results else made, kept


@contextlib.contextmanager
def wrapping(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Apply `hooks.around` for the length of a `with` block."""
    undo = hooks.around(owner, name, around)
    try:
        yield
    finally:
        undo()


def intercepting(intercept: Interceptor) -> AbstractContextManager[None]:
    """Send each eager call of a traced function, on any thread, to `intercept`."""
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    def around(method: Any, concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
        __tracebackhide__ = True

        def plain(arguments: Any = tensor_inputs, captures: Any = captured_inputs) -> Any:
            __tracebackhide__ = True
            return method(concrete, arguments, captures)

        if not tf.executing_eagerly():
            return plain()
        return intercept(concrete, tensor_inputs, captured_inputs, plain)

    return wrapping(ConcreteFunction, "_call_flat", around)


@contextlib.contextmanager
def around_dataset_reads(around: Callable[..., Any]) -> Iterator[None]:
    """Send each call in which Python waits for a dataset's next element to `around`."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    with (
        wrapping(OwnedIterator, "_next_internal", around),
        wrapping(OwnedIterator, "get_next_as_optional", around),
    ):
        yield


def is_recorded_by_a_tape() -> bool:
    """True if a tape may be recording on this thread."""
    from tensorflow.python.eager import record

    return bool(record.could_possibly_record())


def tensor_id(tensor: tf.Tensor) -> int:
    """Return the id of an eager tensor. Unlike Python's `id`, it is never used again."""
    return int(tensor._id)


def keras_run(frame: FrameType) -> tuple[object, int] | None:
    """Return an object for the running `fit`, `evaluate` or `predict`, and its batch number.

    Return None if the frame is not that of Keras's loop over batches.
    """
    names = frame.f_locals if frame.f_code.co_name in ("fit", "evaluate", "predict") else {}
    batch, callbacks = names.get("begin_step", names.get("step")), names.get("callbacks")
    return None if batch is None or callbacks is None else (callbacks, int(batch))


def parse_profile(serialized: bytes) -> Any:
    """Parse the XSpace that `tf.profiler.experimental` writes."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    return xplane_pb2.XSpace.FromString(serialized)


@contextlib.contextmanager
def hook_op_creation(listener: Callable[[str, Any, Any], None]) -> Iterator[None]:
    """Call the listener with the type, inputs and outputs of each eager op on this thread."""
    from tensorflow.python.framework import op_callbacks

    def callback(
        op_type: Any, inputs: Any, _attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is None and tf.executing_eagerly():
            listener(tf.compat.as_str(op_type), inputs, outputs or ())

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def differentiated_op(frame: FrameType) -> tuple[str, list[Any]] | None:
    """Return the forward op's type and saved tensors, if the frame runs its gradient for a tape."""
    if frame.f_code.co_name != "_gradient_function":
        return None
    names = frame.f_locals
    return names["op_name"], [*(names["inputs"] or ()), *(names["outputs"] or ())]


def is_persistent(tape: tf.GradientTape) -> bool:
    """True if the tape can give more than one gradient."""
    return bool(tape._persistent)
