"""Names the tensors that a traced function got in a dict, a tuple or a list.

TensorFlow only numbers them: the features and labels of a batch are `data` and `data_1`.
"""

from __future__ import annotations

import ast
import functools
import re
from types import CodeType
from typing import Any

import tensorflow as tf

from graphlens.capture import python_objects
from graphlens.lite import keys, specs
from graphlens.source import syntax
from graphlens.source.user_code import is_keras


def input_names(graph: tf.Graph, python_function: Any) -> dict[str, str]:
    """Return a name for each placeholder that is one part of an argument."""
    positional = (getattr(graph, "structured_input_signature", None) or ((), {}))[0]
    names = specs.input_keys(graph)
    if not any(isinstance(argument, list | tuple) for argument in positional):
        return names
    code, inputs = _code(python_function), iter(graph.inputs)
    for argument in positional:
        paths = [path for path, leaf in keys.leaves(argument) for _ in range(_tensor_count(leaf))]
        own = [tensor.op.name for _, tensor in zip(paths, inputs, strict=False)]
        # The parts of a ragged tensor share a path, and a named spec has a name of its own.
        if len(set(paths)) < max(len(paths), 2) or not _are_numbered(own):
            continue
        unpacked = _unpacked_names(code, own[0], len(argument)) if code else ()
        for placeholder, path in zip(own, paths, strict=False):
            if isinstance(first := path[0], int) and not keys.has_keys([path]):
                part = unpacked[first] if unpacked else ""
                names[placeholder] = keys.written(part or f"{own[0]}[{first}]", path[1:])
    return names


def _tensor_count(leaf: Any) -> int:
    parts = tf.nest.flatten(leaf, expand_composites=True)
    return sum(isinstance(part, tf.TypeSpec) for part in parts)


def _are_numbered(names: list[str]) -> bool:
    return len(names) > 1 and all(re.sub(r"_\d+$", "", each) == names[0] for each in names[1:])


def _code(python_function: Any) -> CodeType | None:
    function = python_objects.unwrap(python_function).function
    if function is not None and is_keras(function.__code__.co_filename):
        # The function that `fit` traces hands its batch on to `train_step`.
        step = python_objects.closure(function).get("step_function")
        function = python_objects.unwrap(step).function or function
    return function and function.__code__  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=64)
def _unpacked_names(code: CodeType, parameter: str, count: int) -> tuple[str, ...]:
    """Return the names in a statement such as `images, labels = batch`, if there is one."""
    function = syntax.parse(code.co_filename).definition_of(code)
    if function is None:
        return ()
    # An override of `train_step` may call Keras's `data` something else.
    own = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
    parameter = own[0] if len(own) == 1 else parameter
    # A file that was edited after it ran may hold other names than the code does.
    local = {*code.co_varnames, *code.co_cellvars} - {"_"}
    for statement in ast.walk(function):
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value):
                # Keras's helper gives three values for a batch of one, two or three parts.
                helper = f"unpack_x_y_sample_weight({parameter})"
                text = ast.unparse(value)
                if text.endswith(helper) or (text == parameter and len(targets) == count):
                    names = [ast.unparse(each) for each in targets] + [""] * count
                    return tuple(name if name in local else "" for name in names)
    return ()
