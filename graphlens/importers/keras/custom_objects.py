"""Finds the parts of a Keras config that would run code from the file, or that need other code.

Only Keras's own layers and their parts are accepted as harmless.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphlens.importers.keras import built_in

# Keras's own layers that hold code, or load it from elsewhere.
_HOLD_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_CALLS = ("TFOpLambda", "SlicingOpLambda")
_OTHER_CALLS = ("TensorFlowOpLayer", "ClassMethod", "InstanceMethod", "InstanceProperty")
_KERAS_FUNCTIONS = re.compile(r"None|builtins|(tf_)?keras(\.src)?\.(activations|ops)(\.\w+)*")
_TENSORFLOW_PARTS = re.compile(
    r"tensorflow\.python\.ops\.(init_ops_v2|(gen_)?(nn|math|array)_ops|nn_impl)"
)


class CustomObject(NamedTuple):
    """Describes something that a config needs, and that graphlens will not load."""

    # As in "the file needs …".
    text: str
    # The name of the code that defines what the layer does. "" if the config alone defines that.
    code: str = ""
    # What Keras wants in `custom_objects`, and whether it also wants `safe_mode=False`.
    key: str = ""
    is_unsafe: bool = False
    # Keras itself cannot load it.
    is_unloadable: bool = False


def find_custom_objects(config: Any) -> list[CustomObject]:
    """Return each thing in the config that graphlens will not load, once."""
    return list(
        dict.fromkeys(custom for record in records(config) for custom in _custom_objects_in(record))
    )


def from_tensorflow(config: Any) -> set[str]:
    """Return the names of TensorFlow's initialisers and activations that the config uses.

    They are harmless, but Keras loads them only if they are passed in `custom_objects`.
    """
    return {name for record in records(config) if (name := _tensorflow_part(record))}


def is_operation(record: dict[str, Any]) -> bool:
    """True for an op such as `x + y`, which Keras 3 stores among the layers.

    An .h5 file names no modules, so there an op is recognised by having no `trainable` setting.
    """
    if "module" in record:
        return str(record["module"]).startswith("keras.src.ops")
    config, calls = record.get("config"), record.get("inbound_nodes")
    is_keras_3 = isinstance(calls, list) and any(isinstance(each, dict) for each in calls)
    is_bare = isinstance(config, dict) and config.keys() & {"name", "trainable"} == {"name"}
    return is_keras_3 and is_bare


def records(config: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in the config, at any depth, except those in `compile_config`."""
    pending = [config]
    for value in pending:
        if isinstance(value, dict):
            yield value
            # These name the loss and the optimiser, which are not loaded.
            pending += (each for key, each in value.items() if key != "compile_config")
        elif isinstance(value, list):
            pending += value


def _custom_objects_in(record: dict[str, Any]) -> Iterator[CustomObject]:
    if isinstance(record.get("vocabulary"), str):
        yield CustomObject(f"a vocabulary from another file, '{record['vocabulary'][:200]}'")
    for key in ("activation", "recurrent_activation", "inner_activation"):
        if isinstance(name := record.get(key), str) and not built_in.ACTIVATIONS.fullmatch(name):
            yield _custom("activation", name, name)
    if record.get("function_type") == "function" and isinstance(record.get("function"), str):
        yield _custom("function", record["function"], record["function"])
    if (
        "class_name" in record
        and not _tensorflow_part(record)
        and (custom := _custom_class(record))
    ):
        yield custom


def _custom_class(record: dict[str, Any]) -> CustomObject | None:
    kind, module, config = str(record["class_name"]), record.get("module"), record.get("config")
    registered = record.get("registered_name")
    if kind == "__lambda__":
        return CustomObject("a lambda's code", "a lambda", is_unsafe=True)
    if kind in _HOLD_CODE:
        return CustomObject(
            f"a {kind.replace('Lambda', 'lambda')}'s code", f"the {kind}", is_unsafe=True
        )
    if kind == "function":
        name = str(config)
        if _KERAS_FUNCTIONS.fullmatch(str(module)) and _is_function(name, module):
            return None
        return _custom("function", name, name)
    if kind in _CALLS:
        function = str(config.get("function") if isinstance(config, dict) else "")[:100]
        is_harmless = built_in.HARMLESS_CALLS.fullmatch(function)
        return None if is_harmless else CustomObject(f"a call of tf.{function}", is_unsafe=True)
    if kind in _OTHER_CALLS:
        return CustomObject(f"the call in a {kind}", is_unsafe=True)
    if module is None and is_operation(record):
        return CustomObject(f"the operation {kind[:100]}", is_unloadable=True)
    if module is None:
        # A user's class can have the name of one of Keras's, and is then registered.
        is_own = built_in.PLAIN.fullmatch(kind) or (
            built_in.CLASSES.fullmatch(kind) and not registered
        )
    elif built_in.MODULES.fullmatch(str(module)):
        is_own = kind[:1].isupper()
    else:
        is_listed = built_in.PLAIN.fullmatch(kind) or built_in.CLASSES.fullmatch(kind)
        is_own = is_listed and re.fullmatch(r"(tf_)?keras(\.[\w.]+)?", str(module))
    if is_own and registered in (None, kind):
        return None
    return _custom("class", kind, str(registered or kind))


def _custom(what: str, name: str, key: str) -> CustomObject:
    # A registered name is `package>name`.
    plain = name.rpartition(">")[2][:100]
    return CustomObject(f"the custom {what} {plain}", plain, key[:200])


def _is_function(name: str, module: Any) -> bool:
    is_ops = "ops" in str(module).split(".")
    return bool(
        built_in.ACTIVATIONS.fullmatch(name) or (is_ops and built_in.ELEMENTWISE.fullmatch(name))
    )


def _tensorflow_part(record: dict[str, Any]) -> str:
    kind, module = str(record.get("class_name")), str(record.get("module"))
    if not _TENSORFLOW_PARTS.fullmatch(module):
        return ""
    if kind == "function":
        return name if _is_function(name := str(record.get("config")), module) else ""
    return kind if built_in.CLASSES.fullmatch(kind) else ""
