"""An argument whose length, keys or dtype change."""

from __future__ import annotations

import ast

from graphlens.findings.fixes.tensor_flow import Flow, natural_dtype
from graphlens.findings.fixes.workbench import quoted
from graphlens.findings.retracing import forecast
from graphlens.findings.retracing.plan import Plan
from graphlens.source.code import argument, number
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Argument, KeyPath
from graphlens.wording import named

# These make a tensor of a list themselves, so they do the same with that tensor.
_CONVERTING = ("reduce_", "convert_to_tensor", "cast", "gather", "size", "shape")


def advise(plan: Plan, path: KeyPath) -> None:
    seen = plan.seen(path)
    elements = [part for each in seen for _, part in each.parts]
    kinds = {each.kind for each in seen}
    is_list = kinds <= {"list", "tuple"} and all(each.parts for each in seen)
    natural = natural_dtype(each.identity for each in elements)
    if is_list and len(set(elements)) == 1 and elements[0].is_plain_tensor and elements[0].tensor:
        _as_one_tensor(plan, path, "stack", *elements[0].tensor)
    elif is_list and natural and all(each.is_number for each in elements):
        _as_one_tensor(plan, path, "constant", natural, ())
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
            f"Pass the tensors that `{path}` holds in its place; their types are plain to see."
        )


def _as_one_tensor(
    plan: Plan, path: KeyPath, maker: str, dtype: str, shape: forecast.Shape
) -> None:
    def write() -> None:
        lengths = Flow(plan.bench, "int32")
        reads = plan.traced.reads(path)
        users = (plan.traced.code.parent(each) for each in reads)
        plan.bench.made_tensors.update(
            {e: dtype for e in users if not ast.unparse(e).startswith("len(")}
        )
        for read in reads:
            _along_the_first_axis(plan, read, lengths)
        lengths.cast("int32")
        plan.traced.wrap_argument(path, lambda tf: (f"{tf}.{maker}(", ")"))
        plan.is_rewritten.add(str(path))

    plan.step(
        f"Pass `{path}` as one tensor, with tf.{maker}, since a list of each length is another "
        "type. Inside, work along axis 0.",
        write,
    )
    plan.apply(
        path, lambda e: forecast.tensor(dtype, None if shape is None else (len(e.parts), *shape))
    )


def _along_the_first_axis(plan: Plan, read: ast.expr, lengths: Flow) -> None:
    code, draft = plan.traced.code, plan.bench.draft
    up, tf = code.parent(read), draft.tf(code, read)
    if isinstance(up, ast.Subscript) and up.value is read and number(up.slice) is not None:
        return
    if isinstance(up, ast.For) and up.iter is read:
        return lengths.enter(code, up)
    is_first = isinstance(up, ast.Call) and up.args[:1] == [read]
    callee = (
        plan.bench.project.dotted(code, up.func) if isinstance(up, ast.Call) and is_first else ""
    )
    name = callee.rpartition(".")[2]
    is_alone = isinstance(up, ast.Call) and len(up.args) + len(up.keywords) == 1
    if callee in ("builtins.sum", "tensorflow.add_n", "tensorflow.math.add_n") and is_alone:
        draft.keep_only(code, up, read, f"{tf}.reduce_sum(", ", axis=0)")
    elif callee == "builtins.len":
        draft.keep_only(code, up, read, f"{tf}.shape(", ")[0]")
        lengths.follow(code, [up])  # type: ignore[list-item]
    elif (
        callee in ("tensorflow.stack", "tensorflow.constant")
        and isinstance(up, ast.Call)
        and (is_alone or number(argument(up, 1, "axis")) == 0)
    ):
        draft.keep_only(code, up, read, "", "")
    elif not (callee.startswith("tensorflow.") and name.startswith(_CONVERTING)):
        raise NoPatch(f"{quoted(up)} needs a list, so no code is offered.")
    return None


def advise_on_dtype(plan: Plan, path: KeyPath) -> None:
    seen = plan.seen(path)
    dtypes = [each.tensor.dtype for each in seen if each.tensor]

    def write() -> None:
        wanted = _cast_at_once(plan, path)
        if not all(each.is_plain_tensor for each in seen):
            raise NoPatch
        plan.traced.wrap_argument(path, lambda tf: (f"{tf}.cast(", f", {tf}.{wanted})"))
        plan.apply(path, lambda each: _with_dtype(each, wanted))

    plan.step(
        f"Give `{path}` one dtype, with tf.cast before the call. It has been {named(dtypes)}.",
        write,
    )


def _with_dtype(each: Argument, dtype: str) -> Argument:
    return forecast.tensor(dtype, each.tensor.shape if each.tensor else None)


def _cast_at_once(plan: Plan, path: KeyPath) -> str:
    """The dtype that the body casts it to before all else. Any other would change the results."""
    code, dotted, found = plan.traced.code, plan.bench.project.dotted, set()
    for read in plan.traced.reads(path):
        call = code.parent(read)
        if not isinstance(call, ast.Call) or dotted(code, call.func) != "tensorflow.cast":
            raise NoPatch("The results depend on which one, so no code is offered.")
        dtype = argument(call, 1, "dtype")
        found.add(
            getattr(dtype, "value", None)
            if isinstance(dtype, ast.Constant)
            else dtype and dotted(code, dtype).rpartition(".")[2]
        )
        statement = code.parent(call)
        is_replaced = isinstance(statement, ast.Assign) and ast.unparse(
            statement.targets[0]
        ) == str(path)
        if is_replaced and code.parent(statement) is plan.traced.node:
            break
    if len(found) != 1 or not all(found):
        raise NoPatch
    return str(found.pop())
