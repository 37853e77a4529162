"""Tells whether code that reads a NumPy array can take a graph's tensor in its place."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from graphlens.autofix.context import FixContext, is_tensor
from graphlens.formatting import named
from graphlens.source.parsed_module import ParsedModule, quoted
from graphlens.source.patch import NoPatch


def dtype_to_pass(ctx: FixContext, code: ParsedModule, reads: Sequence[ast.expr]) -> str | None:
    """Return the dtype in which to pass a captured value, or None to pass it as it is."""
    seen = [each for read in reads[:1] for each in ctx.types(code, read) if each.tensor]
    is_array = any(each.label == "ndarray" for each in seen)
    dtypes: set[str] = set()
    for read in reads if seen else ():
        up = code.parent(read)
        callee = ctx.called(code, up)
        if getattr(up, "attr", "") in ("shape", "dtype"):
            continue
        is_python = getattr(up, "attr", "") == "numpy" or callee.startswith(("numpy.", "math."))
        if is_python or (is_array and not is_converted(ctx, code, read)):
            raise NoPatch(f"{quoted(up)} needs its values.")
        dtypes |= ctx.array_dtypes(code, read) if is_array else set()
    if is_array and len(dtypes) != 1:
        raise NoPatch(
            f"The array {quoted(reads[0])} is not converted to one dtype in all its uses."
        )
    # An op takes an array in whatever dtype it needs, and a tensor only in its own.
    return next(
        (each for each in dtypes if any(e.tensor and e.tensor.dtype != each for e in seen)), None
    )


def is_converted(ctx: FixContext, code: ParsedModule, node: ast.AST) -> bool:
    """True if TensorFlow makes a tensor of the array here anyway.

    An array gets the dtype of a tensor beside it, and a tensor does not. That is noted as a risk.
    """
    up = code.parent(node)
    up = code.parent(up) if isinstance(up, ast.keyword) else up
    callee = ctx.called(code, up)
    parts = [*ast.iter_child_nodes(up)] if isinstance(up, ast.BinOp | ast.Call) else []
    meets_a_tensor = any(is_tensor(ctx.kind(code, each)) for each in parts if each is not node)
    if meets_a_tensor and not callee.endswith((".gather", ".embedding_lookup")):
        ctx.note_recorded_dtype(up, named(sorted(ctx.array_dtypes(code, node))) or "one dtype")
    if isinstance(up, ast.BinOp):
        return meets_a_tensor
    if callee == "tensorflow.constant" and isinstance(up, ast.Call):
        ctx.draft.replace(code, up.func, f"{ctx.draft.tf(code, up)}.convert_to_tensor")
    return callee.startswith(("tensorflow.", "keras.ops."))
