"""The methods of TensorFlow's that a recording listens at."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from graphlens.errors import optional

Undo = Callable[[], None]


def wrap(owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> Undo:
    """`make` takes the method and gives what stands in for it."""
    return _replace(owner, name, lambda original: functools.wraps(original)(make(original)))


def _replace(owner: Any, name: str, make: Callable[[Any], Any]) -> Undo:
    original, was_own = getattr(owner, name), name in vars(owner)
    wrapper = make(original)
    setattr(owner, name, wrapper)

    def undo() -> None:
        # If another tool has wrapped ours since, ours has to stay.
        if vars(owner).get(name) is wrapper:
            setattr(owner, name, original) if was_own else delattr(owner, name)

    return undo


def on_new_op(listener: Callable[[Any], None]) -> Undo:
    """Calls it with each new op of a function. The op has its stack by then, without us in it."""
    from tensorflow.python.framework.func_graph import FuncGraph

    def make(finish: Any) -> Callable[..., Any]:
        def finish_and_tell(graph: Any, op: Any, *args: Any, **kwargs: Any) -> None:
            finish(graph, op, *args, **kwargs)
            listener(op)

        return finish_and_tell

    return wrap(FuncGraph, "_create_op_helper", make)


def on_eager_call(listener: Callable[[], None]) -> Undo:
    """Calls it when `run_functions_eagerly` keeps a function from being traced."""
    from tensorflow.python.eager.polymorphic_function import eager_function_run
    from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

    def is_eager(_function: Any) -> bool:
        if eager_function_run.RUN_FUNCTIONS_EAGERLY:
            listener()
            return True
        return False

    if not hasattr(eager_function_run, "RUN_FUNCTIONS_EAGERLY"):
        raise AttributeError("RUN_FUNCTIONS_EAGERLY has moved")
    return _replace(Function, "_run_functions_eagerly", lambda _: property(is_eager))


def on_new_function(listener: Callable[[Any], None]) -> Undo:
    """Call the listener with each new `tf.function`."""
    from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

    def make(init: Any) -> Callable[..., Any]:
        def init_and_tell(function: Any, *args: Any, **kwargs: Any) -> None:
            init(function, *args, **kwargs)
            listener(function)

        return init_and_tell

    return wrap(Function, "__init__", make)


def wrap_calls(make: Callable[[Any], Callable[..., Any]]) -> Undo:
    """Every call of a graph goes through this method of its concrete function."""
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    return wrap(ConcreteFunction, "_call_flat", make)


def wrap_elements(make: Callable[[Any], Callable[..., Any]]) -> Undo:
    """Every element of a dataset comes from this method of its iterator."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    return wrap(OwnedIterator, "_next_internal", make)


def on_iterator(listener: Callable[[Any, list[Any]], None]) -> Undo:
    """Calls it with each new iterator, and the graphs of its dataset's functions."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    def make(create: Any) -> Callable[..., Any]:
        def create_and_tell(iterator: Any, dataset: Any) -> None:
            create(iterator, dataset)
            with optional("The check of a dataset's functions"):
                listener(iterator, _graphs_of(dataset))

        return create_and_tell

    return wrap(OwnedIterator, "_create_iterator", make)


def _graphs_of(dataset: Any) -> list[Any]:
    stages, seen = [dataset], {id(dataset)}
    for stage in stages:
        stages += (each for each in stage._inputs() if id(each) not in seen)
        seen.update(map(id, stage._inputs()))
    return [each.function.graph for stage in stages for each in stage._functions()]


def on_gradient(on_switch: Callable[[Any], None], on_gradient: Callable[..., None]) -> Undo:
    """`on_switch(tape)` as one starts or stops; `on_gradient(tape, target, sources, result)`."""

    def switching(switch: Any) -> Callable[..., Any]:
        def switch_and_tell(tape: Any) -> None:
            switch(tape)
            on_switch(tape)

        return switch_and_tell

    def asking(gradient: Any) -> Callable[..., Any]:
        def ask_and_tell(self: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                result = gradient(self, target, sources, *args, **kwargs)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            on_gradient(self, target, sources, result)
            return result

        return ask_and_tell

    tape = tf.GradientTape
    return together(
        wrap(tape, "_push_tape", switching),
        wrap(tape, "_pop_tape", switching),
        wrap(tape, "gradient", asking),
    )


def on_fallback(listener: Callable[[Any, str], None]) -> Undo:
    """Calls it with each op that is vectorized by a While, and TensorFlow's reason."""
    from tensorflow.python.ops.parallel_for import pfor

    def make(fall_back: Any) -> Callable[..., Any]:
        def tell_and_fall_back(
            pfor_input: Any, root_cause: str = "", *args: Any, **kwargs: Any
        ) -> Any:
            listener(pfor_input.op, root_cause)
            return fall_back(pfor_input, root_cause, *args, **kwargs)

        return tell_and_fall_back

    return wrap(pfor, "_fallback_converter", make)


def on_converter_error(listener: Callable[[Exception], None]) -> Undo:
    from tensorflow.lite.python.lite import TFLiteConverterBase

    def make(convert: Any) -> Callable[..., Any]:
        def convert_and_tell(*args: Any, **kwargs: Any) -> Any:
            try:
                return convert(*args, **kwargs)
            except Exception as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                listener(error)
                raise

        return convert_and_tell

    return wrap(TFLiteConverterBase, "_convert_and_export_metrics", make)


def on_new_layer(listener: Callable[[Any], None]) -> Undo:
    """Calls it from within each Keras layer's `__init__`, once the layer has its name."""

    def make(step: Any) -> Callable[..., Any]:
        def step_and_tell(layer: Any, *args: Any, **kwargs: Any) -> None:
            step(layer, *args, **kwargs)
            listener(layer)

        return step_and_tell

    modules = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    bases = [each.layers.Layer for each in modules if hasattr(each, "layers")]  # type: ignore[union-attr]
    # Keras 3, Keras 3.0's spelling of the same method, and tf_keras.
    steps = ("_initialize_tracker", "_initializer_tracker", "_init_set_name")
    return together(
        *(wrap(base, name, make) for base in bases for name in steps if hasattr(base, name))
    )


def hear_operations(listener: Callable[[Any], None]) -> Undo:
    """Calls it with each step of a Keras 3 Functional model that is not a layer."""
    keras: Any = sys.modules.get("keras")

    def make(call: Any) -> Callable[..., Any]:
        def tell_and_call(operation: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if not isinstance(operation, keras.layers.Layer):
                listener(operation)
            try:
                return call(operation, *args, **kwargs)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        return tell_and_call

    has_operations = hasattr(keras, "Operation")
    return wrap(keras.Operation, "symbolic_call", make) if has_operations else together()


def together(*undos: Undo) -> Undo:
    def undo() -> None:
        for each in reversed(undos):
            each()

    return undo
