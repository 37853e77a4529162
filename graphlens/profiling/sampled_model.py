"""Builds an iterator's model from the profiler's events, where TensorFlow gives none.

That is so in TensorFlow 2.16, and where autotuning is off.
"""

from __future__ import annotations

import collections
import re
from types import SimpleNamespace
from typing import Any

# An event is named after all stages from the last to its own: `Iterator::Root::Zip[1]::Map`.
_ROOT = "Iterator::Root"
_LAST_STEP = re.compile(r"(.*?)(?:\[(\d+)\])?::(\w+)")
_WITH_THREADS = re.compile("Prefetch|Parallel.*|MapAndBatch")
_WITH_INNER = re.compile(r".*(FlatMap|Interleave)(V\d)?")
_PICOSECONDS_IN_A_NANOSECOND = 1000


def model_of(space: Any) -> tuple[Any, float] | None:
    """Return what `get_model_proto` would for the time of an XSpace, and the seconds of waiting.

    Return None unless it has the events of exactly one pipeline.
    """
    spent: dict[str, list[float]] = collections.defaultdict(list)
    for plane in space.planes:
        names = {k: e.name for k, e in plane.event_metadata.items() if e.name.startswith(_ROOT)}
        for event in (e for line in plane.lines for e in line.events if e.metadata_id in names):
            chain = names[event.metadata_id].partition("#")[0]
            spent[chain].append(event.duration_ps / _PICOSECONDS_IN_A_NANOSECOND)
    nodes: dict[str, Any] = {}
    places: dict[str, int] = {}

    def add(chain: str, name: str) -> None:
        own, threads = spent.get(chain, ()), SimpleNamespace(name="parallelism", value=1)
        nodes[chain] = SimpleNamespace(id=chain, name=name, inputs=[], bytes_produced=0)
        nodes[chain].processing_time, nodes[chain].num_elements = sum(own), len(own)
        nodes[chain].parameters = [threads] if _WITH_THREADS.fullmatch(name) else []
        if _WITH_INNER.fullmatch(name):
            # Its first input must be the one that is no inner dataset, even with no event.
            add(f"{chain}::", "Root")
            nodes[chain].inputs.append(f"{chain}::")

    def link(chain: str) -> None:
        if chain not in nodes and (step := _LAST_STEP.fullmatch(chain)):
            consumer, place, name = step.groups()
            link(consumer)
            add(chain, name)
            places[chain], node = int(place or -1), nodes[consumer]
            others = [each for each in node.inputs if place or each in places]
            node.inputs = sorted([*others, chain], key=lambda each: places.get(each, -1))
            # A stage's event includes the time of its inputs.
            node.processing_time = max(node.processing_time - sum(spent.get(chain, ())), 0)

    add(_ROOT, "Root")
    for chain in list(spent):
        link(chain)
    if len(nodes[_ROOT].inputs) != 1 or _ROOT not in spent:
        return None
    return SimpleNamespace(nodes=nodes, output=_ROOT, gap_times=()), sum(spent[_ROOT]) / 1e9
