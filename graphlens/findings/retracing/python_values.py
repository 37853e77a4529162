"""A Python argument whose value changes: pass a tensor, where the code can take one."""

from __future__ import annotations

from graphlens.findings.fixes.tensor_flow import Flow, NeedsPython, natural_dtype
from graphlens.findings.fixes.workbench import quoted
from graphlens.findings.retracing import forecast, objects
from graphlens.findings.retracing.plan import Plan
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Argument, KeyPath, argument_at

_NONE = Argument("value", "None", ("NoneType", hash(None)))


def replace_records(plan: Plan) -> None:
    """A frozen dataclass is compared with `==`, but is mended as any other object is."""
    for path in plan.paths("python_value"):
        if all(each.trace.ran.root and objects.attributes(each.trace, path) for each in plan.own):
            objects.advise(plan, path)


def is_only_data(plan: Plan, path: KeyPath) -> bool:
    """Whether it is a number that a tensor can stand for, and that decides nothing."""
    natural = natural_dtype(each.identity for each in plan.seen(path))
    try:
        # On a bench of its own, since following it drafts edits.
        flow = Flow(plan.bench.another(), str(natural))
        flow.follow(plan.traced.code_of(path), plan.traced.reads(path)).dtype()
    except NoPatch:
        return False
    return natural not in (None, "bool") and len(path) == 1 and not flow.decides_what_is_built


def advise(plan: Plan, path: KeyPath) -> None:
    seen = [each for each in plan.seen(path) if each != _NONE]
    is_text = all(each.is_text for each in seen)
    natural = "string" if is_text else natural_dtype(each.identity for each in seen)
    if not seen or natural is None or any(each.kind != "value" for each in seen):
        return plan.step(
            f"Each value of `{path}` needs its own trace, and no one tensor can stand for them "
            "all. Keep to a few values, and keep each alive in a variable; or work out numbers "
            "from it before the call and pass those as tensors."
        )
    advice = f"Pass `{path}` as a tensor, since each Python value gets its own trace."
    flow = Flow(plan.bench, natural)
    try:
        reads = plan.traced.reads(path)
        flow.follow(plan.traced.code_of(path), reads)
    except NeedsPython as stop:
        return plan.step(_stays_python(path, stop, is_text))
    except NoPatch as why:
        hope = "A tensor would need only one, but the code must be able to take it."
        return plan.step(f"Each value of `{path}` gets its own trace. {hope} {why}".strip())
    if not flow.is_used:
        advice = f"The graph is the same whatever `{path}` is. Stop passing it"
        if reads:
            return plan.step(f"{advice}, and print it outside the function.")
        advice += ", or pass it as a tensor."

    def write() -> None:
        plan.traced.check_none_is_plain(
            path, [e.source for e in plan.calls if argument_at(e.arguments, path) == _NONE]
        )
        dtype = natural if is_text else flow.dtype()
        flow.cast(dtype)
        if flow.gives_a_size:
            plan.open_the_sizes(flow.decides_what_is_built)
        plan.traced.wrap_argument(path, lambda tf: (f"{tf}.constant(", f", {tf}.{dtype})"))
        plan.apply(path, lambda each: each if each == _NONE else forecast.tensor(dtype, ()))

    return plan.step(advice, write)


def _stays_python(path: KeyPath, stop: NeedsPython, is_text: bool) -> str:
    if stop.is_recursion:
        return (
            f"The function calls itself in {quoted(stop.node)}, and traces once for each `{path}`. "
            "A graph cannot recurse, so write it as a loop, or leave tf.function off."
        )
    if is_text:
        return (
            f"`{path}` decides what is built, in {quoted(stop.node)}, so each value needs its own "
            "graph. Keep to a few values."
        )
    return (
        f"`{path}` goes through Python in {quoted(stop.node)}, which is not known to take a "
        "tensor. Work that out before the call, and pass the result as a tensor."
    )
