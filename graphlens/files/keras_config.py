"""Finds what in a Keras config would run code from the file, or needs code that it lacks.

Only what is known to be harmless passes: Keras's own layers and their parts.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

_NAMESPACES = ("layers", "initializers", "regularizers", "constraints", "dtype_policies")
_PLAIN = re.compile(
    r"Functional|Sequential|Model|TensorShape|TypeSpec|Policy|.*QuantizationConfig|AbsMaxQuantizer"
    r"|__(keras_tensor|tuple|slice|ellipsis|numpy|tensor|bytes|typespec)__"
)
# Keras's own layers that hold code, or load it from elsewhere.
_HOLD_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
# Keras 2 stores `x + y` and `tf.concat(...)` as a layer that names a TensorFlow function.
_TENSORFLOW_CALLS = ("TFOpLambda", "SlicingOpLambda")
_HARMLESS_CALL = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|signal|image|__operators__)\.\w+|cast|concat|stack|unstack"
    r"|split|reshape|transpose|squeeze|expand_dims|shape|tile|pad|gather|gather_nd|where|identity"
    r"|zeros|ones|zeros_like|ones_like|fill|range|clip_by_value|one_hot|slice|strided_slice|einsum"
    r"|convert_to_tensor|broadcast_to|stop_gradient|reverse|repeat|roll|tensordot|norm)"
)


def needs_code(config: Any, library: Any) -> str:
    """Says what needs it, or gives "". `library` is the Keras that would load the config."""
    return next(filter(None, (_problem(each, library) for each in _records(config))), "")


def layers(config: Any) -> list[tuple[str, str]]:
    """The name and the class of each of the model's own layers."""
    inner = config.get("config") if isinstance(config, dict) else None
    listed = inner.get("layers") if isinstance(inner, dict) else inner
    return [
        (str(each["config"].get("name", "")), str(each.get("class_name", "")))
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, dict) and isinstance(each.get("config"), dict)
    ]


def _records(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    for value in pending:
        if isinstance(value, dict):
            yield value
            # These name the loss and the optimiser, which are not loaded.
            pending += (each for key, each in value.items() if key != "compile_config")
        elif isinstance(value, list):
            pending += value


def _problem(record: dict[str, Any], library: Any) -> str:
    if isinstance(record.get("vocabulary"), str):
        return f"reads a vocabulary from another file, '{record['vocabulary'][:200]}'"
    for key in ("activation", "recurrent_activation"):
        name = record.get(key)
        if isinstance(name, str) and not _is_activation(name, library):
            return f"needs the custom activation '{name[:100]}'"
    if "class_name" not in record:
        return ""
    kind, module, config = str(record["class_name"]), record.get("module"), record.get("config")
    label = f" ('{config['name']}')" if isinstance(config, dict) and "name" in config else ""
    if kind in _HOLD_CODE or kind == "__lambda__":
        what = "a lambda" if kind == "__lambda__" else f"a {kind} layer{label}"
        return f"holds {what}, whose code would run on loading"
    if kind == "function":
        is_own = module is None or re.fullmatch(
            r"builtins|(tf_)?keras\.[\w.]*activations", str(module)
        )
        is_known = is_own and isinstance(config, str) and _is_activation(config, library)
        return "" if is_known else f"needs the custom function '{str(config)[:100]}'"
    if kind in _TENSORFLOW_CALLS:
        function = str(config.get("function") if isinstance(config, dict) else "")
        return "" if _HARMLESS_CALL.fullmatch(function) else f"calls tf.{function[:100]}"
    is_own = module is None or re.fullmatch(r"(tf_)?keras(\.[\w.]+)?", str(module))
    is_renamed = record.get("registered_name") not in (None, kind)
    if is_own and not is_renamed and (_PLAIN.fullmatch(kind) or _is_part(kind, module, library)):
        return ""
    return f"needs the custom class {kind[:100]}{label}"


def _is_activation(name: str, library: Any) -> bool:
    is_tool = name in ("get", "serialize", "deserialize")
    is_alias = name in ("swish", "silu", "leaky_relu", "softmax_v2", "log_softmax_v2", "relu6")
    return is_alias or (not is_tool and callable(getattr(library.activations, name, None)))


def _is_part(kind: str, module: Any, library: Any) -> bool:
    if any(isinstance(getattr(getattr(library, n, None), kind, None), type) for n in _NAMESPACES):
        return True
    # Keras 3 stores `x + y` as an operation. Only modules that are loaded already are looked in.
    found = getattr(sys.modules.get(str(module)), kind, None)
    is_op = str(module).startswith("keras.src.ops.") and isinstance(found, type)
    return is_op and issubclass(found, getattr(library, "Operation", ()))  # type: ignore[arg-type]
