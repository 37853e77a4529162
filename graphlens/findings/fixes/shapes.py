"""Advice for tensors whose shapes change from call to call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlens.findings.fixes import forecast
from graphlens.program.offers import StoredGraph
from graphlens.traces.arguments import Argument, Arguments, KeyPath, leaves
from graphlens.traces.records import TraceRecord
from graphlens.wording import code, named

_LONGEST_SIGNATURE = 600


def advice_for_shapes(
    calls: Sequence[Arguments],
    others: Sequence[Arguments],
    traces: Sequence[TraceRecord],
    graphs: Mapping[str, StoredGraph],
) -> tuple[str, int | None]:
    """The advice, if any, and the traces that `calls` would then need. `others` must still work."""
    facts = next(trace for trace in reversed(traces))
    seen: dict[KeyPath, set[Argument]] = {}
    for path, leaf in (each for call in (*calls, *others) for each in leaves(call)):
        if leaf.tensor:
            seen.setdefault(path, set()).add(leaf)
    varying = [
        p for p, kinds in seen.items() if len({k.tensor and k.tensor.shape for k in kinds}) > 1
    ]
    is_a_cause = any(trace.cause == "shape" for trace in traces)
    needed = forecast.traces_needed(calls, facts.reduces_retracing)
    if not varying or (needed == 1 and not is_a_cause):
        return "", needed
    if any(leaf.label == "Variable" for path in varying for leaf in seen[path]):
        return f"A variable of each shape needs its own trace ({named(map(str, varying))}).", None
    comparison = forecast.two_graphs(varying[0], traces, graphs) if is_a_cause else None
    if comparison and (comparison.added or comparison.removed):
        return (
            f"The function builds other ops for each shape of {named(map(str, varying))}, so it "
            "cannot take an open size as it is. Pad to a few fixed sizes; or first replace any "
            "Python loop, tf.unstack or `if` on a size with tf.range and tf.shape, then add an "
            "input_signature."
        ), None
    caution = f"Inside, read a size that varies with tf.shape({varying[0]}), not .shape."
    common = forecast.covering([*calls, *others])
    specs = [_spec(argument) for _, argument in common or ()]
    written = ", ".join(filter(None, specs))
    if common and all(specs) and facts.is_positional and len(written) < _LONGEST_SIGNATURE:
        decorator = code(f"@tf.function(input_signature=[{written}])")
        return f"Declare the sizes that vary as None. {caution}{decorator}", 1
    relaxed = forecast.traces_needed(calls, reduce_retracing=True)
    if facts.reduces_retracing or relaxed == needed > 1:
        return f"Pad or reshape {named(map(str, varying))} to one shape before the call.", None
    return (
        f"Let TensorFlow relax the shapes of {named(map(str, varying))}; one input_signature "
        "would not take "
        f"every call. {caution}" + code("@tf.function(reduce_retracing=True)")
    ), None if set(others) - set(calls) else relaxed


def _spec(argument: Argument) -> str | None:
    """The argument in an `input_signature`, which takes only tensors and nests of them."""
    if argument.is_plain_tensor and argument.tensor:
        dtype, shape = argument.tensor
        return f"tf.TensorSpec({None if shape is None else list(shape)}, tf.{dtype})"
    parts = [_spec(part) for _, part in argument.parts]
    if argument.kind not in ("list", "tuple", "dict") or not parts or not all(parts):
        return None
    if argument.kind == "dict":
        keys = [step.name for step, _ in argument.parts]
        return f"{{{', '.join(f'{k}: {p}' for k, p in zip(keys, parts, strict=True))}}}"
    inside = ", ".join(filter(None, parts))
    return f"[{inside}]" if argument.kind == "list" else f"({inside}{',' * (len(parts) == 1)})"
