"""Advice for a site that keeps making new function objects."""

from __future__ import annotations

from collections.abc import Sequence

from graphlens.traces.arguments import Argument
from graphlens.traces.records import TraceRecord
from graphlens.wording import code, named


def advice_for_new_functions(
    function: str, facts: Sequence[TraceRecord]
) -> tuple[str, list[tuple[tuple[str, Argument], ...]] | None]:
    """The advice and, where it is known, what each call would then pass in addition."""
    last = facts[-1]
    through = last.through or function
    if last.origin == "dataset":
        return (
            f"Build the dataset once, before the loop: {through} traces its function each time it "
            "is called. A dataset can be iterated any number of times."
        ), None
    if last.origin == "keras":
        return (
            "Build or load the model once, outside the loop or handler, and reuse it for "
            f"{through}. Compile it once too. To change or reset its weights, use set_weights, "
            "which needs no new trace."
        ), None
    if last.origin == "loaded":
        return "Call tf.saved_model.load once, before the loop, and keep what it returns.", None
    if last.origin == "library":
        tape = "the GradientTape block and " if through.endswith("jacobian") else ""
        return (
            f"{through} builds a new graph at each eager call. Move "
            f"{tape}this call into a function "
            "that is defined once, outside the loop, and takes the changing tensors as arguments. "
            "Decorate it:" + code("@tf.function")
        ), None
    return _advice_for_own_code(function, facts)


def _advice_for_own_code(
    function: str, facts: Sequence[TraceRecord]
) -> tuple[str, list[tuple[tuple[str, Argument], ...]] | None]:
    last = facts[-1]
    names = [name for name, _ in last.outside.values]
    is_complete = all(each.outside.is_complete for each in facts)
    name = function if function.isidentifier() else "compiled"
    parameters = [each.removeprefix("self.").replace(".", "_") for each in names]
    own = [each.name for each, _ in last.arguments]
    if last.origin == "method" and not is_complete:
        return (
            "A decorated method is traced once for each instance. Reuse the instances, or move the "
            "work into one tf.function outside the class that takes tensors and variables only."
        ), None
    if last.origin == "method":
        text = (
            "A decorated method is traced once for each instance. Move its work into one function "
            "outside the class, and call that from the method, which needs no decorator"
        )
    else:
        text = "Make this tf.function once, outside the loop or function that makes it now"
    if not is_complete:
        return f"{text}. Pass what changes from one to the next as tensor arguments.", None
    if not names:
        return f"{text}.", [()] * len(facts)
    numbers = [each for each, value in last.outside.values if value.is_number]
    if numbers:
        # Which dtype a number needs depends on how the code uses it, so no code is offered.
        return (
            f"{text}. Pass it what it reads ({named(names)}), and any number that changes as a "
            f"tensor of the dtype that it meets, such as tf.constant({numbers[0]}, tf.float32)."
        ), None
    return (
        f"{text}. Pass it what it reads ({named(names)}):"
        + code(
            "@tf.function",
            f"def {name}({', '.join([*parameters, *own])}):",
            f"{name}({', '.join([*names, *own])})",
        ),
        [each.outside.values for each in facts],
    )
