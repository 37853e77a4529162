"""Fixes retracing that comes from passing a newly defined function in each call."""

from __future__ import annotations

import ast

from graphlens.autofix.call_types import bound
from graphlens.rules.retracing import hoisting
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source.parsed_module import quoted, takes_self
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Argument, KeyPath
from graphlens.traces.executed_code import as_argument


def advise(plan: FixPlan, path: KeyPath) -> None:
    """Add the step that defines the passed function only once."""
    plan.step(
        f"Define the function that you pass as `{path}` once, outside the loop. Give it what it "
        f"takes from around it as arguments, passed on by `{plan.name}`.",
        lambda: _write(plan, path),
    )


def _write(plan: FixPlan, path: KeyPath) -> None:
    draft, parameter = plan.ctx.draft, str(path)
    executions = [call.trace.ran.passed.get(parameter) for call in plan.own]
    if len({each and each[:3] for each in executions}) != 1:
        raise NoPatch(f"The calls pass different functions as `{path}`, or ones without source.")
    code, function, _ = plan.ctx.known(executions[0])
    outer = hoisting.destination(plan, code, function)
    hoisting.check_ready(code, [function], outer)
    captured = hoisting.captured_variables(code, [function], outer)
    plan.passed.update(captured)
    if captured:
        _pass_captured(plan, path, captured, function)
    plan.apply(path, lambda _: Argument("object", "function"))

    def move() -> None:
        if isinstance(function, ast.FunctionDef):
            hoisting.check_name(plan, code, function.name, function, outer)
            if captured:
                draft.add_first(code, function, ", ".join(captured))
            lines = draft.take(code, function)
        else:
            is_local = code.home(parameter, function) is not code.tree
            name = draft.project.fresh(code, parameter, is_moved=not is_local)
            body = draft.swap(code, function.body, "")
            draft.forget(code, function)
            draft.replace(code, function, name)
            head = ", ".join(filter(None, [*captured, ast.unparse(function.args)]))
            lines = [f"def {name}({head}):", f"    return {body}"]
        draft.before(code, outer, draft.set_off(code, outer, lines))

    plan.later(move)


def _pass_captured(
    plan: FixPlan, path: KeyPath, captured: dict[str, list[ast.Name]], function: ast.AST
) -> None:
    """Make the traced function take the captured values as arguments, and pass them on."""
    traced, draft, parameter = plan.traced, plan.ctx.draft, str(path)
    calls = traced.all_calls()
    code = plan.ctx.functions[function].code
    given = bound(calls[0][1], traced.code, traced.node).get(parameter)
    uses = (
        code.uses(function.name, code.home(function.name, function))
        if isinstance(function, ast.FunctionDef)
        else [function]
    )
    if len(calls) != 1 or [given] != uses or takes_self(traced.code, traced.node):
        raise NoPatch(
            f"`{path}` takes values from around it, which graphlens passes on only where a plain "
            "function has one call."
        )
    names = {each: traced.new_name(each) for each in captured}
    for read in traced.reads(path):
        call = traced.code.parent(read)
        if not (isinstance(call, ast.Call) and call.func is read):
            raise NoPatch(f"{quoted(call)} passes it on.")
        draft.add_first(traced.code, call, ", ".join(names.values()))
    draft.add_first(traced.code, traced.node, ", ".join(names.values()))
    for old, new in names.items():
        traced.add(new, captured[old], code)
    for each in plan.calls:
        values = each.trace.ran.passed[parameter].values
        types = [as_argument(values[old]) if old in values else None for old in names]
        if not all(one and one.kind != "object" for one in types):
            raise NoPatch(
                f"`{path}` takes an object from around it, which cannot be passed as a tensor."
            )
    plan.note_parameters({new: old for old, new in names.items()}, read_by=parameter)
    at, call = calls[0]
    plan.later(
        lambda: draft.add_first(
            at, call, ", ".join(traced.passed(new, old, at, call) for old, new in names.items())
        )
    )
