"""Follows a Python number through the user's code, to see whether a tensor can take its place.

Where one can, the edits that it needs are drafted: casts, and TensorFlow's ops for Python's.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from graphlens.findings.fixes import control_flow, takers
from graphlens.findings.fixes.workbench import FLOAT, INT, Workbench, bound, is_tensor, quoted
from graphlens.source.code import Code
from graphlens.source.patch import NoPatch
from graphlens.source.reads import is_logging

_ARITHMETIC = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow
_MOST_READS = 500
# What a read needs where only its family is known.
_WHOLE, _FRACTION = "any int", "any float"


class NeedsPython(NoPatch):
    """The code needs the value itself."""

    def __init__(self, node: ast.AST, is_recursion: bool = False) -> None:
        super().__init__(f"{quoted(node)} needs a Python value, so no code is offered.")
        self.node, self.is_recursion = node, is_recursion


@dataclass(eq=False)
class _Read:
    """One place at which the value can be cast."""

    code: Code
    node: ast.expr
    # The dtype that it has, where that is not the followed value's own.
    dtype: str | None = None
    needs: set[str] = field(default_factory=set)


class Flow:
    def __init__(self, bench: Workbench, natural: str) -> None:
        """`natural` is the dtype that `tf.constant` would give the value."""
        self._bench, self._natural = bench, natural
        self._reads: list[_Read] = []
        self._visited: set[tuple[ast.AST, _Read | None]] = set()
        self.decides_what_is_built = False
        self.is_used = False
        # Whether it sets a tensor's size, which will then be open.
        self.gives_a_size = False

    def follow(self, code: Code, nodes: Iterable[ast.expr]) -> Flow:
        for node in nodes:
            self._start(code, node, None, ())
        return self

    def enter(
        self, code: Code, node: control_flow.Control, lists: Sequence[str] = (), calls: _Calls = ()
    ) -> None:
        """A Python branch or loop becomes one of the graph, and the numbers it sets tensors."""
        self.decides_what_is_built = True
        for place, dtype in control_flow.in_the_graph(self._bench, code, node, lists):
            self._start(code, place, dtype, calls)

    def takes_a_shape(self, code: Code, node: ast.expr) -> bool:
        call = next(code.around(node, ast.Call), None)
        return bool(call and takers.role(self._bench, code, call, node) == "size")

    def dtype(self) -> str:
        """The one to give the value at its source, so that it needs as few casts as can be."""
        wanted = {self._wanted(each) for each in self._reads if each.dtype is None} - {None}
        return str(wanted.pop()) if len(wanted) == 1 else self._natural

    def cast(self, given: str) -> None:
        for read in self._reads:
            if (wanted := self._wanted(read)) not in (None, read.dtype or given):
                tf = self._bench.draft.tf(read.code, read.node)
                self._bench.draft.wrap(read.code, read.node, f"{tf}.cast(", f", {tf}.{wanted})")

    def _wanted(self, read: _Read) -> str | None:
        has, exact = read.dtype or self._natural, read.needs - {_WHOLE, _FRACTION}
        fractions = any("float" in each for each in (*read.needs, has))
        if len(exact) > 1 or (fractions and any("int" in each for each in read.needs)):
            raise NoPatch(f"{quoted(read.node)} meets several dtypes, so no code is offered.")
        if exact:
            return exact.pop()
        return None if not read.needs else "float32" if fractions else has

    def _start(self, code: Code, node: ast.expr, dtype: str | None, calls: _Calls) -> None:
        if (node, None) not in self._visited:
            self._visited.add((node, None))
            self._reads.append(read := _Read(code, node, dtype))
            if len(self._reads) > _MOST_READS:
                raise NoPatch
            self._climb(code, node, read, calls, self._natural == "bool" and dtype is None)

    def _bind(
        self, code: Code, name: str, at: ast.AST, read: _Read, calls: _Calls, is_test: bool
    ) -> None:
        """The value goes into a variable. If it is still as it came, each use may cast it."""
        for use in code.uses(name, code.home(name, at)):
            if not read.needs and not is_test:
                self._start(code, use, read.dtype, calls)
            elif (use, read) not in self._visited:
                self._visited.add((use, read))
                self._climb(code, use, read, calls, is_test)

    def _climb(self, code: Code, node: ast.AST, read: _Read, calls: _Calls, is_test: bool) -> None:
        """`node` has the value, or one that is worked out from it. `is_test` if that is a bool."""
        up = code.parent(node)
        if any(is_logging(each) for each in code.ancestors(node)):
            if any(each.format_spec for each in code.around(node, ast.FormattedValue)):
                raise NeedsPython(next(code.around(node, ast.JoinedStr)))
            return
        self.is_used = True
        goes_on, result = False, is_test
        if self._natural == "string" and not isinstance(up, ast.Call):
            _stop(up)
        if isinstance(up, ast.BinOp | ast.AugAssign) and not is_test:
            goes_on = self._arithmetic(code, node, up, read)
            if goes_on and isinstance(up, ast.AugAssign):
                up, goes_on = self._assign(code, up, [up.target], read, calls, False), False
        elif isinstance(up, ast.Compare):
            goes_on, result = self._comparison(code, node, up, read), True
        elif isinstance(up, ast.UnaryOp) and not isinstance(up.op, ast.Not) and not is_test:
            goes_on = True
        elif isinstance(up, ast.UnaryOp | ast.BoolOp) and is_test:
            goes_on = self._bench.is_converted(code, up) or _stop(up)
        elif isinstance(up, ast.If | ast.IfExp | ast.While) and node is up.test:
            if not is_test:
                # AutoGraph takes only a bool.
                self._bench.draft.wrap(
                    code, node if self._natural != "string" else _stop(up), "", " != 0"
                )
            self.enter(code, up, (), calls)
        elif isinstance(up, ast.IfExp):
            goes_on = True
        elif isinstance(up, ast.Assign | ast.AnnAssign):
            targets = up.targets if isinstance(up, ast.Assign) else [up.target]
            self._assign(code, up, targets, read, calls, is_test)
        elif isinstance(up, ast.Return) or (isinstance(up, ast.Lambda) and node is up.body):
            if calls:
                self._climb(*calls[-1], read, calls[:-1], is_test)
        elif isinstance(up, ast.Subscript | ast.Slice) and node is not getattr(up, "value", None):
            self._index(code, node, read)
        elif isinstance(up, ast.List | ast.Tuple):
            self._element(code, node, up, read, calls, is_test)
        elif isinstance(up, ast.Call | ast.keyword):
            self._argument(code, node, read, calls, is_test)
        elif not isinstance(up, ast.Expr) and not _is_returned(code, up, calls):
            _stop(up)
        if goes_on:
            self._climb(code, up, read, calls, result)

    def _arithmetic(
        self, code: Code, node: ast.AST, up: ast.BinOp | ast.AugAssign, read: _Read
    ) -> bool:
        sides = (up.left, up.right) if isinstance(up, ast.BinOp) else (up.target, up.value)
        if not isinstance(up.op, _ARITHMETIC):
            _stop(up)
        is_number = self._meet(code, sides[sides[0] is node], up, read)
        is_inverse = isinstance(up.op, ast.Pow) and isinstance(sides[1], ast.UnaryOp)
        if is_number and (isinstance(up.op, ast.Div) or is_inverse):
            read.needs.add(_FRACTION)
        return is_number

    def _comparison(self, code: Code, node: ast.AST, up: ast.Compare, read: _Read) -> bool:
        if all(isinstance(each, ast.Is | ast.IsNot) for each in up.ops):
            return False
        if any(isinstance(each, ast.In | ast.NotIn) for each in up.ops):
            _stop(up)
        are_numbers = [
            self._meet(code, e, up, read) for e in (up.left, *up.comparators) if e is not node
        ]
        return all(are_numbers)

    def _meet(self, code: Code, other: ast.expr, at: ast.AST, read: _Read) -> bool:
        """Whether the result is still a number. Once it is a tensor, all is as before."""
        kind = self._bench.kind(code, other)
        if kind in (INT, FLOAT):
            read.needs |= {_FRACTION} if kind == FLOAT else set()
            return True
        if kind is None and not self._bench.changed_constants(code, at):
            _stop(at)
        read.needs.add(self._dtype_at(code, at, kind, read))
        return False

    def _dtype_at(self, code: Code, at: ast.AST, kind: str | None, read: _Read) -> str:
        """That of the constant which the value became there."""
        made = self._bench.changed_constants(code, at)
        if kind and is_tensor(kind) and kind != "tensor" and (kind in made or not made):
            return kind
        is_fraction = _FRACTION in read.needs or "float" in (read.dtype or self._natural)
        fitting = (
            {each for each in made if "float" in each} if is_fraction or len(made) > 1 else made
        )
        fitting = fitting or takers.dtypes_beside(self._bench, code, at)
        return next(iter(fitting)) if len(fitting) == 1 else _stop(at)

    def _assign(
        self,
        code: Code,
        at: ast.AST,
        targets: Sequence[ast.expr],
        read: _Read,
        calls: _Calls,
        is_test: bool,
    ) -> ast.AST:
        for target in targets:
            self._bind(
                code,
                target.id if isinstance(target, ast.Name) else _stop(at),
                target,
                read,
                calls,
                is_test,
            )
        return at

    def _index(self, code: Code, node: ast.AST, read: _Read) -> None:
        subscript = next(code.around(node, ast.Subscript))
        self.gives_a_size |= isinstance(code.parent(node), ast.Slice)
        if not is_tensor(self._bench.kind(code, subscript.value)):
            _stop(subscript)
        if any(
            each.tensor and each.label == "ndarray"
            for each in self._bench.types(code, subscript.value)
        ):
            _stop(subscript)
        read.needs.add(_WHOLE)

    def _element(
        self,
        code: Code,
        node: ast.AST,
        up: ast.List | ast.Tuple,
        read: _Read,
        calls: _Calls,
        is_test: bool,
    ) -> None:
        outer = code.parent(up)
        target = outer.targets[0] if isinstance(outer, ast.Assign) else None
        if isinstance(target, ast.Tuple) and len(target.elts) == len(up.elts):
            own = target.elts[[each is node for each in up.elts].index(True)]
            self._assign(code, outer, [own], read, calls, is_test)
        elif isinstance(outer, ast.Subscript) and outer.slice is up:
            self._index(code, up, read)
        elif isinstance(outer, ast.List | ast.Tuple):
            self._element(code, up, outer, read, calls, is_test)
        elif isinstance(outer, ast.Call | ast.keyword):
            self._argument(code, up, read, calls, is_test)
        elif not _is_returned(code, up, calls):
            _stop(outer)

    def _argument(
        self, code: Code, node: ast.AST, read: _Read, calls: _Calls, is_test: bool
    ) -> None:
        bench, call = self._bench, next(code.around(node, ast.Call))
        callee, is_listed = (
            bench.project.dotted(code, call.func),
            isinstance(node, ast.List | ast.Tuple),
        )
        if known := bench.callee(code, call):
            if any(each is known.node for each in code.scopes(call)) or (code, call) in calls:
                raise NeedsPython(call, is_recursion=True)
            name = next(k for k, v in bound(call, known.code, known.node).items() if v is node)
            at = (
                _stop(call)
                if is_listed
                else next(iter(known.node.body))
                if isinstance(known.node, ast.FunctionDef)
                else known.node.body
            )
            self._bind(known.code, name, at, read, (*calls, (code, call)), is_test)
        elif callee == "builtins.range" and isinstance(loop := code.parent(call), ast.For):
            read.needs.add("int32")
            self.enter(code, loop, (), calls)
        elif callee in ("builtins.min", "builtins.max") and len(call.args) == 2 and not is_listed:
            bench.draft.replace(code, call.func, f"{bench.draft.tf(code, call)}.{callee[-3:]}imum")
            if self._meet(code, call.args[call.args[0] is node], call, read):
                self._climb(code, call, read, calls, False)
        elif callee in ("builtins.abs", "builtins.float") and bench.is_converted(code, call):
            if callee == "builtins.float":
                self._start(code, call, "float32", calls)
            else:
                self._climb(code, call, read, calls, False)
        elif callee == "tensorflow.constant" and len(call.args) + len(call.keywords) <= 2:
            has_dtype = len(call.args) > 1 or any(each.arg == "dtype" for each in call.keywords)
            name = "cast" if has_dtype else "identity"
            bench.draft.replace(code, call.func, f"{bench.draft.tf(code, call)}.{name}")
            read.needs |= set() if has_dtype or read.needs else {read.dtype or self._natural}
        elif (role := takers.role(bench, code, call, node)) == "size":
            self.gives_a_size = True
            read.needs.add(_WHOLE)
        elif role == "operand" and self._natural != "string":
            self.gives_a_size |= callee.endswith((".range", ".linspace"))
            read.needs.add(self._dtype_at(code, call, None, read))
        elif role != "any":
            _stop(call)


_Calls = tuple[tuple[Code, ast.Call], ...]


def _is_returned(code: Code, node: ast.AST, calls: _Calls) -> bool:
    """As a part of what the traced function returns, where a number becomes a tensor anyway."""
    while isinstance(node, ast.Tuple | ast.List | ast.Dict):
        node = code.parent(node)
    return isinstance(node, ast.Return) and not calls


def _stop(node: ast.AST) -> NoReturn:
    raise NeedsPython(node)


def natural_dtype(values: Iterable[object]) -> str | None:
    """None unless one dtype holds them all."""
    given = list(values)
    kinds = set(map(type, given))
    if kinds == {int}:
        return "int32" if all(abs(each) < 2**31 for each in given) else "int64"  # type: ignore[arg-type]
    return "bool" if kinds == {bool} else "float32" if kinds <= {int, float} else None
