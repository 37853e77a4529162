"""Advice for a Python argument whose value changes. Two of its graphs show how it is used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlens.analysis.arguments import Argument
from graphlens.analysis.findings.proof import two_graphs
from graphlens.analysis.sites import Trace
from graphlens.analysis.stored import StoredGraph
from graphlens.analysis.wording import code


def advice_for_value(
    path: str, seen: Sequence[Argument], traces: Sequence[Trace], graphs: Mapping[str, StoredGraph]
) -> tuple[str, str | None]:
    """The advice, and the dtype of the tensor to pass if one is sure to do."""
    are_numbers = all(each.is_number for each in seen)
    comparison = two_graphs(path, traces, graphs)
    dtypes = comparison.changed_constant_dtypes if comparison else set()
    if comparison and comparison.is_empty:
        return (
            f"The graph is the same whatever `{path}` is. Stop passing it, and use it outside the "
            "function."
        ), None
    is_only_a_constant = comparison is not None and comparison.is_only_constants
    if not are_numbers and not (is_only_a_constant and dtypes == {"string"}):
        return (
            f"`{path}` decides what is built, so each value needs its own graph. Keep to a few "
            "values, or work out a number from it outside the function and pass that as a tensor."
        ), None
    uses = next((trace._facts.python_uses for trace in traces if trace._facts), {})
    if path in uses:
        return (
            f"`{path}` goes through Python in `{uses[path]}`, which may not take a tensor. Work "
            "that out before the call and pass the result with tf.constant, or use TensorFlow's "
            f"op there and pass tf.constant({path})."
        ), None
    is_whole = all(isinstance(each.identity, int) for each in seen)
    dtype = "bool" if {each.label for each in seen} <= {"True", "False"} else ""
    dtype = dtype or ("int32" if is_whole else "float32")
    # In `1.0 + index` a Python int becomes a float constant, and an int32 tensor would fail.
    # A float that ends as an int, or a number as text, went through Python on the way.
    is_sure = is_only_a_constant and len(dtypes) == 1
    is_sure = is_sure and (
        not are_numbers
        or any(d == dtype or "float" in d or (is_whole and "int" in d) for d in dtypes)
    )
    if is_sure:
        (dtype,) = dtypes
    caution = (
        " It now shapes the graph or meets several dtypes, so use it through TensorFlow's ops: "
        "tf.range for range, tf.cast where it meets another dtype."
    )
    text = f"Pass `{path}` as a tensor, since each Python value gets its own trace."
    line = f"{path} = tf.constant({path}, tf.{dtype})"
    return (
        f"{text}{'' if is_sure else caution} Before the call:{code(line)}",
        dtype if is_sure else None,
    )
