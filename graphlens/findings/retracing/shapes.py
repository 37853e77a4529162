"""Tensors whose shapes change from call to call: leave those sizes open."""

from __future__ import annotations

import ast

from graphlens.findings.retracing import forecast
from graphlens.findings.retracing.plan import Plan
from graphlens.source import owners
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Argument, Arguments, Key, KeyPath
from graphlens.wording import named

_MOST_SPECS = 40
_LONGEST_LINE = 70
_SPECS = {"": "TensorSpec", "RaggedTensor": "RaggedTensorSpec", "SparseTensor": "SparseTensorSpec"}
_SHORT_BATCH = "If that is a short last batch, batch(..., drop_remainder=True) leaves it out."
_COMPILES = (
    "That stops the traces, but not the compiles: XLA still compiles for each new shape. Pad to a "
    "few sizes to stop those."
)


def advise(plan: Plan) -> None:
    varying = plan.paths("shape")
    if not varying:
        return
    names = named(f"`{each}`" for each in varying)
    if any(each.label == "Variable" for path in varying for each in plan.seen(path)):
        return plan.step(f"A variable of each shape needs its own trace ({names}).")
    calls = [each.arguments for each in plan.calls]
    for path in varying:
        calls.append(forecast.replaced(calls[0], path, lambda _, p=path: plan.seen(p)[0]))  # type: ignore[misc]
    signature = _signature(plan, forecast.covering(calls))
    if signature:
        advice = f"Declare the sizes of {names} that vary as None, in an input_signature."
    elif plan.reduces_retracing:
        advice = f"The shapes of {names} differ in rank. Reshape to one rank before the call."
        return plan.step(advice)
    else:
        advice = (
            f"Let TensorFlow relax the shapes of {names}, with reduce_retracing=True; one "
            "input_signature would not take every call."
        )

    def write() -> None:
        _open_the_body(plan, varying)
        code, node = plan.traced.wrapper
        if signature:
            specs = [_spec(each, plan.bench.draft.tf(code, node)) for _, each in signature]
            text, indent = ", ".join(specs), code.indent(code.statement(node))
            if len(text) > _LONGEST_LINE:
                text = "".join(f"\n{indent}    {each}," for each in specs) + f"\n{indent}"
            plan.traced.set_option("input_signature", f"[{text}]")
        else:
            plan.traced.set_option("reduce_retracing", "True")

    notes = [_SHORT_BATCH] * _is_short_batch(plan, varying) + [_COMPILES] * plan.last.is_compiled
    plan.step(" ".join([advice, *notes]), write)
    plan.has_signature, plan.reduces_retracing = bool(signature), not signature
    return None


def advise_on_a_library(plan: Plan) -> None:
    """The arguments are a library's, so only what is passed to that library can change."""
    found = [each for call in plan.own for each in call.trace.differences]
    causes = named(each.cause.replace("_", " ") for each in found)
    is_batch = all(each.cause == "shape" for each in found) and plan.last.origin == "keras"
    how = _SHORT_BATCH if is_batch else "Cast and pad them before the call."
    if causes:
        plan.step(
            f"Give {plan.last.through or plan.name} inputs of one form in every call: they have "
            f"differed in {causes}. {how}"
        )


def _is_short_batch(plan: Plan, varying: list[KeyPath]) -> bool:
    for path in varying:
        shapes = list(dict.fromkeys(each.tensor.shape for each in plan.seen(path) if each.tensor))
        if len(shapes) != 2 or not (shapes[0] and shapes[1]) or shapes[0][1:] != shapes[1][1:]:
            return False
    return True


def _open_the_body(plan: Plan, varying: list[KeyPath]) -> None:
    bench = plan.bench
    ranks = [{len(e.tensor.shape or ()) for e in plan.seen(path) if e.tensor} for path in varying]
    has_layers = any(
        each.source and not owners.is_users(each.source.file) for each in bench.changes
    )
    if has_layers and any(len(each) > 1 for each in ranks):
        raise NoPatch("Its layers need to know the rank, so no code is offered.")
    plan.open_the_sizes()


def _signature(plan: Plan, common: Arguments | None) -> Arguments | None:
    """Parameters at the end that always had their default values can be left out."""
    try:
        given = plan.traced.node.args
    except NoPatch:
        given = None
    if common is None or (given and (given.vararg or given.kwarg)):
        return None
    defaults: dict[str, ast.expr | None] = {}
    if given:
        positional = reversed([*given.posonlyargs, *given.args])
        pairs = zip(
            [*given.kwonlyargs, *positional],
            [*given.kw_defaults, *given.defaults[::-1]],
            strict=False,
        )
        defaults = {name.arg: value for name, value in pairs}
    left = list(common)
    while (
        left and (default := defaults.get(left[-1][0].name)) and _is_default(left[-1][1], default)
    ):
        left.pop()
    by_keyword = {each.arg for each in given.kwonlyargs} if given else set()
    is_spec = all(_is_spec(each) and key.name not in by_keyword for key, each in left)
    return (
        tuple(left) if is_spec and sum(len(e.parts) or 1 for _, e in left) <= _MOST_SPECS else None
    )


def _is_default(argument: Argument, default: ast.expr) -> bool:
    return argument.kind == "value" and argument.label == ast.unparse(default)


def _is_spec(argument: Argument) -> bool:
    if argument.tensor:
        return argument.label in _SPECS
    is_nest = argument.kind in ("list", "tuple", "dict") and bool(argument.parts)
    return is_nest and all(_is_spec(part) and _is_plain(key) for key, part in argument.parts)


def _is_plain(key: Key) -> bool:
    return key.identity is None


def _spec(argument: Argument, tf: str) -> str:
    if argument.tensor:
        dtype, shape = argument.tensor
        traits = dict(argument.traits)
        extra = f", {traits['ragged_rank']}" if "ragged_rank" in traits else ""
        extra += f", {tf}.int32" if traits.get("row_splits_dtype") == "int32" else ""
        sizes = None if shape is None else list(shape)
        return f"{tf}.{_SPECS[argument.label]}({sizes}, {tf}.{dtype}{extra})"
    parts = [_spec(part, tf) for _, part in argument.parts]
    if argument.kind == "dict":
        entries = (f"{key.name}: {p}" for (key, _), p in zip(argument.parts, parts, strict=True))
        return f"{{{', '.join(entries)}}}"
    inside = ", ".join(parts)
    return f"[{inside}]" if argument.kind == "list" else f"({inside}{',' * (len(parts) == 1)})"
