"""Fixes an argument that is a new object each time, by passing what the function reads of it."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from graphlens.autofix.call_types import bound
from graphlens.autofix.edits import operand
from graphlens.formatting import named
from graphlens.rules.retracing import lambdas
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.traces.arguments import KeyPath
from graphlens.traces.executed_code import as_argument
from graphlens.traces.records import TraceRecord


def attributes(trace: TraceRecord, path: KeyPath) -> list[str]:
    """Return what the body reads from an argument, such as `cell.kernel`."""
    root = trace.ran.root
    return (
        [text for text in root.values if text.startswith(f"{path}.")]
        if root and len(path) == 1
        else []
    )


def advise(plan: FixPlan, path: KeyPath) -> None:
    """Add the step for an argument that is compared by identity."""
    first = next((each for each in reversed(plan.seen(path)) if each.kind == "object"), None)
    if first and first.callable_kind == "method":
        plan.step(
            f"Python makes a new method object at each `obj.{first.label}`. Take it once, keep it "
            f"in a variable, and pass that variable as `{path}` in every call."
        )
    elif first and first.callable_kind == "function":
        lambdas.advise(plan, path)
    elif (names := attributes(plan.last, path)) and can_be_passed(plan, names):
        advice = f"Pass what it reads ({named(names)}) in place of the object `{path}`."
        plan.step(advice, lambda: _replace(plan, path[0].name))
    else:
        plan.step(
            f"Each {first.label if first else 'such'} object needs a trace of its own. Make one "
            f"and reuse it, or pass `{plan.name}` the tensors that it needs from `{path}`."
        )


def can_be_passed(plan: FixPlan, texts: Sequence[str]) -> bool:
    """True if each is a tensor, a Python value, a nest of them, or always the same object."""
    for text in texts:
        seen = [root.values.get(text) if (root := e.trace.ran.root) else None for e in plan.calls]
        types = [as_argument(each) for each in seen if each]
        has_objects = any(each is None or each.kind == "object" for each in types)
        is_one = len({each.identity for each in seen if each}) == 1 and all(
            t and t.kind == "object" for t in types
        )
        if not all(seen) or (has_objects and not is_one):
            return False
    return True


def take_apart(plan: FixPlan, name: str) -> dict[str, str]:
    """Add a parameter for each thing that the body reads of `name`. Map each to its old text."""
    traced, root = plan.traced, plan.last.ran.root
    reads: dict[str, list[ast.expr]] = {}
    if root is None or len(traced.code.bindings(traced.node)[name]) > 1:
        raise NoPatch(f"The function assigns to `{name}` again.")
    for use in traced.code.uses(name, traced.node):
        node: ast.AST = use
        while (chain := chain_of(node)) and (node is use or chain.text() not in root.values):
            node = traced.code.parent(node)
        is_method = bool(chain and root.values[chain.text()].type.label == "method")
        if (
            not chain
            or is_method
            or not isinstance(node, ast.expr)
            or isinstance(getattr(node, "ctx", None), ast.Store)
        ):
            raise NoPatch(f"{quoted(node)} needs the object itself.")
        reads.setdefault(chain.text(), []).append(node)
    if not can_be_passed(plan, list(reads)):
        raise NoPatch(
            f"What the function reads from `{name}` includes objects that differ between the calls."
        )
    found = {}
    for text, nodes in reads.items():
        chain = chain_of(nodes[0])
        words = [str(step.key) for step in chain.steps] if chain else []
        plain = "_".join(words)
        if not plain.isidentifier():
            raise NoPatch(f"graphlens cannot make a parameter's name of `{text}`.")
        new = traced.new_name(plain if traced.new_name(plain) == plain else f"{name}_{plain}")
        traced.add(new, nodes)
        found[new] = text
        plan.passed.add(text)
        for node in nodes:
            plan.ctx.draft.replace(traced.code, node, new)
    return found


def _replace(plan: FixPlan, name: str) -> None:
    traced, draft = plan.traced, plan.ctx.draft
    calls = traced.all_calls()
    given = traced.node.args
    for each in plan.calls:
        if any(key.name == name and e.kind not in ("object", "value") for key, e in each.arguments):
            raise NoPatch(f"{each.source} passes something else as `{name}`.")
    required = [*given.posonlyargs, *given.args][: -len(given.defaults) or None]
    if name not in syntax.parameters_of(traced.node) or name not in [e.arg for e in required]:
        raise NoPatch(f"`{name}` has a default value, or is not a positional parameter.")
    texts = take_apart(plan, name)
    if not texts:
        raise NoPatch(
            f"The function reads nothing from `{name}` that could be passed in its place."
        )
    draft.replace(traced.code, next(e for e in required if e.arg == name), ", ".join(texts))
    plan.note_parameters(texts, name)

    def write(code: ParsedModule, call: ast.Call) -> None:
        passed = bound(call, traced.code, traced.node).get(name)
        if passed is None:
            raise NoPatch(f"{quoted(call)} does not pass `{name}`.")
        holder = operand(code, passed)
        if any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(passed)):
            holder = _made_before(plan, code, call, passed, name)
        parts = {
            new: traced.passed(new, holder + text[len(name) :], code, call)
            for new, text in texts.items()
        }
        if isinstance(keyword := code.parent(passed), ast.keyword):
            draft.replace(code, keyword, ", ".join(f"{new}={text}" for new, text in parts.items()))
        else:
            draft.replace(code, passed, ", ".join(parts.values()))

    for code, call in calls:
        plan.later(functools.partial(write, code, call))


def _made_before(
    plan: FixPlan, code: ParsedModule, call: ast.Call, passed: ast.expr, name: str
) -> str:
    """Move an object that is made in the call to a line of its own, and return its name."""
    statement = code.statement(call)
    is_lazy = any(code.holds(statement, scope) for scope in code.scopes(call))
    if is_lazy or isinstance(statement, ast.While) or any(code.around(call, ast.IfExp, ast.BoolOp)):
        raise NoPatch(
            f"The object is made in {quoted(call)}, where it cannot get a line of its own."
        )
    holder = plan.ctx.project.fresh(code, f"{syntax.name_of(plan.traced.node).strip('<>_')}_{name}")
    plan.ctx.draft.before(code, statement, [f"{holder} = {code.text(passed)}"])
    return holder
