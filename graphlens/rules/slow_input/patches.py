"""Patches the line that made a stage of a dataset. The elements and their order stay the same."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from graphlens.analysis.run_times import StageTimes
from graphlens.autofix.edits import EditBuilder
from graphlens.autofix.slow_calls import next_method_call
from graphlens.source.parsed_module import ParsedModule, argument, every, quoted
from graphlens.source.patch import NoPatch, Patch

_MAY_DRAW = "With other settings, a function of the dataset may draw random numbers."


def in_parallel(stage: StageTimes, stages: Sequence[StageTimes], calls: int | None) -> Patch:
    """Pass `num_parallel_calls` to a `map` or an `interleave`. None stands for AUTOTUNE."""
    draft, code, call = _call_of(stage, stages)
    given = {each.arg for each in call.keywords}
    if len(call.args) > (1 if stage.kind == "map" else 3) or given & {
        *(None, "num_parallel_calls", "deterministic", "synchronous")
    }:
        raise NoPatch(f"{quoted(call)} already has a setting for its threads.")
    if stage.kind == "interleave" and argument(call, 1, "cycle_length") is None:
        raise NoPatch("Without a `cycle_length`, the order would depend on the number of threads.")
    value = calls or f"{draft.tf(code, call)}.data.AUTOTUNE"
    # Brackets around the last argument are not part of its node.
    end = code.span(call)[1] - 1
    last = code.span(max((*call.args, *call.keywords), key=code.span))[1]
    rest = code.document.text[last:end]
    at = last if "#" in rest or ")" not in rest else last + rest.rindex(")") + 1
    draft.insert(code, at, f", num_parallel_calls={value}, deterministic=True")
    if any(each.work.state == "unknown" for each in stage.up_to(stages)):
        draft.risks.append(
            "A Python function of the dataset may keep state or draw random numbers, and its calls "
            "would come in another order."
        )
    draft.risks += [_MAY_DRAW] * stage.work.may_draw
    return draft.patch("The function keeps no state, and the elements stay in order.")


def cached(stage: StageTimes, stages: Sequence[StageTimes]) -> Patch:
    """Add `.cache()` after a stage."""
    draft, code, call = _call_of(stage, stages)
    draft.wrap(code, call, "", ".cache()")
    if any(each.work.calls_python for each in stage.up_to(stages)):
        draft.risks.append(
            "A Python function would no longer see data that changes between passes."
        )
    draft.risks += [_MAY_DRAW] * any(each.work.may_draw for each in stage.up_to(stages))
    lines = _lines_always_before(code, call)
    if not all(each.source and each.source.line in lines for each in stage.up_to(stages)):
        draft.risks.append(
            "Another run could put other stages before this one, such as a `shuffle`, and the "
            "cache would repeat their first pass."
        )
    return draft.patch("The stage gives the same elements in each pass, unless its files change.")


def prefetched(last: StageTimes, stages: Sequence[StageTimes]) -> Patch:
    """Add `.prefetch(2)` after the user's last stage."""
    draft, code, call = _call_of(last, stages)
    draft.wrap(code, call, "", ".prefetch(2)")
    if any(each.work.calls_python for each in stages):
        draft.risks.append("A Python function would run before the step that may change its data.")
    return draft.patch("No stage keeps state, so making an element earlier does not change it.")


def batch_first(stage: StageTimes, stages: Sequence[StageTimes]) -> Patch:
    """Swap a `map` with the `batch` that follows it, in one chain or in the next statement."""
    draft, code, first = _call_of(stage, stages)
    second = next_method_call(code, first)
    if second is None or second.func.attr != "batch":  # type: ignore[attr-defined]
        raise NoPatch("`batch` does not follow `map` directly in the source.")
    spans = [(code.span(e.func)[1] - len(e.func.attr), code.span(e)[1]) for e in (first, second)]  # type: ignore[attr-defined]
    for span, (start, end) in zip(spans, reversed(spans), strict=True):
        draft.change(code, *span, code.document.text[start:end])
    return draft.patch("The function treats each number alone, so a batch gives the same values.")


def _lines_always_before(code: ParsedModule, call: ast.Call) -> set[int]:
    """Return the lines of the calls that build this dataset, or none if that depends on the run."""
    lines: set[int] = set()
    node: ast.AST | None = call
    seen = set()
    while isinstance(node, ast.Call | ast.Name | ast.Attribute) and node not in seen:
        seen.add(node)
        if isinstance(node, ast.Call):
            lines.update(range(node.lineno, (node.end_lineno or 0) + 1))
            node = node.func
        elif isinstance(node, ast.Attribute):
            node = node.value
        elif len(stores := code.reaching(node)) != 1:
            break
        elif isinstance(stores[0], ast.alias):
            return lines
        else:
            node = code.value_of(stores[0])
    return set()


def _call_of(
    stage: StageTimes, stages: Sequence[StageTimes]
) -> tuple[EditBuilder, ParsedModule, ast.Call]:
    """Find the call that made a stage, by its line and its method."""
    if stage.source is None:
        raise NoPatch("The dataset was made before the profile began.")
    draft, line = EditBuilder(), stage.source.line
    code = draft.project.code(stage.source)
    calls = [
        each
        for each in every(code.statement_at(line), ast.Call)
        if getattr(each.func, "attr", "") == stage.kind
        and each.lineno <= line <= (each.end_lineno or 0)
    ]
    # In a chain over several lines, a call runs at the line of its method's name.
    calls = [each for each in calls if each.func.end_lineno == line] or calls
    # Where a loop or a helper made several stages with one call, a patch would change them all.
    alike = [each for each in stages if (each.kind, each.source) == (stage.kind, stage.source)]
    if len(calls) != len(alike) or any(isinstance(a, ast.Starred) for c in calls for a in c.args):
        raise NoPatch(f"graphlens cannot tell which call at {stage.source} made the stage.")
    call = sorted(calls, key=lambda each: code.span(each)[1])[alike.index(stage)]
    if _is_shared(code, call):
        draft.risks.append("The line is given its function from outside, which may be another.")
    return draft, code, call


def _is_shared(code: ParsedModule, call: ast.Call) -> bool:
    """True if the call takes a parameter as its function, as in a helper for any dataset."""
    function = argument(call, 0, "map_func") if call.func.attr in ("map", "interleave") else None  # type: ignore[attr-defined]
    stores = code.reaching(function) if isinstance(function, ast.Name) else ()
    return len(stores) > 1 or any(isinstance(each, ast.arg) for each in stores)
