"""Follows a function's source with the live objects, to find what would differ in a graph.

It runs none of the user's code. It reads every branch, also those that this run did not take.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import tensorflow as tf

from graphlens.capture import python_objects
from graphlens.capture.python_objects import UNKNOWN
from graphlens.location import Source
from graphlens.rules.eager_loop import callees, libraries, values
from graphlens.rules.eager_loop.evidence import Conversion, Review
from graphlens.rules.eager_loop.libraries import HAS_EFFECT, NEEDS_VALUES, Outcome
from graphlens.rules.eager_loop.values import Array, Live, Made, Value, is_python, is_tensor
from graphlens.source import locating, syntax, user_code
from graphlens.source.parsed_module import argument, quoted
from graphlens.source.reads import Access, chain_of
from graphlens.tf_internal import keras_runs
from graphlens.traces.executed_code import ExecutedFunction, ObservedValue

_MOST_FUNCTIONS = 500
_DEEPEST = 20
_STATIC = ("shape", "dtype", "ndim", "name")
_NEVER = ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await, ast.Delete, ast.ClassDef


class NotInAGraph(Exception):
    """Says what a function does that a graph cannot. The text continues "The function ..."."""


class Interpreter:
    """Works out the values in one call of one function, and notes what it finds in a `Review`."""

    def __init__(
        self,
        review: Review,
        reached: set[ast.AST],
        file: str,
        module: Mapping[str, Any],
        closure: Mapping[str, Any],
        depth: int = 0,
    ) -> None:
        self._review, self._reached, self._file, self._depth = review, reached, file, depth
        self._outside = closure, module, vars(builtins)
        self._names: dict[str, Value] = {}
        self._results: list[Value] = []
        self._seen: dict[str, ObservedValue] = {}
        self._owner = 0
        # How many branches and loops are around the current statement.
        self._nesting = 0

    def run(self, node: syntax.Definition, given: dict[str, Value]) -> list[Value]:
        """Go through the function, and return the parts of all that it can return."""
        if self._depth > _DEEPEST or len(self._review.functions) > _MOST_FUNCTIONS:
            self._refuse(node, "calls too many functions to follow")
        place = locating.locate(self._file, syntax.first_line(node))
        about = syntax.name_of(node), syntax.parameters_of(node)
        self._review.functions.append(ExecutedFunction(place, *about, True, self._seen))
        first = next(iter(given.values()), None)
        if node in syntax.parse(self._file).methods and isinstance(first, Live):
            self._owner = id(first.objects[0])
        self._names = given
        if isinstance(node, ast.Lambda):
            return [self._value(node.body)]
        self._block(node.body)
        return self._results

    def _place(self, node: ast.AST) -> Source:
        return locating.locate(self._file, syntax.position(node)[0])

    def _refuse(self, node: ast.AST, reason: str) -> NoReturn:
        raise NotInAGraph(f"has {quoted(node)} ({self._place(node).in_words}), which {reason}")

    def _risk(self, node: ast.AST, reason: str) -> None:
        self._review.risks.append(f"{quoted(node)} ({self._place(node).in_words}) {reason}.")

    # Statements

    def _block(self, statements: Sequence[ast.stmt], is_nested: bool = False) -> None:
        self._nesting += is_nested
        for each in statements:
            self._statement(each)
        self._nesting -= is_nested

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value) | ast.AnnAssign(targets, _, ast.expr() as value):
                is_one = not isinstance(targets, list)
                for target in [targets] if is_one else targets:  # type: ignore[union-attr]
                    self._assign(target, value)  # type: ignore[arg-type]
            case ast.AugAssign(target, _, value):
                old = self._value(target)
                is_shared = isinstance(old, Live) and any(map(values.is_mutable, old.objects))
                if is_shared or isinstance(old, Array):
                    self._refuse(node, HAS_EFFECT)
                self._store(target, self._arithmetic(node, [old, self._value(value)]))
            case ast.Return(value):
                self._results += self._parts(value) if value else []
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                self._condition(test)
                self._block([*body, *orelse], True)
            case ast.Assert(test):
                self._condition(test)
            case ast.For(target, items, body, orelse):
                self._loop(target, items)
                # A name may get a tensor only at the end of the first step.
                self._block([*body, *body, *orelse] if self._nesting < 2 else body + orelse, True)
            case ast.With(items, body):
                for item in items:
                    made = self._value(item.context_expr)
                    if isinstance(made, Live) and not all(
                        map(libraries.is_for_graphs, made.objects)
                    ):
                        self._refuse(item.context_expr, HAS_EFFECT)
                    if item.optional_vars:
                        self._store(item.optional_vars, Made.OTHER)
                self._block(body)
            case ast.FunctionDef(name):
                self._names[name] = self._inner(node)
            case ast.Expr(value):
                self._value(value)
            case ast.Raise() | ast.Pass() | ast.Break() | ast.Continue() | ast.AnnAssign():
                pass
            case ast.Delete(targets) if all(isinstance(each, ast.Name) for each in targets):
                pass
            case _:
                is_effect = isinstance(node, _NEVER)
                self._refuse(node, HAS_EFFECT if is_effect else "may work differently in a graph")

    def _parts(self, node: ast.expr) -> list[Value]:
        """Return the values of a result's parts, without None, which a graph returns as it is."""
        if isinstance(node, ast.Tuple | ast.List | ast.Dict):
            items = node.values if isinstance(node, ast.Dict) else node.elts
            return [part for each in items for part in self._parts(each)]
        value = self._value(node)
        if isinstance(node, ast.Constant) and node.value is None:
            return []
        is_converted = not self._depth and isinstance(value, Live) and is_python(value)
        return [Made.PYTHON if is_converted else value]

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        pairs = [(target, value)]
        if isinstance(target, ast.Tuple) and len(target.elts) == len(getattr(value, "elts", ())):
            pairs = list(zip(target.elts, value.elts, strict=True))  # type: ignore[attr-defined]
        for part, new in [(part, self._value(each)) for part, each in pairs]:
            self._store(part, new)

    def _store(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            old = [self._names[target.id]] if self._nesting and target.id in self._names else []
            self._names[target.id] = values.joined([value, *old]) if old else value
        elif isinstance(target, ast.Tuple | ast.List):
            items = values.items_of(value.objects[0]) if isinstance(value, Live) else []
            is_exact = len(items) == len(target.elts) and len(value.objects) == 1  # type: ignore[union-attr]
            for index, part in enumerate(target.elts):
                own = values.live(items[index]) if is_exact else values.item_of(value)
                self._store(
                    getattr(part, "value", part) if type(part) is ast.Starred else part, own
                )
        elif isinstance(target, ast.Attribute) or not isinstance(self._value(target.value), Made):  # type: ignore[attr-defined]
            self._refuse(syntax.parse(self._file).statement(target), HAS_EFFECT)

    def _loop(self, target: ast.expr, items: ast.expr) -> None:
        parts: Sequence[ast.expr] = getattr(target, "elts", [])
        given: Sequence[ast.expr] = getattr(items, "args", [])
        wrapper = ast.unparse(getattr(items, "func", items))
        if wrapper == "zip" and len(parts) == len(given):
            for part, each in zip(parts, given, strict=True):
                self._loop(part, each)
        elif wrapper == "enumerate" and len(parts) == 2 and given:
            self._store(parts[0], Made.PYTHON)
            self._loop(parts[1], given[0])
        else:
            value = self._value(given[0] if wrapper == "reversed" and given else items)
            if is_tensor(value):
                self._risk(items, "is a tensor, so the loop over it becomes a loop of the graph")
            elif isinstance(value, Live) and not all(map(values.is_fixed_iterable, value.objects)):
                self._refuse(items, "would be read only once, while tracing")
            self._store(target, values.item_of(value))

    def _condition(self, test: ast.expr) -> None:
        value = self._value(test)
        if is_tensor(value) or value is Made.OTHER:
            self._risk(test, "may be a tensor, and then AutoGraph must rewrite its branches")

    def _inner(self, node: syntax.Definition) -> Value:
        """Go through a function that is defined inside this one, as if it were called here."""
        self._reached.add(node)
        names, results = dict(self._names), self._results
        self._results = []
        self._names |= {each.arg: Made.TENSOR for each in syntax.every(node.args, ast.arg)}
        if isinstance(node, ast.Lambda):
            self._value(node.body)
        else:
            self._names[node.name] = Made.OTHER
            self._block(node.body)
        self._names, self._results = names, results
        return Made.OTHER

    # Expressions

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                found = (values.live(each[name]) for each in self._outside if name in each)
                if name in self._names:
                    return self._names[name]
                return self._read(node, next(found, Made.OTHER))
            case ast.Attribute(holder, name):
                return self._read(node, self._attribute(node, self._value(holder), name))
            case ast.Subscript(holder, index):
                return self._read(node, self._item(node, self._value(holder), self._value(index)))
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self._inner(node)
            case ast.NamedExpr(target, value):
                self._store(target, made := self._value(value))
                return made
            case ast.IfExp(test, body, orelse):
                self._condition(test)
                return values.joined(map(self._value, (body, orelse)))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                for each in node.generators:
                    self._loop(each.target, each.iter)
                    for test in each.ifs:
                        self._condition(test)
        if isinstance(node, _NEVER):
            self._refuse(node, HAS_EFFECT)
        parts = [self._value(e) for e in ast.iter_child_nodes(node) if isinstance(e, ast.expr)]
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            return Made.PYTHON
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp):
            return self._arithmetic(node, parts)
        if isinstance(node, ast.FormattedValue) and not is_python(parts[0]):
            self._refuse(node.value, NEEDS_VALUES)
        # A list may get tensors later.
        is_fixed = not isinstance(node, ast.Dict | syntax.Comprehension) and parts != []
        is_fixed = (is_fixed or isinstance(node, ast.Constant | ast.Slice)) and all(
            not isinstance(each, Live) or not any(map(callable, each.objects)) for each in parts
        )
        return Made.PYTHON if is_fixed and all(map(is_python, parts)) else Made.OTHER

    def _read(self, node: ast.expr, value: Value) -> Value:
        """Note a value from outside, which a graph would keep as it is now."""
        chain = chain_of(node)
        if chain and isinstance(value, Live) and len(value.objects) == 1:
            found, root = value.objects[0], self._names.get(chain.root)
            if chain.text() not in self._seen:
                self._review.settings |= keras_runs.settings_of(found)
            self._seen[chain.text()] = ObservedValue(values.described(found))
            is_own = isinstance(root, Live) and id(root.objects[0]) == self._owner
            if root is None or is_own:
                key = self._place(node), chain.text(), self._owner
                self._review.constants[key] = values.fingerprint(found)
        return value

    def _attribute(self, node: ast.expr, holder: Value, name: str) -> Value:
        if is_tensor(holder) or not isinstance(holder, Live):
            self._review.reads_shapes |= name == "shape"
            if name in _STATIC:
                return Made.PYTHON
            if isinstance(holder, Array):
                self._refuse(node, "needs a NumPy array, and would get a tensor")
            return holder if isinstance(holder, Made) else Made.TENSOR
        return values.joined(self._member(node, each, name) for each in holder.objects)

    def _member(self, node: ast.expr, holder: Any, name: str) -> Value:
        if isinstance(holder, ModuleType):
            return values.live(getattr(holder, name, Made.OTHER))
        found: Any = python_objects.take(holder, Access(name, False))
        if isinstance(found, classmethod):
            return values.live(MethodType(found.__func__, holder))
        if callees.is_compiled(found) and name not in getattr(holder, "__dict__", ()):
            return values.live(MethodType(found, holder))
        if values.module_of(type(holder)) == "numpy":
            return Made.PYTHON
        if found is not UNKNOWN:
            return values.live(found)
        getter = getattr(inspect.getattr_static(holder, name, None), "fget", None)
        if type(getter) is FunctionType and user_code.is_users(getter.__code__.co_filename):
            return self._follow(node, MethodType(getter, holder), [], {})
        return Made.OTHER

    def _item(self, node: ast.Subscript, holder: Value, index: Value) -> Value:
        if is_tensor(index) and (isinstance(holder, Array) or not is_tensor(holder)):
            self._refuse(node, NEEDS_VALUES)
        if not isinstance(holder, Live):
            return holder._replace(parameter="") if isinstance(holder, Array) else holder
        key: Any = getattr(node.slice, "value", None) if type(node.slice) is ast.Constant else None
        found = [python_objects.take(each, Access(key, True)) for each in holder.objects]
        if key is not None and not any(each is UNKNOWN for each in found):
            return values.live(*found)
        is_part = isinstance(node.slice, ast.Slice) and values.items_of(holder.objects[0])
        return holder if is_part else values.item_of(holder)

    def _arithmetic(self, node: ast.AST, parts: list[Value]) -> Value:
        arrays = [each for each in parts if isinstance(each, Array)]
        self._meet(node, parts)
        if any(not each.dtype.startswith("float") for each in arrays) and (
            sum(map(is_tensor, parts)) == len(arrays)
        ):
            self._refuse(node, "computes with NumPy's rules for dtypes")
        if arrays and sum(map(is_tensor, parts)) == len(arrays):
            return arrays[0]
        if any(map(is_tensor, parts)):
            return Made.TENSOR
        return Made.PYTHON if all(map(is_python, parts)) else Made.OTHER

    def _meet(self, node: ast.AST, parts: Sequence[Value]) -> None:
        """Note each array that takes the dtype of a tensor beside it."""
        if any(is_tensor(e) or e is Made.OTHER for e in parts if not isinstance(e, Array)):
            self._review.conversions += (
                Conversion(self._place(node), quoted(node), each.dtype, each.parameter)
                for each in parts
                if isinstance(each, Array)
                and (each.dtype == "float64" or type(node) is not ast.Call)
            )

    # Calls

    def _call(self, node: ast.Call) -> Value:
        args = [
            self._value(getattr(e, "value", e) if type(e) is ast.Starred else e) for e in node.args
        ]
        kwargs = {each.arg: self._value(each.value) for each in node.keywords}
        given, name = [*args, *kwargs.values()], syntax.last_name(node.func)
        if isinstance(node.func, ast.Attribute):
            holder = self._value(node.func.value)
            if isinstance(holder, Live) and (outcome := libraries.method(holder, name)):
                return self._take(node, outcome)
            callee = self._attribute(node.func, holder, name)
        else:
            callee = self._value(node.func)
        if not isinstance(callee, Live):
            if isinstance(node.func, ast.Attribute) and libraries.needs_eager(name):
                self._refuse(node, NEEDS_VALUES)
            return Made.PYTHON if callee is Made.PYTHON else libraries.result_of(name)
        results = []
        for each in callee.objects:
            if users := callees.users_function(each):
                is_spread = None in kwargs or any(type(e) is ast.Starred for e in node.args)
                rest = values.joined(map(values.item_of, given)) if is_spread else None
                own = {str(k): v for k, v in kwargs.items() if k}
                results.append(self._follow(node, users, [] if is_spread else args, own, rest))
            else:
                results.append(self._library(node, each, given))
        return values.joined(results)

    def _library(self, node: ast.Call, callee: Any, given: list[Value]) -> Value:
        has_name = inspect.isroutine(callee) or isinstance(callee, type)
        name = str(getattr(callee, "__name__", "")) if has_name else ""
        self._review.reads_shapes |= callee is len
        if any(callee is each for each in (tf.constant, tf.convert_to_tensor)) and given:
            is_constant = callee is tf.constant and not is_python(given[0])
            has_dtype = argument(node, 1, "dtype") and len(node.args) and len(given) == 2
            if has_dtype and (is_constant or isinstance(given[0], Array)):
                self._review.casts.append((self._place(node), ast.dump(node)))
            elif is_constant:
                self._refuse(node, NEEDS_VALUES)
        elif values.module_of(callee).startswith("tensorflow."):
            self._meet(node, given)
        return self._take(node, libraries.call(callee, name, given))

    def _take(self, node: ast.Call, outcome: Outcome) -> Value:
        if outcome.obstacle:
            self._refuse(node, outcome.obstacle)
        if outcome.risk:
            self._risk(node, outcome.risk)
        return outcome.value

    def _follow(
        self,
        call: ast.expr,
        callee: Any,
        args: list[Value],
        kwargs: dict[str, Value],
        rest: Value | None = None,
    ) -> Value:
        """Go through one of the user's functions. `rest` stands for spread arguments."""
        function = getattr(callee, "__func__", callee)
        args = [values.live(callee.__self__), *args] if function is not callee else args
        file = function.__code__.co_filename
        node = syntax.parse(file).definition_of(function.__code__)
        if node is None:
            self._refuse(call, "has no source")
        self._reached.add(node)
        given = callees.bound(function, node, args, rest)
        closure = python_objects.closure(function)
        about = self._review, self._reached, file, function.__globals__, closure, self._depth + 1
        results = Interpreter(*about).run(node, given | kwargs)
        return values.joined(results) if results else Made.OTHER
