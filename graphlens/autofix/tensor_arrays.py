"""Turns a Python list that a loop appends to into a TensorArray."""

from __future__ import annotations

import ast
from typing import NamedTuple

from graphlens.autofix.context import FixContext
from graphlens.source.parsed_module import ParsedModule, argument, every, number, quoted
from graphlens.source.patch import NoPatch

_STACKS = ("tensorflow.stack", "keras.ops.stack", "tensorflow.convert_to_tensor")


class TensorArrayInfo(NamedTuple):
    """Describes the TensorArray that replaces a list."""

    name: str
    # The dtype's name, or code that gives it.
    dtype: str
    # Of one element, if it is known.
    rank: int | None
    # With the loop's count of steps and its counter, the result keeps a known length.
    size: str = ""
    counter: str = ""
    may_be_empty: bool = False


def appends(code: ParsedModule, loop: ast.AST) -> dict[str, list[ast.Call]]:
    """Return the loop's `append` calls, by the name of the local list that they fill."""
    found: dict[str, list[ast.Call]] = {}
    for call in every(loop, ast.Call):
        method = call.func
        is_append = (
            isinstance(method, ast.Attribute) and method.attr == "append" and len(call.args) == 1
        )
        name = getattr(getattr(method, "value", None), "id", "")
        if is_append and name and code.home(name, call) is code.function(loop):
            found.setdefault(name, []).append(call)
    return found


def collect(
    ctx: FixContext,
    code: ParsedModule,
    loop: ast.stmt,
    array: TensorArrayInfo,
    may_return: bool = False,
) -> None:
    """Replace a list with a TensorArray. With `may_return`, a returned list becomes a tensor."""
    name, draft = array.name, ctx.draft
    scope, tf = code.home(name, loop), draft.tf(code, loop)
    stores = code.bindings(scope)[name]
    start = code.value_of(stores[0])
    later = [each for each in stores[1:] if each.lineno > (loop.end_lineno or 0)]  # type: ignore[attr-defined]
    if len(later) != len(stores) - 1 or start is None or ast.unparse(start) not in ("[]", "list()"):
        raise NoPatch(f"`{name}` must start as an empty list, and not be set again in the loop.")
    size = f"size={array.size}" if array.size else "size=0, dynamic_size=True"
    dtype = array.dtype if "." in array.dtype else f"{tf}.{array.dtype}"
    draft.replace(code, start, f"{tf}.TensorArray({dtype}, {size})")
    writes = appends(code, loop)[name]
    for call in writes:
        if not isinstance(code.parent(call), ast.Expr) or isinstance(
            call.args[0], ast.Tuple | ast.List | ast.Dict
        ):
            raise NoPatch(
                f"A TensorArray holds single tensors, so it cannot replace {quoted(call)}."
            )
        at = array.counter or f"{name}.size()"
        draft.replace(code, call.func, f"{name} = {name}.write")
        draft.add_first(code, call, at)
    # From where the name is given to the result, it is no longer the list.
    end = (code.statement(later[0]).end_lineno or 0) if later else None
    for use in code.uses(name, scope):
        is_write = any(getattr(call.func, "value", None) is use for call in writes)
        if not is_write and (end is None or use.lineno <= end):
            if use.lineno <= (loop.end_lineno or 0):
                raise NoPatch(f"The loop reads the list in {quoted(code.parent(use))}.")
            _read(ctx, code, use, array, may_return)


def _read(
    ctx: FixContext, code: ParsedModule, use: ast.Name, array: TensorArrayInfo, may_return: bool
) -> None:
    up, draft, stacked = code.parent(use), ctx.draft, f"{array.name}.stack()"
    tf = draft.tf(code, use)
    callee = ctx.called(code, up) if getattr(up, "args", [])[:1] == [use] else ""
    given = argument(up, 1, "axis") if isinstance(up, ast.Call) else None
    axis = 0 if given is None else number(given)
    is_returned = (
        isinstance(up, ast.Return)
        or isinstance(code.parent(up), ast.Return)
        and isinstance(up, ast.Tuple)
    )
    # The other uses raise for an empty list, so no call that worked had one.
    if array.may_be_empty and axis == 0 and not isinstance(up, ast.Subscript):
        risk = f"After a loop of no steps, {quoted(up)} would give another shape, or raise."
        draft.risks += [risk] * (not callee.endswith((".concat", ".add_n")))
    if callee in _STACKS and axis == 0:
        draft.replace(code, up, stacked)
    elif callee in _STACKS and isinstance(axis, int) and array.rank is not None:
        order = list(range(1, array.rank + 1))
        order.insert(axis % (array.rank + 1), 0)
        draft.replace(code, up, f"{tf}.transpose({stacked}, {order})")
    elif callee == "tensorflow.concat" and axis == 0 and given:
        draft.replace(code, up, f"{array.name}.concat()")
    elif callee in ("builtins.sum", "tensorflow.add_n") and given is None:
        draft.replace(code, up, f"{tf}.reduce_sum({stacked}, axis=0)")
    elif (
        callee.startswith("tensorflow.reduce_")
        or (may_return and is_returned)
        or (isinstance(up, ast.Subscript) and number(up.slice) is not None)
    ):
        draft.replace(code, use, stacked)
    else:
        raise NoPatch(f"graphlens cannot tell how to write {quoted(up)} for a TensorArray.")
