"""Rewrites a call of `predict`, `fit` or `evaluate` as Keras's method for one batch."""

from __future__ import annotations

import ast

from graphlens.autofix.context import FixContext
from graphlens.location import Source
from graphlens.rules.predict_in_loop.call_stats import CallStats
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, argument, every, number, quoted
from graphlens.source.patch import NoPatch

ON_BATCH = {"predict": "predict_on_batch", "fit": "train_on_batch", "evaluate": "test_on_batch"}
# The leading parameters of each method, as far as both versions of Keras agree.
_POSITIONS = {
    "predict": ("x", "batch_size", "verbose"),
    "fit": ("x", "y", "batch_size", "epochs", "verbose"),
    "evaluate": ("x", "y", "batch_size", "verbose"),
}
_KEPT = ("x", "y", "sample_weight", "class_weight", "return_dict")
_DROPPED = ("batch_size", "verbose", "shuffle")


def calls_at(
    ctx: FixContext, source: Source, stats: CallStats
) -> tuple[ParsedModule, list[ast.Call]]:
    """Return the expressions that made the calls at a line."""
    code, wanted = ctx.project.code(source), set(stats.expressions.values())
    here = every(code.statement_at(source.line), ast.Call)
    calls = [e for e in here if syntax.spans(e, source.line) and ast.dump(e) in wanted]
    is_named = all(getattr(each.func, "attr", "") == stats.verb for each in calls)
    if not (calls and is_named and wanted == set(map(ast.dump, calls))):
        raise NoPatch(f"The line does not call `{stats.verb}` by that name.")
    return code, calls


def write(ctx: FixContext, source: Source, stats: CallStats) -> None:
    """Draft the patch, with a risk for each way in which its results could differ."""
    code, calls = calls_at(ctx, source, stats)
    if stats.obstacle:
        raise NoPatch(stats.obstacle)
    if None in stats.rows:
        raise NoPatch("It takes arrays or tensors, and this call passes other data.")
    if stats.large_calls or (stats.verb != "predict" and stats.most_batches > 1):
        raise NoPatch("Some calls at this line have more than one batch.")
    for call in calls:
        given = _arguments(call, stats.verb)
        if stats.verb == "fit":
            _check_fit(ctx, code, call, given, stats)
        # Another run may bring more rows. `fit` then makes more updates, and a layer of the
        # user's may mix the rows of a batch.
        is_split = stats.verb == "evaluate" and len(stats.rows) > 1
        would_matter = is_split or stats.verb == "fit" or stats.has_own_code
        is_single = stats.rows == {1} and (
            stats.verb != "fit" or any(_is_one_row(code, given.get(name)) for name in "xy")
        )
        if would_matter and not is_single and not _is_whole(given):
            ctx.draft.risks.append(
                f"`{stats.verb}` splits more rows than `batch_size` into batches, and "
                f"`{ON_BATCH[stats.verb]}` does not. That can change this model's results."
            )
        end = code.span(call.func)[1]
        ctx.draft.change(code, end - len(stats.verb), end, ON_BATCH[stats.verb])
        _keep_only(ctx, code, call, [value for name, value in given.items() if name in _KEPT])


def _arguments(call: ast.Call, verb: str) -> dict[str, ast.expr]:
    """Return the arguments by name. Raise `NoPatch` for one that cannot be kept or left out."""
    names = _POSITIONS[verb]
    is_spread = any(isinstance(each, ast.Starred) for each in call.args)
    if is_spread or len(call.args) > len(names) or any(e.arg is None for e in call.keywords):
        raise NoPatch(f"The arguments of {quoted(call)} cannot be told from its text.")
    given = dict(zip(names, call.args, strict=False)) | {str(e.arg): e.value for e in call.keywords}
    for name, value in given.items():
        is_pure = all(ast.unparse(each.func) == "len" for each in every(value, ast.Call))
        is_unneeded = (name in _DROPPED and is_pure) or (name == "epochs" and number(value) == 1)
        if not (name in _KEPT or is_unneeded):
            raise NoPatch(f"`{ON_BATCH[verb]}` has no `{name}`.")
    return given


def _is_whole(given: dict[str, ast.expr]) -> bool:
    """True if the batch size is written as the length of the data."""
    data = [ast.unparse(given[name]) for name in ("x", "y") if name in given]
    lengths = {form for each in data for form in (f"len({each})", f"{each}.shape[0]")}
    return "batch_size" in given and ast.unparse(given["batch_size"]) in lengths


def _is_one_row(code: ParsedModule, node: ast.AST | None, depth: int = 3) -> bool:
    """True if the source gives an array one row, as `x[None]` and `x.reshape(1, -1)` do."""
    match node:
        case ast.Name() if depth:
            values = map(code.value_of, code.reaching(node))
            return all(_is_one_row(code, each, depth - 1) for each in values)
        case ast.Subscript(slice=ast.Tuple(elts=[index, *_]) | index):
            if isinstance(index, ast.Slice) and index.upper:
                return ast.unparse(index.upper) == (
                    f"{ast.unparse(index.lower)} + 1" if index.lower else "1"
                )
            return ast.unparse(index).rpartition(".")[2] in ("None", "newaxis")
        case ast.Call(func=ast.Attribute(attr="array" | "constant"), args=[ast.List([row]), *_]):
            return not isinstance(row, ast.Starred)
        case ast.Call(func=ast.Attribute(attr="expand_dims")):
            axis = argument(node, 1, "axis")
            return axis is not None and number(axis) == 0
        case ast.Call(func=ast.Attribute(attr="reshape"), args=[*_, ast.Tuple([size, *_])]):
            return number(size) == 1
        case ast.Call(func=ast.Attribute(attr="reshape"), args=[*_, ast.List([size, *_])]):
            return number(size) == 1
        case ast.Call(func=ast.Attribute(attr="reshape"), args=[size, *_]):
            return number(size) == 1
    return False


def _check_fit(
    ctx: FixContext,
    code: ParsedModule,
    call: ast.Call,
    given: dict[str, ast.expr],
    stats: CallStats,
) -> None:
    if not isinstance(code.parent(call), ast.Expr) or ctx.project.attributes_named(code, "history"):
        raise NoPatch("The program uses a `History`, which only `fit` makes.")
    is_shuffled = getattr(given.get("shuffle"), "value", True) is not False
    if is_shuffled and stats.rows != {1} and (stats.is_random or stats.has_own_code):
        ctx.draft.risks.append(
            "`fit` shuffles the rows of the batch, and `train_on_batch` does not. So each row "
            "gets other random numbers from layers such as Dropout."
        )


def _keep_only(ctx: FixContext, code: ParsedModule, call: ast.Call, kept: list[ast.expr]) -> None:
    """Remove the other arguments, each with the comma before it."""
    parts: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    # Where each argument ends, with any brackets around it.
    ends, closing = [], code.span(call)[1] - 1
    for part in parts:
        token = code.tokens.get_token_from_offset(code.span(part)[1] - 1)
        while (after := code.tokens.next_token(token)).string == ")" and after.startpos < closing:
            token = after
        ends.append(token.endpos)
    is_leading = True
    for index, part in enumerate(parts):
        if (part.value if isinstance(part, ast.keyword) else part) in kept:
            is_leading = False
        elif is_leading:
            ctx.draft.change(code, code.span(part)[0], code.span(parts[index + 1])[0], "")
        else:
            ctx.draft.change(code, ends[index - 1], ends[index], "")
