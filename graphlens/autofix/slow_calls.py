"""Passes calls that may be slow from the rules that watch them to `graphlens fix`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from graphlens.source.syntax import SyntaxTree


class SlowCall(NamedTuple):
    """Holds a call that is about to run. A patch can later be checked and timed on it."""

    # The user's frame that makes the call.
    frame: FrameType
    # As the user's line passes them, so without `self`.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The file and the first line of the function that is called, if it is the user's.
    callee: tuple[str, int] | None = None
    # The step that gets the arguments, where only a setting keeps it from running as a graph.
    step: Callable[..., Any] | None = None


# Empty except under `graphlens fix`.
listeners: list[Callable[[SlowCall], None]] = []


def notify(call: SlowCall) -> None:
    """Let `graphlens fix` keep this call, if it is running."""
    for listener in listeners:
        listener(call)


def next_method_call(tree: SyntaxTree, call: ast.Call) -> ast.Call | None:
    """Return the call of a method on this call's result, if nothing else can use that result.

    It is the next in a chain, or in the next statement if that replaces the variable.
    """
    use: ast.AST = call
    statement = tree.statement(call)
    if isinstance(statement, ast.Assign) and statement.value is call:
        block = tree.block(statement)
        following = next(iter(block[block.index(statement) + 1 :]), tree.tree)
        old, new = ([*map(ast.unparse, getattr(e, "targets", ()))] for e in (statement, following))
        parts = ast.walk(following.value) if old == new else ()  # type: ignore[union-attr]
        uses = [each for each in parts if [getattr(each, "id", "")] == old]
        use = uses[0] if len(uses) == 1 else call
    method = tree.parent(use)
    outer = tree.parent(method)
    is_called = isinstance(method, ast.Attribute) and getattr(outer, "func", None) is method
    return outer if is_called and isinstance(outer, ast.Call) else None
