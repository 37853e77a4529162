"""`runs_once`: Python that was meant for every call, and ran only while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

from graphlens.findings.fixes import draws, variables
from graphlens.findings.fixes.workbench import Workbench
from graphlens.program.offers import StoredGraph
from graphlens.source.patch import NoPatch
from graphlens.traces.events import Effect
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, TraceRecord, finding_at

_WORDS = {
    "draw": (
        "`{}` drew only while {} was traced, so each {} gets the same numbers.",
        "Draw with tf.random or keras.random, whose ops draw each time that the graph runs.",
    ),
    "clock": (
        "`{}` was read only while {} was traced, so each {} gets the same time.",
        "Use tf.timestamp, or read the clock around the call.",
    ),
    "next": (
        "`next({})` ran only while {} was traced, so each {} gets the same item.",
        "Call next before the call and pass the item in, or use the iterator of a tf.data.Dataset.",
    ),
    "counter": (
        "`{}` changed only while {} was traced, and not at each {}.",
        "Keep it in a tf.Variable and change it with assign_add, which the graph does at each run.",
    ),
    "append": (
        "`{}` was added to only while {} was traced, and not at each {}.",
        "Return the value, and append it outside the function. A tensor that is kept from a trace "
        "has no value.",
    ),
}


def check(
    sites: Sequence[SiteRecord], graphs: Mapping[str, StoredGraph]
) -> Iterator[FindingRecord]:
    seen = set()
    every = [each for site in sites for each in site.history]
    for site, trace in ((one, each) for one in sites for each in one.history):
        for effect in (each for each in trace.events if isinstance(each, Effect)):
            if effect.source not in seen and _is_missed(site, trace, effect):
                seen.add(effect.source)
                bench = Workbench([*(each for each in every if each is not trace), trace], graphs)
                yield _finding(site, trace, effect, bench)


def _is_missed(site: SiteRecord, trace: TraceRecord, effect: Effect) -> bool:
    """Whether the graph has run more often than its Python, or is made to."""
    if trace.failure:
        return False
    if trace.usage.runs > 1 or (trace.usage.runs and effect.is_in_a_loop):
        return True
    is_never_called = (
        not any(each.usage.runs for each in site.history) and trace is site.history[-1]
    )
    return trace.origin == "dataset" or (
        is_never_called and effect.kind in ("draw", "clock", "next")
    )


def _finding(
    site: SiteRecord, trace: TraceRecord, effect: Effect, bench: Workbench
) -> FindingRecord:
    what, advice = _WORDS[effect.kind]
    unit = {"dataset": "element", "keras": "batch"}.get(
        trace.origin, "step" if effect.is_in_a_loop else "call"
    )
    root = trace.ran.root
    name = (
        f"`{root.name}`"
        if root
        else f"the step of {site.through}"
        if site.through
        else f"`{site.where.function}`"
    )
    message = what.format(effect.text, name, unit)
    return finding_at(
        "runs_once", effect.source, site, message, _fix(bench, effect, advice), [site.where.source]
    )


def _fix(bench: Workbench, effect: Effect, advice: str) -> Fix:
    def write() -> None:
        if effect.kind == "counter" and effect.dtype:
            places = variables.places_of(bench.project, effect.source, effect.text, effect.detail)
            return variables.keep_in_a_variable(bench, places, effect.dtype)
        code = bench.project.code(effect.source)
        on_the_line = [
            e
            for t in bench.traces[-1:]
            for e in t.events
            if isinstance(e, Effect) and e.source == effect.source
        ]
        statement = code.statement_at(effect.source.line)
        calls = [
            each
            for each in ast.walk(statement)
            if isinstance(each, ast.Call) and each.lineno == effect.source.line
        ]
        twins = [(c, e.detail) for e in on_the_line for c in calls if ast.unparse(c.func) == e.text]
        if not twins or any(each.kind != "draw" for each in on_the_line):
            raise NoPatch
        return draws.in_the_graph(bench, code, twins)

    return bench.fix(advice, write, keeps_results=False)
