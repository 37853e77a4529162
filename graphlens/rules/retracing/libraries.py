"""Gives advice for a function that a library makes again: which line, and what to reuse."""

from __future__ import annotations

import ast
import contextlib

from graphlens.location import Source
from graphlens.rules.retracing.plan import FixPlan
from graphlens.source.parsed_module import every, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.traces.events import Creation

_REBUILT = {
    "dataset": "Build the dataset once, before the loop: {} traces its function each time it is "
    "called. A dataset can be iterated any number of times. If its data or its function changes "
    "between the steps, these traces are needed.",
    "keras": "Build or load the model once, outside the loop or handler, and reuse it for {}. "
    "Compile it once too. To change its weights, use set_weights, which needs no new trace.",
    "loaded": "Call tf.saved_model.load once, before the loop, and keep what it returns.",
}
_TRAINS = (
    "Each new model, or new `compile`, needs its own trace of the training step. If these are "
    "separate runs, as in a search or cross-validation, that is expected. If one run is meant, "
    "build and compile the model once, before the loop."
)
_NOT_MOVED = "Only a whole run could show that moving it keeps the results."


def creations(plan: FixPlan) -> list[Creation]:
    """Return the recorded library calls that made these functions."""
    return [e for call in plan.own for e in call.trace.events if isinstance(e, Creation)]


def advise(plan: FixPlan) -> None:
    """Add advice on what to build once and reuse. There is no patch."""
    origin, through = plan.last.origin, plan.last.through or plan.name
    if plan.last.step in ("fit", "train_on_batch"):
        plan.step(_TRAINS)
    elif origin in _REBUILT:
        plan.refuse(_REBUILT[origin].format(through), _NOT_MOVED)
    elif made := creations(plan):
        plan.step(_reuse(plan, made))
    elif through.endswith(("jacobian", "vectorized_map", "pfor")):
        tape = "the GradientTape block and " if through.endswith("jacobian") else ""
        plan.step(
            f"{through} builds a new graph at each eager call. Move {tape}this call into a "
            "tf.function that is defined once, outside the loop, and takes the changing tensors as "
            "arguments."
        )
    else:
        plan.step(
            f"`{plan.name}` is a new tf.function each time, made outside your code. Make the "
            "object or function that this line calls once, before the loop, and reuse it."
        )


def _reuse(plan: FixPlan, made: list[Creation]) -> str:
    last = made[-1]
    call, holder, making = _written(plan, last)
    plan.related += last.source, making
    if last.holder and len({each.holder_id for each in made}) > 1:
        return (
            f"Each `{last.holder}` object makes its own tf.function, and {making} makes a new "
            f"object each time. Make {holder} once, before the loop, and reuse it. If these are "
            "separate runs, each needs its own trace."
        )
    cause = f"{call} at {last.source} makes a new tf.function each time it runs."
    if last.function != plan.last.through.rpartition(".")[2]:
        kept = f"{holder}, and anything that the call returns" if last.holder else "its result"
        return f"{cause} Call it once, before the loop, and reuse {kept}."
    if last.holder:
        return (
            f"{cause} If {holder} keeps its functions, it needs the same ones again: make what you "
            "pass it once, before the loop. Otherwise do all the work in one call."
        )
    return f"{cause} Do all the work in one call, with more steps, and not in a loop of calls."


def _written(plan: FixPlan, made: Creation) -> tuple[str, str, Source]:
    """Return the call and its object as the user wrote them, and the line that made the object."""
    with contextlib.suppress(NoPatch):
        code = plan.ctx.project.code(made.source)
        for call in every(code.statement_at(made.source.line), ast.Call):
            if isinstance(call.func, ast.Attribute) and call.func.attr == made.function:
                chain = chain_of(holder := call.func.value)
                stores = plan.ctx.project.bindings(code, chain.root, call) if chain else []
                places = (at.place(each) for at, each in stores[::-1] if at.value_of(each))
                return quoted(call.func), quoted(holder), next(places, made.source)
    name = made.holder if made.function == "__init__" else made.function
    return f"`{name}`", f"the `{made.holder}`", made.source
