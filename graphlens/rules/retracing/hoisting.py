"""Moves a definition out of the loop or function that makes it again and again."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from graphlens.rules.retracing.plan import FixPlan
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, position, quoted
from graphlens.source.patch import NoPatch


def destination(plan: FixPlan, code: ParsedModule, node: ast.AST) -> ast.stmt:
    """Return the statement that a definition must go before, so that it runs only once."""
    loops, function = code.loops(node), code.function(node)
    if function is None and loops:
        return loops[-1]
    if loops and isinstance(function, ast.FunctionDef) and code.parent(function) is code.tree:
        callers = plan.ctx.project.globals_named(code, function.name)
        if len(callers) == 1 and not any(c.function(n) or c.loops(n) for c, n in callers):
            return loops[-1]
    if function is None and not any(code.around(node, *syntax.Comprehension.__args__)):
        raise NoPatch(
            f"graphlens finds no loop or function around {quoted(node)} to move it out of."
        )
    return code.outermost(node)


def captured_variables(
    code: ParsedModule, moved: Sequence[ast.AST], outer: ast.stmt
) -> dict[str, list[ast.Name]]:
    """Return the moved code's reads of the variables that `outer` sets, by name."""
    found: dict[str, list[ast.Name]] = {}
    for name in (each for node in moved for each in code.free(node)):
        stores = code.bindings(code.home(name.id, name)).get(name.id, ())
        inside = [each for each in stores if code.holds(outer, each) and each is not outer]
        if any(not any(code.holds(node, each) for node in moved) for each in inside):
            found.setdefault(name.id, []).append(name)
    return found


def check_name(
    plan: FixPlan, code: ParsedModule, name: str, node: ast.AST, outer: ast.stmt
) -> None:
    """Raise `NoPatch` if the name of a moved definition also means something else."""
    is_to_the_top = code.function(node) is not code.function(outer)
    is_taken = is_to_the_top and plan.ctx.project.fresh(code, name, is_moved=True) != name
    if is_taken or len(code.bindings(code.home(name, node))[name]) > 1:
        raise NoPatch(f"The name `{name}` is also used for something else where it would go.")


def check_ready(code: ParsedModule, moved: Sequence[ast.AST], outer: ast.stmt) -> None:
    """Raise `NoPatch` if the moved code needs a value, such as a default, that is not set yet."""
    for node in moved:
        for name in (e for e in code.free(node) if code.function(e) is code.function(node)):
            stores = code.bindings(code.home(name.id, name)).get(name.id, ())
            own = [each for each in stores if not any(code.holds(m, each) for m in moved)]
            if any(position(each) >= position(outer) for each in own):
                raise NoPatch(
                    f"It needs `{name.id}`, which is not yet set at the place where it would go."
                )
