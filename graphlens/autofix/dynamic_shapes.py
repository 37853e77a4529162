"""Rewrites `x.shape[0]` and `len(x)`, which give None for a size that a trace leaves open."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections.abc import Callable, Iterator

from graphlens.autofix import tensor_parameters
from graphlens.autofix.context import INT, FixContext, is_tensor
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, every, number, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of, is_logging

# Whether a tensor's size on an axis, or with None on any axis, may be open.
IsOpen = Callable[[ParsedModule, ast.expr, int | None], bool]

_RANK = ("rank", "ndims")
# Many other functions, and all Keras layers, read the rank while they are traced.
_TAKES_ANY_RANK = re.compile(
    r"builtins\.(len|int|float|min|max|abs)|tensorflow\.(math\.|nn\.)?(reduce_(sum|mean|max|min|prod)"
    r"|abs|square|r?sqrt|exp|log|sin|cos|tanh|sigmoid|relu|add|subtract|multiply|divide|maximum"
    r"|minimum|pow|(not_)?equal|where|clip_by_value|cast|constant|identity|shape|size|range|reshape"
    r"|transpose|expand_dims|concat|stack|add_n|gather|matmul|argmax|cumsum|norm"
    r"|(ones|zeros)(_like)?)"
)


def read_at_run_time(ctx: FixContext, flow: TensorPromotion, is_open: IsOpen | None = None) -> None:
    """Rewrite the reads of open sizes. By default those are the ones that varied."""
    is_open = is_open or functools.partial(_varies, ctx)
    for code, whole, tensor in _shape_reads(ctx):
        if _is_read(code, whole, tensor, is_open):
            _follow(ctx, flow, code, whole, tensor, is_open)()


def read_all_at_run_time(ctx: FixContext, flow: TensorPromotion) -> None:
    """Also rewrite the sizes that did not vary, since a later call can open any of them."""
    for code, whole, tensor in _shape_reads(ctx):
        up = code.parent(whole)
        if _is_captured(ctx, code, tensor) or _is_rank(up):
            continue
        try:
            _follow(ctx, TensorPromotion(ctx), code, whole, tensor, lambda *_: True)
        except NoPatch:
            varies = functools.partial(_varies, ctx)
            read = quoted(up if isinstance(up, ast.Subscript) else whole)
            ctx.draft.risks.append(f"{read} would be None once that size differs between calls.")
            if _is_read(code, whole, tensor, varies):
                _follow(ctx, flow, code, whole, tensor, varies)()
        else:
            _follow(ctx, flow, code, whole, tensor, lambda *_: True)()


def uses_of_the_rank(ctx: FixContext) -> Iterator[ast.AST]:
    """Yield the traced code that may fail, or act differently, on a tensor of unknown rank."""
    for code, whole, tensor in _shape_reads(ctx):
        if _is_rank(up := code.parent(whole)) and not _is_captured(ctx, code, tensor):
            yield up
    for code, function, _ in ctx.functions.values():
        for node in (each for part in syntax.body_of(function) for each in ast.walk(part)):
            # A loop's variables must keep their shapes, and an unknown rank is another shape.
            if isinstance(node, ast.For | ast.While) or getattr(node, "attr", "") == "ndim":
                yield node
            elif isinstance(node, ast.Call) and not (ctx.callee(code, node) or is_logging(node)):
                callee, count = ctx.called(code, node), len(node.args) + len(node.keywords)
                is_plain_softmax = callee == "tensorflow.nn.softmax" and count == 1
                if not (is_plain_softmax or _TAKES_ANY_RANK.fullmatch(callee)):
                    yield node


def open_reads(ctx: FixContext, is_open: IsOpen) -> list[tuple[ParsedModule, ast.expr]]:
    """Return the reads of a static size that give None, or a shape with a None in it."""
    return [
        (
            code,
            up
            if isinstance(up := code.parent(whole), ast.Subscript) and up.value is whole
            else whole,
        )
        for code, whole, tensor in _shape_reads(ctx)
        if _is_read(code, whole, tensor, is_open)
    ]


def _is_read(code: ParsedModule, whole: ast.expr, tensor: ast.expr, is_open: IsOpen) -> bool:
    up = code.parent(whole)
    return not _is_rank(up) and is_open(code, tensor, _axis(up, whole, tensor))


def _axis(up: ast.AST, whole: ast.expr, tensor: ast.expr) -> int | None:
    if isinstance(whole, ast.Call) and whole.args[:1] == [tensor]:
        return 0
    index = number(up.slice) if isinstance(up, ast.Subscript) else None
    return None if index is None else int(index)


def _is_rank(up: ast.AST) -> bool:
    return getattr(up, "attr", "") in _RANK or (
        isinstance(up, ast.Call) and ast.unparse(up.func) == "len"
    )


def unstacks(ctx: FixContext) -> bool:
    """True if the traced code calls `unstack`, which needs a known size."""
    calls = ((c, call) for c, f, _ in ctx.functions.values() for call in every(f, ast.Call))
    return any(ctx.called(code, call).endswith(".unstack") for code, call in calls)


def _shape_reads(ctx: FixContext) -> Iterator[tuple[ParsedModule, ast.expr, ast.expr]]:
    """Yield each expression that gives a static shape, or `len` of a tensor, with that tensor."""
    functions = (
        e for e in ctx.functions.values() if syntax.name_of(e.node) not in ("__init__", "build")
    )
    for code, node in dict.fromkeys(
        (c, n) for c, function, _ in functions for n in ast.walk(function)
    ):
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "get_shape"):
            whole, tensor = code.parent(node) if node.attr == "get_shape" else node, node.value
            if getattr(code.parent(whole), "attr", "") == "as_list":
                whole = code.parent(code.parent(whole))
            is_shape = not ctx.project.dotted(code, node)
        elif isinstance(node, ast.Call) and ctx.called(code, node) == "builtins.len":
            whole, tensor = node, node.args[0]
            is_shape = is_tensor(ctx.kind(code, tensor)) and all(
                e.tensor for e in ctx.types(code, tensor)
            )
        else:
            continue
        is_message = any(is_logging(e) or isinstance(e, ast.Raise) for e in code.ancestors(whole))
        if is_shape and not is_message and isinstance(whole, ast.expr):
            yield code, whole, tensor


def _follow(
    ctx: FixContext,
    flow: TensorPromotion,
    code: ParsedModule,
    whole: ast.expr,
    tensor: ast.expr,
    is_open: IsOpen,
) -> Callable[[], None]:
    """Follow the sizes that one read gives. Return the function that edits the read itself."""
    up, draft = code.parent(whole), ctx.draft
    is_length = isinstance(whole, ast.Call) and whole.args[:1] == [tensor]
    if any(each.label not in ("", "Variable", "ndarray") for each in ctx.types(code, tensor)):
        raise NoPatch(f"{quoted(whole)} would be None, and is not of a plain tensor.")
    target = up.targets[0] if isinstance(up, ast.Assign) else None
    if (
        isinstance(target, ast.Tuple)
        and isinstance(tensor, ast.Name)
        and not any(every(target, ast.Starred))
    ):
        opened = [is_open(code, tensor, each) for each in range(len(target.elts))]
        flow.follow(code, itertools.compress(target.elts, opened), INT, "int32")
        forms = (
            f"{draft.tf(code, up)}.shape({tensor.id})" if e else f"{tensor.id}.shape"
            for e in opened
        )
        return lambda: draft.replace(
            code, whole, ", ".join(f"{e}[{i}]" for i, e in enumerate(forms))
        )
    call = code.parent(up) if isinstance(up, ast.keyword) else up
    if _axis(up, whole, tensor) is not None:
        flow.follow(code, [whole if is_length else up], INT, "int32")
    elif not (
        isinstance(call, ast.Call) and tensor_parameters.role(ctx, code, call, whole) == "size"
    ):
        raise NoPatch(f"{quoted(up)} would hold a None.")
    closing = ")[0]" if is_length else ")"
    return lambda: draft.keep_only(code, whole, tensor, f"{draft.tf(code, up)}.shape(", closing)


def _is_captured(ctx: FixContext, code: ParsedModule, tensor: ast.expr) -> bool:
    """Return True for a weight, or for anything else that does not come from the arguments."""
    seen, chain = ctx.types(code, tensor), chain_of(tensor)
    is_outer = chain and code.home(chain.root, tensor) not in ctx.functions
    is_own = code.is_self(getattr(tensor, "value", tensor)) and len(set(seen)) < 2
    return bool(
        is_outer or is_own or (seen and all(e.label == "Variable" or not e.tensor for e in seen))
    )


def _varies(ctx: FixContext, code: ParsedModule, tensor: ast.expr, axis: int | None) -> bool:
    seen = ctx.types(code, tensor)
    shapes = [each.tensor.shape for each in seen if each.tensor]
    if seen and (not shapes or all(each.label == "Variable" for each in seen)):
        return False
    name = getattr(tensor, "id", "")
    home = code.home(name, tensor)
    # Only a local's last value is known. The last axis holds features, and stays as it is.
    is_rebound = home is not code.tree and len(code.bindings(home).get(name, ())) > 1
    if len(shapes) < 2:
        return axis != -1 and not (seen and home is code.tree)
    try:
        sizes = {shape if axis is None or shape is None else shape[axis] for shape in shapes}
    except IndexError:
        return True
    return len(sizes) > 1 or (is_rebound and axis != -1)
