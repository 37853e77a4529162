"""Whether AutoGraph can make a Python branch or loop one of the graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from graphlens.findings.fixes.workbench import FLOAT, INT, Workbench, is_tensor, quoted
from graphlens.source.code import Code, every, position
from graphlens.source.patch import NoPatch

Control = ast.If | ast.IfExp | ast.While | ast.For

_CHANGES_A_CONTAINER = ("append", "extend", "insert", "pop", "update", "add", "setdefault", "clear")
_PYTHON_ONLY = ast.Raise, ast.Assert, ast.Global, ast.Nonlocal, ast.Yield, ast.Delete, ast.Try
_DTYPES = {INT: "int32", FLOAT: "float32"}


def in_the_graph(
    bench: Workbench, code: Code, node: Control, lists: Sequence[str] = ()
) -> Iterator[tuple[ast.expr, str]]:
    """Raises if it cannot. Else gives each read of a number that will then be a tensor.

    `lists` are those whose `append` the caller sees to.
    """
    if not bench.is_converted(code, node):
        raise NoPatch(
            f"AutoGraph does not rewrite the code around {quoted(node)}, so it cannot take a "
            "tensor. That needs tf.cond or tf.while_loop."
        )
    for part in ast.walk(node):
        if part not in bench.made_tensors and _stays_in_python(bench, code, part, lists):
            raise NoPatch(
                f"{quoted(part)} would run only once, while tracing, so no code is offered."
            )
    if isinstance(node, ast.IfExp):
        if dtype := _common_dtype(bench, code, [node.body, node.orelse]):
            yield node, dtype
        return
    is_loop = not isinstance(node, ast.If)
    if is_loop and (node.orelse or any(every(node, ast.Return))):
        raise NoPatch
    counter = node.target if isinstance(node, ast.For) else None
    for name in dict.fromkeys(each.id for each in _stores(node)):
        scope = code.home(name, node)
        stores = code.bindings(scope)[name]
        uses = code.uses(name, scope)
        if counter and any(each.id == name for each in _stores(counter)):
            inside = [each for each in uses if code.holds(node, each)]
            if len(stores) == 1 and len(inside) < len(uses):
                raise NoPatch
            is_number = name == getattr(counter, "id", None) and _is_range(bench, code, node)
            yield from ((each, "int32") for each in inside if is_number)
            continue
        is_set_before = position(stores[0]) < position(node)
        is_read_after = any(each.lineno > (node.end_lineno or 0) for each in uses)
        if not (is_set_before or is_read_after):
            continue
        if not is_set_before and not (isinstance(node, ast.If) and _always_sets(node, name)):
            raise NoPatch(
                f"`{name}` is not set on every path, as a graph needs, so no code is offered."
            )
        values = [
            up.value
            for each in stores
            if isinstance(up := code.parent(each), ast.Assign | ast.AugAssign)
        ]
        if dtype := _common_dtype(
            bench, code, values, [u for u in uses if position(u) > position(node)]
        ):
            yield from ((each, dtype) for each in uses if position(each) > position(node))


def _is_range(bench: Workbench, code: Code, loop: ast.AST) -> bool:
    call = getattr(loop, "iter", None)
    return isinstance(call, ast.Call) and bench.project.dotted(code, call.func) == "builtins.range"


def _stays_in_python(bench: Workbench, code: Code, node: ast.AST, lists: Sequence[str]) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return True
    method = node.func if isinstance(node, ast.Call) else None
    if isinstance(method, ast.Attribute) and method.attr in _CHANGES_A_CONTAINER:
        return not bench.project.dotted(code, method) and ast.unparse(method.value) not in lists
    callee = bench.project.dotted(code, method) if method else ""
    return isinstance(node, _PYTHON_ONLY) or callee.startswith(
        ("numpy.random", "random.", "builtins.next")
    )


def _stores(node: ast.AST) -> Iterator[ast.Name]:
    return (each for each in every(node, ast.Name) if isinstance(each.ctx, ast.Store))


def _always_sets(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ast.If):
        blocks = node.body, node.orelse
        return all(any(_always_sets(each, name) for each in block) for block in blocks)
    is_plain = isinstance(node, ast.Assign | ast.AnnAssign) and any(
        e.id == name for e in _stores(node)
    )
    return is_plain or isinstance(node, ast.Return)


def _common_dtype(
    bench: Workbench, code: Code, values: Sequence[ast.expr], uses: Sequence[ast.expr] = ()
) -> str | None:
    """That of the tensor which these numbers will be, or None if they are tensors already."""
    kinds = {bench.kind(code, each) for each in values}
    for value in values:
        is_other = isinstance(
            value, ast.Constant | ast.JoinedStr | ast.Lambda | ast.List | ast.Dict
        )
        parts = value.elts if isinstance(value, ast.List) else []
        if parts and all(is_tensor(bench.kind(code, each)) for each in parts):
            return None
        is_object = any(each.kind == "object" for each in bench.types(code, value))
        if (is_other or is_object) and bench.kind(code, value) is None:
            raise NoPatch(f"A graph cannot choose {quoted(value)}, so no code is offered.")
    numbers = kinds & {INT, FLOAT}
    last = [each for use in uses[-1:] for each in bench.types(code, use)]
    if any(map(is_tensor, kinds)) or any(each.tensor for each in last):
        # A number is fine as the other value of a scalar of its own dtype.
        fitting = {(_DTYPES[str(each)], ()) for each in numbers}
        is_start = any(
            isinstance(code.parent(v), ast.Assign) and bench.kind(code, v) in numbers
            for v in values
        )
        if is_start and not (last and all({each.tensor} == fitting for each in last)):
            raise NoPatch(
                "A number and a tensor take turns in one variable, so no code is offered."
            )
        return None
    if len(numbers) > 1 or (numbers and None in kinds):
        raise NoPatch
    return _DTYPES[str(numbers.pop())] if numbers else None
