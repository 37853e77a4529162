"""Reads Keras layers, and unwraps the objects that TensorFlow and Keras put around the user's."""

from __future__ import annotations

import inspect
from typing import Any

_KERAS_BASES = {
    "Layer": "layer",
    **dict.fromkeys(("BaseOptimizer", "_BaseOptimizer", "OptimizerV2"), "optimizer"),
    **dict.fromkeys(("Initializer", "Regularizer", "Constraint"), "setting"),
}


def dataset_function(closure: dict[str, Any]) -> Any:
    """Return the user's function, if this is the closure of `tf.data`'s wrapper around one."""
    wrapper: Any = closure.get("self")
    return wrapper._func if type(wrapper).__name__ == "StructuredFunctionWrapper" else None


def method_owner(target: Any) -> Any:
    """Return the instance of a decorated method, which TensorFlow binds to a weak proxy."""
    return target.target if type(target).__name__ == "TfMethodTarget" else target


def unwrapped(value: Any) -> Any:
    """Return the container inside a `tf.Module`'s wrapper, or the variable inside Keras 3's."""
    if type(value).__name__ == "Variable" and type(value).__module__.startswith("keras."):
        return value._value
    if type(value).__name__ == "ListWrapper":
        return value._storage
    return value.__wrapped__ if type(value).__name__ in ("_DictWrapper", "_TupleWrapper") else value


def is_keras_class(kind: type) -> bool:
    """True for a class that Keras 3 or tf_keras defines."""
    return str(kind.__module__).startswith(("keras.", "tf_keras."))


def keras_base(kind: type) -> str:
    """Return "layer", "optimizer" or "setting" for such a class of either Keras; else ""."""
    for base in kind.__mro__:
        if base.__name__ in _KERAS_BASES and is_keras_class(base):
            return _KERAS_BASES[base.__name__]
    return ""


def keras_setting(layer: Any, name: str) -> Any:
    """Return a constructor argument of a layer. A recurrent layer keeps most in its cell."""
    own = vars(layer)
    if name in own or f"_{name}" in own:
        return own.get(name, own.get(f"_{name}"))
    return vars(own["cell"]).get(name) if keras_base(type(own.get("cell"))) == "layer" else None


def keras_sublayers(layer: Any) -> list[Any]:
    """Return the layers that are directly inside this one."""
    flatten = getattr(type(layer), "_flatten_layers", None)
    return list(flatten(layer, include_self=False, recursive=False)) if flatten else []


def keras_operations(model: Any) -> list[Any]:
    """Return the steps of a Keras 3 Functional model that are not layers, in running order."""
    by_depth = vars(model).get("_nodes_by_depth", {})
    nodes = (node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth])
    steps = (vars(node).get("operation") for node in nodes)
    return [each for each in steps if each is not None and not keras_base(type(each))]


def keras_weights(layer: Any) -> list[tuple[str, Any]]:
    """Return the path and the TensorFlow variable of each weight that is the layer's own."""
    lists = ("_trainable_variables", "_non_trainable_variables")
    if keras_base(type(layer)) == "optimizer":
        lists = ("_variables", "_weights")
    elif lists[0] not in vars(layer):
        lists = ("_trainable_weights", "_non_trainable_weights")
    return [
        (getattr(weight, "path", None) or weight.name.removesuffix(":0"), variable)
        for name in lists
        for weight in vars(layer).get(name, ())
        if hasattr(variable := unwrapped(weight), "assign")
    ]


def keras_regularized_weights(layer: Any) -> list[Any]:
    """Return the layer's own weights that have a regularizer whose factors are not all zero."""
    own = vars(layer) if keras_base(type(layer)) == "layer" else {}
    pairs = [
        (each, getattr(each, "regularizer", None)) for each in own.get("_trainable_variables", ())
    ]
    for loss in own.get("_callable_losses", ()):
        # tf_keras binds the weight to a function that has the regularizer in its closure.
        bound = getattr(loss, "args", [None])[0]
        if getattr(getattr(bound, "func", None), "__name__", "") == "_loss_for_variable":
            pairs += [(bound.args[0], inspect.getclosurevars(bound.func).nonlocals["regularizer"])]
    return [weight for weight, penalty in pairs if penalty is not None and not _is_off(penalty)]


def _is_off(regularizer: Any) -> bool:
    if type(regularizer).__name__ not in ("L1", "L2", "L1L2"):
        return False
    factors = [vars(regularizer).get(name, 0) for name in ("l1", "l2")]
    # A factor that a schedule changes is a variable, which cannot be read during a trace.
    return not any(hasattr(each, "assign") or each for each in factors)


def keras_build_shapes(layer: Any) -> dict[str, Any]:
    """Return the shapes that a Keras 3 layer was built with, by `<argument>_shape`."""
    return dict(getattr(layer, "_build_shapes_dict", None) or {})


def keras_input_structure(model: Any) -> Any:
    """Return the symbolic inputs of a Functional or Sequential model, nested as it takes them."""
    model = getattr(model, "_functional", None) or model
    for name in ("_inputs_struct", "_nested_inputs"):
        if (inputs := getattr(model, name, None)) is not None:
            return inputs
    return None


def keras_input_name(tensor: Any) -> str:
    """Return the name of the input layer that made a symbolic tensor."""
    history = getattr(tensor, "_keras_history", None)
    return str(history[0].name if history else tensor.name)


def keras_compiles(model: Any) -> bool:
    """Return True if `fit` and `predict` use XLA. Keras 3's own property would store its answer."""
    chosen = getattr(model, "_jit_compile", False)
    if chosen is None and hasattr(model, "_resolve_auto_jit_compile"):
        chosen = model._resolve_auto_jit_compile()
    return bool(chosen) and not getattr(model, "_run_eagerly", False)


def tf_keras_call_spec(layer: Any) -> Any:
    """Return the `(args, kwargs)` specs of a tf_keras layer's first call, or None."""
    return layer._get_save_spec(dynamic_batch=True, inputs_only=False)
