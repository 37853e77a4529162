"""`stale_value`: a Python value has changed since the trace, which holds the old one."""

from __future__ import annotations

import gc
import reprlib
from collections.abc import Iterator, Sequence

from graphlens.traces.baked_values import BakedValues, PlainRead
from graphlens.traces.records import FindingRecord, SiteRecord, finding_at
from graphlens.wording import code


def check(baked: Sequence[tuple[SiteRecord, BakedValues]]) -> Iterator[FindingRecord]:
    suspects = [(site, values) for site, values in baked if any(values.changed())]
    if not all(values.is_known_to_live for _, values in suspects):
        # A function that is only waiting for the collector will never be called again.
        gc.collect()
    for site, values in suspects:
        values.is_known_to_live = True
        for old, now in values.changed():
            message = (
                f"`{old.text}` was {reprlib.repr(old.value)} when `{site.where.function}` was "
                f"traced, and is now {reprlib.repr(now.value)}. The graph still uses the old "
                "value: changing a Python value causes no new trace."
            )
            source = values.locate(old.file, old.line)
            yield finding_at("stale_value", source, site, message, _fix(site, old, now))


def _fix(site: SiteRecord, old: PlainRead, now: PlainRead) -> str:
    if isinstance(old.value, str) or isinstance(now.value, str):
        function = site.where.function
        return f"Pass `{old.text}` to `{function}` as an argument, so each value gets its trace."
    first = float(old.value) if isinstance(now.value, float) else old.value
    dtype = " Give it the dtype of the tensors that it meets." if type(first) is int else ""
    return (
        "Keep it in a variable, which the graph reads at each "
        f"call, and change it with assign.{dtype}"
        + code(
            f"{old.text} = tf.Variable({first!r}, trainable=False)",
            f"{old.text}.assign({now.value!r})",
        )
    )
