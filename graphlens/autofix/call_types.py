"""Tells from the source whether every call passes a function tensors of one dtype, or one rank.

The recorded calls cannot show that, because a longer run may make other calls.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal

from graphlens.autofix.project import NodeRef, Project
from graphlens.source import syntax
from graphlens.source.parsed_module import (
    Function,
    ParsedModule,
    argument,
    changes_in_place,
    quoted,
    takes_self,
)
from graphlens.source.patch import NoPatch

# "rank" and "dtype" hold for every run. "rank in a run" may be another rank in another run.
Aspect = Literal["dtype", "rank", "rank in a run"]

# The functions that make an array, with the positions of their shape and of their dtype.
_MAKERS = {
    **dict.fromkeys(("ones", "zeros", "empty"), (0, 1)),
    **dict.fromkeys(("tensorflow.random.normal", "tensorflow.random.uniform"), (0, 3)),
    **dict.fromkeys(("numpy.random.normal", "numpy.random.uniform"), (2, 9)),
    "numpy.random.randint": (2, 3),
    "numpy.random.random": (0, 9),
}
_RANKS = {"range": 1, "arange": 1, "eye": 2}
_CONVERTERS = ("constant", "convert_to_tensor", "cast", "array", "asarray", "stack", "Variable")
_DATASET = re.compile(r"tensorflow\.data\.\w*Dataset\b|keras\.utils\.\w*dataset")
_BATCHES = ("batch", "padded_batch")
_REORDERS = ("take", "skip", "shuffle", "repeat", "cache", "prefetch")
_LISTS = ast.List, ast.Tuple
# The answer for a name that is being worked out already, as in `x = x[1:]`.
_SAME = "same"


def bound(call: ast.Call, code: ParsedModule, function: Function) -> dict[str, ast.expr]:
    """Return the call's arguments by the function's parameters. `code` holds the function."""
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    names = names[1:] if takes_self(code, function) else names
    is_spread = any(isinstance(each, ast.Starred) for each in call.args)
    if is_spread or len(call.args) > len(names) or any(each.arg is None for each in call.keywords):
        raise NoPatch(
            f"graphlens cannot tell which argument of {quoted(call)} goes to which parameter."
        )
    return dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}


def dtype_named(project: Project, code: ParsedModule, node: ast.expr | None) -> str | None:
    """Return the dtype that `tf.float32`, `np.float32` or `"float32"` names."""
    name = getattr(node, "value", None) if isinstance(node, ast.Constant) else None
    name = name or (node and project.dotted(code, node).rpartition(".")[2])
    return str(name) if re.fullmatch(r"(b?float|u?int)\d+", str(name)) else None


def are_fixed(
    project: Project, code: ParsedModule, function: Function, names: Iterable[str], aspect: Aspect
) -> bool:
    """True if the source fixes this aspect of these parameters, in all calls of the function."""
    try:
        for name in names:
            _CallTypeReader(project, aspect).parameter(code, function, name)
    except (NoPatch, RecursionError):
        return False
    return True


def _not_fixed() -> NoPatch:
    return NoPatch("The source does not fix it.")


def _one(keys: Iterable[Hashable]) -> Hashable:
    distinct = set(keys) or {None}
    distinct = distinct - {_SAME} or distinct
    if len(distinct) > 1 or None in distinct:
        raise _not_fixed()
    return distinct.pop()


class _CallTypeReader:
    """Gives each expression a key, such that equal keys mean an equal dtype, or an equal rank.

    It raises `NoPatch` for an expression that can have several.
    """

    def __init__(self, project: Project, aspect: Aspect) -> None:
        self._project, self._aspect, self._is_dtype = project, aspect, aspect == "dtype"
        self._keys: dict[ast.AST, Hashable] = {}

    def parameter(self, code: ParsedModule, function: Function, name: str) -> Hashable:
        """Return the key that all calls of a function give one of its parameters."""
        calls = self._calls(code, function)
        return _one(self._key(at, bound(call, code, function).get(name)) for at, call in calls)

    def _calls(self, code: ParsedModule, node: ast.AST) -> Iterator[tuple[ParsedModule, ast.Call]]:
        """Yield the calls of a function, and of the `tf.function` that is made of it."""
        up = code.parent(node)
        if isinstance(node, ast.FunctionDef) or isinstance(getattr(node, "ctx", 0), ast.Store):
            for use in self._project.references(code, node):
                yield from self._calls(*use)
        elif isinstance(up, ast.Call) and up.func is node:
            yield code, up
        elif isinstance(up, ast.Call) and self._called(code, up) == "tensorflow.function":
            yield from self._calls(code, up)
        elif isinstance(up, ast.Assign) and isinstance(up.targets[0], ast.Name | ast.Attribute):
            yield from self._calls(code, up.targets[0])
        elif getattr(up, "attr", "") != "experimental_get_tracing_count":
            raise _not_fixed()

    def _called(self, code: ParsedModule, node: ast.AST) -> str:
        return self._project.dotted(code, node.func) if isinstance(node, ast.Call) else ""

    def _number(self, kind: type) -> Hashable:
        return kind if self._is_dtype else 0

    def _nested(self, key: Hashable) -> Hashable:
        """Return the key of a list, from that of its items."""
        return key if self._is_dtype else key + 1 if isinstance(key, int) else ("list", key)

    def _key(self, code: ParsedModule, node: ast.AST | None) -> Hashable:
        match node:
            case ast.Constant(value=int() | float()):
                return self._number(type(node.value))
            case ast.Name():
                return _one(self._stored(*each) for each in self._stores(code, node))
            case ast.UnaryOp(op=ast.USub()):
                return self._key(code, node.operand)
            case ast.BinOp():
                return self._result(
                    node.op, self._key(code, node.left), self._key(code, node.right)
                )
            case ast.IfExp():
                return _one([self._key(code, node.body), self._key(code, node.orelse)])
            case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Dict(values=parts):
                keys = tuple(self._key(code, each) for each in parts)
                return self._nested(keys[0]) if len(set(keys)) == 1 else keys
            case ast.ListComp():
                return self._nested(self._key(code, node.elt))
            case ast.Subscript():
                parts = getattr(node.slice, "elts", [node.slice])
                if all(isinstance(each, ast.Slice) for each in parts):
                    return self._key(code, node.value)
                return self._item(code, node.value)
            case ast.Call():
                return self._returned(code, node)
        raise _not_fixed()

    def _result(self, op: ast.operator, left: Hashable, right: Hashable) -> Hashable:
        sides = {left, right}
        if not self._is_dtype:
            sides = sides - {0} or sides
        elif sides <= {int, float}:
            return float if float in sides or isinstance(op, ast.Div) else int
        elif sides & {"float16", "float32", "float64"}:
            sides -= {int, float}
        elif isinstance(op, ast.Div):
            return "quotient", left, right
        return sides.pop() if len(sides) == 1 else (type(op).__name__, left, right)

    def _stores(self, code: ParsedModule, name: ast.Name) -> list[NodeRef]:
        """Return the assignments whose value this read can get."""
        reaching = code.reaching(name)
        if None in reaching:
            return self._project.bindings(code, name.id, name)
        return [NodeRef(code, each) for each in sorted(filter(None, reaching), key=syntax.position)]

    def _stored(self, code: ParsedModule, store: ast.AST) -> Hashable:
        if store not in self._keys:
            self._keys[store] = _SAME
            try:
                self._keys[store] = self._assigned(code, store)
            except NoPatch:
                if self._aspect != "rank in a run" or not self._runs_once(code, store):
                    del self._keys[store]
                    raise
                self._keys[store] = store
        return self._keys[store]

    def _runs_once(self, code: ParsedModule, node: ast.AST) -> bool:
        function = code.function(node)
        is_target = isinstance(code.statement(node), ast.For)
        if is_target or code.loops(node) or any(code.around(node, *syntax.Comprehension.__args__)):
            return False
        calls = list(self._calls(code, function)) if function else []
        return not function or (len(calls) == 1 and self._runs_once(*calls[0]))

    def _assigned(self, code: ParsedModule, store: ast.AST) -> Hashable:
        up = code.parent(store)
        if isinstance(store, ast.arg):
            return self.parameter(code, code.parent(up), store.arg)  # type: ignore[arg-type]
        if isinstance(up, ast.AugAssign):
            return self._result(up.op, _SAME, self._key(code, up.value))
        if value := code.value_of(store):
            if isinstance(value, (*_LISTS, ast.ListComp, ast.Dict)) and any(
                changes_in_place(*each) for each in self._project.references(code, store)
            ):
                raise _not_fixed()
            return self._key(code, value)
        # A loop's variable. `path` leads to it through the tuples that the loop unpacks.
        path: list[int] = []
        while isinstance(up, ast.Tuple):
            path, store, up = [up.elts.index(store), *path], up, code.parent(up)  # type: ignore[arg-type]
        if not isinstance(up, ast.For | ast.comprehension):
            raise _not_fixed()
        return self._item(code, up.iter, path)

    def _item(self, code: ParsedModule, node: ast.AST, path: Iterable[int] = ()) -> Hashable:
        """Return the key of each item of a list, a range or a dataset."""
        callee, path = self._called(code, node), tuple(path)
        match node:
            case ast.Call() if callee == "builtins.range":
                return self._number(int)
            case ast.Call(args=[inner, *_]) if callee == "builtins.enumerate" and path:
                return self._item(code, inner, path[1:]) if path[0] else self._number(int)
            case ast.IfExp():
                return _one(self._item(code, each, path) for each in (node.body, node.orelse))
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                for index in path:
                    if not all(isinstance(e, _LISTS) and e.elts[index:] for e in parts):
                        raise _not_fixed()
                    parts = [each.elts[index] for each in parts]  # type: ignore[attr-defined]
                return _one(self._key(code, each) for each in parts)
            case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in _BATCHES:
                return self._item(code, inner, path), method
            case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in _REORDERS:
                return self._item(code, inner, path)
            case ast.ListComp() if not path:
                return self._key(code, node.elt)
        if self._aspect == "rank in a run" and self._is_dataset(code, node, set()):
            # A dataset that is made again may have elements of another rank.
            stores = self._project.bindings(code, getattr(node, "id", ""), node)
            if all(self._runs_once(*each) for each in stores or [NodeRef(code, node)]):
                return tuple(stores) or node, path
        elif isinstance(node, ast.Name):
            stores = self._project.bindings(code, node.id, node)
            if stores and not any(changes_in_place(*e) for e in self._uses(stores)):
                return _one(self._item(at, at.value_of(e) or at.tree, path) for at, e in stores)
        raise _not_fixed()

    def _uses(self, stores: list[NodeRef]) -> list[NodeRef]:
        is_assigned = isinstance(stores[0].node, ast.Name)
        return self._project.references(*stores[0]) if is_assigned else []

    def _is_dataset(self, code: ParsedModule, node: ast.AST | None, seen: set[ast.AST]) -> bool:
        if isinstance(node, ast.Name):
            stores = [e for e in self._project.bindings(code, node.id, node) if e.node not in seen]
            seen.update(each.node for each in stores)
            return any(self._is_dataset(at, at.value_of(each), seen) for at, each in stores)
        return isinstance(node, ast.Call) and bool(
            _DATASET.match(self._called(code, node))
            or self._is_dataset(code, getattr(node.func, "value", None), seen)
        )

    def _returned(self, code: ParsedModule, call: ast.Call) -> Hashable:
        callee, first = self._called(code, call), next(iter(call.args), None)
        package, name = callee.partition(".")[0], callee.rpartition(".")[2]
        key = functools.partial(self._key, code)
        if callee in ("builtins.int", "builtins.len", "builtins.float"):
            return self._number(float if name == "float" else int)
        if isinstance(call.func, ast.Attribute) and call.func.attr == "astype":
            return self._dtype(code, first) if self._is_dtype else key(call.func.value)
        if isinstance(call.func, ast.Name) and not callee:
            stores = self._project.bindings(code, call.func.id, call)
            returns = (
                self._key(at, each.value)
                for at, function in stores
                for each in ast.walk(function)
                if isinstance(each, ast.Return) and at.function(each) is function
            )
            is_plain = len(stores) == 1 and not getattr(stores[0].node, "decorator_list", True)
            return _one(returns if is_plain else ())
        if package not in ("tensorflow", "numpy"):
            raise _not_fixed()
        maker = _MAKERS.get(callee) or _MAKERS.get(name)
        is_conversion = name in _CONVERTERS
        if self._is_dtype:
            place = maker[1] if maker else 1 if name in ("cast", "constant", "array") else 9
            if given := argument(call, place, "dtype"):
                return self._dtype(code, given)
            if maker or name in ("eye", "rand", "randn"):
                return "int64" if name == "randint" else _usual(package, float)
            if name in ("range", "arange"):
                return _usual(package, float if float in map(key, call.args) else int)
            if name in ("fill", "full") or (is_conversion and len(call.args) == 1):
                return _usual(package, key(call.args[-1] if call.args else None))
            return key(first if name == "reshape" else None)
        if name in ("rand", "randn"):
            return _one([None if isinstance(first, ast.Starred) else len(call.args)])
        if name in _RANKS and not any(each.arg == "batch_shape" for each in call.keywords):
            return _RANKS[name]
        if is_conversion and not any(each.arg in ("shape", "ndmin") for each in call.keywords):
            return key(first)
        place = maker[0] if maker else {"reshape": 1, "fill": 0, "full": 0}.get(name, 9)
        return self._length(code, argument(call, place, "shape") or argument(call, 9, "size"))

    def _dtype(self, code: ParsedModule, node: ast.expr | None) -> Hashable:
        return _one([dtype_named(self._project, code, node)])

    def _length(self, code: ParsedModule, shape: ast.AST | None) -> Hashable:
        """Return the rank that a shape gives."""
        if isinstance(shape, _LISTS):
            is_spread = any(isinstance(each, ast.Starred) for each in shape.elts)
            return _one([None if is_spread else len(shape.elts)])
        if isinstance(shape, ast.Name):
            stores = self._project.bindings(code, shape.id, shape)
            values = [NodeRef(at, at.value_of(each) or each) for at, each in stores]
            if all(isinstance(each.node, ast.Tuple) for each in values):
                return _one(self._length(*each) for each in values)
        return _one([1 if self._key(code, shape) == 0 else None])


def _usual(package: str, key: Hashable) -> Hashable:
    """Return the dtype that a package gives a Python number. Any other key stays as it is."""
    bits = 32 if package == "tensorflow" else 64
    return f"{key.__name__}{bits}" if isinstance(key, type) else key
