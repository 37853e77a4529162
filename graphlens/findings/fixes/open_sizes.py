"""Rewrites `x.shape[0]` and `len(x)`, which give None for a size that a trace leaves open."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterator

from graphlens.findings.fixes.tensor_flow import Flow
from graphlens.findings.fixes.workbench import Workbench, is_tensor, quoted
from graphlens.source import syntax
from graphlens.source.code import Code, every, number
from graphlens.source.patch import NoPatch
from graphlens.source.reads import is_logging

# Whether a tensor's size on an axis, or with None on any axis, may be open.
IsOpen = Callable[[Code, ast.expr, int | None], bool]

_RANK = ("rank", "ndims")


def read_at_run_time(
    bench: Workbench, done: Container[str] = (), is_open: IsOpen | None = None
) -> Flow:
    """In all functions that ran. By default a size is open if it varied between the traces."""
    flow = Flow(bench, "int32")
    is_open = is_open or (lambda code, tensor, axis: _varies(bench, code, tensor, axis))
    seen: set[ast.AST] = set()
    for code, function, _ in bench.functions.values():
        if syntax.name_of(function) in ("__init__", "build"):
            continue
        for whole, tensor in _shape_reads(bench, code, function):
            is_new = whole not in seen and ast.unparse(tensor) not in done
            if is_new and not any(map(is_logging, code.ancestors(whole))):
                seen.add(whole)
                _rewrite(bench, flow, code, whole, tensor, is_open)
    flow.cast("int32")
    return flow


def open_reads(bench: Workbench, is_open: IsOpen) -> list[tuple[Code, ast.expr]]:
    """The reads of a static size that give None, or a shape with a None in it."""
    found: list[tuple[Code, ast.expr]] = []
    for code, function, _ in bench.functions.values():
        for whole, tensor in _shape_reads(bench, code, function):
            up = code.parent(whole)
            is_idle = _is_rank(up) or any(map(is_logging, code.ancestors(whole)))
            if not is_idle and is_open(code, tensor, _axis(up, whole, tensor)):
                found.append(
                    (code, up if isinstance(up, ast.Subscript) and up.value is whole else whole)
                )
    return found


def _axis(up: ast.AST, whole: ast.expr, tensor: ast.expr) -> int | None:
    if isinstance(whole, ast.Call) and whole.args[:1] == [tensor]:
        return 0
    index = number(up.slice) if isinstance(up, ast.Subscript) else None
    return None if index is None else int(index)


def _is_rank(up: ast.AST) -> bool:
    return getattr(up, "attr", "") in _RANK or (
        isinstance(up, ast.Call) and ast.unparse(up.func) == "len"
    )


def unstacks(bench: Workbench) -> bool:
    calls = ((c, call) for c, f, _ in bench.functions.values() for call in every(f, ast.Call))
    return any(bench.project.dotted(code, call.func).endswith(".unstack") for code, call in calls)


def _shape_reads(
    bench: Workbench, code: Code, function: ast.AST
) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each expression that gives a static shape, or `len` of a tensor, with that tensor."""
    for node in ast.walk(function):
        if (
            isinstance(node, ast.Attribute)
            and node.attr in ("shape", "get_shape")
            and not bench.project.dotted(code, node)
        ):
            whole = code.parent(node) if node.attr == "get_shape" else node
            if getattr(code.parent(whole), "attr", "") == "as_list":
                whole = code.parent(code.parent(whole))
            if isinstance(whole, ast.expr):
                yield whole, node.value
        elif (
            isinstance(node, ast.Call)
            and bench.project.dotted(code, node.func) == "builtins.len"
            and node.args
            and is_tensor(bench.kind(code, node.args[0]))
        ):
            yield node, node.args[0]


def _rewrite(
    bench: Workbench, flow: Flow, code: Code, whole: ast.expr, tensor: ast.expr, is_open: IsOpen
) -> None:
    up, draft = code.parent(whole), bench.draft
    is_length = isinstance(whole, ast.Call) and whole.args[:1] == [tensor]
    axis = _axis(up, whole, tensor)
    if _is_rank(up) or not is_open(code, tensor, axis):
        return
    if any(each.label not in ("", "Variable", "ndarray") for each in bench.types(code, tensor)):
        raise NoPatch(f"{quoted(whole)} would be None, so no code is offered.")
    tf = draft.tf(code, whole)
    target = up.targets[0] if isinstance(up, ast.Assign) else None
    if (
        isinstance(target, ast.Tuple)
        and not any(every(target, ast.Starred))
        and isinstance(tensor, ast.Name)
    ):
        opened = [is_open(code, tensor, each) for each in range(len(target.elts))]
        forms = (f"{tf}.shape({tensor.id})" if each else f"{tensor.id}.shape" for each in opened)
        draft.replace(code, whole, ", ".join(f"{each}[{i}]" for i, each in enumerate(forms)))
        for name in (each for each, is_so in zip(target.elts, opened, strict=True) if is_so):
            flow.follow(code, code.uses(ast.unparse(name), code.home(ast.unparse(name), name)))
        return
    draft.keep_only(code, whole, tensor, f"{tf}.shape(", ")[0]" if is_length else ")")
    if axis is not None:
        flow.follow(code, [whole if is_length else up])  # type: ignore[list-item]
    elif not flow.takes_a_shape(code, whole):
        raise NoPatch(f"{quoted(up)} would hold a None, so no code is offered.")


def _varies(bench: Workbench, code: Code, tensor: ast.expr, axis: int | None) -> bool:
    seen = bench.types(code, tensor)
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
