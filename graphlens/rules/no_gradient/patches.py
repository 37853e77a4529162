"""Drafts the edits that give a gradient a way from the loss to the weights."""

from __future__ import annotations

import ast

from graphlens.autofix.context import FixContext
from graphlens.autofix.edits import operand
from graphlens.location import Source
from graphlens.source.parsed_module import ParsedModule, every, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.source.syntax import last_name

_ASSIGNS = {"assign": "", "assign_add": "+", "assign_sub": "-"}


def into_the_tape(
    ctx: FixContext, code: ParsedModule, statement: ast.stmt, asked_at: Source
) -> None:
    """Move the statements between the `with` block and `tape.gradient` into the block."""
    block: list[ast.stmt] = getattr(code.parent(statement), "body", [])
    gradient_call = ctx.project.code(asked_at).statement_at(asked_at.line)
    if statement not in block or gradient_call not in block or gradient_call is statement:
        raise NoPatch("The loss and the call of `gradient` are not in the same block as the tape.")
    tapes = [
        e
        for e in block[: block.index(statement)]
        if isinstance(e, ast.With)
        and ctx.called(code, e.items[0].context_expr).endswith(".GradientTape")
    ]
    moved = block[block.index(tapes[-1]) + 1 : block.index(gradient_call)] if tapes else []
    if not moved or any(
        not isinstance(each, ast.Assign | ast.AugAssign)
        or any(e.attr == "gradient" for e in every(each, ast.Attribute))
        for each in moved
    ):
        raise NoPatch(
            "The code between the tape's block and the call of `gradient` is not only assignments."
        )
    lines = [line for each in moved for line in ctx.draft.take(code, each)]
    ctx.draft.after(code, tapes[-1].body[-1], lines)


def straight_through(ctx: FixContext, code: ParsedModule, statement: ast.stmt, name: str) -> None:
    """Rewrite `round(x)` as `x + stop_gradient(round(x) - x)`, which passes the gradient."""
    calls = [
        e
        for e in every(statement, ast.Call)
        if ctx.project.dotted(code, e.func).endswith(f".{name}")
    ]
    if len(calls) != 1 or len(calls[0].args) != 1 or any(every(calls[0].args[0], ast.Call)):
        raise NoPatch(f"graphlens rewrites only a single `{name}` of a named tensor.")
    call, parent = calls[0], code.parent(calls[0])
    value = operand(code, call.args[0])
    opening, closing = (
        ("(", ")")
        if isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript)
        else ("", "")
    )
    before = f"{opening}{value} + {ctx.draft.tf(code, call)}.stop_gradient("
    ctx.draft.wrap(code, call, before, f" - {value}){closing}")


def use_the_new_value(ctx: FixContext, code: ParsedModule, statement: ast.stmt) -> None:
    """Name the value that `variable.assign` stores, and read that name in the code after it."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (
        isinstance(call, ast.Call)
        and isinstance(call.func, ast.Attribute)
        and call.func.attr in _ASSIGNS
        and len(call.args) == 1
        and (chain := chain_of(call.func.value))
    ):
        raise NoPatch(f"{quoted(statement)} is not a plain call of assign.")
    variable, sign = chain.text(), _ASSIGNS[call.func.attr]
    name = ctx.project.fresh(code, f"new_{last_name(call.func.value) or 'value'}")
    opening = f"{name} = {variable} {sign} (" if sign else f"{name} = "
    if call.lineno != call.end_lineno or sign:
        opening = opening.removesuffix("(") + "("
    ctx.draft.keep_only(code, statement, call.args[0], opening, ")" * opening.endswith("("))
    lines = [f"{variable}.assign({name})"]
    reads, known = _reads_after(code, statement, variable), next(ctx.around(code, statement), None)
    if not reads and known and getattr(known.node, "body", [])[-1:] == [statement]:
        # A helper does the writing, so it must hand the value to its one caller.
        callers = ctx.callers(known)
        if len(callers) == 1 and callers[0][0] is code:
            caller = code.parent(callers[0][1])
            is_same = chain.root == getattr(chain_of(callers[0][1].func), "root", "") or (
                code.home(chain.root, statement) is code.home(chain.root, caller)
            )
            if isinstance(caller, ast.Expr) and is_same:
                reads, lines = _reads_after(code, caller, variable), [*lines, f"return {name}"]
                ctx.draft.wrap(code, caller, f"{name} = ", "")
    if not reads:
        raise NoPatch(f"graphlens finds no plain read of `{variable}` after the assignment.")
    ctx.draft.after(code, statement, lines)
    for each in reads:
        ctx.draft.replace(code, each, name)


def _reads_after(code: ParsedModule, statement: ast.stmt, text: str) -> list[ast.AST]:
    """Return the reads in the rest of the statement's block. None if one may change the value."""
    block = code.block(statement)
    later = (node for each in block[block.index(statement) + 1 :] for node in ast.walk(each))
    reads = [each for each in later if (chain := chain_of(each)) and chain.text() == text]
    methods = {getattr(code.parent(each), "attr", "shape") for each in reads}
    is_set = any(isinstance(getattr(each, "ctx", None), ast.Store) for each in reads)
    return reads if methods <= {"shape", "dtype"} and not is_set else []


def compute_at_each_call(
    ctx: FixContext, code: ParsedModule, statement: ast.stmt, name: str
) -> None:
    """Put the expression that was computed once in place of each read of its result."""
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    value = code.value_of(target)
    if target is None or value is None or last_name(target) != name:
        raise NoPatch(f"{quoted(statement)} is not a plain assignment.")
    if any(last_name(e.func) in ("add_weight", "numpy") for e in every(value, ast.Call)):
        raise NoPatch(f"{quoted(value)} cannot run inside a graph.")
    reads = [each for each in ctx.project.references(code, target) if any(ctx.around(*each))]
    for at, read in reads:
        is_same = all(
            at.home(each.id, read) is at.tree
            if code.home(each.id, each) is code.tree
            else at is code
            and (
                code.home(each.id, each) is code.home(each.id, read)
                or (code.is_self(each) and _class_of(code, each) is _class_of(code, read))
            )
            for each in every(value, ast.Name)
        )
        if not is_same or ast.unparse(read) != ast.unparse(target):
            raise NoPatch(f"The names in {quoted(value)} mean something else at {at.place(read)}.")
        ctx.draft.replace(at, read, operand(code, value))
    if not reads:
        raise NoPatch(f"graphlens cannot find where the traced code reads `{name}`.")
    if len(reads) == len(ctx.project.references(code, target)):
        ctx.draft.take(code, statement)


def _class_of(code: ParsedModule, node: ast.AST) -> ast.ClassDef | None:
    return next(code.around(node, ast.ClassDef), None)
