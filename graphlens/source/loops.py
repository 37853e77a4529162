"""Describes the Python loops around a line."""

from __future__ import annotations

import ast
import collections
import math
from collections.abc import Iterator

from graphlens.location import Source
from graphlens.source import syntax


def _method_calls(node: ast.AST, *methods: str) -> Iterator[tuple[str, ast.Call]]:
    """Yield each call such as `history.append(x)`, with the text before the dot."""
    for part in ast.walk(node):
        method = part.func if isinstance(part, ast.Call) else None
        if (
            isinstance(part, ast.Call)
            and isinstance(method, ast.Attribute)
            and method.attr in methods
        ):
            yield ast.unparse(method.value), part


def assigned_in_loops(source: Source) -> list[str]:
    """Return the variables on which the loops around a line call `assign`."""
    parsed = syntax.parse(source.file)
    # The body of a `tf.while_loop` is a function, which then stands for the loop.
    function = parsed.function_around(source.file_line)
    is_body = len(parsed.on_line(source.file_line, ast.FunctionDef)) > 1
    around: list[ast.AST] = [*parsed.loops_around(source.file_line)]
    if function and is_body and not around:
        around = [function]
    methods = ("assign", "assign_add", "assign_sub")
    return [name for loop in around for name, _ in _method_calls(loop, *methods)]


def attribute_named(source: Source, fallback: str) -> str:
    """Return how the line spells a variable that its loop assigns, or else `fallback`."""
    return next((name for name in assigned_in_loops(source) if name in source.text), fallback)


def runs_every_iteration(loop: syntax.Loop, line: int) -> bool:
    """True if the line is in the loop's body and not under an `if`."""
    if isinstance(loop, syntax.Comprehension):
        return True
    return any(syntax.spans(each, line) and not isinstance(each, ast.If) for each in loop.body)


def copies_in_line(statement: ast.stmt | None) -> int:
    """Return how often a statement repeats its ops: 2 for `x * x * x`.

    A stack has no columns, so those two ops look like two iterations.
    """
    makers = collections.Counter(
        type(part.op).__name__
        if isinstance(part, ast.BinOp | ast.AugAssign)
        else ast.unparse(part.func)
        for part in (ast.walk(statement) if statement else ())
        if isinstance(part, ast.BinOp | ast.AugAssign | ast.Call)
    )
    return math.gcd(*makers.values()) or 1


def is_counting_loop(loop: syntax.Loop) -> bool:
    """True if the loop steps through numbers or a tensor, and not through objects like layers."""
    iterable = (
        loop.generators[0].iter
        if isinstance(loop, syntax.Comprehension)
        else getattr(loop, "iter", None)
    )
    calls = (e.func for e in ast.walk(iterable or loop) if isinstance(e, ast.Call))
    names = set(map(syntax.last_name, calls))
    return iterable is None or bool(names & {"range", "arange", "trange", "unstack"})


def literal_iterations(loop: syntax.Loop) -> int | None:
    """Return the number of iterations of a loop over a `range` of literals, or None."""
    call = getattr(loop, "iter", None)
    if isinstance(call, ast.Call) and ast.unparse(call.func) == "range":
        bounds = [getattr(each, "value", None) for each in call.args]
        numbers = [each for each in bounds if type(each) is int]
        return len(range(*numbers)) if len(numbers) == len(bounds) else None
    return None
