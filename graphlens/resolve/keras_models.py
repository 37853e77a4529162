"""Traces the forward pass of a Keras 3 or tf_keras model, and finds its compiled steps."""

from __future__ import annotations

import inspect
import keyword
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import tensorflow as tf

from graphlens.capture.variables import introduce
from graphlens.errors import InputError
from graphlens.formatting import counted
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import Program
from graphlens.ir.order import shortest_paths
from graphlens.resolve import tracing
from graphlens.source.user_code import is_keras
from graphlens.tf_internal.functions import skip_autograph
from graphlens.tf_internal.wrappers import (
    keras_build_shapes,
    keras_compiles,
    keras_input_name,
    keras_input_structure,
    tf_keras_call_spec,
    unwrapped,
)

_STEPS = {"train_function": "train", "test_function": "test", "predict_function": "predict"}


def is_layer(candidate: Any) -> bool:
    """True for a layer or a model of Keras 3 or tf_keras. This imports neither."""
    return _is_layer_of("keras", candidate) or _is_layer_of("tf_keras", candidate)


def _is_layer_of(package: str, candidate: Any) -> bool:
    module = sys.modules.get(package)
    return module is not None and isinstance(candidate, module.layers.Layer)


def steps(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield each `tf.function` that `fit`, `evaluate` or `predict` has made, with its title."""
    for attribute, verb in _STEPS.items():
        for each in _enclosed(getattr(model, attribute, None)):
            if tracing.is_tf_function(each):
                yield f"{verb} step", each


def is_step(candidate: Any) -> bool:
    """True for a plain function of Keras's trainer, such as `model.train_function`."""
    if not isinstance(candidate, FunctionType):
        return False
    file = candidate.__code__.co_filename
    return is_keras(file) and file.endswith("trainer.py")


def is_compiled_method(function: Any) -> bool:
    """True for a model's `train_step`, `test_step` or `predict_step`, if Keras uses XLA for it."""
    model = getattr(function, "__self__", None)
    return (
        is_layer(model)
        and any(function == getattr(model, f"{verb}_step", None) for verb in _STEPS.values())
        and keras_compiles(model)
    )


def functions_of_step(step: Any) -> Iterator[tuple[str, Any]]:
    """Yield each `tf.function` inside one of Keras's step functions, with its title."""
    enclosed = _enclosed(step)
    names = {id(each): name for model in filter(is_layer, enclosed) for name, each in steps(model)}
    return ((names.get(id(e), "step"), e) for e in enclosed if tracing.is_tf_function(e))


def _enclosed(function: Any) -> list[Any]:
    """Return the function and all in its closures. Keras 3 keeps its `tf.function`s there."""

    def closure(each: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(each, FunctionType):
            yield from reversed(list(inspect.getclosurevars(each).nonlocals.items()))

    return [each for _, each in shortest_paths(function, closure)]


def forward_pass(layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tracing.TraceResult:
    """Trace one call of a layer or model. With no example inputs, use those that Keras knows."""
    __tracebackhide__ = True
    _require_tensorflow_backend(layer)
    guessed = False
    if not args and not any(map(_is_input, tf.nest.flatten(kwargs))):
        args, known, guessed = _known_inputs(layer)
        kwargs = known | kwargs
    _check_examples(layer, args)
    options = {k: v for k, v in kwargs.items() if not any(map(_is_input, tf.nest.flatten(v)))}
    inputs = {k: v for k, v in kwargs.items() if k not in options}
    options.setdefault("training", False)
    count = len(args)

    def forward(*values: Any) -> Any:
        by_keyword = dict(zip(inputs, values[count:], strict=True))
        return layer(*values[:count], **by_keyword, **options)

    # Or AutoGraph would rewrite the user's errors to blame this wrapper.
    skip_autograph(forward)
    introduce(forward, [("self", layer)])
    names = [*_parameter_names(layer, count), *inputs]
    if len(names) == 1 and args and _is_input(args[0]):
        given = _input_name(layer, args[0])
        names = [given] if given.isidentifier() and not keyword.iskeyword(given) else names
    forward.__name__ = re.sub(r"\W", "_", layer.name)
    forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    )
    try:
        live, graph = tracing.trace(forward, layer.name, (*args, *inputs.values()), {})
    except (TypeError, ValueError) as error:
        if not guessed:
            raise
        raise InputError(
            f"Keras keeps the input shapes of '{layer.name}' but not their dtypes, and tracing it "
            f"with {layer.input_dtype} failed. Pass example inputs: graphlens.show(model, x)."
        ) from error
    frozen = frozenset(id(unwrapped(w)) for w in layer.non_trainable_weights)
    is_compiled = options["training"] is not True and keras_compiles(layer)
    live = live._replace(options=options, frozen=frozen, is_compiled_by_keras=is_compiled)
    return tracing.TraceResult(live, _with_guessed_inputs(graph) if guessed else graph)


def _with_guessed_inputs(graph: StoredGraph) -> StoredGraph:
    """Mark the graph's inputs, so that the picture says that their dtypes are a guess."""

    def read() -> Program:
        main, *bodies = graph.program().functions
        nodes = (
            node.replaced(has_guessed_dtype=True)
            if node.type == "Placeholder" and not (node.variable or node.constant)
            else node
            for node in main.nodes
        )
        return Program((replace(main, nodes=tuple(nodes)), *bodies))

    return StoredGraph(read, graph.size, snapshot=graph.snapshot)


def _check_examples(layer: Any, args: Sequence[Any]) -> None:
    parameters = inspect.signature(getattr(layer.call, "python_function", layer.call)).parameters
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return
    names = [n for n, each in parameters.items() if each.kind < each.KEYWORD_ONLY and n != "self"]
    most = names.index("training") if "training" in names else len(names)
    if len(args) > most:
        raise InputError(
            f"'{layer.name}' takes {counted(most, 'input')} by position, and got {len(args)}. "
            "Leave the labels out: graphlens.show(model, x). Pass several inputs as the model "
            "takes them, such as graphlens.show(model, [a, b]), and `training` by keyword. "
            "For the training step: graphlens.show(model.train_step, (x, y))."
        )


def _require_tensorflow_backend(layer: Any) -> None:
    if not _is_layer_of("keras", layer):
        return
    backend = getattr(sys.modules["keras"].backend, "backend", lambda: "tensorflow")()
    if backend != "tensorflow":
        raise InputError(
            f"'{layer.name}' runs on Keras's {backend} backend, which builds no TensorFlow graph. "
            'Restart Python, set os.environ["KERAS_BACKEND"] = "tensorflow" before importing '
            "Keras, and build or load the model again."
        )


def _is_input(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _input_name(layer: Any, example: Any) -> str:
    """Return the name of the spec, or else that of the model's only `Input`, or ""."""
    if isinstance(example, tf.TensorSpec) and example.name:
        return str(example.name)
    symbolic = tf.nest.flatten(keras_input_structure(layer))
    is_single = len(symbolic) == 1 and symbolic[0] is not None
    return (getattr(_named_spec(symbolic[0]), "name", None) or "") if is_single else ""


def _parameter_names(layer: Any, count: int) -> list[str]:
    call = getattr(layer.call, "python_function", layer.call)
    declared = [
        name
        for name, parameter in inspect.signature(call).parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name != "self"
    ]
    return [declared[i] if i < len(declared) else f"input_{i}" for i in range(count)]


def _known_inputs(layer: Any) -> tuple[Sequence[Any], dict[str, Any], bool]:
    """Return the argument and keyword specs for a call, and whether their dtypes are a guess."""
    symbolic = keras_input_structure(layer)
    if symbolic is not None:
        return [tf.nest.map_structure(_named_spec, symbolic)], {}, False
    saved = tf_keras_call_spec(layer) if _is_layer_of("tf_keras", layer) else None
    if saved is not None:
        return saved[0], saved[1], False
    if (predicted := _predicted_inputs(layer)) is not None:
        return [predicted], {}, False
    if (symbolic := _symbolic_input(layer)) is not None:
        return [tf.nest.map_structure(_spec, symbolic)], {}, False
    shapes = keras_build_shapes(layer)
    if layer.built and shapes:
        return [_shape_specs(shape, layer.input_dtype) for shape in shapes.values()], {}, True
    state = "does not know its input shape" if layer.built else "is not built"
    raise InputError(
        f"'{layer.name}' {state}, so there is nothing to trace it with. Pass example inputs: "
        "graphlens.show(model, x), or start the model with keras.Input(...)."
    )


def _symbolic_input(layer: Any) -> Any:
    """Return what a layer was called on in a Functional model, or None."""
    try:
        return layer.input
    except (AttributeError, ValueError):
        return None


def _predicted_inputs(model: Any) -> Any:
    """Return input specs from a traced step, which has the dtypes that `build` does not keep."""
    for _, function in steps(model):
        for concrete in reversed(tracing.existing_traces(function)):
            data = concrete.structured_input_signature[0][0]
            # The predict step takes a list of batches; a batch is `x` or `(x, y, ...)`.
            batch = data[0] if isinstance(data, list) else data
            inputs = batch[0] if isinstance(batch, tuple) else batch
            if all(isinstance(each, tf.TensorSpec) for each in tf.nest.flatten(inputs)):
                return tf.nest.map_structure(_any_batch, inputs)
    return None


def _any_batch(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape[1:]] if spec.shape.rank else spec.shape, spec.dtype)


def _spec(tensor: Any, name: str | None = None) -> tf.TypeSpec:
    if (own := getattr(tensor, "type_spec", None)) and not isinstance(own, tf.TensorSpec):
        return own
    if getattr(tensor, "sparse", False):
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    if getattr(tensor, "ragged", False):
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, getattr(tensor, "ragged_rank", None))
    return tf.TensorSpec(tensor.shape, tensor.dtype, name)


def _named_spec(tensor: Any) -> tf.TypeSpec:
    name = re.sub(r"[^A-Za-z0-9_]", "_", keras_input_name(tensor)).strip("_")
    # The parameter's name is more useful than a name that Keras generated.
    return _spec(tensor, None if re.fullmatch(r"(input(_layer)?(_\d+)?)?", name) else name)


def _shape_specs(shape: Any, dtype: str) -> Any:
    if isinstance(shape, dict):
        return {key: _shape_specs(part, dtype) for key, part in shape.items()}
    if all(size is None or isinstance(size, int) for size in shape):
        return _any_batch(tf.TensorSpec(list(shape), dtype))
    return [_shape_specs(part, dtype) for part in shape]
