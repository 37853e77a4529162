"""Answers the page's questions about the values that ops compute."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

from graphlens.errors import InputError
from graphlens.formatting import counted
from graphlens.ir.model import PATH_SEPARATOR
from graphlens.ir.probe import NanTrace, NonFinite, Probe, RunSummary, Series
from graphlens.ir.walk import OpInstance
from graphlens.rules.non_finite import op_name, when
from graphlens.source.locating import running_shell
from graphlens.viewer import metrics, protocol

# A question with a ticket gets an answer within this time, even if only {} for "ask again". So the
# page can stop a run, even where the kernel's interrupt does not reach a widget's messages.
_SECONDS_TO_ANSWER = 0.5
# A page that has stopped asking was closed or reloaded.
_SECONDS_UNASKED = 60


@dataclass(slots=True)
class _PendingAnswer:
    outcome: futures.Future[protocol.Answer] = field(default_factory=futures.Future)
    stop: threading.Event = field(default_factory=threading.Event)
    deadline: float = math.inf

    def is_over(self) -> bool:
        return self.stop.is_set() or time.monotonic() > self.deadline


@dataclass(slots=True)
class _Session:
    runs: dict[str, _PendingAnswer] = field(default_factory=dict)
    # The latest checksum of the weights, and the notebook's count of cells when it was taken.
    state: str = ""
    cell: int | None = None


_sessions: MutableMapping[Probe, _Session] = weakref.WeakKeyDictionary()


def answer(probe: Probe, question: dict[str, Any]) -> protocol.Answer:
    """Answer one question. {} means that the run is not finished, and the page must ask again."""
    session = _sessions.setdefault(probe, _Session())
    ticket = question.get("ticket")
    if question.get("ask") == "changed":
        return _check_weights(probe, session, question.get("state"))
    if question.get("ask") == "stop":
        session.runs.pop(ticket or "", _PendingAnswer()).stop.set()
        return {}
    run = session.runs.pop(ticket or "", None) or _start_run(probe, session, question)
    try:
        if futures.wait([run.outcome], _SECONDS_TO_ANSWER if ticket else None).done:
            return run.outcome.result()
    except KeyboardInterrupt:
        run.stop.set()
        raise InputError("The run was interrupted.") from None
    run.deadline = time.monotonic() + _SECONDS_UNASKED
    session.runs[ticket or ""] = run
    return {}


def _start_run(probe: Probe, session: _Session, question: dict[str, Any]) -> _PendingAnswer:
    run = _PendingAnswer()

    def work() -> None:
        try:
            state = _read_state(probe, session)
            run.outcome.set_result(_answer(probe, question, run.is_over) | {"state": state})
        except Exception as error:
            run.outcome.set_exception(error)

    threading.Thread(target=work, name="graphlens question", daemon=True).start()
    return run


def _execution_count() -> int | None:
    return getattr(running_shell(), "execution_count", None)


def _read_state(probe: Probe, session: _Session) -> str:
    session.state, session.cell = probe.state(), _execution_count()
    return session.state


def _check_weights(probe: Probe, session: _Session, earlier: str | None) -> protocol.Answer:
    """Compare the weights with the page's checksum, which survives a reload of the page."""
    # Reading every weight is slow, so it waits until a cell has run.
    if session.cell is None or session.cell != _execution_count():
        _read_state(probe, session)
    return {"isStale": earlier != session.state}


def _answer(probe: Probe, question: dict[str, Any], is_over: Callable[[], bool]) -> protocol.Answer:
    ask = question.get("ask")
    if ask == "count":
        return _run_summary(probe.count(is_over))
    if ask == "non-finite":
        run, found = probe.non_finite(is_over)
        trail = found.trail if found else ()
        listed = list(map(_finding, trail))
        return _run_summary(run._replace(notes=[*_harmless_note(found), *run.notes])) | {
            "found": listed
        }
    if ask == "amounts":
        return {"amounts": metrics.of_run(question["colouring"], probe, is_over)}
    if ask in ("values", "gradient"):
        from graphlens.viewer.values import charts

        run, series = probe.series(question["path"], question["port"], ask == "gradient", is_over)
        described = charts.describe(series.rows, _noun(series), question["slice"], run.target)
        return {
            **_run_summary(run._replace(notes=[*_direction_note(series), *run.notes])),
            **described,
        }
    raise InputError("Reload the page: its viewer is of another version.")


def _noun(series: Series) -> str:
    """Return the word for one row: "step", or "run" under a branch or a second loop."""
    if not series.steps or not series.steps[0]:
        return ""
    times = [[step.time for step in steps] for steps in series.steps]
    return "step" if times == [[row] for row in range(len(times))] else "run"


def _direction_note(series: Series) -> Iterator[str]:
    steps = series.steps[0] if series.steps else ()
    if any(step.is_gradient != step.reads_backwards for step in steps):
        why = "is a gradient" if any(step.is_gradient for step in steps) else "goes backwards"
        yield f"This loop {why}, so it ran from the last step. The charts are in forward time."


def _run_summary(run: RunSummary) -> protocol.Answer:
    counts = dict(each for instance, runs in run.counts for each in _counts(instance, runs))
    return {"counts": counts, "notes": run.notes}


def _counts(instance: OpInstance, runs: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yield the path and the label of the op's box, and of each of its branches."""
    total = sum(runs.values())
    if not total:
        yield instance.path, "never reached"
    elif instance.node.kind == "loop":
        # The condition runs once more than the body, each time that the loop starts.
        starts = runs["cond"] - runs["body"]
        over = f" over {starts:,} starts" if starts > 1 else ""
        yield instance.path, f"ran {_times(runs['body'])}{over}"
    else:
        taken = (f"{role} {count:,}×" for role, count in runs.items() if count)
        yield instance.path, ", ".join(taken)
        for role, count in runs.items():
            words = f"taken {_times(count)}" if count else "never taken"
            yield f"{instance.path}{PATH_SEPARATOR}{role}", words


def _times(count: int) -> str:
    return "once" if count == 1 else counted(count, "time")


def _harmless_note(found: NanTrace | None) -> Iterator[str]:
    if found and found.is_harmless:
        is_mask = found.culprit.origin == "written"
        yield (
            "It is written in the code, as a mask is, and makes no NaN."
            if is_mask and found.culprit.kind == "Inf"
            else "It does no harm: it reaches no output, loss or weight."
        )


def _finding(found: NonFinite) -> protocol.FirstNonFinite:
    place = found.place
    # An argument's line is only the one that asked for the trace.
    source = None if found.origin == "data" else place.source or place.library_source
    way = " in a loop" if place.steps else " in a layer"
    return {
        "title": f"First {found.kind}{way if found.origin == 'passed' else ''}",
        "path": place.instance.path,
        "name": _name(found),
        "port": place.port,
        "row": place.row,
        "when": when(place.steps),
        "source": {"place": str(source), "text": source.text} if source else None,
    }


def _name(found: NonFinite) -> str:
    if found.holder:
        kind = "tensor" if found.place.instance.node.constant else "argument"
        return f"{'weight' if found.origin == 'weight' else kind} {found.holder}"
    layer = f" in {found.place.layer}" if found.place.layer else ""
    return f"{'gradient of ' * (found.origin == 'gradient')}{op_name(found.place)}{layer}"
