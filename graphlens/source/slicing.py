"""Finds the calls in the user's source that the values on some lines can come from.

It follows names backwards through assignments, method calls, functions, classes, imports and
earlier notebook cells. No code is run.
"""

from __future__ import annotations

import ast
import bisect
import collections
import functools
import re
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphlens.location import Source
from graphlens.source import cells, documents, locating, syntax, user_code
from graphlens.source.scopes import Scopes, bound_name, names_bound

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# Each of these runs its parts any number of times.
_BRANCHING = (*_DEFINITIONS, ast.Lambda, ast.If, ast.IfExp, ast.Match, syntax.Loop)
_OUR_MAGIC = re.compile(r"^([ \t]*)%graphlens[ \t]+(?=\w)", re.MULTILINE)


class SourceCall(NamedTuple):
    """A call in the user's source that may have made a layer."""

    call: ast.Call
    # The last part of the called name: `Dense` for `keras.layers.Dense(4)`.
    callee: str
    source: Source
    # Equal for calls that always run together, in the order in which they are written.
    branch: object
    # The class around it and the attribute that takes its result, as in `self.head = Dense(4)`.
    attribute: tuple[str, str] | None


class _LocatedStatement(NamedTuple):
    node: ast.stmt
    file: str
    cell: int | None = None


class _Block:
    """The statements of a module, of a function or of a whole notebook."""

    def __init__(
        self, statements: Sequence[_LocatedStatement], outer: _Block | None = None
    ) -> None:
        self.statements, self.outer = statements, outer
        # For each name, the positions of the statements that may bind or change it.
        self.writers: dict[str, list[int]] = collections.defaultdict(list)
        for position, statement in enumerate(statements):
            for name in _written(statement.node):
                self.writers[name].append(position)
        # How far it has run.
        self.end = len(statements)


def calls_behind(lines: Iterable[Source], callees: Container[str]) -> list[SourceCall]:
    """Return the calls of `callees` that lead to `lines`, in source order.

    `lines` come outermost first.
    """
    taken = sorted(_Slice().run(lines), key=lambda each: each[1])
    return [site for block, position in taken for site in _calls(block, position, callees)]


class _Slice:
    """Collects the statements that some lines depend on."""

    def __init__(self) -> None:
        self._modules: dict[str | None, _Block] = {}
        self._functions: dict[ast.stmt, _Block] = {}
        self._taken: dict[ast.stmt, tuple[_Block, int]] = {}
        self._followed: set[tuple[_Block, int, str, str]] = set()
        # A name and the attribute read from it, with the block and position that read it.
        self._pending: list[tuple[_Block, int, str, str]] = []

    def run(self, lines: Iterable[Source]) -> Iterable[tuple[_Block, int]]:
        """Return the block and the position of each statement that the lines depend on."""
        for line in lines:
            self._start(self._module(line.file if line.cell is None else None), line)
        while self._pending:
            if (wanted := self._pending.pop()) not in self._followed:
                self._followed.add(wanted)
                self._follow(*wanted)
        return self._taken.values()

    def _start(self, block: _Block, line: Source) -> None:
        for position, (node, file, cell) in enumerate(block.statements):
            if cell != line.cell or not syntax.spans(node, line.line):
                continue
            if isinstance(node, ast.FunctionDef):
                if node not in self._functions:
                    body = [_LocatedStatement(each, file, cell) for each in node.body]
                    self._functions[node] = _Block(body, block)
                self._start(self._functions[node], line)
                return
            if not isinstance(node, ast.ClassDef) and block.end == len(block.statements):
                block.end = position + 1
            self._take(block, position)

    def _follow(self, block: _Block, before: int, name: str, attribute: str) -> None:
        writers = block.writers.get(name, [])
        if earlier := bisect.bisect_left(writers, before):
            position = writers[earlier - 1]
            node = block.statements[position].node
            self._take(block, position)
            for each in _imports(node):
                self._follow_import(each, name, attribute)
            if not isinstance(node, (ast.Assign, *_DEFINITIONS, *_IMPORTS)):
                self._pending.append((block, position, name, attribute))
        elif block.outer:
            self._pending.append((block.outer, block.outer.end, name, attribute))

    def _follow_import(self, node: ast.Import | ast.ImportFrom, name: str, attribute: str) -> None:
        for alias in (each for each in node.names if bound_name(each) == name):
            around = getattr(node, "module", None) or ""
            inner = f"{around}.{alias.name}".lstrip(".")
            for module, wanted in ((inner, attribute), (around, alias.name)):
                file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
                if wanted and isinstance(file, str) and user_code.is_users(file):
                    block = self._module(file)
                    self._pending.append((block, len(block.statements), wanted, ""))

    def _take(self, block: _Block, position: int) -> None:
        node = block.statements[position].node
        if node in self._taken:
            return
        self._taken[node] = block, position
        # A function looks its outer names up when it is called.
        before = block.end if isinstance(node, _DEFINITIONS) else position
        self._pending += ((block, before, *each) for each in _read(node))

    def _module(self, file: str | None) -> _Block:
        """Return the block of a file, or that of the notebook for None."""
        if file not in self._modules:
            self._modules[file] = _Block(list(_notebook() if file is None else _file(file)))
        return self._modules[file]


def _file(file: str) -> list[_LocatedStatement]:
    text = "".join(documents.lines_of(file))
    return [_LocatedStatement(each, file) for each in _parsed(text, file)]


def _notebook() -> Iterator[_LocatedStatement]:
    for number in range(1, (cells.running() or 0) + 1):
        text = _OUR_MAGIC.sub(r"\1", cells.typed(number).text)
        yield from (
            _LocatedStatement(each, f"<cell {number}>", number) for each in _parsed(text, number)
        )


@functools.lru_cache(maxsize=64)
def _parsed(text: str, file_or_cell: str | int) -> list[ast.stmt]:
    # Not the tree that others use: nodes are keys here, and two cells can have the same text.
    is_cell = isinstance(file_or_cell, int)
    parsed = syntax.parse_text(text, is_cell) if len(text) <= documents.LARGEST else None
    return parsed[0].body if parsed else []


@functools.lru_cache(maxsize=1024)
def _imports(statement: ast.stmt) -> list[ast.Import | ast.ImportFrom]:
    return [each for each in ast.walk(statement) if isinstance(each, _IMPORTS)]


@functools.lru_cache(maxsize=1024)
def _written(statement: ast.stmt) -> set[str]:
    """Return the names that a statement binds, and those that it changes, as `m.add(x)` does."""
    names = names_bound(statement)
    if not isinstance(statement, _DEFINITIONS):
        scopes = Scopes.of(statement)
        for node in scopes.nodes:
            match node:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
                    if next(scopes.scopes(node)) is scopes.tree:
                        names.add(name)
    return names


@functools.lru_cache(maxsize=1024)
def _read(statement: ast.stmt) -> set[tuple[str, str]]:
    """Return the outer names that a statement reads, each with the attribute read from it."""
    scopes = Scopes.of(statement)
    return {(each.id, getattr(scopes.parent(each), "attr", "")) for each in scopes.free(statement)}


def _calls(block: _Block, position: int, callees: Container[str]) -> Iterator[SourceCall]:
    statement = block.statements[position]

    def source(line: int) -> Source:
        if statement.cell is None:
            return locating.locate(statement.file, line)
        text = cells.typed(statement.cell).lines[line - 1].strip()
        return Source(statement.file, line, text, statement.cell)

    for call, branch, attribute in _calls_in(statement.node):
        if (callee := syntax.last_name(call.func)) in callees:
            yield SourceCall(call, callee, source(call.lineno), branch or block, attribute)


@functools.lru_cache(maxsize=1024)
def _calls_in(statement: ast.stmt) -> list[tuple[ast.Call, object, tuple[str, str] | None]]:
    """Return each call, innermost first, with its branch if any and the attribute that it sets."""
    found = []

    def walk(node: ast.AST, parent: ast.AST, branch: object, owner: str) -> None:
        inner = node.name if isinstance(node, ast.ClassDef) else owner
        for field, value in ast.iter_fields(node):
            own = (node, field) if isinstance(node, _BRANCHING) else branch
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    walk(child, node, own, inner)
        if isinstance(node, ast.Call):
            held = getattr(parent.targets[0], "attr", "") if isinstance(parent, ast.Assign) else ""
            found.append((node, branch, (owner, held) if held else None))

    walk(statement, statement, None, "")
    return found
