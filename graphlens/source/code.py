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

_N = TypeVar("_N", bound=ast.AST)

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Scope = Function | syntax.Comprehension | ast.ClassDef | ast.Module

_TIMED = re.compile(r"^([ \t]*)%time(?= +\w)", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)[%!][%\w]", re.MULTILINE)


class Code:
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
            raise NoPatch from None
        self._python = text
        self._spans = asttokens.ASTText(text, self.tree)
        self._parents = {c: n for n in ast.walk(self.tree) for c in ast.iter_child_nodes(n)}
        self._bindings: dict[Scope, dict[str, list[ast.AST]]] = {}

    # Text

    def span(self, node: ast.AST) -> tuple[int, int]:
        """With its decorators."""
        if any(self.around(node, ast.JoinedStr)):
            raise NoPatch  # Before Python 3.12 the parts of an f-string have no positions.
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
            raise NoPatch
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
            raise NoPatch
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

    # Names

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
        named = (each for each in every(scope, ast.Name) if each.id == name)
        reads = (each for each in named if not isinstance(each.ctx, ast.Store))
        return sorted((each for each in reads if self.home(name, each) is scope), key=position)

    def free(self, node: ast.AST) -> list[ast.Name]:
        """The reads in `node` of variables from outside it."""
        reads = (each for each in every(node, ast.Name) if isinstance(each.ctx, ast.Load))
        outside = (each for each in reads if not self.holds(node, self.home(each.id, each)))
        return sorted(outside, key=position)

    def fresh(self, name: str, node: ast.AST | None = None) -> str:
        """A name like this one that nothing in `node`, or in the document, has."""
        taken = {getattr(each, "id", None) or _bound(each) for each in ast.walk(node or self.tree)}
        while name in taken:
            name += "_"
        return name


def every(node: ast.AST, kind: type[_N]) -> Iterator[_N]:
    return (each for each in ast.walk(node) if isinstance(each, kind))


def changes_in_place(code: Code, use: ast.AST) -> bool:
    """As in `rows[0] = 1`, `rows.append(1)` and `shuffle(rows)`."""
    node = use
    while isinstance(up := code.parent(node), ast.Attribute | ast.Subscript) and up.value is node:
        node = up
        if isinstance(up.ctx, ast.Store):
            return True
    if not (isinstance(up, ast.Call) and isinstance(code.parent(up), ast.Expr)):
        return False
    return (up.func is node and node is not use) or "shuffle" in ast.unparse(up.func)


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
def parsed(document: Document) -> Code:
    return Code(document)
