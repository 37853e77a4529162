"""Advice for a Python argument whose value changes. Two of its graphs show how it is used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphlens.findings.fixes.forecast import two_graphs
from graphlens.program.offers import StoredGraph
from graphlens.traces.arguments import Argument, KeyPath
from graphlens.traces.records import TraceRecord
from graphlens.wording import code


class Advice(NamedTuple):
    text: str
    # The dtype of the tensor to pass, and whether the code is sure to take it as it is.
    dtype: str = ""
    is_sure: bool = False


def advice_for_value(
    path: KeyPath,
    seen: Sequence[Argument],
    traces: Sequence[TraceRecord],
    graphs: Mapping[str, StoredGraph],
) -> Advice:
    comparison = two_graphs(path, traces, graphs)
    if comparison and comparison.is_empty:
        return Advice(
            f"The graph is the same whatever `{path}` is. Stop passing it, and use it outside the "
            "function."
        )
    has_same_ops = comparison is not None and not (comparison.added or comparison.removed)
    constants = comparison.changed_constant_dtypes if comparison and has_same_ops else set()
    if not all(each.is_number for each in seen) and constants != {"string"}:
        return Advice(
            f"`{path}` decides what is built, so each value needs its own graph. Keep to a few "
            "values, or work out a number from it outside the function and pass that as a tensor."
        )
    uses = next((trace.python_uses for trace in traces), {})
    if str(path) in uses:
        return Advice(
            f"`{path}` goes through Python in `{uses[str(path)]}`, which may not take a tensor. "
            "Work that out before the call and pass the result with tf.constant, or use "
            f"TensorFlow's op there and pass tf.constant({path})."
        )
    dtype = _own_dtype(seen)
    # In `1.0 + index` a Python int becomes a float constant, and an int32 tensor would fail.
    became = constants.pop() if len(constants) == 1 else ""
    is_widened = "float" in became or ("int" in became and dtype == "int32")
    is_sure = became == dtype or is_widened
    dtype = became if is_sure else dtype
    caution = (
        " It now shapes the graph or meets several dtypes, so use it through TensorFlow's ops: "
        "tf.range for range, tf.cast where it meets another dtype."
    )
    text = (
        f"Pass `{path}` as a tensor, since each Python value gets its own trace."
        f"{'' if is_sure else caution} Before the call:"
    )
    return Advice(text + code(f"{path} = tf.constant({path}, tf.{dtype})"), dtype, is_sure)


def _own_dtype(seen: Sequence[Argument]) -> str:
    if not all(each.is_number for each in seen):
        return "string"
    if {each.label for each in seen} <= {"True", "False"}:
        return "bool"
    return "int32" if all(isinstance(each.identity, int) for each in seen) else "float32"
