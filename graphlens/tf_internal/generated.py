"""Loads TensorFlow's generated parsers in milliseconds, without importing TensorFlow."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

_PROTOS = {
    "AttrValue": "framework.attr_value",
    "DataType": "framework.types",
    "GraphDef": "framework.graph",
    "NodeDef": "framework.node_def",
    "OpList": "framework.op_def",
    "SavedModel": "protobuf.saved_model",
}


@functools.cache
def proto(name: str) -> Any:
    """Return a protobuf class. It is TensorFlow's own, as protobuf keeps one for each message."""
    return getattr(_module(f"tensorflow.core.{_PROTOS[name]}_pb2"), name)


def lite_schema() -> Any:
    """Return the module that parses TFLite files."""
    return _module("tensorflow.lite.python.schema_py_generated")


@functools.cache
def package_folder() -> Path:
    """Return the folder in which TensorFlow is installed."""
    origin = getattr(sys.modules.get("tensorflow"), "__file__", None)
    origin = origin or getattr(importlib.util.find_spec("tensorflow"), "origin", None)
    if origin is None:
        raise ModuleNotFoundError("No module named 'tensorflow'", name="tensorflow")
    return Path(origin).parent


@functools.cache
def _module(name: str) -> ModuleType:
    """Load a module without adding it to `sys.modules`, so `import tensorflow` still works."""
    if name in sys.modules:
        return sys.modules[name]
    path = package_folder().joinpath(*name.split(".")[1:]).with_suffix(".py")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, outer: Any, inner: Any, members: Sequence[str], level: int) -> Any:
    if name.partition(".")[0] != "tensorflow":
        return __import__(name, outer, inner, members, level)
    return SimpleNamespace(**{each: _module(f"{name}.{each}") for each in members})
