"""Tells from a frame of TensorFlow or Keras what it is doing. It does not import them."""

import re
from typing import Literal

Activity = Literal["starting", "tracing", "graphs", "eager", "python"]

_STARTING = ("ensure_initialized", "_initialize_physical_devices")
_TRACING = ("_create_concrete_function", "func_graph_from_py_func")
# The steps from a call of a `tf.function` to its graph. `__call__` may also run it eagerly.
_CALLING = ("_call", "_call_impl", "_call_flat")
_FUNCTIONS = re.compile(r"/tensorflow/python/eager/polymorphic_function/")
_SETTING_UP = re.compile(
    r"/tensorflow/(lite|python/(data|saved_model|checkpoint|summary|profiler))/"
    r"|/(tf_)?keras/src/(callbacks|saving|export|datasets|trainers/data_adapters"
    r"|engine/data_adapter|utils/progbar)"
)
_OPS = re.compile(
    r"/tensorflow/python/(ops/|eager/(backprop|execute)|framework/(ops|constant_op|tensor))"
    r"|/(tf_)?keras/src/(layers|ops|optimizers|losses|metrics|activations|engine/base_layer)"
)


def activity_of(file: str, function: str) -> Activity | None:
    """Return what a frame's work counts as, or None if that depends on the frames inside it."""
    file = file.replace("\\", "/")
    if function in _TRACING and "/tensorflow/python/" in file:
        return "tracing"
    if function in _STARTING and file.endswith("/tensorflow/python/eager/context.py"):
        return "starting"
    if _FUNCTIONS.search(file):
        return "graphs" if function in _CALLING else None
    if _SETTING_UP.search(file):
        return "python"
    if _OPS.search(file):
        return "python" if function in ("__init__", "build_wrapper", "_maybe_build") else "eager"
    return None
