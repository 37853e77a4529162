"""Finds Python values that changed after a trace, while the graph still holds the old ones."""

from __future__ import annotations

import contextlib
import gc
import reprlib
from collections.abc import Hashable, Iterator, Sequence

from graphlens.autofix import variables
from graphlens.autofix.context import FixContext
from graphlens.autofix.dtypes import DTYPE_OF, common_kind
from graphlens.location import Source
from graphlens.rules.line_ops import op_of
from graphlens.rules.rule import WRONG_RESULT, Findings, Rule, RuleContext
from graphlens.rules.stale_value import settings
from graphlens.source import cells
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, Fix, SiteRecord, TraceRecord
from graphlens.traces.usage import CapturedObject, CurrentValue, PlainRead

_Traced = tuple[SiteRecord, TraceRecord]


class StaleValue(Rule):
    """Reports a Python value that has changed since a graph captured it."""

    kind = "stale_value"
    title = "Stale value"
    severity = WRONG_RESULT
    order = 90

    valid = (
        """
        rate = tf.Variable(0.5)
        scale = tf.function(lambda x: rate * x)
        scale(tf.ones(2))
        rate.assign(0.25)
        scale(tf.ones(2))
        """,
    )
    invalid = (
        """
        rate = 0.5

        @tf.function
        def scale(x):
            return rate * x  # finding

        scale(tf.ones(2))
        rate = 0.25
        scale(tf.ones(2))
        """,
    )

    def check_live_state(self, context: RuleContext) -> Findings:
        """Compare the values that each graph holds with their current values."""
        return _findings(context)

    def identity(self, finding: FindingRecord) -> Hashable:
        """Return the message, because one line can read several stale values."""
        return finding.message


def _findings(context: RuleContext) -> Findings:
    sites = *context.sites, *context.retired
    traces = [(site, each) for site in sites for each in site.history if not each.failure]
    # In a notebook, a function that was defined again matters only if the old one still exists.
    last_run = {
        site.where.function: each.run for site, each in sorted(traces, key=lambda e: e[1].run or 0)
    }
    gone = {each.where.key for each in context.retired}
    past = [
        e for e in traces if e[0].where.key in gone or e[1].run != last_run[e[0].where.function]
    ]
    dead = {id(each) for each in past} - {
        id(each) for each in _alive([e for e in past if e[1].usage.stale])
    }
    found: dict[tuple[Source, str], tuple[_Traced, PlainRead, CurrentValue]] = {}
    for traced in (each for each in traces if id(each) not in dead):
        for read, now in list(traced[1].usage.stale.items()):
            found.setdefault((read.source, read.text), (traced, read, now))
    # A dataset for each value, as in a loop over scales, is meant to keep its own.
    current = {
        (e.code, read.text, read.value)
        for _, e in traces
        if e.origin == "dataset"
        for read in e.usage.reads
    }
    found = {k: v for k, v in found.items() if (v[0][1].code, v[1].text, v[2].value) not in current}
    for traced in _still_in_use(traces, context.has_ended):
        for read, now in _numbers_changed(traced[1]):
            found[read.source, read.text] = traced, read, now
    for (site, trace), read, now in found.values():
        others = [each for _, each in traces if each is not trace]
        if not settings.is_for_another_model(trace, read, now, others):
            ctx = FixContext([*others, trace], context.graphs)
            place = read.setting.layer if read.setting else read.source
            yield _finding(site, ctx, read, now, op_of(context.graphs.get(trace.graph_key), place))


def _numbers_changed(trace: TraceRecord) -> Iterator[tuple[PlainRead, CurrentValue]]:
    """Yield the plain values that have changed, without tensors and other objects.

    A name such as `x` is often given to another tensor, so that counts only after a call. So
    does a setting of Keras, which may be switched back before the next one.
    """
    return (
        (read, now)
        for read, now in trace.usage.changed()
        if not (read.setting or isinstance(read.value, CapturedObject))
    )


def _still_in_use(traces: Sequence[_Traced], has_ended: bool) -> list[_Traced]:
    """Return each function's last used trace, if one of its values has changed since.

    Once the program has ended, a function that was not called after a change never will be.
    """
    latest = {
        each[1].function_id: each for each in sorted(traces, key=lambda e: e[1].usage.last_used)
    }
    suspects = [
        (site, trace)
        for site, trace in latest.values()
        if trace.origin in ("function", "method")
        and not (has_ended and trace.usage.is_last_run_checked)
        and trace.usage.is_alive()
        and any(_numbers_changed(trace))
    ]
    return _alive(suspects)


def _alive(suspects: Sequence[_Traced]) -> list[_Traced]:
    """Return the traces whose graphs still exist after a garbage collection."""
    if any(e.usage.is_alive() and e.usage.seen_alive_in != cells.running() for _, e in suspects):
        # A function that is only waiting for garbage collection will never be called again.
        gc.collect()
    for _, trace in suspects:
        trace.usage.seen_alive_in = cells.running()
    return [each for each in suspects if each[1].usage.is_alive()]


def _finding(
    site: SiteRecord,
    ctx: FixContext,
    read: PlainRead,
    now: CurrentValue,
    op: tuple[str, str] | None,
) -> FindingRecord:
    if read.setting:
        message, fix = (
            settings.message(site, ctx, read, now),
            settings.fix(site, ctx, read, read.setting),
        )
        return StaleValue.finding(read.source, site, message, fix, [site.where.source], op)
    traced = site.through or site.where.function
    is_now = "another one" if repr(now.value) == repr(read.value) else reprlib.repr(now.value)
    message = (
        f"`{read.text}` was {reprlib.repr(read.value)} when `{traced}` was traced, and is now "
        f"{is_now}. The graph still uses the old value: changing a Python value causes no new "
        "trace."
    )
    places = None
    with contextlib.suppress(NoPatch):
        places = variables.find_uses(ctx.project, read.source, read.text, read.holder)
    related = [code.place(node) for code, node in places.stores] if places else []
    fix = _fix(site, ctx, read, now, places)
    return StaleValue.finding(read.source, site, message, fix, related, op)


def _fix(
    site: SiteRecord,
    ctx: FixContext,
    read: PlainRead,
    now: CurrentValue,
    places: variables.VariableUses | None,
) -> Fix:
    is_keras = ctx.traces[-1].origin == "keras"
    again = "compile the model again" if is_keras else f"define `{site.where.function}` again"
    if isinstance(read.value, CapturedObject):
        return Fix(
            [
                f"The graph keeps the very object that `{read.text}` was. Make it a tf.Variable "
                "once and change it with assign, or pass it as an argument."
            ]
        )
    if isinstance(now.value, CapturedObject):
        return Fix([f"The graph holds the old number until you {again}."])
    kind = common_kind([read.value, now.value])
    if kind is None:
        otherwise = (
            f"Pass `{read.text}` to `{site.where.function}` as an argument, so each value gets "
            "its trace."
        )
        return Fix([f"After each change of `{read.text}`, {again}." if is_keras else otherwise])
    if read.is_fixed:
        return Fix(
            [
                f"Put a tf.Variable into the field that `{read.text}` reads when its "
                f"{read.holder} is made, and change it with assign, in place of making another "
                f"{read.holder}."
            ]
        )

    def write() -> None:
        if places is None or not (places.stores or read.source.cell):
            raise NoPatch(f"graphlens cannot find all the lines that set `{read.text}`.")
        variables.keep_in_a_variable(ctx, places, DTYPE_OF[kind])

    advice = (
        f"Keep `{read.text}` in a tf.Variable, which the graph reads at each call, and change it "
        "with assign."
    )
    if read.source.cell is not None:
        advice += f" Then {again}, since the graph that it has holds the old number."
    why = f"The graph will use the current `{read.text}`, where it used the first."
    return ctx.fix(advice, write, why, is_safe=False)
