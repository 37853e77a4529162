"""Words and patches a setting of a Keras object that was changed after a trace."""

from __future__ import annotations

import ast
import contextlib
import reprlib
import textwrap
from collections.abc import Sequence

from graphlens.autofix.context import FixContext
from graphlens.source.parsed_module import ParsedModule, argument, every, position, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.traces.records import Fix, SiteRecord, TraceRecord
from graphlens.traces.usage import CurrentValue, PlainRead, Setting

_RUNS_A_STEP = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")


def is_for_another_model(
    trace: TraceRecord, read: PlainRead, now: CurrentValue, traces: Sequence[TraceRecord]
) -> bool:
    """True if `trainable` was switched for another model that shares the layer, as in a GAN."""
    own = trace.usage.trainable
    return bool(read.setting and read.text == "trainable") and any(
        other.get(read.setting.serial) == now.value and other.keys() != own.keys()  # type: ignore[union-attr]
        for other in (each.usage.trainable for each in traces)
    )


def message(site: SiteRecord, ctx: FixContext, read: PlainRead, now: CurrentValue) -> str:
    """Return what was changed, and what the graph does instead."""
    text = f"{read.holder}.{read.text}"
    with contextlib.suppress(NoPatch):
        targets = every(ctx.project.code(read.source).statement_at(read.source.line), ast.Attribute)
        text = next((ast.unparse(each) for each in targets if each.attr == read.text), text)
    old, new = reprlib.repr(read.value), reprlib.repr(now.value)
    result = "The graph still uses the old value"
    if read.text == "trainable":
        result = f"The graph still {'trains' if read.value else 'does not train'} these weights"
    return (
        f"`{text}` was {old} when `{site.through or site.where.function}` was traced, and this "
        f"line made it {'another one' if new == old else new}. {result}: changing a setting of "
        "Keras causes no new trace."
    )


def fix(site: SiteRecord, ctx: FixContext, read: PlainRead, setting: Setting) -> Fix:
    """Return the advice to trace again after the change, with a patch that does so."""
    # An optimizer that has run takes no weights that it did not have then.
    needs_optimizer = read.text == "trainable" and not read.value
    rebuild = f"make_{setting.step}_function(force=True)"

    def write() -> None:
        code = ctx.project.code(read.source)
        change = code.statement_at(read.source.line)
        if not setting.step:
            if needs_optimizer:
                raise NoPatch("The step also needs a new optimizer.")
            name = _decorated_function(ctx, code, change)
            line = f"{name} = {ctx.draft.tf(code, change)}.function({name}.python_function)"
        else:
            name = _model(site, ctx, code, change)
            is_copied = read.text == "trainable"
            line = (
                _compile(ctx, code, change, name, needs_optimizer)
                if is_copied
                else f"{name}.{rebuild}"
            )
        ctx.draft.after(code, _last_change(code, change, name, read.text), line.splitlines())

    if not setting.step:
        advice = f"Define `{site.where.function}` again after this line, so that it is traced anew."
    else:
        advice = "Compile the model again after this line."
        if read.text != "trainable":
            advice += f" In a callback, or to keep the optimizer's state, call its `{rebuild}`."
    if needs_optimizer:
        advice += " Give it a new optimizer, since the old one knows only the weights that it had."
    why = f"The graph will use the current `{read.text}`, where it used the first."
    return ctx.fix(advice, write, why, is_safe=False)


def _decorated_function(ctx: FixContext, code: ParsedModule, change: ast.stmt) -> str:
    """Return the name of the traced function, if it can be wrapped again beside the change."""
    at, node, _ = ctx.known(ctx.traces[-1].ran.root)
    decorators = [ctx.project.dotted(at, each) for each in getattr(node, "decorator_list", ())]
    is_beside = at.function(node) is code.function(change) and (at is code or code.document.cell)
    if decorators != ["tensorflow.function"] or not is_beside or any(at.around(node, ast.ClassDef)):
        raise NoPatch("graphlens wraps again only a plain `@tf.function` beside the change.")
    return node.name  # type: ignore[union-attr]


def _model(site: SiteRecord, ctx: FixContext, code: ParsedModule, change: ast.stmt) -> str:
    """Return the code for the model whose step was traced, if it means the same at the change."""
    at = ctx.project.code(site.where.source)
    for each in every(at.statement_at(site.where.source.line), ast.Attribute):
        if each.attr in _RUNS_A_STEP and (chain := chain_of(each.value)):
            homes = at.home(chain.root, each), code.home(chain.root, change)
            is_global = homes == (at.tree, code.tree) and (at is code or code.document.cell)
            if is_global or homes[0] is homes[1]:
                return chain.text()
    raise NoPatch("graphlens cannot tell what the model is called at this line.")


def _compile(
    ctx: FixContext, code: ParsedModule, change: ast.stmt, model: str, needs_optimizer: bool
) -> str:
    """Return the text of the model's last call of `compile` before the change."""
    here = code.document.cell or 0, position(change)
    calls = [
        (at, call)
        for at, each in ctx.project.attributes_named(code, "compile")
        if ast.unparse(each) == f"{model}.compile"
        and isinstance(call := at.parent(each), ast.Call)
        and at.function(each) is code.function(change)
        and (at.document.cell or 0, position(each)) < here
    ]
    if not calls:
        raise NoPatch(f"graphlens finds no `{model}.compile` beside this line.")
    at, call = max(calls, key=lambda each: (each[0].document.cell or 0, position(each[1])))
    if needs_optimizer and not isinstance(argument(call, 0, "optimizer"), ast.Call | ast.Constant):
        raise NoPatch(f"{quoted(call)} does not make a new optimizer.")
    return textwrap.dedent(at.indent(at.statement(call)) + at.text(call))


def _last_change(code: ParsedModule, change: ast.stmt, runner: str, name: str) -> ast.stmt:
    """Return the statement that ends this run of changes, such as a loop over the layers."""

    def is_idle(statement: ast.AST) -> bool:
        called = (ast.unparse(each.func) for each in every(statement, ast.Call))
        return not {runner, *(f"{runner}.{each}" for each in _RUNS_A_STEP)}.intersection(called)

    while isinstance(up := code.parent(change), ast.For | ast.If) and is_idle(up):
        change = up
    block = code.block(change)
    for following in block[block.index(change) + 1 :]:
        if not (
            is_idle(following) and any(e.attr == name for e in every(following, ast.Attribute))
        ):
            break
        change = following
    return change
