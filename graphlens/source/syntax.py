"""Parses Python source, and finds its statements, functions and loops by line.

This is the only parser. It runs while a function is traced, so each index is built on first use.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeVar

from graphlens.gc_pause import gc_paused
from graphlens.source import documents

_N = TypeVar("_N", bound=ast.AST)

Definition = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.While | Comprehension

_TIME_MAGIC = re.compile(r"^([ \t]*)%time(?= +\w)", re.MULTILINE)
_ANY_MAGIC = re.compile(r"^([ \t]*)[%!][%\w]", re.MULTILINE)


class SyntaxTree:
    """A syntax tree that knows each node's parent, and what is on each line."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        # A file may have a finding on every line, so no question may search the whole tree again.
        self._by_kind: dict[object, list[Any]] = {}
        self._by_kind_and_line: dict[object, dict[int, list[Any]]] = {}

    # By node

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """Return all nodes, each after its parent."""
        return list(ast.walk(self.tree))

    def all(self, *kinds: type[_N]) -> list[_N]:
        """Return all nodes of these kinds, each after its parent."""
        if kinds not in self._by_kind:
            self._by_kind[kinds] = [each for each in self.nodes if isinstance(each, kinds)]
        return self._by_kind[kinds]

    @functools.cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def parent(self, node: ast.AST) -> ast.AST:
        """Return the node that directly contains this one. The root is its own parent."""
        return self._parents.get(node, self.tree)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes that contain this one, innermost first."""
        while node in self._parents:
            node = self._parents[node]
            yield node

    def around(self, node: ast.AST, *kinds: type[_N]) -> Iterator[_N]:
        """Yield the ancestors of these kinds, innermost first."""
        return (each for each in self.ancestors(node) if isinstance(each, kinds))

    def holds(self, outer: ast.AST, node: ast.AST) -> bool:
        """True if `outer` is the node or contains it."""
        return outer is node or any(each is outer for each in self.ancestors(node))

    def statement(self, node: ast.AST) -> ast.stmt:
        """Return the innermost statement that is or contains the node."""
        return node if isinstance(node, ast.stmt) else next(self.around(node, ast.stmt))

    def outermost(self, node: ast.AST) -> ast.stmt:
        """Return the top-level statement that is or contains the node."""
        return [self.statement(node), *self.around(node, ast.stmt)][-1]

    def block(self, statement: ast.AST) -> list[ast.stmt]:
        """Return the list of statements that this one is in."""
        fields = (value for _, value in ast.iter_fields(self.parent(statement)))
        return next((each for each in fields if isinstance(each, list) and statement in each), [])

    @property
    def functions(self) -> list[Definition]:
        """Return all functions and lambdas."""
        return self.all(*Definition.__args__)

    @functools.cached_property
    def methods(self) -> set[ast.AST]:
        """Return the functions whose first parameter is an instance of their class."""
        members = (each for n in self.all(ast.ClassDef) for each in n.body)
        return {
            each
            for each in members
            if isinstance(each, ast.FunctionDef)
            and parameters_of(each)
            and not {"staticmethod", "classmethod"} & set(map(ast.unparse, each.decorator_list))
        }

    # By line

    def on_line(self, line: int, *kinds: type[_N]) -> list[_N]:
        """Return the nodes of these kinds that contain the line, each after its parent."""
        if kinds not in self._by_kind_and_line:
            found: dict[int, list[Any]] = {}
            for node in self.all(*kinds):
                for each in range(position(node)[0], getattr(node, "end_lineno", 0) + 1):
                    found.setdefault(each, []).append(node)
            self._by_kind_and_line[kinds] = found
        return self._by_kind_and_line[kinds].get(line, [])

    def functions_from(self, line: int) -> list[Definition]:
        """Return the functions and lambdas whose `first_line` this is."""
        return self._by_first_line.get(line, [])

    @functools.cached_property
    def _by_first_line(self) -> dict[int, list[Definition]]:
        found: dict[int, list[Definition]] = {}
        for each in self.functions:
            found.setdefault(first_line(each), []).append(each)
        return found

    @functools.cached_property
    def by_line(self) -> dict[int, ast.stmt | None]:
        """Map each line to its statement, or to None where two statements share the line."""
        found: dict[int, ast.stmt | None] = {}
        for node in self.all(ast.stmt):
            inner = getattr(node, "body", None) or getattr(node, "cases", None)
            last = getattr(inner[0], "lineno", 0) - 1 if inner else node.end_lineno or 0
            for line in range(node.lineno, max(last, node.lineno) + 1):
                found[line] = None if line in found else node
        return found

    def function_around(self, line: int) -> ast.FunctionDef | None:
        """Return the innermost `def` that contains the line."""
        return max(self.on_line(line, ast.FunctionDef), key=position, default=None)

    def definition_of(self, code: CodeType) -> Definition | None:
        """Return the function that was compiled to this code object.

        It is None if the source is missing, or two lambdas on one line cannot be told apart.
        """
        parameters = code.co_varnames[: code.co_argcount]
        found = [
            node
            for node in self.functions_from(code.co_firstlineno)
            if name_of(node) == code.co_name
            and parameters_of(node)[: code.co_argcount] == parameters
        ]
        return found[0] if len(found) == 1 else None

    def loops_around(self, line: int) -> list[Loop]:
        """Return the loops of the line's own function that repeat the line, outermost first."""
        function = self.function_around(line)
        return [
            loop
            for loop in sorted(self.on_line(line, *Loop.__args__), key=position)
            if (function is None or loop.lineno > function.lineno)
            and (isinstance(loop, Comprehension) or line >= loop.body[0].lineno)
        ]


def parse_text(text: str, is_cell: bool = False) -> tuple[ast.Module, str] | None:
    """Return the tree and the text that was parsed, or None if it is not valid Python.

    In a cell, IPython's magics become Python of the same length, so all positions stay right.
    """
    versions = [text]
    if is_cell:
        # The code after `%time` is kept, unless it is a statement that needs a line of its own.
        timed = _TIME_MAGIC.sub(r"\g<1>0;   ", text)
        versions = [_ANY_MAGIC.sub(r"\g<1>0#", each) for each in (timed, text)]
    for each in versions:
        with (
            contextlib.suppress(SyntaxError, ValueError, RecursionError),
            warnings.catch_warnings(),
            # In Python 3.11.7, a parse fails if a collection lets another one run in between.
            gc_paused(),
        ):
            warnings.simplefilter("ignore")
            return ast.parse(each), each
    return None


def parse(file: str) -> SyntaxTree:
    """Return the tree of a file or a compiled cell. It is empty if the source cannot be read."""
    return _tree_of("".join(documents.lines_of(file)))


@functools.lru_cache(maxsize=32)
def _tree_of(text: str) -> SyntaxTree:
    parsed = parse_text(text)
    return SyntaxTree(parsed[0] if parsed else ast.Module([], []))


def every(node: ast.AST, kind: type[_N]) -> Iterator[_N]:
    """Yield all nodes of one kind inside this node, including itself."""
    return (each for each in ast.walk(node) if isinstance(each, kind))


def position(node: ast.AST) -> tuple[int, int]:
    """Return the line and the column at which a node starts."""
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    """True if the line is one of the node's lines."""
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def first_line(function: Definition) -> int:
    """Return the line of the first decorator, or of the function, as `co_firstlineno` does."""
    return min(each.lineno for each in (function, *getattr(function, "decorator_list", ())))


def name_of(function: Definition) -> str:
    """Return the function's name, or `<lambda>`."""
    return getattr(function, "name", "<lambda>")


def last_name(node: ast.AST) -> str:
    """Return `c` for the expressions `c` and `a.b.c`, and "" for any other kind."""
    return str(getattr(node, "attr", getattr(node, "id", "")))


def parameters_of(function: Definition) -> tuple[str, ...]:
    """Return the names of the parameters, without `*args` and `**kwargs`."""
    given = function.args
    return tuple(each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs))


def body_of(function: Definition) -> list[ast.stmt] | list[ast.expr]:
    """Return a function's statements, or a lambda's one expression, as a list."""
    return [function.body] if isinstance(function, ast.Lambda) else function.body
