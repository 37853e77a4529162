"""Fixes tensors whose shapes change from call to call, by leaving those sizes open."""

from __future__ import annotations

import ast

from graphlens.autofix.dynamic_shapes import unstacks
from graphlens.formatting import named
from graphlens.rules.retracing import forecast
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source.parsed_module import every
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Arguments, KeyPath

_LONGEST_LINE = 70
_SHORT_BATCH = "If that is a short last batch, batch(..., drop_remainder=True) leaves it out."
_COMPILES = (
    "That stops the traces, but not the compiles: XLA still compiles for each new shape. Pad to a "
    "few sizes to stop those."
)


def advise(plan: FixPlan) -> None:
    """Add the step that leaves the changing sizes open."""
    varying = plan.paths("shape")
    if not varying:
        return
    names = named(f"`{each}`" for each in varying)
    if any(each.label == "Variable" for path in varying for each in plan.seen(path)):
        return plan.step(f"A variable of each shape needs its own trace ({names}).")
    if plan.reduces_retracing:
        return plan.step(
            f"The shapes of {names} differ in rank. Reshape to one rank before the call."
        )
    signature = _signature(plan)
    advice = (
        f"Declare the sizes of {names} as None, in an input_signature."
        if signature
        else f"Let TensorFlow leave the sizes of {names} open, with reduce_retracing=True. An "
        "input_signature with None sizes saves a trace more, but refuses any other dtype or rank."
    )

    def write() -> None:
        ranks = [{len(e.tensor.shape or ()) for e in plan.seen(p) if e.tensor} for p in varying]
        if _calls_layers(plan) and any(len(each) > 1 for each in ranks):
            raise NoPatch(
                "The inputs differ in rank, and what the function calls may need to know it."
            )
        plan.open_the_sizes("sizes" if signature else "shapes")
        if signature:
            plan.later(lambda: _declare(plan, signature))
        else:
            plan.traced.set_option("reduce_retracing", "True")

    notes = [_SHORT_BATCH] * _is_short_batch(plan, varying) + [_COMPILES] * plan.last.is_compiled
    plan.step(" ".join([advice, *notes]), write)
    plan.has_signature, plan.reduces_retracing = bool(signature), not signature
    return None


def advise_on_a_library(plan: FixPlan) -> None:
    """Add advice on the inputs of a library's function, whose own code cannot be changed."""
    found = [each for call in plan.own for each in call.trace.differences]
    causes = named(each.cause.replace("_", " ") for each in found)
    is_batch = all(each.cause == "shape" for each in found) and plan.last.origin == "keras"
    how = _SHORT_BATCH if is_batch else "Cast and pad them before the call."
    if causes:
        plan.step(
            f"Give {plan.last.through or plan.name} inputs of one form in every call: they have "
            f"differed in {causes}. {how}"
        )


def _is_short_batch(plan: FixPlan, varying: list[KeyPath]) -> bool:
    for path in varying:
        shapes = list(dict.fromkeys(each.tensor.shape for each in plan.seen(path) if each.tensor))
        if len(shapes) != 2 or not (shapes[0] and shapes[1]) or shapes[0][1:] != shapes[1][1:]:
            return False
    return True


def _calls_layers(plan: FixPlan) -> bool:
    """Return True if the traced code calls anything but ops and the user's own functions."""
    ctx = plan.ctx
    return any(
        not (
            ctx.called(code, call).startswith(("tensorflow.", "builtins."))
            or ctx.callee(code, call)
        )
        for code, function, _ in ctx.functions.values()
        for call in every(function, ast.Call)
    )


def _signature(plan: FixPlan) -> Arguments | None:
    """Return the arguments' types, if a signature with no fixed size takes every call.

    A layer needs its last size when it is built, and a loop the sizes of what it carries.
    """
    common = forecast.covering([each.arguments for each in plan.calls])
    has_loops = any(
        any(every(each, ast.For)) or any(every(each, ast.While)) for each in plan.ctx.functions
    )
    is_plain = common and all(
        e.is_plain_tensor and e.tensor and e.tensor.shape is not None for _, e in common
    )
    return (
        common
        if is_plain
        and plan.has_fixed_types
        and not (has_loops or _calls_layers(plan) or unstacks(plan.ctx))
        else None
    )


def _declare(plan: FixPlan, signature: Arguments) -> None:
    code, node = plan.traced.wrapper
    tf, indent = plan.ctx.draft.tf(code, node), code.indent(code.statement(node))
    specs = [
        f"{tf}.TensorSpec({[None] * len(each.tensor.shape or ())}, "
        f"{tf}.{plan.flow.dtype(KeyPath([key])) or each.tensor.dtype})"
        for key, each in signature
        if each.tensor
    ]
    text = ", ".join(specs)
    if len(text) > _LONGEST_LINE:
        text = "".join(f"\n{indent}    {each}," for each in specs) + f"\n{indent}"
    plan.traced.set_option("input_signature", f"[{text}]")
