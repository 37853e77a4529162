"""A document's syntax tree, with each node's parent, scope and span."""

from __future__ import annotations

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from typing import TypeVar

import asttokens

from graphlens.location import Source
from graphlens.source import syntax
from graphlens.source.documents import Document
from graphlens.source.patch import NoPatch
from graphlens.source.reads import is_logging

_N = TypeVar("_N", bound=ast.AST)

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Scope = Function | syntax.Comprehension | ast.ClassDef | ast.Module

_TIMED = re.compile(r"^([ \t]*)%time(?= +\w)", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)[%!][%\w]", re.MULTILINE)


class ParsedModule:
    def __init__(self, document: Document) -> None:
        self.document = document
        text = re.sub(r"\r(?!\n)", "\n", document.text)
        if document.cell is not None:
            # IPython's own lines become Python of the same length, so that all spans hold.
            text = _MAGIC.sub(r"\g<1>0#", _TIMED.sub(r"\g<1>0;   ", text))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            raise NoPatch(f"{document.name} cannot be read as Python.") from None
        self._python = text
        self._spans = asttokens.ASTText(text, self.tree)
        self._parents = {c: n for n in ast.walk(self.tree) for c in ast.iter_child_nodes(n)}
        self._bindings: dict[Scope, dict[str, list[ast.AST]]] = {}

    # Text

    def span(self, node: ast.AST) -> tuple[int, int]:
        """With its decorators."""
        # Before Python 3.12 the parts of an f-string have no positions.
        if any(self.around(node, ast.JoinedStr)):
            raise NoPatch(f"{quoted(node)} is inside an f-string, which graphlens cannot edit.")
        start, end = self._spans.get_text_range(node, padded=False)
        return self._python.rindex("@", 0, start) if getattr(
            node, "decorator_list", 0
        ) else start, end

    def text(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.document.text[start:end]

    def lines(self, statement: ast.AST) -> tuple[int, int]:
        """The span of a statement's whole lines, which it must have to itself."""
        start, end = self.span(statement)
        first = self._python.rfind("\n", 0, start) + 1
        last = self._python.find("\n", end) + 1 or len(self._python)
        if self._python[first:start].strip() or self._python[end:last].strip()[:1] not in "#":
            raise NoPatch(f"{quoted(statement)} shares its line with another statement.")
        return first, last

    def indent(self, statement: ast.AST) -> str:
        return self.document.text[self.lines(statement)[0] : self.span(statement)[0]]

    @functools.cached_property
    def tokens(self) -> asttokens.ASTTokens:
        return asttokens.ASTTokens(self._python)

    def place(self, node: ast.AST) -> Source:
        line, cell = position(node)[0], self.document.cell
        return Source(
            self.document.file or self.document.name,
            line,
            self.document.lines[line - 1].strip(),
            cell,
        )

    # Structure

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents.get(node, self.tree)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def around(self, node: ast.AST, *kinds: type[_N]) -> Iterator[_N]:
        """Innermost first."""
        return (each for each in self.ancestors(node) if isinstance(each, kinds))

    def holds(self, outer: ast.AST, node: ast.AST) -> bool:
        return outer is node or any(each is outer for each in self.ancestors(node))

    def statement(self, node: ast.AST) -> ast.stmt:
        return node if isinstance(node, ast.stmt) else next(self.around(node, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt:
        here = [each for each in every(self.tree, ast.stmt) if syntax.spans(each, line)]
        if not here:
            raise NoPatch(f"Line {line} of {self.document.name} holds no statement.")
        return max(here, key=lambda each: (each.lineno, each.col_offset))

    def outermost(self, node: ast.AST) -> ast.stmt:
        return [self.statement(node), *self.around(node, ast.stmt)][-1]

    def loops(self, node: ast.AST) -> list[ast.For | ast.While]:
        """Those in its own function that run it again and again, innermost first."""
        function = self.function(node)
        return [
            each
            for each in self.ancestors(node)
            if isinstance(each, ast.For | ast.While)
            and self.function(each) is function
            and not (isinstance(each, ast.For) and self.holds(each.iter, node))
        ]

    def function(self, node: ast.AST) -> Function | None:
        return next((each for each in self.scopes(node) if isinstance(each, Function)), None)

    def block(self, statement: ast.AST) -> list[ast.stmt]:
        """Return the list of statements that this one is in."""
        fields = (value for _, value in ast.iter_fields(self.parent(statement)))
        return next((each for each in fields if isinstance(each, list) and statement in each), [])

    # Names

    @functools.cached_property
    def named(self) -> dict[str, list[ast.AST]]:
        """Map each identifier to the nodes that use it, as a variable or as an attribute."""
        found: dict[str, list[ast.AST]] = {}
        for node in sorted(ast.walk(self.tree), key=position):
            if name := getattr(node, "id", None) or getattr(node, "attr", None) or _bound(node):
                found.setdefault(name, []).append(node)
        return found

    def scopes(self, node: ast.AST) -> Iterator[Scope]:
        """Innermost first. Decorators and defaults belong to the scope around their function."""
        child = node
        for each in self.ancestors(node):
            if isinstance(each, Function):
                is_inside = child is each.body or isinstance(child, ast.stmt)
                if is_inside or isinstance(node, ast.arg) and child is each.args:
                    yield each
            elif isinstance(each, Scope):
                yield each
            child = each

    def bindings(self, scope: Scope) -> dict[str, list[ast.AST]]:
        """What gives each name of this scope a value, in the order of the text."""
        if not self._bindings:
            named = [(each, name) for each in ast.walk(self.tree) if (name := _bound(each))]
            for node, name in sorted(named, key=lambda each: position(each[0])):
                scopes = list(self.scopes(node))
                home = next(s for s in scopes if name not in _declared(s, ast.Nonlocal))
                home = self.tree if name in _declared(scopes[0], ast.Global) else home
                self._bindings.setdefault(home, {}).setdefault(name, []).append(node)
        return self._bindings.get(scope, {})

    def home(self, name: str, node: ast.AST) -> Scope:
        """The scope whose variable `name` is, where `node` stands."""
        for depth, scope in enumerate(self.scopes(node)):
            if name in _declared(scope, ast.Global):
                break
            if name in self.bindings(scope) and not (depth and isinstance(scope, ast.ClassDef)):
                return scope
        return self.tree

    def uses(self, name: str, scope: Scope) -> list[ast.Name]:
        """Where this scope's variable is read, in the order of the text."""
        named = (each for each in self.named.get(name, ()) if isinstance(each, ast.Name))
        reads = (each for each in named if not isinstance(each.ctx, ast.Store))
        return [each for each in reads if self.home(name, each) is scope]

    def reads(self, name: str, scope: Scope) -> list[ast.Name]:
        """Return the uses of a variable, and the targets of `name += ...`, which read it too."""
        stores = (each for each in self.bindings(scope).get(name, ()) if isinstance(each, ast.Name))
        updates = (each for each in stores if isinstance(self.parent(each), ast.AugAssign))
        return sorted([*self.uses(name, scope), *updates], key=position)

    def reaching(self, use: ast.Name) -> list[ast.AST | None]:
        """Return the assignments whose value this read can get. None is for a path with none."""
        scope = self.home(use.id, use)
        stores = self.bindings(scope).get(use.id, [])
        if isinstance(scope, ast.Lambda) or (self.function(use) or self.tree) is not scope:
            return list(stores) or [None]
        # A function that declares the name global or nonlocal can set it at any time.
        found: list[ast.AST | None] = [e for e in stores if next(self.scopes(e)) is not scope]
        node: ast.AST = self.statement(use)
        found += (e for e in stores if isinstance(node, ast.While) and self.holds(node, e))
        while node is not scope:
            block = self.block(node)
            last, is_sure = self._last_set(block[: block.index(node)] if block else [], stores)  # type: ignore[arg-type]
            node = self.parent(node)
            targets = [e for e in stores if self.statement(e) is node and node is not scope]
            if is_sure or targets:
                return list(dict.fromkeys([*found, *last, *([] if is_sure else targets)]))
            repeats = isinstance(node, ast.For | ast.While | ast.Try)
            found += [*last, *(each for each in stores if repeats and self.holds(node, each))]
        parameter = next((each for each in stores if isinstance(each, ast.arg)), None)
        return list(dict.fromkeys([*found, parameter]))

    def _last_set(self, block: list[ast.stmt], stores: list[ast.AST]) -> tuple[list[ast.AST], bool]:
        """Return the stores that can run last in a block, and whether every path has one."""
        found: list[ast.AST] = []
        for statement in reversed(block):
            inside = [each for each in stores if self.holds(statement, each)]
            is_sure = bool(inside) and not hasattr(statement, "orelse")
            own = [each for each in inside if self.statement(each) is statement]
            if isinstance(statement, ast.If | ast.With) and not own:
                blocks = statement.body, getattr(statement, "orelse", statement.body)
                paths = [self._last_set(each, stores) for each in blocks]
                inside, is_sure = [e for last, _ in paths for e in last], all(s for _, s in paths)
            found += inside
            if is_sure or isinstance(statement, ast.Return | ast.Raise):
                return found, True
        return found, False

    def value_of(self, store: ast.AST | None) -> ast.expr | None:
        """Return the expression that `name = ...` assigns, also in `a, b = 1, 2`."""
        up = self.parent(store) if store else None
        if isinstance(up, ast.Tuple) and (whole := self.value_of(up)):
            pairs = zip(up.elts, getattr(whole, "elts", ()), strict=False)
            return next((value for target, value in pairs if target is store), None)
        is_alone = isinstance(up, ast.Assign) and len(up.targets) == 1
        return getattr(up, "value", None) if is_alone or isinstance(up, ast.AnnAssign) else None

    def is_self(self, node: ast.AST) -> bool:
        """Return True for a method's first parameter, whatever it is called."""
        home = self.home(node.id, node) if isinstance(node, ast.Name) else None
        is_method = isinstance(home, ast.FunctionDef) and takes_self(self, home)
        return is_method and syntax.parameters_of(home)[:1] == (node.id,)  # type: ignore[arg-type, attr-defined]

    def free(self, node: ast.AST) -> list[ast.Name]:
        """The reads in `node` of variables from outside it."""
        reads = (each for each in every(node, ast.Name) if isinstance(each.ctx, ast.Load))
        outside = (each for each in reads if not self.holds(node, self.home(each.id, each)))
        return sorted(outside, key=position)

    def fresh(self, name: str, node: ast.AST) -> str:
        """Return a name like this one that nothing in `node` has."""
        taken = {getattr(each, "id", None) or _bound(each) for each in ast.walk(node)}
        while name in taken:
            name += "_"
        return name


def every(node: ast.AST, kind: type[_N]) -> Iterator[_N]:
    return (each for each in ast.walk(node) if isinstance(each, kind))


def changes_in_place(code: ParsedModule, use: ast.AST) -> bool:
    """Return True for `rows[0] = 1`, and for a call that may be there to change `rows`."""
    node = use
    while isinstance(up := code.parent(node), ast.Attribute | ast.Subscript) and up.value is node:
        node = up
        if isinstance(up.ctx, ast.Store):
            return True
    call = code.parent(up) if isinstance(up, ast.keyword) else up
    is_dropped = isinstance(code.parent(call), ast.Expr) or getattr(node, "attr", "") == "pop"
    callee = code.bindings(code.tree).get(getattr(getattr(call, "func", None), "id", ""), ())
    is_own = node is use and any(isinstance(each, ast.FunctionDef) for each in callee)
    return isinstance(call, ast.Call) and (is_dropped or is_own) and not is_logging(call)


def takes_self(code: ParsedModule, function: Function) -> bool:
    decorators = [ast.unparse(each) for each in getattr(function, "decorator_list", ())]
    return isinstance(code.parent(function), ast.ClassDef) and "staticmethod" not in decorators


def quoted(node: ast.AST) -> str:
    """Return the first line of the code in backticks, for use in a sentence."""
    text = ast.unparse(node).partition("\n")[0].removesuffix(":")
    return f"`{text if len(text) <= 70 else text[:70] + '…'}`"


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def argument(call: ast.Call, index: int, name: str) -> ast.expr | None:
    by_name = [each.value for each in call.keywords if each.arg == name]
    return next(iter(by_name + call.args[index : index + 1]), None)


def number(node: ast.AST | None) -> int | float | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return None if (inner := number(node.operand)) is None else -inner
    value = node.value if isinstance(node, ast.Constant) else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _bound(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler
    return node.name if isinstance(node, kinds) else None


@functools.lru_cache(maxsize=1024)
def _declared(scope: Scope, kind: type[ast.Global | ast.Nonlocal]) -> frozenset[str]:
    is_function = isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef)
    pending, names = list(ast.iter_child_nodes(scope)) if is_function else [], set()
    for node in pending:
        if isinstance(node, kind):
            names.update(node.names)
        elif not isinstance(node, Scope | ast.expr):
            pending += ast.iter_child_nodes(node)
    return frozenset(names)


@functools.lru_cache(maxsize=64)
def parsed(document: Document) -> ParsedModule:
    return ParsedModule(document)
