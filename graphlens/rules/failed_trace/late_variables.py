"""Diagnoses a variable that is created on every call, or on a later trace."""

from __future__ import annotations

import ast
import re

from graphlens.autofix.call_types import bound
from graphlens.rules.failed_trace.diagnosis import Diagnosis, FailureContext
from graphlens.rules.retracing.traced import TracedDefinition
from graphlens.source.parsed_module import ParsedModule, argument, every, position, quoted
from graphlens.source.patch import NoPatch
from graphlens.traces.records import Fix

_UPDATE_METHODS = ("apply_gradients", "apply", "minimize")


def diagnose(case: FailureContext) -> Diagnosis | None:
    """Explain TensorFlow's error about "singleton tf.Variables"."""
    if not case.says("singleton tf.Variables"):
        return None
    if case.trace.cause == "variable_creation":
        advice = (
            "Make the variable, layer or optimizer that this line creates once, outside the "
            "function or in __init__, and only use or assign it here. For values that never "
            "change, use tf.constant."
        )
        meaning = "It makes a variable on every call, and only a first call may."
        return Diagnosis(meaning, case.fix(advice, lambda: _move_out(case)))
    meaning = (
        "It makes a variable on a later trace, and a tf.function may make them on its first only."
    )
    names = [str(each.path) for each in case.trace.differences if each.cause == "object"]
    if not names:
        return Diagnosis(
            meaning,
            Fix(["Make the variable, or build the layer or optimizer, before the first call."]),
        )
    stepping = [
        n for n in names if re.search(rf"\b{re.escape(n)}\.(apply|minimize)", case.source.text)
    ]
    if not stepping:
        advice = f"Build each `{names[0]}` before its first call, by calling it once on an input."
        return Diagnosis(meaning, Fix([advice]))
    advice = (
        f"Build each `{stepping[0]}` before its first call, with the variables that it will train."
    )
    return Diagnosis(meaning, case.fix(advice, lambda: _build(case, stepping[0])))


def _move_out(case: FailureContext) -> None:
    """Write a patch that creates the variable outside the function, or makes it a constant."""
    code, statement = case.statement()
    ctx, draft, function = case.ctx, case.ctx.draft, code.function(statement)
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    call = code.value_of(target)
    if not (isinstance(target, ast.Name) and isinstance(call, ast.Call) and function) or (
        ctx.called(code, call) != "tensorflow.Variable"
    ):
        raise NoPatch("graphlens moves only a line of the form `name = tf.Variable(...)`.")
    outer, start = code.outermost(statement), argument(call, 0, "initial_value")
    if (
        start is None
        or isinstance(start, ast.Lambda)
        or len(code.bindings(function)[target.id]) > 1
    ):
        raise NoPatch(f"`{target.id}` is assigned again, or has no plain first value.")
    for each in code.free(call):
        stores = code.bindings(code.tree).get(each.id, ())
        if code.home(each.id, each) is not code.tree or any(
            position(e) > position(outer) for e in stores
        ):
            raise NoPatch(
                f"Its first value depends on `{each.id}`, which is not set before the function."
            )
    uses = code.uses(target.id, function)
    if all(_only_reads(case, code, each) for each in uses):
        dtype = "".join(f", {code.text(each)}" for each in call.keywords if each.arg == "dtype")
        maker = "convert_to_tensor" if code.free(start) else "constant"
        return draft.keep_only(code, call, start, f"{draft.tf(code, call)}.{maker}(", f"{dtype})")
    name = ctx.project.fresh(code, target.id, is_moved=True)
    while name != target.id and name in code.named:
        name += "_"
    for use in uses if name != target.id else ():
        draft.replace(code, use, name)
    # Each call used to start with a new variable, so each must now reset it.
    draft.replace(code, statement, f"{name}.assign({code.text(start)})")
    return draft.before(code, outer, draft.set_off(code, outer, [f"{name} = {code.text(call)}"]))


def _only_reads(case: FailureContext, code: ParsedModule, use: ast.Name) -> bool:
    """True if a constant could replace the variable at this use."""
    parent = code.parent(use)
    is_read = isinstance(parent, ast.Subscript) and not isinstance(
        code.parent(parent), ast.Attribute
    )
    is_op = case.ctx.called(code, parent).startswith(("tensorflow.", "keras.ops."))
    return (
        is_read
        or isinstance(parent, ast.BinOp | ast.UnaryOp)
        or (is_op and "assign" not in case.ctx.called(code, parent))
    )


def _build(case: FailureContext, optimizer: str) -> None:
    """Write a patch that builds the optimizer before each call of the function."""
    code, statement = case.statement()
    traced = TracedDefinition(
        case.ctx, case.trace.ran.root, [(case.site.where.source, case.trace.is_direct)]
    )
    steps = [
        c
        for c in every(statement, ast.Call)
        if ast.unparse(c.func) in [f"{optimizer}.{s}" for s in _UPDATE_METHODS]
    ]
    if len(steps) != 1 or code.function(statement) is not traced.node:
        raise NoPatch(
            f"The step of `{optimizer}` is not a single call in the traced function itself."
        )
    trained = _trained(code, steps[0])
    for at, call in traced.recorded_calls:
        given = bound(call, code, traced.node)
        if (
            optimizer not in given
            or any(every(given[optimizer], ast.Call))
            or at.function(call) in case.ctx.functions
        ):
            raise NoPatch(
                f"{quoted(call)} does not pass `{optimizer}` by a name, or is traced itself."
            )
        texts = [_text_at_call(case, code, each, given, at, call) for each in trained]
        variables = (
            texts[0]
            if len(trained) == 1 and not isinstance(code.parent(trained[0]), ast.Tuple)
            else f"[{', '.join(texts)}]"
        )
        case.ctx.draft.before(
            at, at.statement(call), [f"{at.text(given[optimizer])}.build({variables})"]
        )


def _trained(code: ParsedModule, step: ast.Call) -> list[ast.expr]:
    """Return the expression for the list of trained variables, or one for each variable."""
    if getattr(step.func, "attr", "") != "apply_gradients":
        listed = argument(step, 1, "trainable_variables") or argument(step, 1, "var_list")
        if listed:
            return [listed]
    pairs = step.args[0] if step.args else None
    if isinstance(pairs, ast.Call) and ast.unparse(pairs.func) == "zip" and len(pairs.args) == 2:
        return [pairs.args[1]]
    if isinstance(pairs, ast.List) and all(isinstance(each, ast.Tuple) for each in pairs.elts):
        return [each.elts[-1] for each in pairs.elts if isinstance(each, ast.Tuple)]
    raise NoPatch(f"graphlens cannot tell which variables {quoted(step)} trains.")


def _text_at_call(
    case: FailureContext,
    code: ParsedModule,
    node: ast.expr,
    given: dict[str, ast.expr],
    at: ParsedModule,
    call: ast.Call,
) -> str:
    """Return the expression's text, with parameters replaced by the call's arguments."""
    function = code.function(node)
    stores = code.bindings(function).get(getattr(node, "id", ""), []) if function else []
    if len(stores) == 1 and isinstance(alias := code.parent(stores[0]), ast.Assign):
        node = alias.value
    text, start = code.text(node), code.span(node)[0]
    for name in reversed(code.free(node)):
        first, last = (each - start for each in code.span(name))
        if name.id in given and not any(every(given[name.id], ast.Call)):
            text = text[:first] + at.text(given[name.id]) + text[last:]
        elif case.ctx.project.bindings(code, name.id, name) != case.ctx.project.bindings(
            at, name.id, call
        ):
            raise NoPatch(
                f"`{name.id}` is not known at {at.place(call)}, where the optimizer would be built."
            )
    return text
