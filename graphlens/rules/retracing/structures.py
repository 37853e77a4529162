"""Fixes an argument whose length, keys or dtype change."""

from __future__ import annotations

import ast

from graphlens.autofix.context import INT, NUMBERS
from graphlens.autofix.dtypes import DTYPE_OF, common_kind
from graphlens.formatting import named
from graphlens.rules.retracing import forecast, python_values
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source.parsed_module import argument, number, quoted
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Argument, KeyPath

# These make a tensor of a list themselves, so they do the same with that tensor.
_CONVERTING = ("reduce_", "convert_to_tensor", "cast", "gather", "size", "shape", "norm")


def advise(plan: FixPlan, path: KeyPath) -> None:
    """Add the step for an argument whose structure changes."""
    seen = plan.seen(path)
    elements = [part for each in seen for _, part in each.parts]
    kinds = {each.kind for each in seen}
    is_list = kinds <= {"list", "tuple"} and all(each.parts for each in seen)
    kind = common_kind(each.identity for each in elements)
    if kinds == {"value", "tensor"} and all(e.is_number or e.tensor for e in seen):
        python_values.advise(plan, path)
    elif is_list and len(set(elements)) == 1 and elements[0].is_plain_tensor and elements[0].tensor:
        _as_one_tensor(plan, path, *elements[0].tensor)
    elif is_list and kind in NUMBERS and all(each.is_number for each in elements):
        _as_one_tensor(plan, path, kind, ())
    elif kinds == {"dict"} and len({tuple(key for key, _ in each.parts) for each in seen}) > 1:
        keys = named(step.name for each in seen for step, _ in each.parts)
        plan.step(
            f"Give `{path}` the same keys in every call ({keys}), with zeros for one that is "
            "absent, or pass only the entries that the function reads."
        )
    elif len(set(map(str, seen))) > 1:
        plan.step(
            f"Give `{path}` the same form in every call. It has been {named(map(str, seen))}."
        )
    else:
        plan.step(
            f"Pass the tensors that `{path}` holds in its place, which TensorFlow can compare."
        )


def _as_one_tensor(plan: FixPlan, path: KeyPath, kind: str, shape: forecast.Shape) -> None:
    """Add the step that passes a list as one tensor. `kind` is that of its elements."""

    def write() -> None:
        uses = [_along_the_first_axis(plan, read, kind) for read in plan.traced.reads(path)]
        if kind not in NUMBERS and "stacked" not in uses:
            risk = f"tf.stack refuses a `{path}` whose tensors differ in shape, or that is empty."
            plan.ctx.draft.risks.append(risk)
        if kind in NUMBERS and {"stacked", "python"} <= set(uses):
            raise NoPatch(f"Python works on `{path}` in 64 bits, and TensorFlow in 32.")
        dtype = f", {{0}}.{DTYPE_OF[kind]}" if kind in NUMBERS and "python" in uses else ""
        plan.traced.wrap_argument(path, lambda tf: (f"{tf}.{maker}(", f"{dtype.format(tf)})"))

    maker = "constant" if kind in NUMBERS else "stack"
    plan.step(
        f"Pass `{path}` as one tensor, with tf.{maker}, since a list of each length is another "
        "type. Inside, work along axis 0.",
        write,
    )
    plan.apply(
        path, lambda e: forecast.tensor(kind, None if shape is None else (len(e.parts), *shape))
    )


def _along_the_first_axis(plan: FixPlan, read: ast.expr, kind: str) -> str:
    """Rewrite one use of the list. Return "stacked" if TensorFlow made one tensor of it there."""
    code, ctx, draft = plan.traced.code, plan.ctx, plan.ctx.draft
    up, tf = code.parent(read), draft.tf(code, read)
    callee = ctx.called(code, up) if getattr(up, "args", [])[:1] == [read] else ""
    is_alone = isinstance(up, ast.Call) and len(up.args) + len(up.keywords) == 1
    if kind not in NUMBERS and callee.endswith((".stack", ".add_n", ".sum")):
        ctx.dtype_code[up] = f"{code.text(read)}.dtype"
    if callee == "builtins.len":
        draft.keep_only(code, up, read, f"{tf}.shape(", ")[0]")
        plan.flow.follow(code, [up], INT, "int32")
        return "length"
    if callee in ("tensorflow.stack", "tensorflow.constant") and isinstance(up, ast.Call):
        if is_alone or number(argument(up, 1, "axis")) == 0:
            draft.keep_only(code, up, read, "", "")
            return "stacked"
    elif callee.startswith("tensorflow.") and callee.rpartition(".")[2].startswith(_CONVERTING):
        return "stacked"
    item = up.target if isinstance(up, ast.For) and up.iter is read else up
    ctx.kinds[item] = kind
    if callee in ("builtins.sum", "tensorflow.add_n", "tensorflow.math.add_n") and is_alone:
        draft.keep_only(code, up, read, f"{tf}.reduce_sum(", ", axis=0)")
        if callee != "builtins.sum":
            return "stacked"
    elif isinstance(up, ast.For) and item is not up:
        plan.flow.enter(code, up)
    elif not (isinstance(up, ast.Subscript) and number(up.slice) is not None):
        raise NoPatch(f"graphlens cannot tell whether {quoted(up)} does the same with one tensor.")
    if kind in NUMBERS:
        plan.flow.follow(code, [item], kind, DTYPE_OF[kind])
    return "python"


def advise_on_dtype(plan: FixPlan, path: KeyPath) -> None:
    """Add the step that casts an argument before the call."""
    seen = plan.seen(path)
    dtypes = [each.tensor.dtype for each in seen if each.tensor]

    def write() -> None:
        wanted = _cast_at_once(plan, path)
        if not all(each.is_plain_tensor for each in seen):
            raise NoPatch(f"tf.cast does not take all that is passed as `{path}`.")
        plan.traced.wrap_argument(path, lambda tf: (f"{tf}.cast(", f", {tf}.{wanted})"))
        plan.apply(path, lambda each: _with_dtype(each, wanted))

    plan.step(
        f"Give `{path}` one dtype, with tf.cast before the call. It has been {named(dtypes)}.",
        write,
    )


def _with_dtype(each: Argument, dtype: str) -> Argument:
    return forecast.tensor(dtype, each.tensor.shape if each.tensor else None)


def _cast_at_once(plan: FixPlan, path: KeyPath) -> str:
    """Return the dtype that the body first casts it to. Any other would change the results."""
    code, dotted, found = plan.traced.code, plan.ctx.project.dotted, set()
    for read in plan.traced.reads(path):
        call = code.parent(read)
        if not isinstance(call, ast.Call) or dotted(code, call.func) != "tensorflow.cast":
            raise NoPatch("The results depend on which one.")
        found.add(plan.ctx.dtype_named(code, argument(call, 1, "dtype")))
        statement = code.parent(call)
        is_replaced = isinstance(statement, ast.Assign) and ast.unparse(
            statement.targets[0]
        ) == str(path)
        if is_replaced and code.parent(statement) is plan.traced.node:
            break
    if len(found) != 1 or not all(found):
        raise NoPatch(f"The function does not cast `{path}` to one fixed dtype.")
    return str(found.pop())
