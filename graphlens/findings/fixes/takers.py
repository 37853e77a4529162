"""TensorFlow's functions that are known to take a tensor wherever they take a number.

Many do not: `tf.split` makes an attribute of its count, and `tf.image.random_brightness` tests its
limit in Python. So nothing is assumed of a function that is not listed.
"""

from __future__ import annotations

import ast
import re
from typing import Literal

from graphlens.findings.fixes.workbench import TENSOR, Workbench, is_tensor
from graphlens.source.code import Code

Role = Literal["any", "size", "operand"]

_LIBRARIES = ("tensorflow.", "keras.ops.", "keras.backend.")
_ANY = {"cast", "print", "scalar", "histogram", "as_string", "format", "debugging"}
_OPERANDS = re.compile(
    "abs|add|adjust_(brightness|contrast)|assign(_add|_sub)?|ceil|clip(_by_(global_norm|norm|value))?"
    "|convert_to_tensor|cos|divide|dropout|(not_)?equal|exp|floor(div|mod)?|(greater|less)(_equal)?"
    "|identity|linspace|log(1p)?|maximum|minimum|mod|multiply|pow(er)?|reciprocal|round|r?sqrt"
    "|scalar_mul|sigmoid|sin|square|stack|subtract|tanh|where"
)
# The positions and names of the parameters that are sizes or indexes, and then of the operands.
_PARAMETERS: dict[str, tuple[tuple[int | str, ...], tuple[int | str, ...]]] = {
    **dict.fromkeys(("zeros", "ones"), ((0, "shape"), ())),
    **dict.fromkeys(("reshape", "broadcast_to"), ((1, "shape"), ())),
    "fill": ((0, "dims"), (1, "value")),
    "range": ((), (0, 1, 2, "start", "limit", "delta")),
    "eye": ((0, 1, "num_rows", "num_columns"), ()),
    "tile": ((1, "multiples"), ()),
    "repeat": ((1, "repeats"), ()),
    "roll": ((1, "shift"), ()),
    "pad": ((1, "paddings"), ()),
    "slice": ((1, 2, "begin", "size"), ()),
    "gather": ((1, "indices"), ()),
    "one_hot": ((0, 1, "indices", "depth"), ()),
    "top_k": ((1, "k"), ()),
    "resize": ((1, "size"), ()),
    "sequence_mask": ((0, 1, "lengths", "maxlen"), ()),
    "TensorArray": ((1, "size"), ()),
    "read": ((0, "index"), ()),
    "write": ((0, "index"), (1, "value")),
    "normal": ((0, "shape"), (1, 2, "mean", "stddev")),
    "uniform": ((0, "shape"), (1, 2, "minval", "maxval")),
}
_METHODS = ("assign", "assign_add", "assign_sub", "read", "write")
_SETTINGS = ("axis", "dtype", "name", "seed", "noise_shape", "num")


def role(bench: Workbench, code: Code, call: ast.Call, argument: ast.AST) -> Role | None:
    dotted = bench.project.dotted(code, call.func)
    name = dotted.rpartition(".")[2] or getattr(call.func, "attr", "")
    if not dotted.startswith(_LIBRARIES) and (dotted or name not in _METHODS):
        return None
    by_name = (each.arg for each in call.keywords if each.value is argument)
    place = next((i for i, each in enumerate(call.args) if each is argument), next(by_name, None))
    if _ANY & set(dotted.split(".")):
        return "any"
    sizes, operands = _PARAMETERS.get(name, ((), ()))
    if place in sizes:
        return "size"
    return (
        "operand"
        if place in operands or (_OPERANDS.fullmatch(name) and place not in _SETTINGS)
        else None
    )


def dtypes_beside(bench: Workbench, code: Code, node: ast.AST) -> set[str]:
    """Those of the tensors that an expression names, where no graph shows what a number became."""
    kinds = (bench.kind(code, each) for each in ast.walk(node) if bench.types(code, each))
    return {kind for kind in kinds if kind and is_tensor(kind) and kind != TENSOR}
