"""Finds `predict`, `fit` and `evaluate` where they are called many times on a batch or two."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from graphlens.autofix.context import FixContext
from graphlens.formatting import counted, duration
from graphlens.rules.predict_in_loop import independence, patching
from graphlens.rules.predict_in_loop.call_stats import CallStats
from graphlens.rules.rule import SLOW, Findings, Rule, RuleContext
from graphlens.source.patch import NoPatch
from graphlens.traces.records import FindingRecord, Fix, SiteRecord

if TYPE_CHECKING:
    from graphlens.capture.active_traces import EventCollector

_MODEL = "model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])\n"


class PredictInLoop(Rule):
    """Reports a line at which Keras spends most of its time setting up for very little data."""

    kind = "predict_in_loop"
    title = "Keras sets up again for each small call"
    severity = SLOW + 2
    patch_goal = "faster"
    valid = (_MODEL + "for _ in range(3):\n    model.predict(np.ones((1, 2)), verbose=0)",)
    invalid = (
        _MODEL + "for _ in range(20):\n    model.predict(np.ones((1, 2)), verbose=0)  # finding",
    )

    def install_hooks(self, events: EventCollector) -> Callable[[], None]:
        """Count and time the three methods of both versions of Keras."""
        from graphlens.rules.predict_in_loop.calls import KerasCalls

        return KerasCalls(events).install()

    def check_live_state(self, context: RuleContext) -> Findings:
        """Report each slow line, with its counts as they are now."""
        for site in context.sites:
            for stats in [each for each in site.events if isinstance(each, CallStats)][-1:]:
                source = site.where.source
                message, fix = _message(stats, site, context), _fix(stats, site)
                yield self.finding(source, site, message, fix, [stats.caller])

    def identity(self, finding: FindingRecord) -> Hashable:
        """Tell a `fit` from a `predict` on the same line."""
        return finding.site


def _message(stats: CallStats, site: SiteRecord, context: RuleContext) -> str:
    rows = sorted(each for each in stats.rows if each is not None)
    data = "one batch" if stats.most_batches < 2 else "a batch or two"
    if rows and None not in stats.rows and not stats.large_calls:
        data = f"{rows[0]} to " * (len(rows) > 1) + counted(rows[-1], "row")
    # A notebook has no end, and mostly waits for its user.
    is_whole = context.seconds is not None and context.seconds >= stats.seconds
    whole = (is_whole and context.seconds) or stats.ended - stats.started
    seconds, times = stats.seconds, context.times
    # A profile is shown beside the finding, and leaves out the time that graphlens added.
    for line in times.lines if times and times.seconds >= seconds else ():
        if times and line.source == site.where.source:
            seconds, whole, is_whole = min(seconds, line.seconds), times.seconds, True
    traces = sum(each.traces for each in context.helpers if each.where.source == site.where.source)
    return (
        f"`{stats.verb}` was called {stats.small_calls:,} times on {data}, and took "
        f"{duration(seconds)}, {seconds / whole:.0%} of the "
        f"{'run' if is_whole else 'time from its first call to its last'}. It is made for whole "
        "data sets, and sets up an input pipeline and callbacks at each call. That was "
        f"{stats.set_up / stats.warm_seconds:.0%} of a call's time"
        + f", and Keras's helpers made {counted(traces, 'trace')} at this line" * bool(traces)
        + "."
    )


def _fix(stats: CallStats, site: SiteRecord) -> Fix:
    ctx, source = FixContext((), {}), site.where.source
    advice = (
        f"Call `{patching.ON_BATCH[stats.verb]}`, which runs the compiled model on one batch "
        "with no set-up."
    )
    why = "It runs the same compiled step on the same rows, and shows no progress bar."
    fix = ctx.fix(advice, lambda: patching.write(ctx, source, stats), why)
    with contextlib.suppress(NoPatch):
        code, calls = patching.calls_at(ctx, source, stats)
        if stats.verb == "predict" and independence.holds(ctx, code, calls, stats.caller):
            batched = (
                "These calls do not depend on each other, so one batched call is better still: "
                "stack their inputs, and call `predict` once on all of them."
            )
            return fix._replace(advice=[*fix.advice, batched])
    return fix
