"""Rewrites a random call of NumPy or `random` as the op with the same distribution."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from graphlens.autofix.context import FLOAT, INT, NUMBERS, FixContext
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.autofix.edits import operand
from graphlens.source.parsed_module import ParsedModule, every, number, quoted
from graphlens.source.patch import NoPatch

# The op, and the function's parameters in order. `*` takes all the arguments as sizes.
_RANDOM_CALLS = {
    "numpy.uniform": ("uniform", "low high size"),
    "numpy.normal": ("normal", "loc scale size"),
    "numpy.rand": ("uniform", "*"),
    "numpy.randn": ("normal", "*"),
    "numpy.random": ("uniform", "size"),
    "numpy.random_sample": ("uniform", "size"),
    "numpy.standard_normal": ("normal", "size"),
    "numpy.randint": ("integers", "low high size"),
    "numpy.integers": ("integers", "low high size"),
    "random.random": ("uniform", ""),
    "random.uniform": ("uniform", "a b"),
    "random.gauss": ("normal", "mu sigma"),
    "random.normalvariate": ("normal", "mu sigma"),
    "random.randrange": ("integers", "start stop"),
    "random.randint": ("integers", "a b"),
}


def rewrite_as_tf_random(
    ctx: FixContext, calls: Sequence[tuple[ParsedModule, ast.Call, str]]
) -> None:
    """Replace random calls with `tf.random`. Each comes with the full name of its function."""
    flow = TensorPromotion(ctx, is_exact=False)
    for _, call, name in calls:
        if name not in _RANDOM_CALLS:
            raise NoPatch(f"graphlens knows no op in tf.random that matches {quoted(call.func)}.")
        ctx.kinds[call] = INT if _RANDOM_CALLS[name][0] == "integers" else FLOAT
    for code, call, name in calls:
        op, tf = _RANDOM_CALLS[name][0], ctx.draft.tf(code, call)
        given, dtype = _arguments(ctx, code, call, name), "float32"
        if op == "integers":
            op, dtype = "uniform", "int32"
            given.append(f"dtype={tf}.int32")
        whole, text = call, f"{tf}.random.{op}({', '.join(given)})"
        up = code.parent(code.parent(call))
        if getattr(code.parent(call), "attr", "") == "astype" and isinstance(up, ast.Call):
            whole, wanted = up, _astype(ctx, code, up)
            text, dtype = text if wanted == dtype else f"{tf}.cast({text}, {tf}.{wanted})", wanted
        ctx.draft.replace(code, whole, text)
        flow.follow(code, [whole], INT if "int" in dtype else FLOAT, dtype)
    flow.write()


def _astype(ctx: FixContext, code: ParsedModule, call: ast.Call) -> str:
    given = call.args[0] if call.args else None
    builtin = {"builtins.int": "int64", "builtins.float": "float64"}
    dtype = ctx.dtype_named(code, given) or builtin.get(ctx.project.dotted(code, given or call))
    if dtype not in ("int32", "int64", "float32", "float64"):
        raise NoPatch(f"graphlens cannot follow the dtype of {quoted(call)}.")
    return dtype


def _arguments(ctx: FixContext, code: ParsedModule, call: ast.Call, name: str) -> list[str]:
    op, parameters = _RANDOM_CALLS[name][0], _RANDOM_CALLS[name][1].split()
    if parameters == ["*"]:
        return [f"[{', '.join(map(code.text, call.args))}]"]
    given = dict(zip(parameters, call.args, strict=False)) | {
        str(k.arg): k.value for k in call.keywords
    }
    if len(given) != len(call.args) + len(call.keywords) or not set(given) <= set(parameters):
        raise NoPatch(f"tf.random has no match for all the arguments of {quoted(call)}.")
    size, tf = given.pop("size", None), ctx.draft.tf(code, call)
    # Without a size, NumPy makes a number for each element of its parameters.
    arrays = [e for e in given.values() if "numpy" in name and ctx.kind(code, e) not in NUMBERS]
    if arrays and op == "integers":
        raise NoPatch(f"tf.random takes only single numbers as the bounds in {quoted(call)}.")
    if size is None and any(any(every(each, ast.Call)) for each in arrays):
        raise NoPatch(f"{quoted(call)} takes its shape from a call. Give it a `size`.")
    shapes = [f"{tf}.shape({code.text(each)})" for each in arrays] or ["[]"]
    shape = f"{tf}.broadcast_dynamic_shape({', '.join(shapes)})" if shapes[1:] else shapes[0]
    if size:
        shape = f"[{code.text(size)}]" if ctx.kind(code, size) == INT else code.text(size)
    first, second = ([given.get(each) for each in parameters[:2]] + [None, None])[:2]
    if op == "integers" and first and not second:
        return [shape, "0", code.text(first)]
    low = code.text(first) if first else "0.0"
    high = second and code.text(second)
    if second and name == "random.randint":
        # It includes its upper limit.
        high = (
            f"{operand(code, second)} + 1" if (limit := number(second)) is None else str(limit + 1)
        )
    return [shape, *([low, high] if high else [low] if first else [])]
