"""Checks that AutoGraph can make a Python branch or loop one of the graph, with the same result."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterable, Iterator, Sequence

from graphlens.autofix.context import NUMBERS, FixContext, is_tensor
from graphlens.source.parsed_module import ParsedModule, every, number, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import is_logging

Control = ast.If | ast.IfExp | ast.While | ast.For

_CHANGES_A_CONTAINER = ("append", "extend", "insert", "pop", "update", "add", "setdefault", "clear")
_PYTHON_ONLY = ast.Raise, ast.Assert, ast.Global, ast.Nonlocal, ast.Yield, ast.Delete, ast.Try
_HAS_STATE = ("numpy.random", "random.", "time.", "builtins.next", "builtins.open")


def check(
    ctx: FixContext, code: ParsedModule, node: Control, lists: Sequence[str]
) -> Iterator[str]:
    """Raise if the graph cannot hold it, and yield each way in which it might act differently.

    `lists` are those whose `append` the caller rewrites.
    """
    if not ctx.is_converted(code, node):
        raise NoPatch(
            f"AutoGraph does not rewrite the code around {quoted(node)}, so it cannot take a "
            "tensor. That needs tf.cond or tf.while_loop."
        )
    if isinstance(node, ast.For | ast.While) and (node.orelse or any(every(node, ast.Return))):
        raise NoPatch(f"{quoted(node)} has an `else` or a `return`, which a graph's loop cannot.")
    if isinstance(node, ast.If | ast.IfExp) and _chooses_under_a_tape(ctx, code, node):
        yield (
            f"A weight that only one side of {quoted(node)} uses would get a gradient of zeros in "
            "place of None, and an optimizer does not skip those."
        )
    bodies: list[tuple[ParsedModule, ast.AST]] = [(code, node)]
    for at, part in ((at, each) for at, body in bodies for each in ast.walk(body)):
        if part not in ctx.kinds and _stays_in_python(ctx, at, part, lists):
            raise NoPatch(f"{quoted(part)} would run only once, while tracing.")
        if not isinstance(part, ast.Call) or part in ctx.kinds:
            continue
        if known := ctx.callee(at, part):
            bodies += [known[:2]] * (known[:2] not in bodies)
        elif is_logging(part) or not (ctx.called(at, part) or _takes_a_tensor(ctx, at, part)):
            yield f"Any Python effect of {quoted(part)} would happen once, while tracing."


def _chooses_under_a_tape(ctx: FixContext, code: ParsedModule, node: ast.If | ast.IfExp) -> bool:
    tapes = [
        (at, each)
        for at, function, _ in ctx.functions.values()
        for each in every(function, ast.With)
        if ctx.called(at, each.items[0].context_expr).endswith(".GradientTape")
    ]
    # A helper with no tape of its own may be called under one.
    own = [each for at, each in tapes if at.function(each) is code.function(node)]
    is_under = any(code.holds(each, node) for each in own) if own else bool(tapes)
    return is_under and _takes_a_tensor(ctx, code, node)


def _takes_a_tensor(ctx: FixContext, code: ParsedModule, node: ast.AST) -> bool:
    return any(is_tensor(ctx.kind(code, each)) for each in ast.walk(node) if each is not node)


def _stays_in_python(
    ctx: FixContext, code: ParsedModule, node: ast.AST, lists: Sequence[str]
) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return True
    method = node.func if isinstance(node, ast.Call) else None
    if isinstance(method, ast.Attribute) and method.attr in _CHANGES_A_CONTAINER:
        return not ctx.project.dotted(code, method) and ast.unparse(method.value) not in lists
    return isinstance(node, _PYTHON_ONLY) or ctx.called(code, node).startswith(_HAS_STATE)


def reads_of(code: ParsedModule, store: ast.AST) -> list[ast.Name]:
    """Return the reads that can get this assignment's value, with those of `name += ...`."""
    name = getattr(store, "id", None) or getattr(store, "arg", "")
    return [e for e in code.reads(name, code.home(name, store)) if store in code.reaching(e)]


def carried(ctx: FixContext, code: ParsedModule, node: Control) -> Iterator[ast.Name]:
    """Yield the reads of what a branch or loop sets for the code after it, or for its next step."""
    stores = (each for each in every(node, ast.Name) if isinstance(each.ctx, ast.Store))
    for store, use in ((each, use) for each in stores for use in reads_of(code, each)):
        reaching = code.reaching(use)
        if code.holds(node, use) and all(each and code.holds(node, each) for each in reaching):
            continue
        if None in reaching or code.statement(store) is node:
            raise NoPatch(
                f"`{use.id}` is not set on every path to {code.place(use)}, as a graph needs."
            )
        check_choice(ctx, code, filter(None, map(code.value_of, reaching)))
        yield use


def check_choice(ctx: FixContext, code: ParsedModule, values: Iterable[ast.expr]) -> None:
    """Raise `NoPatch` unless a graph's branch can choose between these values."""
    for value in values:
        parts = value.elts if isinstance(value, ast.List) and value.elts else [value]
        for part in parts:
            is_text = isinstance(part, ast.Constant) and not isinstance(part.value, int | float)
            is_object = any(each.kind == "object" for each in ctx.types(code, part))
            if is_text or is_object or isinstance(part, ast.JoinedStr | ast.Lambda | ast.List):
                raise NoPatch(
                    f"A graph can choose only between tensors, and {quoted(value)} is not one."
                )


def start_as_a_tensor(ctx: FixContext, code: ParsedModule, use: ast.Name) -> Iterator[str]:
    """Give `loss = 0` the dtype of the tensors that the variable holds later. Yield the risks."""
    stores = [each for each in code.reaching(use) if each]
    values = [code.value_of(e) or getattr(code.parent(e), "value", None) for e in stores]
    for store, start in zip(stores, values, strict=True):
        if not (start and ctx.stored(code, store) in NUMBERS):
            continue
        held = {each.tensor for each in ctx.types(code, store) if each.tensor}
        if number(code.value_of(store)) is None or [each.shape for each in held] != [()]:
            raise NoPatch(
                f"`{use.id}` holds a Python number first and a tensor later, and a graph needs "
                "one dtype and shape. Start it with tf.zeros."
            )
        later = (ctx.same_dtype(code, each, is_early=True) for each in values if each)
        dtype = next(filter(None, later), None) or held.pop().dtype
        if "." not in dtype:
            ctx.note_recorded_dtype(use, dtype)
        text = dtype if "." in dtype else f"{ctx.draft.tf(code, start)}.{dtype}"
        ctx.draft.replace(
            code, start, f"{ctx.draft.tf(code, start)}.constant({code.text(start)}, {text})"
        )
        # A reduction or a loss gives a scalar for any input. Plain arithmetic keeps its shape.
        calls = [ctx.called(code, e) for v in values if v for e in every(v, ast.Call)]
        if not any(".reduce_" in each or not each.startswith("tensorflow.") for each in calls):
            yield f"`{use.id}` must now stay a scalar, as it was in this run."


def bounds(code: ParsedModule, loop: ast.For) -> tuple[ast.expr | None, ast.expr, int]:
    """Return the start, the stop and the step of a loop over `range`."""
    given: list[ast.expr] = getattr(loop.iter, "args", [])
    step = number(given[2]) if given[2:] else 1
    name = getattr(loop.target, "id", "")
    stores = [e for e in code.bindings(code.home(name, loop)).get(name, ()) if code.holds(loop, e)]
    if step is None:
        raise NoPatch(f"graphlens cannot tell whether {quoted(loop.iter)} counts up or down.")
    if any(
        code.statement(each) is not loop and not isinstance(code.parent(each), ast.For)
        for each in stores
    ):
        raise NoPatch(f"The loop changes its own counter, `{name}`.")
    return given[0] if given[1:] else None, given[min(len(given), 2) - 1], int(step)


def write_range(
    ctx: FixContext, code: ParsedModule, loop: ast.For, tensors: Container[ast.AST], dtype: str
) -> None:
    """Rewrite `range` as `tf.range`, which raises where `range` is empty."""
    assert isinstance(loop.iter, ast.Call)
    draft, tf, (start, stop, step) = ctx.draft, ctx.draft.tf(code, loop), bounds(code, loop)
    draft.replace(code, loop.iter.func, f"{tf}.range")
    if "int" not in dtype:
        raise NoPatch(f"{quoted(loop.iter)} is not worked out in integers alone.")
    first, last = number(start) if start else 0, number(stop)
    is_size = getattr(getattr(stop, "value", None), "attr", "") == "shape"
    last = 0 if step > 0 and (is_size or ctx.called(code, stop) == "builtins.len") else last
    if first is None or last is None or (last - first) * step < 0:
        op = "max" if step > 0 else "min"
        begin = code.text(start) if start else "0"
        if start and (draft.touches(code, start) or any(every(start, ast.Call))):
            raise NoPatch(f"{quoted(loop.iter)} can be empty, and tf.range raises for that.")
        if stop in tensors:
            draft.wrap(code, stop, f"{tf}.{op}imum(", f", {begin})")
        elif start in tensors:
            draft.wrap(code, stop, f"{tf}.{op}imum({begin}, ", ")")
        elif ctx.project.bindings(code, op, loop):
            raise NoPatch(f"The patch needs Python's `{op}`, which means something else here.")
        else:
            draft.wrap(code, stop, f"{op}(", f", {begin})")
    if dtype == "int64" and stop not in tensors and start not in tensors:
        draft.add_argument(code, loop.iter, f"dtype={tf}.int64")
