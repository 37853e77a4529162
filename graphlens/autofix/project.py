"""Reads the user's files and cells for a fix, and finds what their names refer to."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import ModuleType
from typing import NamedTuple

from graphlens.location import Source
from graphlens.source import cells, documents, syntax, user_code
from graphlens.source.caching import cached_while_frozen
from graphlens.source.documents import Document
from graphlens.source.parsed_module import ParsedModule, parsed
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of

_TENSORFLOW = ("tensorflow.compat.v2", "tensorflow.compat.v1")
_COMPARED_LETTERS = 200


class NodeRef(NamedTuple):
    """Points to a syntax node in one of the user's files or cells."""

    code: ParsedModule
    node: ast.AST


class Project:
    """Looks up names across the user's code. Each fix needs a new one, since files change."""

    def __init__(self) -> None:
        self._read = functools.cache(documents.read)
        # The documents that hold a recorded line.
        self._met: dict[Document, None] = {}
        # Maps the text of each patched cell that was shown before to the cell that it replaces.
        # A cell that the user has pasted is read in its old form, or it would be patched twice.
        self.offered: dict[str, Document] = {}

    def code(self, source: Source) -> ParsedModule:
        """Return the parsed file or cell of a line. Raise `NoPatch` if that line has changed."""
        document = self._read(source.file) if source.cell is None else cells.typed(source.cell)
        lines = document.lines if document else []
        if document is None or not 0 < source.line <= len(lines):
            raise NoPatch(f"The source of {source} cannot be read.")
        now = lines[source.line - 1].partition("  #")[0].strip()[:_COMPARED_LETTERS]
        if not (now and source.text.startswith(now)):
            raise NoPatch(f"{document.name} has changed since it ran.")
        self._met[document] = None
        return parsed(document)

    def function(
        self, source: Source, name: str, parameters: tuple[str, ...]
    ) -> tuple[ParsedModule, syntax.Definition]:
        """Find the definition of a function that ran, by its line, name and parameters."""
        code = self.code(source)
        found = [
            each
            for each in code.functions_from(source.line)
            if (syntax.name_of(each), syntax.parameters_of(each)) == (name, parameters)
        ]
        if len(found) != 1:
            raise NoPatch(f"graphlens cannot tell which function at {source} is `{name}`.")
        return code, found[0]

    def module(self, code: ParsedModule, word: str) -> list[ParsedModule]:
        """Return the documents that share these globals and contain a word, in running order."""
        if code.document.cell is None:
            return [code]
        return _in_order(code, _cells_with(word, *self.offered.items()))

    def importers(self, code: ParsedModule, word: str) -> list[ParsedModule]:
        """Return the other documents that contain a word and can reach these globals."""
        if code.document.cell is not None:
            return []
        stem = _module_name(code.document)
        known = dict.fromkeys([*self._met, *_documents_with(word)])
        others = [d for d in known if d != code.document and word in d.text]
        return [
            each
            for each in _readable([d for d in others if stem in d.text or d in self._met])
            if each.document in self._met
            or any(stem in _imported(each, alias).split(".") for alias in each.all(ast.alias))
        ]

    def globals_named(self, code: ParsedModule, name: str) -> list[NodeRef]:
        """Return each read of one of this document's globals, in any document."""
        found = [
            NodeRef(each, node)
            for each in self.module(code, name)
            # An earlier cell meant an earlier definition, unless it reads it from a function.
            for node in each.uses(name, each.tree)
            if (each.document.cell or 0) >= (code.document.cell or 0) or each.function(node)
        ]
        wanted = f".{_module_name(code.document)}.{name}"
        for other in self.importers(code, name):
            nodes = other.all(ast.Name, ast.Attribute)
            has_all = any(each.name == "*" for each in other.all(ast.alias))
            found += (
                NodeRef(other, node)
                for node in nodes
                if f".{self.dotted(other, node)}".endswith(wanted)
                or (has_all and getattr(node, "id", "") == name)
            )
        return found

    def attributes_named(self, code: ParsedModule, name: str) -> list[NodeRef]:
        """Return each `anything.name`, since the source does not show whose attribute it is."""
        return [
            NodeRef(each, node)
            for each in (*self.module(code, name), *self.importers(code, name))
            for node in each.named.get(name, ())
            if isinstance(node, ast.Attribute)
        ]

    def references(self, code: ParsedModule, binding: ast.AST) -> list[NodeRef]:
        """Return each use of what a `def` or an assignment names."""
        name = next(
            getattr(binding, each) for each in ("name", "id", "attr") if hasattr(binding, each)
        )
        home = None if isinstance(binding, ast.Attribute) else code.home(name, binding)
        if home is None or isinstance(home, ast.ClassDef):
            found = self.attributes_named(code, name)
            return [e for e in found if e.node is not binding and not self.dotted(*e)]
        if home is not code.tree:
            return [NodeRef(code, each) for each in code.uses(name, home)]
        # From the cell that defines the name again, it means the new definition.
        later = (c.document.cell or 0 for c, _ in self.bindings(code, name, binding))
        end = min((cell for cell in later if cell > (code.document.cell or 0)), default=math.inf)
        return [e for e in self.globals_named(code, name) if (e.code.document.cell or 0) < end]

    def fresh(self, code: ParsedModule, name: str, is_moved: bool = False) -> str:
        """Return a name like this one that is free in the whole file or notebook.

        A local variable that `is_moved` to the top clashes only with globals.
        """
        shell = getattr(cells.running_shell(), "user_ns", ()) if code.document.cell else ()
        shell = () if any(e.text in self.offered for e in cells.current()) else shell
        while name in shell or any(
            not isinstance(node, ast.Attribute)
            and (not is_moved or each.home(name, node) is each.tree)
            for each in self.module(code, name)
            for node in each.named.get(name, ())
        ):
            name += "_"
        return name

    def bindings(self, code: ParsedModule, name: str, node: ast.AST) -> list[NodeRef]:
        """Return each place that gives a value to the variable that `name` means at `node`."""
        home = code.home(name, node)
        if home is not code.tree:
            return [NodeRef(code, each) for each in code.bindings(home)[name]]
        is_cell = code.document.cell is not None
        ordered = _in_order(code, _cells_that_set(name, *self.offered.items()) if is_cell else [])
        return [NodeRef(c, each) for c in ordered for each in c.bindings(c.tree).get(name, ())]

    def dotted(self, code: ParsedModule, node: ast.AST) -> str:
        """Return a library's full name, such as `tensorflow.range`, or "" for the user's own."""
        chain = chain_of(node)
        if chain is None or any(step.is_item for step in chain.steps):
            return ""
        found = self.bindings(code, chain.root, node)
        last = found[-1] if found else None
        if last and not isinstance(last.node, ast.alias):
            return ""
        root = _imported(last.code, last.node) if last else f"builtins.{chain.root}"  # type: ignore[arg-type]
        name = root + "".join(map(str, chain.steps))
        for prefix in _TENSORFLOW:
            name = name.replace(prefix, "tensorflow")
        return name.replace("tensorflow.keras", "keras")

    def name_for(self, module: str, code: ParsedModule, node: ast.AST) -> str | None:
        """Return the name under which a module is imported at `node`, or None."""
        for each in (code, *reversed(self.module(code, module))):
            for alias in each.all(ast.alias):
                name = alias.asname or alias.name.partition(".")[0]
                found = self.bindings(code, name, node)
                is_it = _imported(each, alias) in (
                    module,
                    *(_TENSORFLOW * (module == "tensorflow")),
                )
                if is_it and found and found[-1].node is alias:
                    return name
        return None


@cached_while_frozen
def _imported_documents() -> list[Document]:
    loaded = [m for m in list(sys.modules.values()) if type(m) is ModuleType]
    files = filter(None, (vars(module).get("__file__") for module in loaded))
    own = (documents.read(f) for f in files if user_code.is_users(f) and f.endswith(".py"))
    return list(filter(None, own))


@cached_while_frozen
def _documents_with(word: str) -> list[Document]:
    return [each for each in (*_imported_documents(), *cells.current()) if word in each.text]


@cached_while_frozen
def _cells_with(word: str, *offered: tuple[str, Document]) -> list[ParsedModule]:
    originals = dict(offered)
    current = (originals.get(each.text, each) for each in cells.current())
    return list(_readable([each for each in current if word in each.text]))


@cached_while_frozen
def _cells_that_set(name: str, *offered: tuple[str, Document]) -> list[ParsedModule]:
    return [each for each in _cells_with(name, *offered) if name in each.bindings(each.tree)]


def _in_order(code: ParsedModule, others: list[ParsedModule]) -> list[ParsedModule]:
    by_document = {each.document: each for each in (*others, code)}
    return sorted(by_document.values(), key=lambda each: each.document.cell or 0)


def _readable(found: list[Document]) -> Iterator[ParsedModule]:
    for document in found:
        with contextlib.suppress(NoPatch):
            yield parsed(document)


def _module_name(document: Document) -> str:
    path = PurePath(document.file)
    return path.parent.name if path.stem == "__init__" else path.stem


def _imported(code: ParsedModule, alias: ast.alias) -> str:
    statement = code.parent(alias)
    if isinstance(statement, ast.ImportFrom):
        return f"{statement.module or ''}.{alias.name}".lstrip(".")
    return alias.name if alias.asname else alias.name.partition(".")[0]
