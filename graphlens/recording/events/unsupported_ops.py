"""Reads from an error of XLA or of the TFLite converter which op it refused, and why."""

from __future__ import annotations

import re
from collections.abc import Iterator

import tensorflow as tf

from graphlens.traces.events import UnsupportedOp

_NODE = r"\{\{node ([^}]+)\}\}"
_NO_KERNEL = re.compile(
    rf"No registered '(\w+)' OpKernel for '?XLA_\w+'? devices compatible with node {_NODE}"
)
_CONSTANT = re.compile(r"to node `([^`]+)` with op (\w+) must be a compile-time constant")
_LIST = re.compile("fixed tensor list size|TensorList crossing the XLA/TF boundary")
_UNSUPPORTED = re.compile(r"(?i)unsupported|not (implemented|supported)")
# ConverterErrorData.ERROR_NEEDS_FLEX_OPS
_NEEDS_FLEX = 1


def by_xla(error: tf.errors.OpError, graph_key: str) -> list[UnsupportedOp]:
    text = error.message
    found = [
        UnsupportedOp("XLA", "kernel", kind, name, graph_key)
        for kind, name in _NO_KERNEL.findall(text)
    ]
    found += (
        UnsupportedOp("XLA", "constant", kind, name, graph_key)
        for name, kind in _CONSTANT.findall(text)
    )
    nodes, gist = re.findall(_NODE, text), text.partition("Stack trace")[0]
    if not found and nodes and "tf2xla conversion failed" in text:
        if _LIST.search(gist):
            return [UnsupportedOp("XLA", "list", "", nodes[0], graph_key)]
        if _UNSUPPORTED.search(gist):
            return [UnsupportedOp("XLA", "kernel", "", nodes[0], graph_key)]
    return list(dict.fromkeys(found))


def by_the_converter(error: Exception) -> Iterator[UnsupportedOp]:
    for each in getattr(error, "errors", ()) if type(error).__name__ == "ConverterError" else ():
        kind = each.operator.name.removeprefix("tf.")
        names = [call.name.partition("@")[0] for call in each.location.call if call.name]
        if kind.startswith("TensorList"):
            yield UnsupportedOp("TFLite", "list", kind, names[0] if names else "")
        elif kind and kind != "Const":
            why = "flex" if each.error_code == _NEEDS_FLEX else "kernel"
            yield UnsupportedOp("TFLite", why, kind, names[0] if names else "")  # type: ignore[arg-type]
