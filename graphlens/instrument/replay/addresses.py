"""Finds the ops that a user chose, under the names that TensorFlow knows them by."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from graphlens.errors import InputError
from graphlens.ir.graph import Op
from graphlens.ir.model import PATH_SEPARATOR, Program
from graphlens.ir.walk import FunctionInstance, OpInstance, body_instances, op_at_path, walk_ops

# The name of each calling op and the role of its body, in turn: ("while", "body").
# The address of an op ends with its own name: ("while", "body", "Tanh").
Address = tuple[str, ...]


def address_of_call(call: FunctionInstance) -> Address:
    """Return the address of a function body. That of the main function is empty."""
    return (*address_of(call.caller), call.body.role) if call.caller and call.body else ()


def address_of(instance: OpInstance) -> Address:
    """Return the address of an op."""
    return (*address_of_call(instance.call), instance.node.tensorflow_name)


def callers(instance: OpInstance) -> list[OpInstance]:
    """Return the ops whose bodies contain this op, outermost first."""
    caller = instance.call.caller
    return [*callers(caller), caller] if caller else []


def enclosing_bodies(wanted: Iterable[Address]) -> set[Address]:
    """Return the addresses of the bodies that contain these ops or bodies, at every depth."""
    return {address[:end] for address in wanted for end in range(0, len(address) + 1, 2)}


def locate(program: Program, ops: Iterable[Any]) -> list[OpInstance]:
    """Find each op, which is given as an `Op` or as its path."""
    by_path = {instance.path: instance for instance in walk_ops(program)}
    found = []
    for op in ops:
        if not isinstance(op, Op | str):
            raise InputError(
                f"An op is chosen by an Op or its path, not by a {type(op).__name__}. "
                'Pick ops with graph.find(...), as in graph.find(type="Sigmoid").'
            )
        path = op if isinstance(op, str) else op.path
        instance = by_path.get(path)
        if instance is None or (isinstance(op, Op) and op.type != instance.node.type):
            raise InputError(
                f"This graph has no {'op' if isinstance(op, str) else op.type} at '{path}'. "
                "Pick ops with find(...) on the same graph."
            )
        found.append(instance)
    return found


def locate_value(program: Program, path: str, port: int) -> tuple[OpInstance, int]:
    """Find an op's output, or the value behind `#in3` or `#out3` in an op's box."""
    outer, _, last = path.rpartition(PATH_SEPARATOR)
    end = re.fullmatch(r"#(in|out)(\d+)", last)
    caller = op_at_path(program, outer) if end else None
    if not end or not caller:
        return locate(program, [path])[0], port
    position = int(end[2])
    if caller.node.kind != "loop":
        index, port = caller.node.inputs[position] if end[1] == "in" else (caller.index, position)
        return OpInstance(caller.call, index, False), port
    *_, body = body_instances(program, caller)
    if end[1] == "in":
        return OpInstance(body, body.function.parameters[position], False), 0
    index, port = (body.function.results or ())[position]
    return OpInstance(body, index, False), port
