"""Parses a document for a fix, which needs each node's exact text and the origin of each value."""

from __future__ import annotations

import ast
import bisect
import functools
import re
from collections.abc import Iterable, Iterator

import asttokens

from graphlens.location import Source
from graphlens.source import syntax
from graphlens.source.documents import Document
from graphlens.source.patch import Edit, NoPatch, applied, in_order
from graphlens.source.reads import is_logging
from graphlens.source.scopes import Function as Function
from graphlens.source.scopes import Scope as Scope
from graphlens.source.scopes import Scopes, bound_name
from graphlens.source.syntax import every as every
from graphlens.source.syntax import position as position


class ParsedModule(Scopes):
    """The syntax tree of one file or cell. Raises `NoPatch` if the text is not valid Python."""

    def __init__(self, document: Document) -> None:
        text = re.sub(r"\r(?!\n)", "\n", document.text)
        result = syntax.parse_text(text, is_cell=document.cell is not None)
        if result is None:
            raise NoPatch(f"{document.name} cannot be read as Python.")
        tree, self._python = result
        super().__init__(tree)
        self.document = document
        self._spans = asttokens.ASTText(self._python, tree)
        self._stores: dict[tuple[Scope, str], _Stores] = {}

    # Text

    def span(self, node: ast.AST) -> tuple[int, int]:
        """Return the offsets at which a node starts and ends, including its decorators."""
        # Before Python 3.12 the parts of an f-string have no positions.
        if any(self.around(node, ast.JoinedStr)):
            raise NoPatch(f"{quoted(node)} is inside an f-string, which graphlens cannot edit.")
        start, end = self._spans.get_text_range(node, padded=False)
        if getattr(node, "decorator_list", None):
            start = self._python.rindex("@", 0, start)
        return start, end

    def text(self, node: ast.AST) -> str:
        """Return the node's text as the user wrote it."""
        start, end = self.span(node)
        return self.document.text[start:end]

    def lines(self, statement: ast.AST) -> tuple[int, int]:
        """Return the span of a statement's whole lines, which no other statement may share."""
        start, end = self.span(statement)
        first = self._python.rfind("\n", 0, start) + 1
        last = self._python.find("\n", end) + 1 or len(self._python)
        if self._python[first:start].strip() or self._python[end:last].strip()[:1] not in "#":
            raise NoPatch(f"{quoted(statement)} shares its line with another statement.")
        return first, last

    def indent(self, statement: ast.AST) -> str:
        """Return the white space in front of a statement."""
        return self.document.text[self.lines(statement)[0] : self.span(statement)[0]]

    @functools.cached_property
    def tokens(self) -> asttokens.ASTTokens:
        """Return the document's tokens."""
        return asttokens.ASTTokens(self._python)

    def place(self, node: ast.AST) -> Source:
        """Return the line on which a node starts."""
        line, cell = position(node)[0], self.document.cell
        return Source(
            self.document.file or self.document.name,
            line,
            self.document.lines[line - 1].strip(),
            cell,
        )

    def check_syntax(self, edits: Iterable[Edit]) -> None:
        """Raise `NoPatch` unless the text is valid Python after those edits that are for it."""
        document = self.document
        own = in_order(each for each in edits if each.document == document)
        # Parsing all of a long file for each of its findings would take their product.
        cuts = [Edit(document, *each, "pass") for each in self._far_from(own, self.tree)]
        for attempt in (own + cuts, own):
            text = re.sub(r"\r(?!\n)", "\n", applied(document.text, attempt))
            if syntax.parse_text(text, is_cell=document.cell is not None):
                return
        raise NoPatch(f"{document.name} cannot be read as Python.")

    def _far_from(self, edits: list[Edit], node: ast.AST) -> Iterator[tuple[int, int]]:
        """Yield the spans of runs of statements that have no edit in them or next to them."""
        for block in (getattr(node, each, []) for each in ("body", "orelse", "finalbody")):
            near: dict[int, list[Edit]] = {}
            for edit in edits:
                first = bisect.bisect_left(block, edit.start, key=lambda e: self.span(e)[0])
                end = bisect.bisect_right(block, edit.end, key=lambda e: self.span(e)[0])
                for index in range(max(first - 1, 0), min(end + 1, len(block))):
                    near.setdefault(index, []).append(edit)
            done = 0
            for index in (*sorted(near), len(block)):
                # One statement alone may be an `elif`.
                if index - done > 1:
                    yield self.span(block[done])[0], self.span(block[index - 1])[1]
                if index in near:
                    yield from self._far_from(near[index], block[index])
                done = index + 1

    # Structure

    def statement_at(self, line: int) -> ast.stmt:
        """Return the innermost statement that contains the line."""
        here = self.on_line(line, ast.stmt)
        if not here:
            raise NoPatch(f"Line {line} of {self.document.name} holds no statement.")
        return max(here, key=lambda each: (each.lineno, each.col_offset))

    def loops(self, node: ast.AST) -> list[ast.For | ast.While]:
        """Return the loops of the node's own function that repeat it, innermost first."""
        function = self.function(node)
        return [
            each
            for each in self.ancestors(node)
            if isinstance(each, ast.For | ast.While)
            and self.function(each) is function
            and not (isinstance(each, ast.For) and self.holds(each.iter, node))
        ]

    # Values

    def reaching(self, use: ast.Name) -> list[ast.AST | None]:
        """Return the assignments whose value this read can get. None is for a path with none."""
        scope = self.home(use.id, use)
        if isinstance(scope, ast.Lambda) or (self.function(use) or self.tree) is not scope:
            return list(self.bindings(scope).get(use.id, ())) or [None]
        key = scope, use.id
        stores = self._stores.get(key) or self._stores.setdefault(key, _Stores(self, *key))
        found: list[ast.AST | None] = [*stores.from_elsewhere]
        node: ast.AST = self.statement(use)
        found += stores.inside.get(node, ()) if isinstance(node, ast.While) else ()
        while node is not scope:
            last, is_sure = stores.last_set(self.block(node), before=node)
            node = self.parent(node)
            targets = stores.own.get(node, []) if node is not scope else []
            if is_sure or targets:
                return list(dict.fromkeys([*found, *last, *([] if is_sure else targets)]))
            repeats = isinstance(node, ast.For | ast.While | ast.Try)
            found += [*last, *(stores.inside.get(node, ()) if repeats else ())]
        parameter = next((e for e in stores.own.get(scope, ()) if isinstance(e, ast.arg)), None)
        return list(dict.fromkeys([*found, parameter]))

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

    def fresh(self, name: str, node: ast.AST) -> str:
        """Return a name like this one that nothing in `node` has."""
        taken = {getattr(each, "id", None) or bound_name(each) for each in ast.walk(node)}
        while name in taken:
            name += "_"
        return name


class _Stores:
    """Indexes the assignments of one variable by the statements that hold them."""

    def __init__(self, code: ParsedModule, scope: Scope, name: str) -> None:
        stores = code.bindings(scope).get(name, [])
        # A function that declares the name global or nonlocal can set it at any time.
        self.from_elsewhere = [each for each in stores if next(code.scopes(each)) is not scope]
        # By each node around them, and by their innermost statement.
        self.inside: dict[ast.AST, list[ast.AST]] = {}
        self.own: dict[ast.AST, list[ast.AST]] = {}
        for each in stores:
            self.own.setdefault(code.statement(each), []).append(each)
            for node in (each, *code.ancestors(each)):
                self.inside.setdefault(node, []).append(each)
        # For each block, by its id, the statements that assign the variable or may leave.
        self._deciding: dict[int, list[ast.stmt]] = {}

    def last_set(
        self, block: list[ast.stmt], before: ast.AST | None = None
    ) -> tuple[list[ast.AST], bool]:
        """Return the stores that can run last in a block, and whether every path has one."""
        if block and id(block) not in self._deciding:
            self._deciding[id(block)] = [e for e in block if e in self.inside or _leaves(e)]
        deciding = self._deciding[id(block)] if block else []
        end = bisect.bisect_left(deciding, position(before), key=position) if before else None
        found: list[ast.AST] = []
        for statement in reversed(deciding[:end]):
            inside = self.inside.get(statement, [])
            is_sure = bool(inside) and not hasattr(statement, "orelse")
            if isinstance(statement, ast.If | ast.With) and statement not in self.own:
                blocks = statement.body, getattr(statement, "orelse", statement.body)
                paths = [self.last_set(each) for each in blocks]
                inside, is_sure = [e for last, _ in paths for e in last], all(s for _, s in paths)
            found += inside
            if is_sure or isinstance(statement, ast.Return | ast.Raise):
                return found, True
        return found, False


def _leaves(statement: ast.stmt) -> bool:
    """True if the statement returns or raises, or may be an `if` or a `with` that always does."""
    if isinstance(statement, ast.If | ast.With):
        return any(map(_leaves, statement.body))
    return isinstance(statement, ast.Return | ast.Raise)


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
    """True for a method that is not static."""
    decorators = [ast.unparse(each) for each in getattr(function, "decorator_list", ())]
    return isinstance(code.parent(function), ast.ClassDef) and "staticmethod" not in decorators


def quoted(node: ast.AST) -> str:
    """Return the first line of the code in backticks, for use in a sentence."""
    text = ast.unparse(node).partition("\n")[0].removesuffix(":")
    return f"`{text if len(text) <= 70 else text[:70] + '…'}`"


def argument(call: ast.Call, index: int, name: str) -> ast.expr | None:
    """Return the argument that a call passes under this name or at this position."""
    by_name = [each.value for each in call.keywords if each.arg == name]
    return next(iter(by_name + call.args[index : index + 1]), None)


def number(node: ast.AST | None) -> int | float | None:
    """Return the value of a number literal, which may be negative, or None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return None if (inner := number(node.operand)) is None else -inner
    value = node.value if isinstance(node, ast.Constant) else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


@functools.lru_cache(maxsize=512)
def parsed(document: Document) -> ParsedModule:
    """Return the parsed document, from a cache."""
    return ParsedModule(document)
