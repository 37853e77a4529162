"""Fixes a Python argument whose value changes, by passing a tensor where the code can take one."""

from __future__ import annotations

from graphlens.autofix.context import INT, NUMBERS, TEXT
from graphlens.autofix.dataflow import NeedsPython, TensorPromotion
from graphlens.autofix.dtypes import common_kind
from graphlens.rules.retracing import forecast, objects
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source.parsed_module import quoted
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Argument, KeyPath, argument_at

_NONE = Argument("value", "None", ("NoneType", hash(None)))


def replace_records(plan: FixPlan) -> None:
    """Treat a frozen dataclass as any other object, although it is compared with `==`."""
    for path in plan.paths("python_value"):
        if all(each.trace.ran.root and objects.attributes(each.trace, path) for each in plan.own):
            objects.advise(plan, path)


def is_only_data(plan: FixPlan, path: KeyPath) -> bool:
    """Return True for a number that a tensor can stand for, and that decides nothing."""
    flow = TensorPromotion(plan.ctx)
    try:
        is_number = _follow(plan, flow, path) in NUMBERS
    except NoPatch:
        return False
    return is_number and len(path) == 1 and not flow.decides_what_is_built


def _values(plan: FixPlan, path: KeyPath) -> list[Argument]:
    return [each for each in plan.seen(path) if each != _NONE and not each.tensor]


def _follow(plan: FixPlan, flow: TensorPromotion, path: KeyPath) -> str | None:
    """Return the kind of the values, or None if no tensor holds them all."""
    values = _values(plan, path)
    kind = TEXT if all(e.is_text for e in values) else common_kind(e.identity for e in values)
    if kind is None or not values or any(each.kind != "value" for each in values):
        return None
    is_large = kind == INT and any(abs(each.identity) > 2**40 for each in values)  # type: ignore[arg-type]
    flow.follow_argument(path, plan.traced.code_of(path), plan.traced.reads(path), kind, is_large)
    return kind


def advise(plan: FixPlan, path: KeyPath) -> None:
    """Add the step that passes a Python value as a tensor."""
    advice = f"Pass `{path}` as a tensor, since each Python value gets its own trace."
    alone = TensorPromotion(plan.ctx)
    try:
        kind = _follow(plan, alone, path)
    except NeedsPython as stop:
        return plan.refuse(_stays_python(path, stop), stop.reason)
    except NoPatch as refusal:
        hope = "A tensor would need only one, but the code must be able to take it."
        return plan.refuse(f"Each value of `{path}` gets its own trace. {hope}", refusal.reason)
    if kind is None:
        return plan.step(
            f"Each value of `{path}` needs its own trace, and no one tensor can stand for them "
            "all. Keep to a few values, and keep each alive in a variable; or work out numbers "
            "from it before the call and pass those as tensors."
        )
    if not alone.is_used:
        advice = f"The graph is the same whatever `{path}` is. Stop passing it"
        if plan.traced.reads(path):
            return plan.step(f"{advice}, and print it outside the function.")
        advice += ", or pass it as a tensor."

    def write() -> None:
        _follow(plan, plan.flow, path)
        if alone.gives_a_size:
            plan.open_the_sizes()
        passed = ((each.source, argument_at(each.arguments, path)) for each in plan.calls)
        others = {source for source, each in passed if each and (each == _NONE or each.tensor)}
        numbers = {
            e.source for e in plan.calls if argument_at(e.arguments, path) in _values(plan, path)
        }
        plan.later(lambda: plan.traced.pass_as_tensor(path, plan.flow, numbers, others))
        plan.apply(path, lambda e: e if e == _NONE or e.tensor else forecast.tensor(kind, ()))

    return plan.step(advice, write)


def _stays_python(path: KeyPath, stop: NeedsPython) -> str:
    if stop.is_recursion:
        return (
            f"The function calls itself, and traces once for each `{path}`. A graph cannot "
            "recurse, so write it as a loop, or leave tf.function off."
        )
    return (
        f"Each value of `{path}` gets its own trace, and it is used in {quoted(stop.node)}. Work "
        "that out before the call and pass the result as a tensor, or keep to a few values."
    )
