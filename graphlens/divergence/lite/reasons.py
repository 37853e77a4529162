"""Says why a part of a TFLite model gives other values, from the constants that it stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphlens.compare.converted import StoredKernel
from graphlens.compare.scalings import SCALING
from graphlens.divergence.lite.flat_graph import role_of
from graphlens.divergence.lite.subgraphs import LiteOp, Values
from graphlens.divergence.side import Reason
from graphlens.formatting import named
from graphlens.importers.lite.tensors import stored_values
from graphlens.ir.op_categories import tensorflow_op_type

_LARGEST_HALF, _SMALLEST_HALF = 65504.0, 2.0**-24
_CONVERT_AGAIN = "Convert the model again as it is now, and check that this is its file."
_IN_RANGE = (
    "Scale the model so that the constant lies between 1e-4 and 6e4 (-1e4 is enough for a mask), "
    "or convert without tf.float16 in supported_types."
)


def reason(
    values: Values,
    ops: Sequence[LiteOp],
    types: Sequence[str],
    constants: Sequence[Any],
    expected: Any,
    found: Any,
) -> Reason | None:
    """Return what the file shows of why `ops` gave `found`.

    `types` and `constants` are those of the reference's ops, which gave `expected`.
    """
    graph = values.graph
    stored = [
        (graph.dtype(tensor), each)
        for op in ops
        for tensor in op.constants
        if (each := stored_values(graph.model, graph.tensors[tensor])) is not None
        if each.dtype.kind == "f" and each.size
    ]
    ours = [each for each in constants if each.dtype.kind == "f" and each.size]
    halves = [each for dtype, each in stored if dtype == "float16"]
    if cut := next(_outside_half(halves, ours), None):
        return cut
    linear = [op for op in ops if op.role == "linear"]
    if len(linear) == 1:
        return _of_layer(
            values, linear[0], stored, ours, types, expected - found.reshape(expected.shape)
        )
    if len(stored) != 1 or len(ours) != 1 or any(op.role == "linear" for op in ops):
        return None
    (dtype, theirs), own = stored[0], ours[0]
    # The converter may divide by multiplying, and subtract by adding.
    with np.errstate(all="ignore"):
        forms = [own, -own, 1 / own]
    if own.size != theirs.size or any(map(StoredKernel(theirs, dtype).holds, forms)):
        return None
    if own.size > 1:
        return Reason("The TFLite file holds other weights here.", _CONVERT_AGAIN)
    return Reason(
        f"The TFLite file holds another constant here: {theirs.item():.6g}, where the model has "
        f"{own.item():.6g}.",
        _CONVERT_AGAIN,
    )


def other_ops(ours: Sequence[str], theirs: Sequence[str], is_quantised: bool) -> Reason | None:
    """Return the reason for a layer's input that the two sides computed with these ops."""
    # The converter rewrites longer formulas, and rounding may be all that is wrong with those.
    if is_quantised and min(len(ours), len(theirs)) and max(len(ours), len(theirs)) > 1:
        return None
    if [*map(tensorflow_op_type, theirs)] != [*ours]:
        one, other = (named(each) or "no op" for each in (theirs, ours))
        why = f"Before the next layer the TFLite file runs {one}, where the model runs {other}."
        return Reason(why, _CONVERT_AGAIN)
    why = "The TFLite loop passes another value to its next step."
    return None if is_quantised or ours else Reason(why, _CONVERT_AGAIN)


def _outside_half(halves: Sequence[Any], ours: Sequence[Any]) -> Iterator[Reason]:
    sizes = [np.abs(each[np.isfinite(each)]) for each in ours]
    largest = max((float(each.max(initial=0)) for each in sizes), default=0)
    if any(np.abs(each).max() >= _LARGEST_HALF for each in halves):
        own = f"of size {largest:.3g} " if largest > _LARGEST_HALF else ""
        yield Reason(
            f"A constant {own}does not fit in float16, so the converter clamped it to 65504.",
            _IN_RANGE,
        )
    for each in sizes if halves else ():
        # Below about 6e-5 float16 loses digits, and at last all of them.
        if 0 < (size := float(each.max(initial=0))) < 100 * _SMALLEST_HALF:
            stored = float(np.float16(size))
            if any(np.abs(half).max() in (stored, _SMALLEST_HALF) for half in halves):
                yield Reason(
                    f"The constant {size:.3g} is too small for float16, which stores {stored:.3g}.",
                    _IN_RANGE,
                )


def _of_layer(
    values: Values,
    op: LiteOp,
    stored: Sequence[tuple[str, Any]],
    ours: Sequence[Any],
    types: Sequence[str],
    error: Any,
) -> Reason | None:
    dtype, theirs = max(stored, key=lambda each: (each[1].ndim, each[1].size), default=("", None))
    kernels = [each for each in ours if each.ndim > 1]
    is_scaled = any(each in SCALING for each in types)
    if theirs is None or theirs.ndim < 2 or not kernels:
        return None
    if not any(StoredKernel(theirs, dtype).holds(each, is_scaled) for each in kernels):
        return Reason("The TFLite file holds other weights for this layer.", _CONVERT_AGAIN)
    fused = values.graph.model.options_of(op.stored).get("fusedActivationFunction", 0)
    is_float = not values.graph.precision(op.outputs[0]).step
    if is_float and fused and not any(role_of(each, 1) == "clamp" for each in types):
        return Reason("The TFLite file has another activation after this layer.", _CONVERT_AGAIN)
    # Where no activation cuts them off, another bias moves all values of a channel alike.
    rows = error.reshape(-1, error.shape[-1] if error.ndim else 1)
    is_shifted = len(rows) > 3 and rows.std(0).max() < np.abs(rows).max() / 20
    biases = [each for _, each in stored if each.ndim == 1], [e for e in ours if e.ndim == 1]
    if not is_scaled and len(biases[0]) == len(biases[1]) == 1:
        is_shifted = not StoredKernel(biases[0][0], "int8").holds(biases[1][0])
    if is_shifted or (is_scaled and dtype.startswith("float")):
        return Reason(
            "The kernel is the same, but the TFLite file holds another bias, factor or other "
            "statistics for this layer.",
            _CONVERT_AGAIN,
        )
    if dtype.startswith("float"):
        return None
    if (given := values.real(op.inputs[0])) is not None and is_float:
        largest, usual = np.abs(given).max(), np.median(np.abs(given[given != 0]))
        if largest > 30 * usual:
            return Reason(
                "With int8 weights this op rounds its input to int8 too, on one scale for unlike "
                f"parts: the largest is {largest:.3g}, and half are below {usual:.3g}.",
                "Bring the features to one size before this layer, or convert to float16.",
            )
    kernel = max(kernels, key=np.size)
    if (share := float((theirs == 0).mean() - (kernel == 0).mean())) > 0.1:
        return Reason(
            "The int8 kernel has one scale for weights of unlike size, so "
            f"{share:.0%} of them are rounded to zero.",
            "Limit the largest weights with a constraint or weight decay, normalise the layer's "
            "input, or leave this layer in float.",
        )
    return None
