"""Diagnoses a call of a loaded function that matches none of its saved traces."""

from __future__ import annotations

import ast

from graphlens.rules.failed_trace.diagnosis import Diagnosis, FailureContext
from graphlens.source.parsed_module import every
from graphlens.source.patch import NoPatch
from graphlens.traces.arguments import Arguments, Difference, signature
from graphlens.traces.causes import nearest


def diagnose(case: FailureContext) -> Diagnosis | None:
    """Explain how the call differs from the nearest saved signature."""
    called, *saved = case.failure.signatures or [()]
    best = nearest(called, ((each, each) for each in saved), none_fits=False)
    if best is None:
        return None
    differences, closest = best
    others = f", the nearest of {len(saved)}," if len(saved) > 1 else ""
    meaning = (
        "A SavedModel keeps traces and not Python, so it cannot trace for a new kind of call. "
        f"This call is `{signature(called)}`, and the saved signature{others} is "
        f"`{signature(closest)}`. From saved to called, {'; '.join(map(str, differences))}."
    )
    advice = (
        "Bring the arguments to the saved signature before the call, or save the model again with "
        "an input_signature that takes them."
    )
    return Diagnosis(meaning, case.fix(advice, lambda: _cast(case, called, differences)))


def _cast(case: FailureContext, called: Arguments, differences: list[Difference]) -> None:
    """Write a patch that casts between floats. An integer image may also need scaling."""
    code, statement = case.statement()
    names = [key for key, _ in called]
    calls = [
        c
        for c in every(statement, ast.Call)
        if not case.ctx.project.dotted(code, c.func) and c.args
    ]
    for each in differences:
        types = [one.tensor.dtype for one in (each.before, each.after) if one and one.tensor]
        is_plain = (
            each.cause == "dtype" and len(each.path) == 1 and all("float" in e for e in types)
        )
        if not is_plain or len(calls) != 1 or names.index(each.path[0]) >= len(calls[0].args):
            raise NoPatch(
                "graphlens only casts a positional argument from one float dtype to another."
            )
        case.ctx.draft.convert(code, calls[0].args[names.index(each.path[0])], "cast", types[0])
