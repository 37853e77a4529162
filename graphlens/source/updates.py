"""Finds the statements that give outer state a new value that is computed from its old value."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from graphlens.source import syntax
from graphlens.source.reads import Chain, Condition, chain_of, guarded, reads_of
from graphlens.source.syntax import every, last_name

# These tell the size or the type of a value, and nothing of what it holds.
_DESCRIBES = re.compile(r"shape|dtype|ndim|rank|size|len|type|isinstance|\w+_like")
_ARITHMETIC = re.compile(
    r"add|subtract|multiply|divide|pow|power|sqrt|square|exp|log|log1p|sin|cos|tanh|sigmoid|matmul"
    r"|dot|negative|logical_not|roll|append|concat|concatenate"
)


class Route(NamedTuple):
    """Describes one way in which an old value gets into the new one."""

    read: ast.AST
    # The expressions that it passes through, innermost first.
    steps: tuple[ast.AST, ...]
    # The conditions under which the old value is read.
    guards: tuple[Condition, ...]


class Update(NamedTuple):
    """Describes an assignment such as `self.rate = max(0.1, self.rate / 2)`."""

    target: ast.expr
    # What it changes. For `counts[key] += 1` that is the dict.
    chain: Chain
    routes: tuple[Route, ...]


@functools.lru_cache(maxsize=512)
def updates_in(function: syntax.Definition) -> dict[ast.AST, list[Update]]:
    """Return the updates of each of the function's statements that has any."""
    source, found = reads_of(function), {}
    for node in ast.walk(function):
        own = []
        for target, value in _assignments(node):
            chain = chain_of(target) or (
                chain_of(target.value) if isinstance(target, ast.Subscript) else None
            )
            if chain and isinstance(node, ast.AugAssign):
                own.append(Update(target, chain, (Route(target, (node,), ()),)))
            elif chain and getattr(target, "id", "") not in (*source.own, *source.parameters):
                routes = tuple(_routes(function, value, chain))
                own += [Update(target, chain, routes)] if routes else []
        if own:
            found[node] = own
    return found


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target of a statement, with the expression that its value comes from."""
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            targets, values = getattr(target, "elts", [target]), getattr(node.value, "elts", [])
            is_paired = len(values) == len(targets) and targets != [target]
            yield from zip(
                targets, values if is_paired else [node.value] * len(targets), strict=True
            )


def _routes(function: syntax.Definition, value: ast.AST, chain: Chain) -> Iterator[Route]:
    """Yield the ways from a read of `chain` to this expression, also through earlier locals."""
    pending: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(value, ())]
    seen = {value}
    while pending:
        node, steps = pending.pop()
        if chain_of(node) == chain:
            yield Route(node, steps, _guards(function).get(node, ()))
            continue
        parts = inputs_of(node)
        if isinstance(node, ast.Name):
            earlier = _locals(function).get(node.id, ())
            parts = [each for line, each in earlier if line < node.lineno]
        pending += ((each, (node, *steps)) for each in parts if each not in seen)
        seen.update(parts)


@functools.lru_cache(maxsize=512)
def _guards(function: syntax.Definition) -> dict[ast.AST, tuple[Condition, ...]]:
    return dict(guarded(function))


@functools.lru_cache(maxsize=512)
def _locals(function: syntax.Definition) -> dict[str, list[tuple[int, ast.AST]]]:
    """Return what each local is given, with the line. For `x += 1` that is the statement."""
    found: dict[str, list[tuple[int, ast.AST]]] = {}
    for node in every(function, ast.stmt):
        for target, value in _assignments(node):
            if isinstance(target, ast.Name) and target.id in reads_of(function).own:
                given = node if isinstance(node, ast.AugAssign) else value
                found.setdefault(target.id, []).append((node.lineno, given))
    return found


def inputs_of(node: ast.AST) -> list[ast.AST]:
    """Return the parts of an expression whose contents can get into its value."""
    if isinstance(node, ast.Attribute | ast.Call) and _DESCRIBES.fullmatch(
        last_name(getattr(node, "func", node))
    ):
        return []
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.Call):
        return [node.func, *node.args, *(each.value for each in node.keywords)]
    return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]


def is_arithmetic(step: ast.AST) -> bool:
    """True for an operation that changes a value each time. A cast, a limit or `%` does so once."""
    if isinstance(step, ast.Call):
        return bool(_ARITHMETIC.fullmatch(last_name(step.func)))
    if isinstance(step, ast.BinOp):
        return not isinstance(step.op, ast.Mod | ast.BitOr | ast.BitAnd)
    return isinstance(step, ast.UnaryOp | ast.AugAssign)


def other_inputs(node: ast.AST, given: ast.AST) -> Iterator[ast.AST]:
    """Yield all that gets into an expression's value, except its part `given`."""
    for each in inputs_of(node):
        if each is not given:
            yield each
            yield from other_inputs(each, given)


def computes_with(
    function: syntax.Definition, call: ast.Call, given: ast.AST, is_bound: bool
) -> bool:
    """True if the function always returns arithmetic on the call's argument `given`."""
    passed = dict(zip(call.args, syntax.parameters_of(function)[is_bound:], strict=False))
    passed |= {each.value: each.arg or "" for each in call.keywords}
    parameter = Chain(passed.get(given, ""), ())  # type: ignore[call-overload]
    results = [each.value for each in every(function, ast.Return) if each.value]
    return any(
        not route.guards and any(map(is_arithmetic, route.steps))
        for each in ([function.body] if isinstance(function, ast.Lambda) else results)
        for route in _routes(function, each, parameter)
    )
