"""Fixes a call site that keeps making new function objects, each with an empty cache."""

from __future__ import annotations

import ast

from graphlens.rules.retracing import captures, hoisting, libraries, objects
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source import syntax
from graphlens.source.parsed_module import every, takes_self
from graphlens.source.patch import NoPatch


def advise(plan: FixPlan) -> None:
    """Add the step that makes the function only once."""
    origin = plan.last.origin
    if (
        origin not in ("function", "method")
        or plan.last.ran.root is None
        or libraries.creations(plan)
    ):
        libraries.advise(plan)
    elif plan.makes_variables or _reads_other_objects(plan):
        plan.step(
            "Each new tf.function here works on a model or variables of its own, and needs its own "
            "trace for that. If these are separate runs, that is expected. If one run is meant, "
            "make the model and the tf.function once; set_weights resets it with no new trace."
        )
    elif origin == "method":
        plan.step(
            "A decorated method is traced once for each instance. Reuse the instances, or move its "
            "work into one tf.function that takes their tensors and variables as arguments.",
            lambda: _share_the_method(plan),
        )
    else:
        plan.step(
            "Make this tf.function once, outside the loop or function that makes it now. Pass what "
            "changes from one to the next as tensor arguments.",
            lambda: _hoist(plan),
        )


def _reads_other_objects(plan: FixPlan) -> bool:
    """True if the traces read different objects, such as layers, that cannot be passed in."""
    root = plan.last.ran.root
    if root is None or plan.last.origin == "method":
        return False
    held = (
        text for text, seen in root.values.items() if seen.type.kind == "object" and seen.identity
    )
    names = [
        e
        for e in held
        if e.isidentifier() and e not in root.parameters and root.values[e].type.label != "function"
    ]
    return not objects.can_be_passed(plan, names)


def _share_the_method(plan: FixPlan) -> None:
    """Make the method call a static one, which all instances share."""
    traced, draft = plan.traced, plan.ctx.draft
    code, method, given = traced.code, traced.node, traced.node.args
    is_exported = any(getattr(e.func, "attr", "") in ("save", "export") for e in code.all(ast.Call))
    is_plain = not (
        given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs or is_exported
    )
    if not (
        isinstance(method, ast.FunctionDef)
        and takes_self(code, method)
        and is_plain
        and traced.is_decorated
    ):
        raise NoPatch(
            "graphlens rewrites only a decorated method with plain parameters, in a file that "
            "saves no model."
        )
    traced.check_only_called()
    if any(each.id == "super" for each in every(method, ast.Name)):
        raise NoPatch("The method calls `super`, so it needs its instance.")
    own, *others = syntax.parameters_of(method)
    texts = objects.take_apart(plan, own)
    plan.note_parameters(texts)
    name = f"_{method.name.strip('_')}"
    while name in code.named:
        name += "_"
    start = code.span(method.decorator_list[-1])[1]
    word = next(t for t in code.tokens.tokens if t.startpos >= start and t.string == method.name)
    end = code.span(given.args[0])[1] if texts or not others else code.span(given.args[1])[0]
    draft.change(code, word.startpos, end, f"{name}({', '.join(texts)}")

    def write() -> None:
        passed = [traced.passed(new, text, code, method) for new, text in texts.items()]
        call = f"    return {own}.{name}({', '.join([*passed, *others])})"
        draft.before(
            code, method, [f"def {method.name}({ast.unparse(given)}):", call, "", "@staticmethod"]
        )

    plan.later(write)


def _hoist(plan: FixPlan) -> None:
    draft = plan.ctx.draft
    if takes_self(plan.traced.code, plan.traced.node):
        raise NoPatch("The method is wrapped again for each instance.")
    traced = plan.traced
    code, wrapper = traced.wrapper
    outer = hoisting.destination(plan, code, traced.node if traced.is_decorated else wrapper)
    is_inside = code is traced.code and code.holds(outer, traced.node) and outer is not traced.node
    moved: list[ast.AST] = (
        [traced.node] if is_inside and isinstance(traced.node, ast.FunctionDef) else []
    )
    if not traced.is_decorated:
        up = code.parent(wrapper)
        is_named = isinstance(up, ast.Assign) and [type(each) for each in up.targets] == [ast.Name]
        moved.append(up if is_named else wrapper)
    if any(every(traced.node, ast.Nonlocal)):
        raise NoPatch("The function sets a `nonlocal` variable of the function around it.")
    hoisting.check_ready(code, moved, outer)
    captured = hoisting.captured_variables(code, moved, outer)
    if not objects.can_be_passed(plan, list(captured)):
        raise NoPatch("It reads objects that differ from one to the next.")
    plan.passed.update(captured)
    if plan.ctx.changes and not captured and plan.needed == 1:
        captures.check_unchanged(plan.ctx, [each.trace for each in plan.own], ())
        raise NoPatch("Its graphs differ for a reason that is unknown.")
    calls = traced.all_calls() if captured else []
    for name, reads in captured.items():
        traced.add(name, reads)
    plan.note_parameters({name: name for name in captured})

    def write() -> None:
        if captured:
            draft.add_first(code, traced.node, ", ".join(captured))
        for at, call in calls:
            draft.add_first(
                at, call, ", ".join(traced.passed(name, name, at, call) for name in captured)
            )
        lines = [line for node in moved for line in _taken(plan, node, outer)]
        is_definition = isinstance(moved[0], ast.FunctionDef) or isinstance(
            outer, ast.FunctionDef | ast.ClassDef
        )
        draft.before(code, outer, draft.set_off(code, outer, lines) if is_definition else lines)

    plan.later(write)


def _taken(plan: FixPlan, node: ast.AST, outer: ast.stmt) -> list[str]:
    code, draft = plan.traced.wrapper.code, plan.ctx.draft
    if isinstance(node, ast.expr):
        name = draft.project.fresh(code, f"traced_{syntax.name_of(plan.traced.node).strip('<>_')}")
        return [f"{name} = {draft.swap(code, node, name)}"]
    assert isinstance(node, ast.FunctionDef | ast.Assign)
    name = node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.targets[0])
    hoisting.check_name(plan, code, name, node, outer)
    return draft.take(code, node)
