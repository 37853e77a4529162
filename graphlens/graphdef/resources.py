"""Gives a loaded graph's inputs and tables the names that its users know them by."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from graphlens.ir import op_categories
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Function, Program, Variable

DEFAULT_NAME = re.compile(r"(.*/)?[Vv]ariable(_\d+)?")


def table(name: str, assets: Sequence[str]) -> Variable:
    """Describe a lookup table as a variable, with the files that fill it in its name."""
    return Variable(f"{name} ({', '.join(assets)})" if assets else name, TensorType("resource", ()))


def file_name(path: bytes) -> str:
    """Return the last part of a path."""
    return PurePosixPath(path.decode(errors="replace")).name


def with_input_keys(program: Program, keys: Mapping[str, str]) -> Program:
    """Name the program's inputs. `keys` maps TensorFlow's name of each input to its new name."""
    if not keys:
        return program
    nodes = tuple(
        node.replaced(assigned=(keys[node.tensorflow_name],))
        if node.tensorflow_name in keys and node.type.startswith("Placeholder")
        else node
        for node in program.main.nodes
    )
    main = replace(program.main, nodes=nodes)
    raw = program.raw and with_input_keys(program.raw, keys)
    return replace(program, functions=(main, *program.functions[1:]), raw=raw)


def with_tables(function: Function) -> Function:
    """Name each unnamed table after its op, and the file that the graph fills it from."""
    nodes = function.nodes
    tables = op_categories.TABLES.among([node.type for node in nodes])
    files: dict[int, list[str]] = {
        index: []
        for index, node in enumerate(nodes if tables else ())
        if node.type in tables and not node.variable
    }
    if not files:
        return function
    for node in nodes:
        if (
            node.type in op_categories.TABLE_FILLERS
            and len(node.inputs) > 1
            and node.inputs[0].node in files
        ):
            path = nodes[node.inputs[1].node].constant
            if path and isinstance(path.value, bytes):
                files[node.inputs[0].node].append(file_name(path.value))
    named = {i: nodes[i].replaced(variable=table(nodes[i].name, files[i])) for i in files}
    return replace(function, nodes=tuple(named.get(i, node) for i, node in enumerate(nodes)))
