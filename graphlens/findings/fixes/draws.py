"""Rewrites a draw from NumPy or `random` as the op that draws alike."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from graphlens.findings.fixes.tensor_flow import Flow
from graphlens.findings.fixes.workbench import TENSOR, Workbench
from graphlens.source.code import Code, number
from graphlens.source.draft import operand
from graphlens.source.patch import NoPatch


class _Draw(NamedTuple):
    op: str
    # Its parameters in order. `*` takes all the arguments as sizes.
    parameters: tuple[str, ...]
    is_whole: bool = False


_SIZE = ("size",)
_DRAWS = {
    "numpy.uniform": _Draw("uniform", ("low", "high", "size")),
    "numpy.normal": _Draw("normal", ("loc", "scale", "size")),
    "numpy.rand": _Draw("uniform", ("*",)),
    "numpy.randn": _Draw("normal", ("*",)),
    "numpy.random": _Draw("uniform", _SIZE),
    "numpy.random_sample": _Draw("uniform", _SIZE),
    "numpy.standard_normal": _Draw("normal", _SIZE),
    "numpy.randint": _Draw("uniform", ("low", "high", "size"), True),
    "numpy.integers": _Draw("uniform", ("low", "high", "size"), True),
    "random.random": _Draw("uniform", ()),
    "random.uniform": _Draw("uniform", ("a", "b")),
    "random.gauss": _Draw("normal", ("mu", "sigma")),
    "random.normalvariate": _Draw("normal", ("mu", "sigma")),
    "random.randrange": _Draw("uniform", ("start", "stop"), True),
    "random.randint": _Draw("uniform", ("a", "b"), True),
}


def in_the_graph(bench: Workbench, code: Code, calls: Sequence[tuple[ast.Call, str]]) -> None:
    """Each call comes with the real name of what it calls."""
    for call, name in calls:
        if name not in _DRAWS:
            raise NoPatch
        draw, whole = _DRAWS[name], call
        up = code.parent(code.parent(call))
        if (
            getattr(code.parent(call), "attr", "") == "astype"
            and isinstance(up, ast.Call)
            and not draw.is_whole
        ):
            whole = up
        bench.made_tensors[call] = TENSOR
        flow = Flow(bench, "int32" if draw.is_whole else "float32").follow(code, [whole])
        dtype = "int32" if draw.is_whole else flow.dtype()
        flow.cast(dtype)
        tf = bench.draft.tf(code, call)
        given = [
            *_arguments(code, call, draw, name),
            *[f"dtype={tf}.{dtype}"] * (dtype != "float32"),
        ]
        bench.draft.replace(code, whole, f"{tf}.random.{draw.op}({', '.join(given)})")


def _arguments(code: Code, call: ast.Call, draw: _Draw, name: str) -> list[str]:
    if draw.parameters == ("*",):
        return [f"[{', '.join(map(code.text, call.args))}]"]
    given = dict(zip(draw.parameters, call.args, strict=False)) | {
        str(k.arg): k.value for k in call.keywords
    }
    if len(given) != len(call.args) + len(call.keywords) or not set(given) <= set(draw.parameters):
        raise NoPatch
    size = given.pop("size", None)
    is_shape = isinstance(size, ast.Tuple | ast.List) or "shape" in getattr(size, "attr", "")
    if size and not is_shape and number(size) is None:
        raise NoPatch
    shape = "[]" if size is None else code.text(size) if is_shape else f"[{code.text(size)}]"
    first, second = ([given.get(each) for each in draw.parameters[:2]] + [None, None])[:2]
    if draw.is_whole and first and not second:
        return [shape, "0", code.text(first)]
    low = code.text(first) if first else "0.0"
    high = second and code.text(second)
    if second and name == "random.randint":
        # It takes in its upper limit.
        high = (
            f"{operand(code, second)} + 1" if (limit := number(second)) is None else str(limit + 1)
        )
    return [shape, *([low, high] if high else [low] if first else [])]
