"""Answers the page's questions about the values that ops compute."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from graphlens.errors import InputError
from graphlens.program.model import PATH_SEPARATOR
from graphlens.program.probe import NonFinite, Probe, Ran
from graphlens.program.walk import Visit
from graphlens.view import protocol
from graphlens.wording import counted


def answer(probe: Probe, question: dict[str, Any]) -> protocol.Answer:
    if question.get("ask") == "count":
        return _about(probe.count())
    if question.get("ask") == "non-finite":
        run, found = probe.non_finite()
        return _about(run) | {"found": [_finding(each, found[:i]) for i, each in enumerate(found)]}
    if question.get("ask") == "values":
        from graphlens.view import charts

        run, visit, rows = probe.rows(question["path"], question["port"])
        return {**_about(run), **charts.describe(rows, _repetition(visit), question["slice"])}
    raise InputError("Reload the page: its viewer is of another version.")


def _repetition(visit: Visit) -> str:
    """What one row is called. Under a branch or a second loop it is not the loop's own step."""
    kinds = []
    call = visit.call
    while call.in_loop and call.caller:
        kinds += [call.caller.node.kind] if call.caller.node.kind != "call" else []
        call = call.caller.call
    return {0: "", 1: "step"}.get(len(kinds), "run")


def _about(run: Ran) -> protocol.Answer:
    counts = dict(each for visit, runs in run.counts for each in _counts(visit, runs))
    return {"counts": counts, "notes": run.notes}


def _counts(visit: Visit, runs: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Words for the op's box, and for those of its branches."""
    total = sum(runs.values())
    if not total:
        yield visit.path, "never reached"
    elif visit.node.kind == "loop":
        # The condition runs once more than the body, each time that the loop starts.
        starts = runs["cond"] - runs["body"]
        over = f" over {starts:,} starts" if starts > 1 else ""
        yield visit.path, f"ran {_times(runs['body'])}{over}"
    else:
        taken = (f"{role} {count:,}×" for role, count in runs.items() if count)
        yield visit.path, ", ".join(taken)
        for role, count in runs.items():
            words = f"taken {_times(count)}" if count else "never taken"
            yield f"{visit.path}{PATH_SEPARATOR}{role}", words


def _times(count: int) -> str:
    return "once" if count == 1 else counted(count, "time")


def _finding(found: NonFinite, earlier: list[NonFinite]) -> protocol.FirstNonFinite:
    # An argument's line is only the one that asked for the trace.
    source = found.visit.node.source if found.visit.node.type != "Placeholder" else None
    is_repeat = any(each.kind == found.kind for each in earlier)
    return {
        "title": f"First {found.kind}{' in a loop' if is_repeat else ''}",
        "path": found.visit.path,
        "name": _name(found),
        "port": found.port,
        "row": found.row,
        "when": _when(found),
        "source": {"place": str(source), "text": source.text} if source else None,
    }


def _when(found: NonFinite) -> str:
    if len(found.steps) == 1:
        return f"step {found.steps[0][1]}"
    return ", in ".join(f"step {step} of {loop.node.name}" for loop, step in found.steps[::-1])


def _name(found: NonFinite) -> str:
    node, nodes = found.visit.node, found.visit.call.function.nodes
    if node.type == "Placeholder":
        return f"{node.constant or 'argument'} {node.assigned_to(0) or node.name}"
    if node.inputs and (weight := nodes[node.inputs[0].node].variable):
        return f"{node.type} of {weight.path}"
    target = node.assigned_to(found.port)
    return f"{target} = {node.type}" if target else node.type
