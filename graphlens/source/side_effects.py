"""Finds the statements of a function that may be meant to run on every call."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Container

from graphlens.source import syntax
from graphlens.source.reads import Condition, chain_of, guarded, reads_of
from graphlens.source.syntax import last_name
from graphlens.source.updates import updates_in

APPENDS = ("append", "appendleft", "extend", "insert", "add")

_EMPTYING = ("clear", "pop", "popleft", "remove", "discard")
_WEIGHTS = re.compile(r"Variable|add_weight|add_variable|Constant|constant_initializer|set_weights")


@functools.lru_cache(maxsize=512)
def candidates(
    function: syntax.Definition,
) -> list[tuple[ast.Call | ast.stmt, tuple[Condition, ...]]]:
    """Return the function's calls and updates, with the conditions under which they run.

    Those behind a one-time check or in an `init_scope` are left out.
    """
    exempt = {
        id(part)
        for node in ast.walk(function)
        if _runs_once_on_purpose(node)
        for part in ast.walk(node)
    }
    return [
        (node, guards)
        for node, guards in guarded(function)
        if isinstance(node, ast.Call)
        or (isinstance(node, ast.stmt) and node in updates_in(function))
        if id(node) not in exempt and not any(_is_set_below(function, each) for each in guards)
    ]


def _runs_once_on_purpose(node: ast.AST) -> bool:
    return isinstance(node, ast.With) and any(
        last_name(getattr(each.context_expr, "func", each)) == "init_scope" for each in node.items
    )


def _is_set_below(function: syntax.Definition, guard: Condition) -> bool:
    """True if the guarded code sets what the guard tests: `if self.m is None: self.m = ...`."""
    if isinstance(guard.test, syntax.Definition):
        return False
    tested = {
        last_name(each)
        for each in ast.walk(guard.test)
        if isinstance(each, ast.Name | ast.Attribute)
    }
    tested |= {str(each.value) for each in ast.walk(guard.test) if isinstance(each, ast.Constant)}
    inside = (e for e in ast.walk(function) if getattr(e, "lineno", 0) in guard.lines)
    own = reads_of(function).own
    # `if rate > 0.01: rate = rate * 0.9` is meant to pass its test many times.
    is_limit = any(isinstance(e, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for e in ast.walk(guard.test))
    for node in inside:
        targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in APPENDS:
            targets = [node.func.value]  # type: ignore[attr-defined]
        if is_limit and node in updates_in(function):
            continue
        names = {
            last_name(getattr(e, "value", e) if isinstance(e, ast.Subscript) else e)
            for e in targets
            if getattr(e, "id", None) not in own
        }
        if names & tested - {""}:
            return True
    return False


@functools.lru_cache(maxsize=512)
def made_in(function: syntax.Definition) -> frozenset[str]:
    """Return the function's locals, without those that are aliases or loop variables."""
    assignments = (each for each in ast.walk(function) if isinstance(each, ast.Assign))
    aliases = {
        last_name(each.targets[0])
        for each in assignments
        if chain_of(each.value) and isinstance(each.targets[0], ast.Name)
    }
    loops = (
        each.target for each in ast.walk(function) if isinstance(each, ast.For | ast.comprehension)
    )
    return (
        reads_of(function).own
        - aliases
        - {last_name(part) for each in loops for part in ast.walk(each)}
    )


@functools.lru_cache(maxsize=512)
def reset_in(function: syntax.Definition) -> list[tuple[str, tuple[Condition, ...]]]:
    """Return the attributes and globals that the function assigns anew or empties, and when."""
    found = []
    for node, guards in guarded(function):
        if isinstance(node, ast.Assign):
            updated = [each.target for each in updates_in(function).get(node, ())]
            found += [
                (last_name(e), guards)
                for each in node.targets
                for e in ast.walk(each)
                if isinstance(getattr(e, "ctx", None), ast.Store)
                and getattr(e, "id", None) not in reads_of(function).own
                and e not in updated
            ]
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr in _EMPTYING
        ):
            found.append((last_name(node.func.value), guards))
    return found


@functools.lru_cache(maxsize=512)
def seeds(function: syntax.Definition) -> bool:
    """True if the function calls `seed`."""
    return any(
        isinstance(each, ast.Call) and last_name(each.func) == "seed" for each in ast.walk(function)
    )


def starts_a_weight(function: syntax.Definition, random_call: ast.Call) -> bool:
    """True if a random call gives a variable its first value, directly or through one local."""
    holders = (
        e
        for e in ast.walk(function)
        if isinstance(e, ast.Assign) and random_call in ast.walk(e.value)
    )
    names = {last_name(each.targets[0]) for each in holders}
    makers = (
        e
        for e in ast.walk(function)
        if isinstance(e, ast.Call) and _WEIGHTS.fullmatch(last_name(e.func))
    )
    return any(
        part is random_call or getattr(part, "id", None) in names
        for each in makers
        for part in ast.walk(each)
    )


def is_local_of_the_trace(
    file: str, function: syntax.Definition, name: str, ran: Container[ast.AST]
) -> bool:
    """True if a nested function's name is a local of an outer function that the trace ran."""
    around = (
        f
        for f in syntax.parse(file).functions
        if f is not function and syntax.spans(f, function.lineno)
    )
    return any(
        each in ran and name in (*reads_of(each).own, *reads_of(each).parameters) for each in around
    )
