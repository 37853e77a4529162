"""Parses a source file once, and finds its statements, functions and loops by line."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from dataclasses import dataclass, field
from types import CodeType

Definition = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.While | Comprehension


@dataclass(frozen=True, slots=True)
class ParsedFile:
    # None where two statements share the line.
    by_line: dict[int, ast.stmt | None] = field(default_factory=dict)
    functions: list[Definition] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    # The functions whose first parameter is an instance of their class.
    methods: set[ast.AST] = field(default_factory=set)

    def function_around(self, line: int) -> ast.FunctionDef | None:
        around = [f for f in self.functions if isinstance(f, ast.FunctionDef) and spans(f, line)]
        return max(around, key=lambda function: function.lineno, default=None)

    def definition_of(self, code: CodeType) -> Definition | None:
        """None where the source is missing, or two lambdas on one line cannot be told apart."""
        parameters = code.co_varnames[: code.co_argcount]
        found = [
            node
            for node in self.functions
            if first_line(node) == code.co_firstlineno
            and name_of(node) == code.co_name
            and parameters_of(node)[: code.co_argcount] == parameters
        ]
        return found[0] if len(found) == 1 else None

    def loops_around(self, line: int) -> list[Loop]:
        """Outermost first, and within the line's own function."""
        function = self.function_around(line)
        found = [
            loop
            for loop in self.loops
            if spans(loop, line)
            and (function is None or loop.lineno > function.lineno)
            and (isinstance(loop, Comprehension) or line >= loop.body[0].lineno)
        ]
        return sorted(found, key=lambda loop: (loop.lineno, loop.col_offset))


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def first_line(function: Definition) -> int:
    """As its code object has it: that of the first decorator."""
    return min(each.lineno for each in (function, *getattr(function, "decorator_list", ())))


def name_of(function: Definition) -> str:
    return getattr(function, "name", "<lambda>")


def parameters_of(function: Definition) -> tuple[str, ...]:
    given = function.args
    return tuple(each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs))


def body_of(function: Definition) -> list[ast.stmt] | list[ast.expr]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


def parse(file: str) -> ParsedFile:
    linecache.checkcache(file)
    return _parse("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> ParsedFile:
    parsed = ParsedFile()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return parsed
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            parsed.functions.append(node)
        elif isinstance(node, Loop):
            parsed.loops.append(node)
        elif isinstance(node, ast.ClassDef):
            parsed.methods.update(
                each
                for each in node.body
                if isinstance(each, ast.FunctionDef)
                and parameters_of(each)
                and not {"staticmethod", "classmethod"} & set(map(ast.unparse, each.decorator_list))
            )
        if isinstance(node, ast.stmt):
            inner = getattr(node, "body", None) or getattr(node, "cases", None)
            last = getattr(inner[0], "lineno", 0) - 1 if inner else node.end_lineno or 0
            for line in range(node.lineno, max(last, node.lineno) + 1):
                parsed.by_line[line] = None if line in parsed.by_line else node
    return parsed
