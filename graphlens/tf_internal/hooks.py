"""Puts hooks on TensorFlow's and Keras's functions, and removes them in any order.

Every hook goes through `wrap`. `before`, `after` and `around` are its usual forms.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from graphlens.errors import optional
from graphlens.tf_internal.functions import function_class, skip_autograph, tracing_module

Undo = Callable[[], None]


@dataclass(eq=False, slots=True)
class Hook:
    """One wrapper in the chain around a function. The wrapper reads these fields at each call."""

    owner: Any
    name: str
    # The next function in the chain. It changes when a hook below this one is removed.
    inner: Any
    # True if `inner` belongs to a base class of the owner.
    is_inherited: bool
    wrapper: Any = None
    # If another tool has wrapped ours, ours cannot be taken out. It must then only call `inner`.
    is_on: bool = True

    def remove(self) -> None:
        """Take the wrapper out of its chain, wherever it is. A second call does nothing."""
        with _lock:
            if not self.is_on:
                return
            self.is_on = False
            _installed.remove(self)
            for outer in _installed:
                if outer.inner is self.wrapper:
                    outer.inner = self.inner
                    outer.is_inherited |= self.is_inherited
            if vars(self.owner).get(self.name) is not self.wrapper:
                return
            if self.is_inherited:
                delattr(self.owner, self.name)
            else:
                setattr(self.owner, self.name, self.inner)


_installed: list[Hook] = []
# A finalizer may remove a hook while the same thread adds one.
_lock = threading.RLock()


def wrap(owner: Any, name: str, make: Callable[[Hook], Any]) -> Undo:
    """Replace a function or property of a class or module with `make(hook)`."""
    with _lock:
        hook = Hook(owner, name, getattr(owner, name), name not in vars(owner))
        hook.wrapper = make(hook)
        if callable(hook.wrapper):
            functools.update_wrapper(hook.wrapper, hook.inner)
        setattr(owner, name, hook.wrapper)
        _installed.append(hook)
    return hook.remove


def before(owner: Any, name: str, listener: Callable[..., None]) -> Undo:
    """Call the listener before each call of a function, with the call's positional arguments."""

    def make(hook: Hook) -> Callable[..., Any]:
        def notify_and_call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if hook.is_on:
                listener(*args)
            try:
                return hook.inner(*args, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise

        return notify_and_call

    return wrap(owner, name, make)


def after(owner: Any, name: str, listener: Callable[..., None]) -> Undo:
    """Call `listener(result, *args, **kwargs)` after each call of a function that returns."""

    def make(hook: Hook) -> Callable[..., Any]:
        def call_and_notify(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                result = hook.inner(*args, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise
            if hook.is_on:
                listener(result, *args, **kwargs)
            return result

        return call_and_notify

    return wrap(owner, name, make)


def around(owner: Any, name: str, replacement: Callable[..., Any]) -> Undo:
    """Send each call of a function to `replacement(function, *args, **kwargs)`."""

    def make(hook: Hook) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if hook.is_on:
                return replacement(hook.inner, *args, **kwargs)
            return hook.inner(*args, **kwargs)

        skip_autograph(wrapper)
        return wrapper

    skip_autograph(replacement)
    return wrap(owner, name, make)


def together(*undos: Undo) -> Undo:
    """Return one function that removes all these hooks."""

    def undo() -> None:
        for each in reversed(undos):
            each()

    return undo


def drop_own_frame(error: BaseException) -> None:
    """Remove the wrapper that caught this error from its traceback, which the user will read."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def wrap_tracing(make: Callable[[Hook], Any]) -> Undo:
    """Wrap the function that TensorFlow calls to make a trace, after a cache miss."""
    return wrap(tracing_module(), "_create_concrete_function", make)


def wrap_calls(make: Callable[[Hook], Any]) -> Undo:
    """Wrap the method of a concrete function that every call of a graph goes through."""
    from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

    return wrap(ConcreteFunction, "_call_flat", make)


def on_new_op(listener: Callable[[Any, Any], None]) -> Undo:
    """Call the listener with each new op of a function and its graph, once the op has its stack."""
    from tensorflow.python.framework.func_graph import FuncGraph

    # This runs for every op, so it saves the extra call that `after` would need.
    def make(hook: Hook) -> Callable[..., Any]:
        def finish_and_notify(graph: Any, op: Any, *args: Any, **kwargs: Any) -> None:
            hook.inner(graph, op, *args, **kwargs)
            if hook.is_on:
                listener(op, graph)

        return finish_and_notify

    return wrap(FuncGraph, "_create_op_helper", make)


def on_conversion(listener: Callable[[set[tuple[str, int]], str], None]) -> Undo:
    """Call the listener before converted code runs, with the lines that it names and its file."""
    from tensorflow.python.autograph.impl import api

    def notify(converted: Any, function: Any, *_: Any) -> None:
        with optional("The lines of converted code"):
            lines = {origin.loc[:2] for origin in converted.ag_source_map.values()}
            listener(lines, function.__code__.co_filename)

    return after(api, "_convert_actual", notify)


def on_eager_call(listener: Callable[[], None]) -> Undo:
    """Call the listener when `run_functions_eagerly` keeps a function from being traced."""
    from tensorflow.python.eager.polymorphic_function import eager_function_run

    def make(hook: Hook) -> property:
        def is_eager(function: Any) -> bool:
            if not eager_function_run.RUN_FUNCTIONS_EAGERLY:
                return False
            if hook.is_on:
                listener()
            return bool(hook.inner.__get__(function))

        return property(is_eager)

    if not hasattr(eager_function_run, "RUN_FUNCTIONS_EAGERLY"):
        raise AttributeError("RUN_FUNCTIONS_EAGERLY has moved")
    return wrap(function_class(), "_run_functions_eagerly", make)


def on_new_function(listener: Callable[[Any], None]) -> Undo:
    """Call the listener with each new `tf.function`."""
    return _after_method(function_class(), "__init__", listener)


def _after_method(owner: type, name: str, listener: Callable[[Any], None]) -> Undo:
    return after(owner, name, lambda _result, instance, /, *_, **__: listener(instance))


def on_element(listener: Callable[[Any], None]) -> Undo:
    """Call the listener with a dataset's iterator, each time that it is asked for an element."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    return before(OwnedIterator, "_next_internal", listener)


def on_iterator(listener: Callable[[Any, list[Any]], None]) -> Undo:
    """Call the listener with each new iterator, and the graphs of its dataset's functions."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    def notify(_result: None, iterator: Any, dataset: Any) -> None:
        with optional("The check of a dataset's functions"):
            listener(iterator, _graphs_of(dataset))

    return after(OwnedIterator, "_create_iterator", notify)


def _graphs_of(dataset: Any) -> list[Any]:
    stages, seen = [dataset], {id(dataset)}
    for stage in stages:
        stages += (each for each in stage._inputs() if id(each) not in seen)
        seen.update(map(id, stage._inputs()))
    return [each.function.graph for stage in stages for each in stage._functions()]


def on_gradient(on_switch: Callable[[Any], None], on_gradient: Callable[..., None]) -> Undo:
    """Call `on_switch(tape)` when a tape starts or stops, and `on_gradient` after each gradient.

    `on_gradient` gets the tape, the target, the sources and the result.
    """

    def notify(result: Any, tape: Any, target: Any, sources: Any, *_: Any, **__: Any) -> None:
        on_gradient(tape, target, sources, result)

    return together(
        _after_method(tf.GradientTape, "_push_tape", on_switch),
        _after_method(tf.GradientTape, "_pop_tape", on_switch),
        after(tf.GradientTape, "gradient", notify),
    )


def on_fallback(listener: Callable[[Any, str], None]) -> Undo:
    """Call the listener with each op that `vectorized_map` runs in a While, and the reason."""
    from tensorflow.python.ops.parallel_for import pfor

    def notify(convert: Any, pfor_input: Any, root_cause: str = "", *args: Any, **kw: Any) -> Any:
        listener(pfor_input.op, root_cause)
        return convert(pfor_input, root_cause, *args, **kw)

    return around(pfor, "_fallback_converter", notify)


def on_converter_error(listener: Callable[[Exception], None]) -> Undo:
    """Call the listener with each error that the TFLite converter raises."""
    from tensorflow.lite.python.lite import TFLiteConverterBase

    def make(hook: Hook) -> Callable[..., Any]:
        def convert_and_notify(*args: Any, **kwargs: Any) -> Any:
            try:
                return hook.inner(*args, **kwargs)
            except Exception as error:
                drop_own_frame(error)
                if hook.is_on:
                    listener(error)
                raise

        return convert_and_notify

    return wrap(TFLiteConverterBase, "_convert_and_export_metrics", make)


def on_new_layer(listener: Callable[[Any], None]) -> Undo:
    """Call the listener from inside each Keras layer's `__init__`, once the layer has its name."""
    modules = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    bases = [each.layers.Layer for each in modules if hasattr(each, "layers")]  # type: ignore[union-attr]
    # Keras 3, Keras 3.0's spelling of the same method, and tf_keras.
    names = ("_initialize_tracker", "_initializer_tracker", "_init_set_name")
    methods = [(base, name) for base in bases for name in names if hasattr(base, name)]
    return together(*(_after_method(base, name, listener) for base, name in methods))


def on_symbolic_call(listener: Callable[[Any], None]) -> Undo:
    """Call the listener with each step of a Keras 3 Functional model that is not a layer."""
    keras: Any = sys.modules.get("keras")

    def notify(operation: Any, *_: Any) -> None:
        if not isinstance(operation, keras.layers.Layer):
            listener(operation)

    has_operations = hasattr(keras, "Operation")
    return before(keras.Operation, "symbolic_call", notify) if has_operations else together()
