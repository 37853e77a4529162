"""Sees through the objects that TensorFlow and Keras put around the user's."""

from __future__ import annotations

from typing import Any


def dataset_function(closure: dict[str, Any]) -> Any:
    """The user's function, if this is the closure of `tf.data`'s wrapper around one."""
    wrapper: Any = closure.get("self")
    return wrapper._func if type(wrapper).__name__ == "StructuredFunctionWrapper" else None


def method_owner(target: Any) -> Any:
    """A decorated method is bound to a weak stand-in for its instance."""
    return target.target if type(target).__name__ == "TfMethodTarget" else target


def unwrapped(value: Any) -> Any:
    """A `tf.Module` wraps the containers that are set on it, and Keras 3 wraps its variables."""
    if type(value).__name__ == "Variable" and type(value).__module__.startswith("keras."):
        return value._value
    if type(value).__name__ == "ListWrapper":
        return value._storage
    return value.__wrapped__ if type(value).__name__ in ("_DictWrapper", "_TupleWrapper") else value


def keras_build_shapes(layer: Any) -> dict[str, Any]:
    """The shapes that a Keras 3 layer was built with, by `<argument>_shape`."""
    return dict(getattr(layer, "_build_shapes_dict", None) or {})


def keras_input_structure(model: Any) -> Any:
    """The symbolic inputs of a Functional or Sequential model, nested as it takes them."""
    model = getattr(model, "_functional", None) or model
    for name in ("_inputs_struct", "_nested_inputs"):
        if (inputs := getattr(model, name, None)) is not None:
            return inputs
    return None


def keras_input_name(tensor: Any) -> str:
    history = getattr(tensor, "_keras_history", None)
    return str(history[0].name if history else tensor.name)


def tf_keras_call_spec(layer: Any) -> Any:
    """The `(args, kwargs)` specs of a tf_keras layer's first call, or None."""
    return layer._get_save_spec(dynamic_batch=True, inputs_only=False)
