"""Finds functions that XLA compiled again and again at one call site."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from graphlens.formatting import duration, named
from graphlens.rules.rule import Findings, Rule, RuleContext
from graphlens.traces.events import Compile
from graphlens.traces.records import FindingRecord, Fix, SiteRecord

RECOMPILING_FROM = 5

_MOST_BUCKETS = 4
_MOST_AXES = 2


class Recompiling(Rule):
    """Reports a function that XLA compiled five times or more at one call site."""

    kind = "recompiling"
    title = "Recompiling"
    order = 60
    # Compiles can be counted only if recording starts before the first one.
    example_command = "run"

    valid = (
        """
        double = tf.function(lambda x: 2 * x, jit_compile=True)
        for size in (8, 16, 8, 16, 8, 16):
            double(tf.ones(size))
        """,
    )
    invalid = (
        """
        @tf.function(input_signature=[tf.TensorSpec([None])], jit_compile=True)
        def double(x):
            return 2 * x

        for size in range(1, 7):
            double(tf.ones(size))  # finding
        """,
    )

    def check_site(self, site: SiteRecord, context: RuleContext) -> Findings:
        """Report the function with the most compiles, and what differed between them."""
        return _findings(site)


def _findings(site: SiteRecord) -> Iterator[FindingRecord]:
    by_function = collections.defaultdict(list)
    for each in site.compiled if site.compiles else ():
        by_function[each.function].append(each)
    compiled = max(by_function.values(), key=_avoidable, default=[])
    if _avoidable(compiled) < RECOMPILING_FROM:
        return
    count, seconds = len(compiled), sum(each.seconds for each in compiled)
    at_least = ""
    if len(by_function) == 1:
        count, seconds = site.compiles or 0, site.compile_seconds or 0
    elif site.compiles != len(site.compiled):
        # A site keeps the details of its first and its latest compiles only.
        at_least = "at least "
    sizes, values = _sizes(compiled), _values(compiled)
    differed = [
        f"{axis} went through {len(seen)} sizes, from {seen[0]} to {seen[-1]}"
        for axis, seen in sizes
    ]
    differed += (f"`{name}` took other values, and XLA needs it as a constant" for name in values)
    advice = [_padding(axis, seen, compiled[-1].is_keras) for axis, seen in sizes]
    advice += (
        f"Keep `{name}` to a few values: work with the largest, and mask or slice the result "
        "outside the compiled function."
        for name in values
    )
    if not differed and site.traces >= count:
        differed, advice = (
            ["each new trace is compiled again"],
            ["Stop the retraces, and these stop too."],
        )
    elif not differed:
        differed = ["the shapes were the same, so a value that it needs as a constant has changed"]
        advice = ["Look for a size, a count or an axis that is read from a tensor or a variable."]
    message = (
        f"XLA compiled `{site.through or site.where.function}` {at_least}{count:,} times here, "
        f"which took {duration(seconds)}: {'; '.join(differed)}. It compiles "
        "for each new shape, however few the traces are."
    )
    yield Recompiling.finding(
        site.where.source, site, message, Fix([*advice, "Or leave jit_compile off."])
    )


def _avoidable(compiled: Sequence[Compile]) -> int:
    """Count the compiles, except one for the short last batch of each Keras run."""
    seen, runs, count = set(), set(), 0
    for each in compiled:
        example = tuple((name, shape[1:]) for name, shape in each.shapes)
        if example in seen and each.keras_run and each.keras_run not in runs:
            runs.add(each.keras_run)
        else:
            count += 1
        seen.add(example)
    return count


def _sizes(compiled: Sequence[Compile]) -> list[tuple[str, list[int]]]:
    """Return each axis that varied, with its sizes. Axes that varied together count once."""
    by_axis = collections.defaultdict(list)
    for name, shape in (each for one in compiled for each in one.shapes):
        for axis, size in enumerate(shape):
            by_axis[f"axis {axis} of `{name}`"].append(size)
    distinct = {tuple(seen): axis for axis, seen in reversed(by_axis.items()) if len(set(seen)) > 1}
    widest = sorted(distinct.items(), key=lambda each: -len(set(each[0])))
    return [(axis, sorted(set(seen))) for seen, axis in widest[:_MOST_AXES]]


def _values(compiled: Sequence[Compile]) -> list[str]:
    """Return the arguments whose values differ between two compiles for the same shapes."""
    first: dict[object, dict[str, int]] = {}
    found = [
        name
        for each in compiled
        for name, value in each.values
        if first.setdefault(each.shapes, dict(each.values)).get(name) != value
    ]
    return list(dict.fromkeys(found))[:_MOST_AXES]


def _padding(axis: str, sizes: Sequence[int], is_keras: bool) -> str:
    buckets = _buckets(sizes)
    how = (
        "In tf.data, padded_batch and bucket_by_sequence_length do that."
        if is_keras
        else "Use tf.pad before the call."
    )
    return (
        (
            f"Pad {axis} up to the next of {named(map(str, buckets))}, which takes {len(buckets)} "
            f"compiles in place of {len(sizes)}. {how} Mask the padding where it would change the "
            "result."
        )
        if len(buckets) < len(sizes)
        else f"Pad {axis} to {sizes[-1]}. {how}"
    )


def _buckets(sizes: Sequence[int]) -> list[int]:
    """Return the largest powers of two that cover the sizes. They at most double the work."""
    powers = sorted({1 << max(size - 1, 0).bit_length() for size in sizes})
    return powers[-(_MOST_BUCKETS - 1) :]
