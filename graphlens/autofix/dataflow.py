"""Follows Python numbers through the user's code, and drafts the edits that make them tensors.

Arithmetic that Python did stays in 64 bits. A number is cast only where it meets another tensor,
which is where TensorFlow converted it before.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, NoReturn

from graphlens.autofix import control_flow, tensor_parameters
from graphlens.autofix.call_types import bound
from graphlens.autofix.context import (
    BOOL,
    FLOAT,
    INT,
    NUMBERS,
    TENSOR,
    TEXT,
    FixContext,
    TracedFunctionInfo,
    is_tensor,
    returned,
)
from graphlens.autofix.dtypes import DIVIDED, DTYPE_OF, SIZE, WHOLE, Dtypes
from graphlens.source.parsed_module import ParsedModule, argument, every, number, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of, is_logging

_ARITHMETIC = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow
_SMALL = 2**16


class NeedsPython(NoPatch):
    """Says that the code at `node` works with a Python value, but maybe not with a tensor."""

    def __init__(self, node: ast.AST, reason: str, is_recursion: bool = False) -> None:
        super().__init__(reason)
        self.node, self.is_recursion = node, is_recursion


class _Cast(NamedTuple):
    code: ParsedModule
    # "int" takes any integer dtype.
    dtype: str
    # Code for the dtype, such as `x.dtype`, where a tensor beside it decides.
    same_as: str | None = None


class TensorPromotion:
    """Finds the expressions that become tensors. `write` then gives each a dtype, and edits."""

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

    def follow(self, code: ParsedModule, nodes: Iterable[ast.AST], kind: str, dtype: str) -> None:
        """Follow expressions that gave Python values of this kind, and now give this dtype."""
        for node in nodes:
            self._ctx.kinds[node] = kind
            self._dtypes.widen(node, dtype)
            if isinstance(getattr(node, "ctx", None), ast.Store):
                self._bind(code, node)
            else:
                self._follow_use(code, node)

    def follow_argument(
        self,
        key: Hashable,
        code: ParsedModule,
        reads: Iterable[ast.expr],
        kind: str,
        is_large: bool,
    ) -> None:
        """Follow an argument. `dtype(key)` later tells what the callers must pass."""
        self._passed[key] = kind
        self._dtypes.keep_whole(key, WHOLE * is_large)
        for read in reads:
            stores = code.reaching(read) if isinstance(read, ast.Name) else []
            parameter = next((each for each in stores if isinstance(each, ast.arg)), None)
            if parameter and code.function(parameter) in self._ctx.functions:
                self._ctx.kinds[parameter] = kind
                self._dtypes.equal(key, parameter)
                self._bind(code, parameter)
            elif not any(each and any(self._ctx.around(code, each)) for each in stores):
                self._dtypes.equal(key, read)
                self.follow(code, [read], kind, "")

    def enter(
        self, code: ParsedModule, node: control_flow.Control, lists: Sequence[str] = ()
    ) -> None:
        """Make a Python branch or loop one of the graph, and the numbers that it sets tensors."""
        if node in self._controls:
            return
        self._controls[node], ctx = code, self._ctx
        self._risks += control_flow.check(ctx, code, node, lists)
        if isinstance(node, ast.IfExp):
            self._choice(code, node, [node.body, node.orelse], [(code, node)])
        elif isinstance(node, ast.For) and ctx.called(code, node.iter) == "builtins.range":
            bounds = control_flow.bounds(code, node)
            self._join(code, node, [each for each in bounds[:2] if each], WHOLE)
            self._dtypes.equal(node, node.target)
            self.follow(code, [node.target], INT, "int32")
        for use in control_flow.carried(ctx, code, node):
            stores = [each for each in code.reaching(use) if each]
            kinds = [ctx.stored(code, each, ctx.kind(code, use)) for each in stores]
            if all(each in (*NUMBERS, BOOL) for each in kinds):
                self._use(code, use)
            else:
                self._starts[use] = code
        if isinstance(node, ast.If) and any(every(node, ast.Return)):
            self._return(code, node)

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

    # Dtypes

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

    # Variables and functions

    def _bind(self, code: ParsedModule, store: ast.AST) -> None:
        """Follow a variable from an assignment or a parameter that now gives it a tensor."""
        if store in self._followed:
            return
        self._followed.add(store)
        for use in control_flow.reads_of(code, store):
            self._use(code, use)

    def _use(self, code: ParsedModule, use: ast.Name) -> None:
        """Make a tensor of every number that this read of a variable can get."""
        up = code.parent(use)
        if up in self._followed and isinstance(use.ctx, ast.Store):
            return
        if isinstance(use.ctx, ast.Store):
            self._followed.add(up)
        elif use in self._followed:
            return
        for store in filter(None, code.reaching(use)):
            self._dtypes.equal(use, store)
            if store not in self._followed:
                self._assigned(code, store)
        if isinstance(up, ast.AugAssign) and use is up.target:
            if not self._arithmetic(code, use, up):
                raise NoPatch(
                    f"`{use.id}` holds a Python number before {quoted(up)}, and a tensor after."
                )
        else:
            self._follow_use(code, use)

    def _assigned(self, code: ParsedModule, store: ast.AST) -> None:
        value = code.value_of(store)
        if isinstance(code.parent(store), ast.AugAssign) and isinstance(store, ast.Name):
            return self._use(code, store)
        if not isinstance(store, ast.Name) or value is None or not self._is_number(code, value):
            raise NoPatch(
                f"{quoted(store)} would hold a tensor, but at {code.place(store)} it gets "
                "something that graphlens cannot convert to match."
            )
        self._store(code, value, store)
        return self._bind(code, store)

    def _store(self, code: ParsedModule, value: ast.expr, key: Hashable) -> None:
        if value in self._followed and isinstance(value, ast.Name):
            self._dtypes.equal(key, value)
        else:
            self._join(code, key, [value], must_be_tensors=True)

    def _is_number(self, code: ParsedModule, node: ast.AST) -> bool:
        return self._ctx.kind(code, node) in (*NUMBERS, BOOL)

    def _choice(
        self,
        code: ParsedModule,
        key: ast.AST,
        values: Sequence[ast.expr],
        results: Iterable[tuple[ParsedModule, ast.AST]],
    ) -> None:
        """One of the values is the result, so either all are numbers or none is."""
        numbers = [each for each in values if self._is_number(code, each)]
        if len(numbers) < len(values):
            if numbers:
                raise NoPatch(
                    f"{quoted(numbers[0])} is a Python number, and the other path's result is not."
                )
            return control_flow.check_choice(self._ctx, code, values)
        self._join(code, key, values, must_be_tensors=True)
        for at, result in results:
            self._dtypes.equal(key, result)
            self._follow_use(at, result)
        return None

    def _return(self, code: ParsedModule, node: ast.AST) -> None:
        known = self._ctx.functions.get(code.function(node) or code.tree)
        if known and self._ctx.is_traced(known):
            return None if isinstance(node, ast.If) else self._convert(code, node)
        callers = self._ctx.callers(known) if known else []
        if known is None or not (callers or isinstance(node, ast.If)):
            raise NoPatch(f"graphlens cannot see where {quoted(node)} is returned to.")
        if isinstance(known.node, ast.FunctionDef):
            self._helpers[known.node] = known
        return self._choice(code, known.node, returned(known), callers)

    def _follow_into(
        self, code: ParsedModule, call: ast.Call, node: ast.AST, known: TracedFunctionInfo
    ) -> None:
        """Follow a number into one of the user's functions."""
        if any(each is known.node for each in code.scopes(call)):
            raise NeedsPython(call, f"{quoted(call)} is a recursion.", is_recursion=True)
        name = next(k for k, v in bound(call, known.code, known.node).items() if v is node)
        if name not in known.code.bindings(known.node):
            _needs_python(call)
        parameter = known.code.bindings(known.node)[name][0]
        self._ctx.kinds[parameter] = self._ctx.kind(code, node)
        self._ctx.kind(code, call)  # It notes the kinds of the other parameters.
        for at, each in self._ctx.callers(known):
            given = bound(each, known.code, known.node).get(name)
            if given is None or not self._is_number(at, given):
                raise NoPatch(
                    f"{quoted(each)} does not pass a number as `{name}`, as {quoted(call)} does."
                )
            self._store(at, given, parameter)
        self._helpers[known.node] = known
        self._bind(known.code, parameter)

    # Expressions

    def _follow_use(self, code: ParsedModule, node: ast.AST) -> None:
        """Follow an expression that is now a tensor into the code that uses it."""
        if node in self._followed:
            return
        self._followed.add(node)
        if node in self.stored:
            self._cast(code, node, self.stored[node])
            return
        up, kind = code.parent(node), self._ctx.kind(code, node)
        if printed := next(filter(is_logging, code.ancestors(node)), None):
            if any(each.format_spec for each in code.around(node, ast.FormattedValue)):
                _needs_python(next(code.around(node, ast.JoinedStr)))
            self._risks.append(f"{quoted(printed)} would print a tensor, once, and not each value.")
            return
        self.is_used = True
        if any(each.handlers for each in code.around(node, ast.Try) if code.function(each)):
            self._risks.append(f"{quoted(up)} is in a `try`, and a graph raises no Python errors.")
        if isinstance(up, ast.Call | ast.keyword):
            self._argument(code, node)
        elif isinstance(up, ast.Compare):
            self._comparison(code, node, up)
        elif kind == TEXT:
            _needs_python(up)
        elif isinstance(up, ast.BinOp | ast.AugAssign) and kind != BOOL:
            self._arithmetic(code, node, up)
        elif isinstance(getattr(up, "op", None), ast.USub | ast.UAdd) and kind != BOOL:
            self._join(code, up, [node])  # type: ignore[list-item]
            self._follow_use(code, up)
        elif isinstance(getattr(up, "op", None), ast.Not | ast.And | ast.Or) and kind == BOOL:
            if not self._ctx.is_converted(code, up) or self._ctx.kind(code, up) != BOOL:
                _needs_python(up)
            self.follow(code, [up], BOOL, "bool")
        elif isinstance(up, ast.If | ast.IfExp | ast.While) and node is up.test:
            if kind != BOOL:
                self._tests[node] = code  # AutoGraph takes only a bool.
            self.enter(code, up)
        elif isinstance(up, ast.IfExp):
            self._choice(code, up, [up.body, up.orelse], [(code, up)])
        elif isinstance(up, ast.Return) or (isinstance(up, ast.Lambda) and node is up.body):
            self._return(code, node)
        elif not isinstance(up, ast.Expr):
            self._part(code, node)

    def _part(self, code: ParsedModule, node: ast.AST) -> None:
        """Handle a number that is assigned, is an index, or is in a list."""
        whole = node
        while isinstance(up := code.parent(whole), ast.List | ast.Tuple | ast.Slice | ast.Dict):
            self.gives_a_size |= isinstance(up, ast.Slice)
            whole = up
        stores = (each for each in every(up, ast.Name) if isinstance(each.ctx, ast.Store))
        known = self._ctx.functions.get(code.function(node) or code.tree)
        if store := next((each for each in stores if code.value_of(each) is node), None):
            self._assigned(code, store)
        elif isinstance(up, ast.Subscript) and up.slice is whole:
            if not is_tensor(self._ctx.kind(code, up.value)):
                _needs_python(up)
            self._cast(code, node, "int", SIZE)
        elif isinstance(up, ast.Call | ast.keyword) and not isinstance(whole, ast.Dict):
            self._argument(code, node, whole)
        elif isinstance(up, ast.Return) and known and self._ctx.is_traced(known):
            self._convert(code, node)
        elif isinstance(up, ast.Return) and isinstance(whole, ast.Dict) and known:
            self._convert(code, node)  # The logs of a Keras step.
        else:
            _needs_python(up)

    def _arithmetic(self, code: ParsedModule, node: ast.AST, up: ast.BinOp | ast.AugAssign) -> bool:
        """Return whether the result is still a number. Once it is a tensor, all is as before."""
        sides = (up.left, up.right) if isinstance(up, ast.BinOp) else (up.target, up.value)
        other = sides[sides[0] is node]
        if is_tensor(self._ctx.kind(code, other)):
            self._cast_to_match(code, node, other, up)
            return False
        if not isinstance(up.op, _ARITHMETIC):
            _needs_python(up)
        self._check_numbers(code, sides, up)
        key = up if isinstance(up, ast.BinOp) else up.target
        is_float = any(self._ctx.kind(code, each) == FLOAT for each in sides)
        is_divided = isinstance(up.op, ast.Mod | ast.FloorDiv)
        self._join(
            code, key, [e for e in sides if e is not key], DIVIDED * (is_divided and not is_float)
        )
        self._thresholds += [key] * is_divided
        if isinstance(up.op, ast.Div):
            self._quotients[key] = sides[1]
            self._dtypes.widen(key, self._float)
        elif isinstance(up.op, ast.Mult | ast.Pow):
            self._products[key] = code, up.op, sides
        elif isinstance(up.op, ast.FloorDiv) and is_float:
            self._risks.append(f"TensorFlow can round {quoted(up)} in another way than Python.")
        if isinstance(up, ast.BinOp):
            self._follow_use(code, up)
        elif isinstance(key, ast.Name) and code.home(key.id, key) is not code.tree:
            self._use(code, key)
            self._bind(code, key)
        else:
            _needs_python(up)
        return True

    def _check_numbers(self, code: ParsedModule, nodes: Iterable[ast.expr], at: ast.AST) -> None:
        for each in nodes:
            if (kind := self._ctx.kind(code, each)) is None:
                raise NeedsPython(
                    at, f"graphlens cannot tell what {quoted(each)} is in {quoted(at)}."
                )
            if kind not in NUMBERS:
                _needs_python(at)

    def _comparison(self, code: ParsedModule, node: ast.AST, up: ast.Compare) -> None:
        sides = [up.left, *up.comparators]
        other = sides[sides[0] is node]
        if isinstance(up.ops[0], ast.Is | ast.IsNot) and ast.unparse(other) == "None":
            self.may_be_none = True
        elif any(isinstance(each, ast.In | ast.NotIn | ast.Is | ast.IsNot) for each in up.ops):
            _needs_python(up)
        elif len(sides) == 2 and is_tensor(self._ctx.kind(code, other)):
            self._cast_to_match(code, node, other, up)
        else:
            self._check_numbers(code, sides, up)
            self._join(code, (up, "sides"), sides)
            self._thresholds += sides
            self.follow(code, [up], BOOL, "bool")

    def _argument(self, code: ParsedModule, node: ast.AST, whole: ast.AST | None = None) -> None:
        """Handle a number that is passed to a call, by itself or in the list `whole`."""
        ctx, call = self._ctx, next(code.around(node, ast.Call))
        callee, kind = ctx.called(code, call), ctx.kind(code, node)
        builtin = callee.removeprefix("builtins.") if not whole and kind in NUMBERS else ""
        role = tensor_parameters.role(ctx, code, call, whole or node)
        if (known := ctx.callee(code, call)) and not whole and kind != TEXT:
            self._follow_into(code, call, node, known)
        elif builtin == "range" and isinstance(loop := code.parent(call), ast.For):
            self.enter(code, loop)
        elif builtin in ("min", "max", "abs") and len(call.args) == 1 + (builtin != "abs"):
            self._check_numbers(code, call.args, call)
            self._calls[call] = code, builtin if builtin == "abs" else f"{builtin}imum"
            # The op takes its dtype from its first argument.
            self._join(code, call, call.args[:1], must_be_tensors=True)
            self._join(code, call, call.args[1:])
            self._follow_use(code, call)
        elif builtin in ("int", "float"):
            self._calls[call] = code, "cast"
            self._thresholds += [node] * (builtin == "int")
            self.follow(
                code, [call], *((INT, "int64") if builtin == "int" else (FLOAT, self._float))
            )
        elif kind == TEXT and callee == "builtins.getattr":
            raise NeedsPython(call, f"The text decides what is built, in {quoted(call)}.")
        elif role is None or (kind == TEXT) != (role == "text") and role != "print":
            _needs_python(call)
        elif role == "size":
            self.gives_a_size = True
            self._cast(code, node, "int32", SIZE)
        elif role == "step":
            self._cast(code, node, "int64", WHOLE)
        elif role in ("print", "text"):
            self._needs_64_bits = True
            self._dtypes.keep_whole(node, WHOLE)
            self._risks += [f"{quoted(call)} would show fewer digits."] * (kind == FLOAT)
        elif role == "converted":
            self._converted(code, node, call, whole is not None)
        else:
            self.gives_a_size |= callee.endswith((".range", ".linspace"))
            beside = tensor_parameters.beside(ctx, code, call, whole or node)
            if isinstance(beside, str):
                self._cast(code, node, beside)
            elif beside:
                self._cast_to_match(code, node, beside, call)
            else:
                others = [e for e in getattr(whole, "elts", call.args[:1]) if e is not node]
                self._convert(code, node, any(ctx.kind(code, e) == FLOAT for e in others))

    def _converted(
        self, code: ParsedModule, node: ast.AST, call: ast.Call, is_listed: bool
    ) -> None:
        """Handle `tf.cast`, `tf.constant` and `tf.convert_to_tensor`."""
        given, name = argument(call, 1, "dtype"), self._ctx.called(code, call).rpartition(".")[2]
        dtype = self._ctx.dtype_named(code, given)
        if name != "cast":
            if is_listed or len(call.args) + len(call.keywords) > 1 + bool(given):
                _needs_python(call)
            self._calls[call] = code, "cast" if given else "identity"
        self._needs_64_bits = True
        is_float = self._ctx.kind(code, node) == FLOAT
        # `tf.cast` first makes a float32 of a Python float.
        if not given or is_listed or (name == "cast" and is_float and dtype != "float32"):
            self._convert(code, node)
        elif "int" in (dtype or "") and not is_float:
            self._dtypes.keep_whole(node, WHOLE)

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


def _needs_python(node: ast.AST) -> NoReturn:
    is_call = isinstance(node, ast.Call)
    raise NeedsPython(
        node,
        f"graphlens cannot tell whether {quoted(node)} does the same with a tensor."
        if is_call
        else f"It goes through Python in {quoted(node)}, which needs a Python value.",
    )
