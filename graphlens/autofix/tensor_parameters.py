"""Lists TensorFlow's functions that are known to take a tensor wherever they take a number.

Many do not: `tf.split` makes an attribute of its count, and `tf.image.random_brightness` tests its
limit in Python. So nothing is assumed of a function that is not listed.
"""

from __future__ import annotations

import ast
import re
from typing import Literal, NoReturn

from graphlens.autofix.context import FLOAT, INT, TENSOR, FixContext, is_tensor
from graphlens.source.parsed_module import ParsedModule, argument, quoted
from graphlens.source.patch import NoPatch

Role = Literal["converted", "print", "text", "step", "size", "operand"]

_LIBRARIES = ("tensorflow.", "keras.ops.", "keras.backend.")
_CONVERTING = ("cast", "constant", "convert_to_tensor")
_TAKES_TEXT = re.compile(
    r"tensorflow\.(strings\.(length|lower|upper|strip|split|to_number)|io\.read_file)"
)
_OPERANDS = re.compile(
    "abs|add|assign(_add|_sub)?|ceil|clip(_by_(global_norm|norm|value))?"
    "|cos|divide|dropout|(not_)?equal|exp|floor(div|mod)?|(greater|less)(_equal)?"
    "|identity|log(1p)?|matmul|maximum|minimum|mod|multiply|pow(er)?|reciprocal|round|r?sqrt"
    "|scalar_mul|sigmoid|sin|square|stack|subtract|tanh|where"
)
# The positions and names of the parameters that are sizes or indexes, and then of the operands.
_PARAMETERS: dict[str, tuple[tuple[int | str, ...], tuple[int | str, ...]]] = {
    **dict.fromkeys(("zeros", "ones"), ((0, "shape"), ())),
    **dict.fromkeys(("reshape", "broadcast_to"), ((1, "shape"), ())),
    "fill": ((0, "dims"), (1, "value")),
    "range": ((), (0, 1, 2, "start", "limit", "delta")),
    "linspace": ((2, "num"), (0, 1, "start", "stop")),
    "adjust_brightness": ((), (1, "delta")),
    "cond": ((), (0, "pred")),
    "scalar": ((), (1, "data")),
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


def role(ctx: FixContext, code: ParsedModule, call: ast.Call, given: ast.AST) -> Role | None:
    """Return what a call does with one of its arguments, or None if that is not known."""
    dotted = ctx.called(code, call)
    name = dotted.rpartition(".")[2] or getattr(call.func, "attr", "")
    if not dotted.startswith(_LIBRARIES) and (dotted or name not in _METHODS):
        return None
    if given is call.func:
        return None
    keyword = code.parent(given)
    place = keyword.arg if isinstance(keyword, ast.keyword) else call.args.index(given)  # type: ignore[arg-type]
    sizes, operands = _PARAMETERS.get(name, ((), ()))
    roles: dict[Role, object] = {
        "converted": name in _CONVERTING and place == 0,
        "print": dotted == "tensorflow.print" and isinstance(place, int),
        "text": _TAKES_TEXT.fullmatch(dotted) and place == 0,
        "step": ".summary." in dotted and place in (2, "step"),
        "size": place in sizes
        or (
            dotted == "tensorflow.range"
            and len(call.args) == 1
            and place == 0
            and ctx.kind(code, given) == INT
        ),
        "operand": place in operands
        or (
            _OPERANDS.fullmatch(name) and place not in _SETTINGS and (name != "stack" or not place)
        ),
    }
    return next((each for each, is_so in roles.items() if is_so), None)


def beside(
    ctx: FixContext, code: ParsedModule, call: ast.Call, given: ast.AST
) -> ast.expr | str | None:
    """Return the tensor whose dtype an operand gets, or that dtype. None if the operand decides."""
    dotted = ctx.called(code, call)
    name = dotted.rpartition(".")[2] or getattr(call.func, "attr", "")
    if name in ("normal", "uniform", "range") and (dtype := argument(call, 3, "dtype")):
        return ctx.dtype_named(code, dtype) or _unknown(call)
    if name in ("normal", "uniform", "scalar", "adjust_brightness"):
        return "float32"
    if name.startswith("assign") and isinstance(call.func, ast.Attribute):
        return call.func.value
    if name in ("fill", "write", "cond") or (name == "where" and given is call.args[0]):
        return None
    others = [
        *call.args[name == "where" :],
        *(k.value for k in call.keywords if k.arg not in _SETTINGS),
    ]
    parts = [part for each in others for part in getattr(each, "elts", [each])]
    kinds = {each: ctx.kind(code, each) for each in parts}
    tensor = next((each for each in parts if is_tensor(kinds[each])), None)
    return tensor or (None if set(kinds.values()) <= {INT, FLOAT} else _unknown(call))


def _unknown(call: ast.Call) -> NoReturn:
    raise NoPatch(f"graphlens cannot tell which dtype {quoted(call)} works in.")


def dtypes_of(ctx: FixContext, code: ParsedModule, tensor: ast.expr, is_float: bool) -> set[str]:
    """Return the dtypes that a tensor had where a number met it."""
    if recorded := {each.tensor.dtype for each in ctx.types(code, tensor) if each.tensor}:
        return (
            recorded
            if len(recorded) > 1 or ctx.kind(code, tensor) == TENSOR
            else {str(ctx.kind(code, tensor))}
        )
    if (kind := ctx.kind(code, tensor)) != TENSOR:
        return {str(kind)}
    made = ctx.changed_constants(code, tensor)
    made = {each for each in made if "float" in each} if is_float or len(made) > 1 else made
    # Where no graph shows what the number became, the tensors that are named tell.
    named = (each.tensor for part in ast.walk(tensor) for each in ctx.types(code, part))
    return made or {
        each.dtype for each in named if each and ("float" in each.dtype or not is_float)
    }
