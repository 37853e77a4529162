"""Compares the outputs of two TFLite models. Neither has a graph that TensorFlow could run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphlens.divergence.lite.running import entries_of
from graphlens.divergence.lite.side import input_orders, misfit, outputs_in_order
from graphlens.divergence.side import SideFailed

# How far apart sound models are, as a share of an output's typical size, by their weights' dtype.
_ALLOWED = {"": 1e-4, "float16": 1e-2, "int8": 0.1}


def compare_outputs(a: bytes, b: bytes, arrays: Mapping[str, Any]) -> tuple[bool, str]:
    """Return whether the outputs differ by more than rounding, and a sentence for each."""
    results, values = [], list(arrays.values())
    for name, data in zip("ab", (a, b), strict=True):
        entry = entries_of(data)[0]
        if not (orders := input_orders(entry, list(arrays), values)):
            raise misfit(entry, values)
        try:
            results.append(entry.results(orders[0], values))
        except SideFailed as failure:
            return True, f"Values were not compared, because {name} raised an error: {failure}"
    outputs = [each.values for each in results[0].values()]
    paired = outputs_in_order(results[1], list(results[0]), outputs)
    differs, lines = False, []
    for (key, one), other in zip(results[0].items(), paired, strict=True):
        if other is None:
            is_far, text = True, "b has no output of this shape"
        elif one.values.dtype.kind != "f" or not np.isfinite([one.values, other.values]).all():
            is_far = not np.array_equal(one.values, other.values, one.values.dtype.kind == "f")
            text = "differs" if is_far else "the same"
        else:
            held = one.precision, other.precision
            size, error = (
                float(np.sqrt(np.square(each, dtype=float).mean()))
                for each in (one.values, one.values - other.values)
            )
            is_far = error > size * max(_ALLOWED[each.weights] for each in held)
            verdict = "more than rounding explains" if is_far else "which is rounding"
            text = (
                f"the error is {100 * error / (size or 1):.2g}%, {verdict}" if error else "the same"
            )
        differs |= is_far
        lines.append(f"Output '{key}': {text}.")
    if differs:
        lines.append("To find the op, compare each file with the model that it was converted from.")
    return differs, "\n".join(lines)
