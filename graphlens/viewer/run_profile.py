"""Says where a whole run's time went, as text and as the page gets it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from graphlens.analysis.run_times import FunctionTimes, LineTimes, Part, RunTimes
from graphlens.formatting import counted, duration
from graphlens.traces.records import FindingRecord
from graphlens.viewer import protocol

NO_LAYER = "ops outside any layer"
NOT_MEASURED = (
    "Time was not measured, apart from tracing. To see where it goes, use "
    "`graphlens run --profile`, `%%graphlens --profile` or `graphlens.watch(profile=True)`."
)
# Each part's name, and what it is.
_PARTS: dict[Part, tuple[str, str]] = {
    "starting": ("starting", "Importing modules"),
    "tracing": ("tracing", "Running Python to build graphs"),
    "compiling": ("compiling", "Optimising or compiling a graph, in its first call"),
    "waiting": ("waiting for input", "Waiting for the next element of a dataset"),
    "graphs": ("graphs", "Running graphs: a tf.function, or a step of fit or predict"),
    "eager": ("eager ops", "Running ops one by one, outside any graph"),
    "python": ("plain Python", "Your own Python, NumPy, and the set-up that Keras does"),
    "graphlens": ("graphlens itself", "Recording and measuring"),
}
_MOST_LINES = 8
_MOST_FUNCTIONS = 5
_MOST_LAYERS = 5
_LEAST_SHARE = 0.01
_LONGEST_CODE = 70


def row(seconds: float, whole: float, what: str) -> str:
    """Return a line of a table of times."""
    return f"{duration(seconds):>10} {seconds / whole if whole else 0:>4.0%}  {what}"


def as_text(run: RunTimes | None) -> str:
    """Return the parts of a run and its costliest lines, or else how to have them measured."""
    if run is None:
        return NOT_MEASURED
    rows = [f"Where the run's {duration(run.seconds)} went"]
    for part in sorted(filter(run.parts.get, _PARTS), key=lambda each: -run.parts[each]):
        rows.append(row(run.parts[part], run.seconds, _PARTS[part][0]))
        rows += _function_rows(run) if part == "graphs" else ()
    if lines := _costliest(run):
        rows += ["", "Your costliest lines"]
    for line in lines:
        text = line.source.text
        code = text if len(text) <= _LONGEST_CODE else f"{text[:_LONGEST_CODE]}…"
        rows.append(row(line.seconds, run.seconds, f"{line.source}  {_cause(line)}  | {code}"))
    return "\n".join(rows)


def _function_rows(run: RunTimes) -> Iterator[str]:
    for function in _functions(run):
        block = ", as one XLA block" * function.is_compiled
        title = f"  {function.name}, {counted(function.calls, 'call')}{block}"
        yield row(function.seconds, run.seconds, title)
        for layer, seconds in list(function.layers.items())[:_MOST_LAYERS]:
            if seconds > _LEAST_SHARE * function.seconds and set(function.layers) != {""}:
                yield row(seconds, run.seconds, f"    {layer or NO_LAYER}")


def _functions(run: RunTimes) -> list[FunctionTimes]:
    return [each for each in run.functions[:_MOST_FUNCTIONS] if each.seconds]


def _costliest(run: RunTimes) -> list[LineTimes]:
    return [each for each in run.lines[:_MOST_LINES] if each.seconds >= _LEAST_SHARE * run.seconds]


def _main_parts(line: LineTimes) -> list[Part]:
    ranked = sorted(line.parts, key=lambda each: -line.parts[each])
    return [each for each in ranked if line.parts[each] >= line.parts[ranked[0]] / 3]


def _cause(line: LineTimes) -> str:
    return ", ".join(_PARTS[each][0] for each in _main_parts(line))


def _finding_for(line: LineTimes, findings: Sequence[FindingRecord]) -> FindingRecord | None:
    """Return the finding that names this line, or for eager ops a line that led to it."""
    callers = reversed(line.callers) if "eager" in _main_parts(line) else ()
    for source in (line.source, *callers):
        place = source.file, source.line
        for is_own in (True, False):
            for finding in findings:
                lines = [finding.source] if is_own else finding.related
                if any((each.file, each.line) == place for each in lines):
                    return finding
    return None


def describe(
    run: RunTimes, findings: Sequence[FindingRecord], graphs: Container[str]
) -> protocol.RunProfile:
    """Return the run as the page gets it. `findings` are those that are about time."""
    lines: list[protocol.RunLine] = [
        {
            "place": str(line.source),
            "text": line.source.text,
            "seconds": line.seconds,
            "parts": [(part, line.parts[part]) for part in _PARTS if part in line.parts],
            "cause": _cause(line),
            "finding": (found.kind, str(found.source)) if found else None,
            "key": line.graph if line.graph in graphs else "",
        }
        for line in _costliest(run)
        for found in [_finding_for(line, findings)]
    ]
    timed = [
        (each.name, counted(each.calls, "call"), each.seconds, each.graph)
        for each in _functions(run)
    ] + [
        (
            "dataset",
            f"waited for at {each.reader or 'its reader'}",
            each.waiting,
            each.entry.graph.key,
        )
        for each in run.pipelines[:_MOST_FUNCTIONS]
    ]
    return {
        "seconds": run.seconds,
        "parts": [
            {"name": part, "title": title, "meaning": meaning, "seconds": run.parts.get(part, 0)}
            for part, (title, meaning) in _PARTS.items()
        ],
        "lines": lines,
        "graphs": [
            {"name": name, "note": note, "seconds": seconds, "key": key if key in graphs else ""}
            for name, note, seconds, key in sorted(timed, key=lambda each: -each[2])
        ],
    }
