"""Looks up an op's ports, functions and side effects in TensorFlow's op registry."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any

from graphlens.ir import op_categories
from graphlens.ir.op_categories import BodyKind
from graphlens.tf_internal.op_registry import built_in_ops

_ROLES = {"f": "body", "then_branch": "then", "else_branch": "else", "branches": "branch"}
# A damaged attribute can claim billions.
_MOST_PORTS = 100_000
# The input arguments that these ops hand to their function, after any values of their own.
_PASSED_ON = {
    "RemoteCall": ("args",),
    "For": ("input",),
    "MapDefun": ("arguments", "captured_inputs"),
    "BatchFunction": ("in_tensors", "captured_tensors"),
}
_ROLE_ORDER = {"cond": 0, "then": 0}


@functools.cache
def definition(op_type: str) -> Any:
    """Return the OpDef, or None. A live TensorFlow also knows the user's custom ops."""
    if "tensorflow" not in sys.modules and (built_in := built_in_ops()):
        return built_in.get(op_type)
    from graphlens.tf_internal.graphs import op_definition

    return op_definition(op_type)


@functools.lru_cache(maxsize=4096)
def has_effect(op_type: str) -> bool:
    """True if running the op can change state. An unknown op is assumed to."""
    op = definition(op_type)
    if op is None:
        return True
    writes_reference = any(argument.is_ref for argument in op.input_arg)
    return bool(writes_reference or op.is_stateful) and op_type not in op_categories.WITHOUT_EFFECT


@functools.lru_cache(maxsize=4096)
def can_run_functions(op_type: str) -> bool:
    """True if the op type has a function attribute, or is unknown."""
    op = definition(op_type)
    return op is None or any("func" in attribute.type for attribute in op.attr)


def add_defaults(node: Any) -> None:
    """Add the attributes that saving left out because they have their default value."""
    for name, value in _defaults(node.op):
        if name not in node.attr:
            node.attr[name].CopyFrom(value)


@functools.lru_cache(maxsize=4096)
def _defaults(op_type: str) -> list[tuple[str, Any]]:
    declared = getattr(definition(op_type), "attr", ())
    return [(each.name, each.default_value) for each in declared if each.HasField("default_value")]


def functions_of(node: Any) -> list[tuple[str, str, str]]:
    """Return `(role, attribute, function name)` for each function that the op can run.

    They are found by the attribute's type, because more than 80 op types have functions.
    """
    found = []
    for attribute, value in sorted(node.attr.items()) if can_run_functions(node.op) else ():
        role = _ROLES.get(attribute, attribute)
        if value.HasField("func"):
            found.append((role, attribute, value.func.name))
        elif value.list.func:
            found += [(f"{role} {i}", attribute, f.name) for i, f in enumerate(value.list.func)]
    found = [each for each in found if each[2] and not each[1].startswith("_")]
    return sorted(found, key=lambda each: _ROLE_ORDER.get(each[0], 1))


def ports(arguments: Iterable[Any], node: Any) -> list[tuple[str, int]]:
    """Return the argument name and dtype enum of each port. One argument can have many ports."""

    def attribute(name: str) -> Any:
        if name in node.attr:
            return node.attr[name]
        declared = getattr(definition(node.op), "attr", ())
        return next((each.default_value for each in declared if each.name == name), None)

    found = []
    for argument in arguments:
        if argument.type_list_attr:
            listed = attribute(argument.type_list_attr)
            dtypes = list(listed.list.type) if listed else []
        else:
            dtype = getattr(attribute(argument.type_attr), "type", argument.type)
            dtypes = [dtype] * min(getattr(attribute(argument.number_attr), "i", 1), _MOST_PORTS)
        found += [(argument.name, dtype) for dtype in dtypes]
    return found


def arguments(
    node: Any, kind: BodyKind, attribute: str, inputs: int, parameters: int
) -> tuple[int | None, ...]:
    """Return the node's input that feeds each parameter of a body, or None if there is none."""
    if kind != "function":
        first = 1 if kind == "choice" else 0
        return tuple(i if i < inputs else None for i in range(first, first + parameters))
    # Ops such as those of `tf.data` pass their state, then elements, then the captured values.
    names = [name for name, _ in ports(getattr(definition(node.op), "input_arg", ()), node)]
    captures = [
        index
        for index, name in enumerate(names[:inputs])
        if name in _PASSED_ON.get(node.op, ("other_arguments", "captured_tensors"))
        or name.startswith(f"{attribute}_other_arg")
    ]
    state = [index for index, name in enumerate(names[:inputs]) if name == "initial_state"]
    supplied = parameters - len(state) - len(captures)
    return (*state, *[None] * supplied, *captures) if supplied >= 0 else (None,) * parameters
