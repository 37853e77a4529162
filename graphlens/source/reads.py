"""The names and attribute chains that a function reads from outside its own locals."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from graphlens.source import syntax

# What these are given never enters a graph.
_OUTSIDE_THE_GRAPH = ("print", "logging", "logger", "log", "warnings")
_PLAIN_PYTHON = ("math", "np", "numpy", "random", "int", "float", "str", "round", "min", "max")


class Access(NamedTuple):
    key: str | int
    is_item: bool

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.is_item else f".{self.key}"


class Read(NamedTuple):
    root: str
    steps: tuple[Access, ...]
    line: int
    is_called: bool

    def text(self, length: int | None = None) -> str:
        return self.root + "".join(map(str, self.steps[:length]))


class FunctionReads(NamedTuple):
    parameters: tuple[str, ...]
    reads: tuple[Read, ...]
    # The last part of each name or attribute that it sets outside its own locals.
    stored: frozenset[str]
    # For a name that is handed to plain Python, where a tensor would not do: the expression.
    python_uses: dict[str, str]


def reads_of(code: CodeType) -> FunctionReads | None:
    """None where the source is missing, or two lambdas on one line cannot be told apart."""
    return _reads_of(code, code.co_filename)


@functools.lru_cache(maxsize=512)
def _reads_of(code: CodeType, file: str) -> FunctionReads | None:
    parameters = code.co_varnames[: code.co_argcount]
    found = [
        node
        for node in syntax.parse(file).functions
        if code.co_firstlineno in _first_lines(node)
        and getattr(node, "name", "<lambda>") == code.co_name
        and tuple(a.arg for a in (*node.args.posonlyargs, *node.args.args)) == parameters
    ]
    if len(found) != 1:
        return None
    body = found[0].body if isinstance(found[0].body, list) else [found[0].body]
    parts = [part for statement in body for part in ast.walk(statement)]
    shared = {
        n for part in parts if isinstance(part, ast.Global | ast.Nonlocal) for n in part.names
    }
    stores = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    own = {part.id for part in stores if isinstance(part, ast.Name)} - shared
    own |= {part.arg for part in parts if isinstance(part, ast.arg)}
    own |= {part.name for part in parts if isinstance(part, ast.FunctionDef)}
    chains = filter(
        None, (_chain(part, False) for part in stores if not isinstance(part, ast.Name))
    )
    stored = shared | {str(chain.steps[-1].key) for chain in chains}
    reads = (read for statement in body for read in _reads_in(statement, False))
    outside = tuple(read for read in reads if read.root not in own)
    return FunctionReads(parameters, outside, frozenset(stored), _python_uses(parts))


def _python_uses(parts: list[ast.AST]) -> dict[str, str]:
    uses = {}
    for part in parts:
        inside: list[ast.expr] = []
        if isinstance(part, ast.Subscript):
            inside = [part.slice]
        elif isinstance(part, ast.Attribute | ast.FormattedValue):
            inside = [part.value] if isinstance(part.value, ast.Name) else []
        elif isinstance(part, ast.Call) and (callee := _chain(part.func, True)):
            inside = part.args if callee.root in _PLAIN_PYTHON else []
        for name in (each for node in inside for each in ast.walk(node)):
            if isinstance(name, ast.Name):
                uses[name.id] = ast.unparse(part)
    return uses


def _first_lines(node: syntax.Definition) -> set[int]:
    return {node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))}


def _reads_in(node: ast.AST, is_called: bool) -> Iterator[Read]:
    if isinstance(node, ast.Raise):
        return
    callee = _chain(node.func, True) if isinstance(node, ast.Call) else None
    if callee and callee.root in _OUTSIDE_THE_GRAPH and (callee.steps or callee.root == "print"):
        return
    if chain := _chain(node, is_called):
        yield chain
        return
    for child in ast.iter_child_nodes(node):
        yield from _reads_in(child, isinstance(node, ast.Call) and child is node.func)


def _chain(node: ast.AST, is_called: bool) -> Read | None:
    steps = []
    while not isinstance(node, ast.Name):
        if isinstance(node, ast.Attribute):
            steps.append(Access(node.attr, False))
        elif isinstance(node, ast.Subscript) and isinstance(
            key := getattr(node.slice, "value", None), str | int
        ):
            steps.append(Access(key, True))
        else:
            return None
        node = node.value
    return Read(node.id, tuple(reversed(steps)), node.lineno, is_called)
