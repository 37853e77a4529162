"""Follows Python numbers through the user's code, to find all that change if one is a tensor."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from typing import NoReturn

from graphlens.autofix import control_flow, tensor_parameters
from graphlens.autofix.call_types import bound
from graphlens.autofix.context import (
    BOOL,
    FLOAT,
    INT,
    NUMBERS,
    TEXT,
    TracedFunctionInfo,
    is_tensor,
    returned,
)
from graphlens.autofix.dtypes import DIVIDED, SIZE, WHOLE
from graphlens.autofix.number_edits import NumberEdits
from graphlens.source.parsed_module import ParsedModule, argument, every, quoted
from graphlens.source.patch import NoPatch
from graphlens.source.reads import is_logging

_ARITHMETIC = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow


class NeedsPython(NoPatch):
    """Says that the code at `node` works with a Python value, but maybe not with a tensor."""

    def __init__(self, node: ast.AST, reason: str, is_recursion: bool = False) -> None:
        super().__init__(reason)
        self.node, self.is_recursion = node, is_recursion


class TensorPromotion(NumberEdits):
    """Finds the expressions that become tensors. `write` then gives each a dtype, and edits."""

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


def _needs_python(node: ast.AST) -> NoReturn:
    is_call = isinstance(node, ast.Call)
    raise NeedsPython(
        node,
        f"graphlens cannot tell whether {quoted(node)} does the same with a tensor."
        if is_call
        else f"It goes through Python in {quoted(node)}, which needs a Python value.",
    )
