"""A variable that is made on every call, or on a later trace."""

from __future__ import annotations

import ast
import re

from graphlens.findings.failed_trace.case import Case, Cure
from graphlens.findings.fixes.workbench import bound
from graphlens.findings.retracing.traced import Traced
from graphlens.source.code import Code, argument, every, position
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Fix

_STEPS = ("apply_gradients", "apply", "minimize")


def cure(case: Case) -> Cure | None:
    if not case.says("singleton tf.Variables"):
        return None
    if case.trace.cause == "variable_creation":
        advice = (
            "Make the variable, layer or optimizer that this line creates once, outside the "
            "function or in __init__, and only use or assign it here."
        )
        meaning = "It makes a variable on every call, and only a first call may."
        return Cure(meaning, case.fix(advice, lambda: _move_out(case)))
    meaning = (
        "It makes a variable on a later trace, and a tf.function may make them on its first only."
    )
    names = [str(each.path) for each in case.trace.differences if each.cause == "object"]
    if not names:
        return Cure(
            meaning,
            Fix(["Make the variable, or build the layer or optimizer, before the first call."]),
        )
    stepping = [
        n for n in names if re.search(rf"\b{re.escape(n)}\.(apply|minimize)", case.source.text)
    ]
    if not stepping:
        advice = f"Build each `{names[0]}` before its first call, by calling it once on an input."
        return Cure(meaning, Fix([advice]))
    advice = (
        f"Build each `{stepping[0]}` before its first call, with the variables that it will train."
    )
    return Cure(meaning, case.fix(advice, lambda: _build(case, stepping[0])))


def _move_out(case: Case) -> None:
    code, statement = case.statement()
    project, draft, function = case.bench.project, case.bench.draft, code.function(statement)
    if not isinstance(statement, ast.Assign) or not isinstance(function, ast.FunctionDef):
        raise NoPatch
    call, name = statement.value, getattr(statement.targets[0], "id", "")
    if not isinstance(call, ast.Call) or project.dotted(code, call.func) != "tensorflow.Variable":
        raise NoPatch
    outer, start = code.outermost(statement), argument(call, 0, "initial_value")
    if start is None or not name or len(code.bindings(function)[name]) > 1:
        raise NoPatch
    for each in code.free(call):
        if code.home(each.id, each) is not code.tree:
            raise NoPatch(f"Its first value depends on `{each.id}`, so no code is offered.")
        if any(
            position(store) > position(outer) for store in code.bindings(code.tree).get(each.id, ())
        ):
            raise NoPatch
    if (
        name in code.bindings(code.tree)
        or code.uses(name, code.tree)
        or isinstance(start, ast.Lambda)
    ):
        raise NoPatch
    # Each call began with a fresh variable, and still does.
    again, made = f"{name}.assign({code.text(start)})", code.text(statement)
    draft.replace(code, statement, again)
    draft.before(code, outer, draft.set_off(code, outer, [made]))


def _build(case: Case, optimizer: str) -> None:
    code, statement = case.statement()
    traced = Traced(
        case.bench, case.trace.ran.root, [(case.site.where.source, case.trace.is_direct)]
    )
    steps = [
        c
        for c in every(statement, ast.Call)
        if ast.unparse(c.func) in [f"{optimizer}.{s}" for s in _STEPS]
    ]
    if len(steps) != 1 or code.function(statement) is not traced.node:
        raise NoPatch
    trained = _trained(code, steps[0])
    for at, call in traced.recorded_calls:
        given = bound(call, code, traced.node)
        if (
            optimizer not in given
            or any(every(given[optimizer], ast.Call))
            or at.function(call) in case.bench.functions
        ):
            raise NoPatch
        texts = [_as_the_caller_sees_it(case, code, each, given, at, call) for each in trained]
        variables = (
            texts[0]
            if len(trained) == 1 and not isinstance(code.parent(trained[0]), ast.Tuple)
            else f"[{', '.join(texts)}]"
        )
        case.bench.draft.before(
            at, at.statement(call), [f"{at.text(given[optimizer])}.build({variables})"]
        )


def _trained(code: Code, step: ast.Call) -> list[ast.expr]:
    """The list of variables, or each of them."""
    if getattr(step.func, "attr", "") != "apply_gradients":
        listed = argument(step, 1, "trainable_variables") or argument(step, 1, "var_list")
        if listed:
            return [listed]
    pairs = step.args[0] if step.args else None
    if isinstance(pairs, ast.Call) and ast.unparse(pairs.func) == "zip" and len(pairs.args) == 2:
        return [pairs.args[1]]
    if isinstance(pairs, ast.List) and all(isinstance(each, ast.Tuple) for each in pairs.elts):
        return [each.elts[-1] for each in pairs.elts if isinstance(each, ast.Tuple)]
    raise NoPatch


def _as_the_caller_sees_it(
    case: Case, code: Code, node: ast.expr, given: dict[str, ast.expr], at: Code, call: ast.Call
) -> str:
    function = code.function(node)
    stores = code.bindings(function).get(getattr(node, "id", ""), []) if function else []
    if len(stores) == 1 and isinstance(alias := code.parent(stores[0]), ast.Assign):
        node = alias.value
    text, start = code.text(node), code.span(node)[0]
    for name in reversed(code.free(node)):
        first, last = (each - start for each in code.span(name))
        if name.id in given and not any(every(given[name.id], ast.Call)):
            text = text[:first] + at.text(given[name.id]) + text[last:]
        elif case.bench.project.bindings(code, name.id, name) != case.bench.project.bindings(
            at, name.id, call
        ):
            raise NoPatch
    return text
