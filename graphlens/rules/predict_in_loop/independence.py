"""Tells from the source whether the calls in a loop could all be made at once."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from graphlens.autofix.context import FixContext
from graphlens.location import Source
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, changes_in_place, every
from graphlens.source.reads import chain_of

_LIBRARIES = ("numpy.", "tensorflow.", "keras.", "builtins.", "math.")
_ARRAY_METHODS = ("reshape", "astype", "numpy", "to_numpy", "flatten", "ravel", "copy", "transpose")


def holds(
    ctx: FixContext, code: ParsedModule, calls: Sequence[ast.Call], caller: Source | None
) -> bool:
    """True if each call's input comes from a `for` loop's items, and from nothing that changes."""
    if all(_is_independent(ctx, code, each) for each in calls):
        return True
    function = code.function(calls[0])
    if not (caller and isinstance(function, ast.FunctionDef)) or code.loops(calls[0]):
        return False
    # The loop may be around the call of a function that only passes its arguments on.
    outer = ctx.project.code(caller)
    here = every(outer.statement_at(caller.line), ast.Call)
    found = [each for each in here if syntax.last_name(each.func) == function.name]
    return (
        all(_inputs_are_fixed(ctx, code, each, function) for each in calls)
        and bool(found)
        and all(_is_independent(ctx, outer, each) for each in found)
    )


def _is_independent(ctx: FixContext, code: ParsedModule, call: ast.Call) -> bool:
    repeats = (e for e in code.ancestors(call) if isinstance(e, syntax.Loop | syntax.Definition))
    loop = next(repeats, None)
    is_over_items = isinstance(loop, ast.For | syntax.Comprehension)
    return bool(loop and is_over_items and _inputs_are_fixed(ctx, code, call, loop))


def _inputs_are_fixed(ctx: FixContext, code: ParsedModule, call: ast.Call, scope: ast.AST) -> bool:
    """True if nothing that runs in `scope` can change the model, or the next call's inputs."""
    stores = [each for each in every(scope, ast.Name) if isinstance(each.ctx, ast.Store)]
    # The expressions that the inputs come from, and the variables that those read.
    sources: list[ast.AST] = [call.func, *call.args, *call.keywords]
    names: set[str] = set()
    for source in sources:
        new = {e.id for e in every(source, ast.Name) if not ctx.project.dotted(code, e)} - names
        names |= new
        for store in (each for each in stores if each.id in new):
            up = next(e for e in code.ancestors(store) if not isinstance(e, ast.Tuple))
            if isinstance(up, ast.For | ast.comprehension) and scope in (up, code.parent(up)):
                sources.append(up.iter)
            elif isinstance(up, ast.Assign) and (up.end_lineno or 0) < call.lineno:
                sources.append(up.value)
            else:
                return False
    others = [each for each in every(scope, ast.Call) if each is not call]
    for each in others:
        is_library = ctx.called(code, each).startswith(_LIBRARIES)
        receiver = chain_of(each.func.value) if isinstance(each.func, ast.Attribute) else None
        is_method = isinstance(each.func, ast.Attribute) and not is_library
        is_harmless = is_library or (is_method and syntax.last_name(each.func) in _ARRAY_METHODS)
        # The user's own function may change anything, and a method may change its object.
        makes_input = any(code.holds(source, each) for source in sources)
        is_involved = receiver and receiver.root in names
        if not is_harmless and (makes_input or is_involved or not is_method):
            return False
    uses = (e for e in every(scope, ast.Name) if e.id in names and not code.holds(call, e))
    return not any(
        changes_in_place(code, each) and code.parent(each) not in others for each in uses
    )
