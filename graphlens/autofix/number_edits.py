"""Gives a dtype to each number that becomes a tensor, and drafts the casts.

Arithmetic that Python did stays in 64 bits. A number is cast only where it meets another tensor,
which is where TensorFlow converted it before.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from graphlens.autofix import control_flow, tensor_parameters
from graphlens.autofix.context import (
    BOOL,
    FLOAT,
    INT,
    NUMBERS,
    TENSOR,
    FixContext,
    TracedFunctionInfo,
)
from graphlens.autofix.dtypes import DIVIDED, DTYPE_OF, SIZE, WHOLE, Dtypes
from graphlens.source.parsed_module import ParsedModule, number, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of

_SMALL = 2**16


class _Cast(NamedTuple):
    code: ParsedModule
    # "int" takes any integer dtype.
    dtype: str
    # Code for the dtype, such as `x.dtype`, where a tensor beside it decides.
    same_as: str | None = None


class NumberEdits:
    """Holds the places where numbers become tensors. `write` gives each a dtype, and edits."""

    def __init__(self, ctx: FixContext, is_exact: bool = True) -> None:
        """Start empty. Without `is_exact`, floats have 32 bits and casts use recorded dtypes."""
        self._ctx, self._is_exact = ctx, is_exact
        self._float = "float64" if is_exact else "float32"
        self._dtypes = Dtypes()
        # The numbers that callers pass, whose dtype is free to choose.
        self._passed: dict[Hashable, str] = {}
        # Each operand gets its key's dtype. With the flag set, even a Python number is converted.
        self._operands: dict[ast.AST, tuple[ParsedModule, Hashable, bool]] = {}
        self._casts: dict[ast.AST, _Cast] = {}
        self._products: dict[ast.AST, tuple[ParsedModule, ast.operator, Sequence[ast.expr]]] = {}
        # Each division with its divisor, and the values whose last digit can decide a result.
        self._quotients: dict[ast.AST, ast.expr] = {}
        self._thresholds: list[Hashable] = []
        self._calls: dict[ast.Call, tuple[ParsedModule, str]] = {}
        self._controls: dict[control_flow.Control, ParsedModule] = {}
        self._tests: dict[ast.AST, ParsedModule] = {}
        self._starts: dict[ast.Name, ParsedModule] = {}
        self._helpers: dict[ast.AST, TracedFunctionInfo] = {}
        self._followed: set[ast.AST] = set()
        # The expressions that are assigned to a `tf.Variable`, each with that variable's dtype.
        self.stored: dict[ast.AST, str] = {}
        self._risks: list[str] = []
        # The operations where no `x.dtype` can be written, with the dtype that they had.
        self._recorded_dtypes: dict[ast.AST, str] = {}
        self.is_used = self.gives_a_size = self.may_be_none = self._needs_64_bits = False

    @property
    def decides_what_is_built(self) -> bool:
        """True if a followed value controls a branch or a loop."""
        return bool(self._controls)

    @property
    def does_arithmetic(self) -> bool:
        """True if Python computed with a followed value before it met a tensor."""
        return bool(self._operands or self._calls or self._controls)

    @property
    def needs_tensors(self) -> bool:
        """True if the edited code would give another result for a Python number."""
        is_double = any(each.dtype == "float64" for each in self._casts.values())
        return (
            is_double
            or bool(self._calls)
            or any(is_needed for *_, is_needed in self._operands.values())
        )

    def dtype(self, key: Hashable) -> str:
        """Return the dtype that `write` chose for a key, or an empty string."""
        return self._dtypes.of.get(key, "")

    def write(self, has_fixed_dtypes: bool = False) -> None:
        """Draft the edits. With `has_fixed_dtypes`, no call can bring tensors of other dtypes."""
        draft = self._ctx.draft
        is_general = self._is_exact and not has_fixed_dtypes
        self._choose_dtypes(is_general)
        for use, code in self._starts.items():
            self._risks += control_flow.start_as_a_tensor(self._ctx, code, use)
        for call, (code, name) in self._calls.items():
            draft.replace(code, call.func, f"{draft.tf(code, call)}.{name}")
            if name == "cast" and len(call.args) + len(call.keywords) == 1:
                draft.add_argument(code, call, f"{draft.tf(code, call)}.{self.dtype(call)}")
        for node, (code, key, is_needed) in self._operands.items():
            if node in self._followed and self.dtype(node) != self.dtype(key):
                draft.convert(code, node, "cast", self.dtype(key))
            elif node not in self._followed and is_needed and self.dtype(key) != "bool":
                draft.convert(code, node, "constant", self.dtype(key))
        for node, (code, dtype, same_as) in self._casts.items():
            if is_general and same_as:
                draft.convert(code, node, "cast", same_as)
            elif not self.dtype(node).startswith(dtype):
                draft.convert(code, node, "cast", "int64" if dtype == "int" else dtype)
        for node, code in self._tests.items():
            draft.wrap(
                code, node, *(("(", ") != 0") if isinstance(node, ast.IfExp) else ("", " != 0"))
            )
        for loop, code in self._controls.items():
            if isinstance(loop, ast.For) and loop in self._dtypes.of:
                control_flow.write_range(self._ctx, code, loop, self._followed, self.dtype(loop))
        for code, node, _ in self._helpers.values():
            others = self._ctx.project.references(code, node) if draft.touches(code, node) else []
            self._risks += (
                f"{at.place(use)} also uses `{ast.unparse(use)}`, which now works on tensors."
                for at, use in others
                if not any(self._ctx.around(at, use))
            )
        deciding = self._dtypes.inputs(self._thresholds)
        self._risks += (
            f"TensorFlow multiplies by the reciprocal in {quoted(key)}. The last digit can differ, "
            "and here it can decide a comparison or a rounding."
            for key, divisor in self._quotients.items()
            if key in deciding
            and divisor not in self._followed
            and number(divisor) not in (2, 4, 8)
        )
        draft.risks += self._risks
        for node, dtype in self._recorded_dtypes.items():
            self._ctx.note_recorded_dtype(node, dtype)

    def _choose_dtypes(self, is_general: bool) -> None:
        self._dtypes.spread_whole()
        wanted = {"" if is_general and e.same_as else e.dtype for e in self._casts.values()}
        is_direct = len(wanted) == 1 and not (self.does_arithmetic or self._needs_64_bits)
        for key, kind in self._passed.items():
            if is_direct and kind in NUMBERS and wanted <= {"float32", "int32"}:
                self._dtypes.widen(key, *wanted)
            else:
                # A float64 holds integers exactly up to 2**53, and also takes a float later on.
                is_float = kind == INT and not self._dtypes.whole.get(key)
                self._dtypes.widen(key, "float64" if is_float else DTYPE_OF[kind])
        for node, (code, key, is_needed) in self._operands.items():
            # A size or a counter stays an int32 beside small numbers, and beside a loop's end.
            is_end = isinstance(key, ast.For) and node is control_flow.bounds(code, key)[1]
            if node not in self._followed and self._ctx.kind(code, node) == INT and not is_end:
                self._dtypes.widen(
                    key, "int64" if is_needed or not self._is_small(code, node) else ""
                )
        for key, (code, op, sides) in self._products.items():
            whole = self._dtypes.whole.get(key, 0)
            is_power = isinstance(op, ast.Pow)
            self._dtypes.widen(
                key, self._float if is_power or not whole else "int64" * (whole > SIZE)
            )
            if whole == DIVIDED and (is_power or not any(self._is_small(code, e) for e in sides)):
                self._risks.append(f"{quoted(key)} can grow past 64 bits, which Python allows.")
        self._dtypes.spread_widths()

    def _is_small(self, code: ParsedModule, node: ast.AST) -> bool:
        """Return True for a small integer that is the same in every call."""
        chain = chain_of(node)
        is_fixed = chain and code.home(chain.root, node) not in self._ctx.functions
        values = [each.identity for each in self._ctx.types(code, node) if is_fixed]
        return all(type(each) is int and abs(each) < _SMALL for each in values or [number(node)])

    def _join(
        self,
        code: ParsedModule,
        key: Hashable,
        operands: Iterable[ast.expr],
        whole: int = 0,
        must_be_tensors: bool = False,
    ) -> None:
        """Bring numbers that meet to one dtype, which is the key's."""
        self._dtypes.keep_whole(key, whole)
        for each in operands:
            self._operands[each] = code, key, must_be_tensors
            self._dtypes.depends(key, each)
            kind = self._ctx.kind(code, each)
            if kind == FLOAT:
                self._dtypes.widen(key, self._float)
            elif kind == BOOL:
                self._dtypes.widen(key, "bool")

    def _cast(self, code: ParsedModule, node: ast.AST, dtype: str, whole: int = 0) -> None:
        self._casts[node] = _Cast(code, dtype)
        self._dtypes.keep_whole(node, whole)

    def _convert(self, code: ParsedModule, node: ast.AST, is_among_floats: bool = False) -> None:
        """Give a number the dtype that TensorFlow gives it by itself."""
        kind = self._ctx.kind(code, node)
        if kind == FLOAT or is_among_floats:
            self._cast(code, node, "float32")
        elif kind == INT:
            self._cast(code, node, "int32", WHOLE)
            if INT in self._passed.values():
                self._risks.append(f"{quoted(node)} becomes an int32, which stops at 2**31.")

    def _cast_to_match(
        self, code: ParsedModule, node: ast.AST, tensor: ast.expr, at: ast.AST
    ) -> None:
        """Give a number the dtype of the other operand, which is a tensor."""
        ctx, kind = self._ctx, self._ctx.kind(code, node)
        dtypes = tensor_parameters.dtypes_of(ctx, code, tensor, kind == FLOAT)
        # Keras promotes dtypes by rules of its own.
        same_as = None if ctx.called(code, at).startswith("keras") else ctx.same_dtype(code, tensor)
        is_whole = bool(dtypes) and all("int" in each for each in dtypes)
        if (len(dtypes) != 1 and not (same_as and self._is_exact)) or (is_whole and kind == FLOAT):
            raise NoPatch(f"graphlens cannot tell which dtype {quoted(node)} gets in {quoted(at)}.")
        if self._is_exact and not same_as and not _is_cast(ctx, code, tensor):
            self._recorded_dtypes[at] = next(iter(dtypes))
        if len(dtypes) == 1:
            self._casts[node] = _Cast(code, dtypes.pop(), same_as)
        else:
            self._casts[node] = _Cast(code, str(same_as), same_as)
        self._dtypes.keep_whole(node, WHOLE * is_whole)


def _is_cast(ctx: FixContext, code: ParsedModule, node: ast.expr) -> bool:
    """True for `tf.cast(x, tf.float32)`, which has that dtype in every call."""
    is_cast = isinstance(node, ast.Call) and ctx.called(code, node) == "tensorflow.cast"
    return is_cast and ctx.kind(code, node) != TENSOR
