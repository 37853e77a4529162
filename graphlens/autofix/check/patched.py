"""Compares the user's source before and after some edits, and compiles the parts that changed.

Each changed statement gets a marker, so that a check knows which of them really ran.
"""

from __future__ import annotations

import ast
import bisect
import collections
import contextlib
import copy
import functools
import itertools
import linecache
import os
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from graphlens.autofix.slow_calls import next_method_call
from graphlens.source import documents, syntax
from graphlens.source.documents import Document
from graphlens.source.patch import Edit, applied, in_order
from graphlens.source.scopes import names_bound

_MARKER = "__graphlens_ran__"
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_LOOPS = ast.For, ast.While
_file_numbers = itertools.count()


class ExpressionSpan(NamedTuple):
    """Locates an expression in a file, as the file was when it ran."""

    file: str
    span: tuple[int, ...]


def place_of(file: str, node: Any) -> ExpressionSpan:
    """Return the location of a node in a file."""
    span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
    return ExpressionSpan(os.path.realpath(file), span)


def compiled(node: ast.AST | str, mode: str = "exec") -> types.CodeType:
    """Compile under a file name from which AutoGraph can read the source again."""
    text = f"{node if isinstance(node, str) else ast.unparse(node)}\n"
    name = f"<graphlens check {next(_file_numbers)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    code: types.CodeType = compile(text, name, mode, dont_inherit=True)
    return code


class Tree(syntax.SyntaxTree):
    """Holds one version of a file, with its functions by their qualified names."""

    def __init__(self, document: Document) -> None:
        super().__init__(ast.parse(document.text))
        self._lines, self._starts = document.lines, document.starts
        self.by_path: dict[tuple[str, ...], list[Any]] = collections.defaultdict(list)
        for each in self.all(*_FUNCTIONS):
            self.by_path[self.path(each)].append(each)

    @functools.cached_property
    def own_texts(self) -> set[str]:
        """Describe each statement and lambda."""
        return set(map(_own_text, self.all(ast.stmt, ast.Lambda)))

    def path(self, node: ast.AST) -> tuple[str, ...]:
        """Return the names of the classes and functions that lead to a definition."""
        scopes = [node, *self.around(node, ast.ClassDef, *_FUNCTIONS)]
        return tuple(getattr(each, "name", "<lambda>") for each in reversed(scopes))

    def scope(self, node: ast.AST) -> ast.AST:
        """Return the class, function or module whose body has this node."""
        return next(self.around(node, ast.ClassDef, ast.FunctionDef), self.tree)

    def span(self, node: Any) -> tuple[int, int]:
        """Return offsets in the text. Python counts a column in bytes."""
        start, end = (
            self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())
            for line, column in (
                (node.lineno, node.col_offset),
                (node.end_lineno, node.end_col_offset),
            )
        )
        return start, end

    def near(self, spans: Iterable[tuple[int, int]]) -> set[ast.AST]:
        """Return the nodes on the lines of these spans, and all nodes around those."""
        ends = ([bisect.bisect_right(self._starts, at) for at in span] for span in spans)
        lines = {line for first, last in ends for line in range(first, last + 1)}
        # A decorator's line is not one of its function's.
        nodes = (e for line in lines for e in self.on_line(line, ast.stmt, ast.expr))
        return {each for node in nodes for each in (node, *self.ancestors(node))}

    def at(self, place: ExpressionSpan) -> Any:
        """Return the expression at a location, or None."""
        found = self.on_line(place.span[0], ast.expr)
        return next((e for e in found if place_of("", e).span == place.span), None)


# Each patch is checked against the same old file.
_tree_of = functools.lru_cache(maxsize=16)(Tree)


class PatchedFile:
    """Holds one file before and after its edits, of which there may be none."""

    def __init__(self, document: Document, edits: list[Edit], numbers: Iterator[int]) -> None:
        self.name = PurePath(document.file).name
        self.old = _tree_of(document)
        new = document._replace(text=applied(document.text, edits))
        self.new = Tree(new) if edits else self.old
        # Each edit with the place where its text begins in the new source.
        ordered = in_order(edits)
        growth = itertools.accumulate((len(e.text) - e.end + e.start for e in ordered), initial=0)
        self._edits = [
            (edit, edit.start + more) for edit, more in zip(ordered, growth, strict=False)
        ]
        # Only these can differ. Comparing all of a file for each patch would be slow.
        touched = self.old.near((e.start, e.end) for e in edits)
        touched |= self.new.near((at, at + len(e.text)) for e, at in self._edits)
        # The functions that are in both versions, from old to new.
        self.pairs = {
            old: new
            for path, olds in self.old.by_path.items()
            if len(olds) == len(self.new.by_path.get(path, ()))
            for old, new in zip(olds, self.new.by_path[path], strict=True)
        }
        self.changed = {
            old
            for old in itertools.chain(*self.old.by_path.values())
            if old not in self.pairs
            or (touched & {old, self.pairs[old]} and ast.dump(old) != ast.dump(self.pairs[old]))
        }
        statements = dict.fromkeys(
            e for e in self.new.all(ast.stmt) if e in touched and self._is_inserted(e)
        )
        self.inserted = sorted(
            (e for e in statements if next(self.new.around(e, ast.stmt), None) not in statements),
            key=lambda each: each.lineno,
        )
        self.markers = {
            node: next(numbers)
            for node in self.new.all(ast.stmt, ast.Lambda)
            if node in touched
            and not isinstance(node, ast.Pass | ast.Global | ast.Nonlocal)
            and (node in self.inserted or _own_text(node) not in self.old.own_texts)
        }

    def _is_inserted(self, node: ast.stmt) -> bool:
        if isinstance(node, ast.FunctionDef) and self.new.path(node) not in self.old.by_path:
            return True
        start, end = self.new.span(node)
        return any(
            e.start == e.end and at <= start and end <= at + len(e.text) for e, at in self._edits
        )

    def new_call(self, old: ast.Call) -> ast.Call | None:
        """Find what a call has become, by its closing bracket or else by what it calls."""
        last = self.old.span(old)[1] - 1
        calls = [each for each in self.new.nodes if isinstance(each, ast.Call)]
        end = last + 1
        for edit, at in self._edits:
            if edit.start <= last < edit.end:
                inside = (e for e in calls if at < self.new.span(e)[1] <= at + len(edit.text))
                return next((e for e in inside if ast.dump(e.func) == ast.dump(old.func)), None)
            if edit.end <= last:
                end = last + 1 + at + len(edit.text) - edit.end
        return next((each for each in calls if self.new.span(each)[1] == end), None)

    def with_next_method(self, old: ast.Call) -> dict[Any, Any]:
        """Return the calls that stand where `old` and the next method stood, each with the old one.

        It is empty unless there are two. A patch may have swapped them.
        """
        end = self.old.span(old)[1]
        end += sum(len(e.text) - e.end + e.start for e, _ in self._edits if e.end <= end)
        first = next((e for e in self.new.all(ast.Call) if self.new.span(e)[1] == end), None)
        second, was = first and next_method_call(self.new, first), next_method_call(self.old, old)
        return {first: old, second: was} if first and second and was else {}

    def extended(self, call: ast.Call) -> ast.Call:
        """Return a call of the new source with the methods that the patch appends to it."""
        method = self.new.parent(call)
        outer = self.new.parent(method)
        if isinstance(method, ast.Attribute) and isinstance(outer, ast.Call):
            end = self.new.span(outer)[1]
            if any(at < end <= at + len(e.text) and e.start == e.end for e, at in self._edits):
                return self.extended(outer)
        return call

    def old_line(self, node: ast.AST) -> int:
        """Return the line of the old source that a node of the new source comes from."""
        start = old = self.new.span(node)[0]
        for edit, at in self._edits:
            if at <= start:
                old = (
                    edit.start
                    if start < at + len(edit.text)
                    else start - at - len(edit.text) + edit.end
                )
        return self._edits[0][0].document.text.count("\n", 0, old) + 1

    def marked(self, node: ast.AST, replaced: Mapping[str, str] | None = None) -> Any:
        """Copy a node of the new source with its markers. `replaced` names known expressions."""
        result = copy.copy(node)
        if replaced and isinstance(node, ast.expr) and (name := replaced.get(ast.dump(node))):
            return ast.Name(name, ast.Load())
        inner = None if isinstance(node, _FUNCTIONS) else replaced
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(result, field, self.marked(value, inner))
            elif isinstance(value, list):
                parts = (self.marked(e, inner) if isinstance(e, ast.AST) else e for e in value)
                setattr(result, field, [e for p in parts for e in (p if type(p) is list else [p])])
        if node not in self.markers:
            return result
        marker: Any = ast.parse(f"({_MARKER}({self.markers[node]}), 0)[1]").body[0]
        if isinstance(result, ast.Lambda):
            marker.value.value.elts[1], result.body = result.body, marker.value
        elif isinstance(result, ast.FunctionDef):
            result.body.insert(0, marker)
        else:
            return [marker, result]
        return result

    def run(self, statement: ast.stmt, names: dict[str, Any], replaced: Any = None) -> None:
        """Run one statement of the new source with these globals."""
        exec(compiled(ast.unparse(self.marked(statement, replaced))), names)

    def setup_for(self, call: ast.AST | None) -> Iterator[tuple[ast.stmt, bool]]:
        """Yield each new statement that runs before the call, and whether it does so each time."""
        holders = [*self.new.around(call, ast.AST)] if call else [self.new.tree]
        for statement in self.inserted:
            scope, loop = self.new.scope(statement), next(self.new.around(statement, *_LOOPS), None)
            is_beside = bool(call and scope is self.new.scope(call))
            is_later = is_beside and statement.lineno > getattr(call, "lineno", 0)
            if scope in holders and loop in (None, *holders) and not is_later:
                is_in_loop = any(
                    isinstance(e, _LOOPS) and self.new.scope(e) is scope for e in holders
                )
                is_local = scope is not self.new.tree and not is_in_loop
                if not isinstance(scope, ast.ClassDef):
                    yield statement, bool(loop) or is_local or not names_bound(statement)


def _own_text(node: Any, left_out: Container[ast.AST] = (), is_inner: bool = False) -> str:
    """Describe a statement or a lambda without the statements and lambdas inside it."""
    if isinstance(node, list):
        own = (each for each in node if not isinstance(each, ast.stmt))
        return f"[{', '.join(_own_text(each, left_out, True) for each in own)}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if is_inner and (isinstance(node, ast.Lambda) or node in left_out):
        return "..."
    return type(node).__name__ + _own_text([v for _, v in ast.iter_fields(node)], left_out)


class PatchedSource:
    """Holds the user's files with some edits applied. With none, it is the source as it ran."""

    def __init__(self, edits: Iterable[Edit] = (), compiles_steps: bool = False) -> None:
        # Whether the patch turns off a setting that makes steps run eagerly.
        self.compiles_steps = compiles_steps
        by_file: dict[Document, list[Edit]] = collections.defaultdict(list)
        for edit in edits:
            by_file[edit.document].append(edit)
        self._numbers = itertools.count()
        self.edited = {d.file: PatchedFile(d, own, self._numbers) for d, own in by_file.items()}
        self._files = dict(self.edited)
        # The copies of the modules' globals that are in use, by file.
        self.namespaces: dict[str, dict[str, Any]] = {}
        # The markers that ran, and each evaluated call of the new source with the old one.
        self.ran: set[int] = set()
        self.evaluated: dict[ast.AST, ast.AST] = {}

    def file(self, path: str) -> PatchedFile:
        """Return one file, whether or not it has edits."""
        if path not in self._files:
            document = documents.decoded(path, documents.as_it_runs(path))
            self._files[path] = PatchedFile(document, [], self._numbers)
        return self._files[path]

    def prepare(self, names: dict[str, Any]) -> None:
        """Give a new copy of a module's globals the imports that the patch adds."""
        path = os.path.realpath(names["__file__"])
        self.namespaces[path], names[_MARKER] = names, self.ran.add
        for each in self.edited[path].inserted if path in self.edited else ():
            if isinstance(each, ast.Import | ast.ImportFrom):
                self.edited[path].run(each, names)

    def code_for(self, code: types.CodeType) -> types.CodeType:
        """Return the patched version of a function's code, which uses the same closure."""
        if not (found := self._changed(code)):
            return code
        file, old = found
        new = file.marked(file.pairs[old])
        outer: Any = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass").body[0]
        if isinstance(new, ast.Lambda):
            outer.body = [ast.Expr(new)]
        else:
            new.decorator_list, new.args.defaults = [], []
            outer.body = [ast.Global([new.name])] * (new.name not in code.co_freevars) + [new]
        return _inner_code(_inner_code(compiled(outer)))

    def added_decorators(self, code: types.CodeType) -> list[ast.expr] | None:
        """Return the decorators that the patch puts directly on a function, innermost first.

        Return None if it puts one around a decorator that was there before.
        """
        found = self._changed(code)
        versions = (found[1], found[0].pairs[found[1]]) if found else (None, None)
        old, new = (getattr(each, "decorator_list", []) for each in versions)
        is_below = list(map(ast.dump, old)) == list(map(ast.dump, new[: len(old)]))
        return new[len(old) :][::-1] if is_below or len(new) <= len(old) else None

    def _changed(self, code: types.CodeType) -> tuple[PatchedFile, Any] | None:
        file = self.edited.get(os.path.realpath(code.co_filename))
        own = code.co_firstlineno, code.co_name, code.co_varnames[: code.co_argcount]
        found = [old for old in file.changed if _identity(old) == own] if file else []
        return (file, found[0]) if file and len(found) == 1 and found[0] in file.pairs else None

    def options_at(self, place: ExpressionSpan) -> dict[str, Any] | None:
        """Evaluate the keywords that the patch gives a `tf.function`. None if it removes it."""
        file = self.edited.get(place.file)
        old = file.old.at(place) if file else None
        if file is None or old is None:
            return {}
        function: Any = file.old.parent(old)
        if old in getattr(function, "decorator_list", ()):
            decorators = file.pairs.get(function, function).decorator_list
            if len(decorators) < len(function.decorator_list):
                return None
            new = decorators[function.decorator_list.index(old) - len(function.decorator_list)]
        elif new := file.new_call(old):
            self.evaluated[new] = old
        before = {ast.dump(each) for each in getattr(old, "keywords", ())}
        return {
            each.arg: eval(compiled(each.value, "eval"), self.namespaces[place.file])
            for each in getattr(new, "keywords", ())
            if ast.dump(each) not in before
        }

    def extend_class(self, cls: type, names: dict[str, Any]) -> None:
        """Give the copy of a class the methods that the patch adds to it."""
        file = self.edited.get(os.path.realpath(names["__file__"]))
        for each in file.inserted if file else ():
            if file and isinstance(scope := file.new.scope(each), ast.ClassDef):
                missing = names_bound(each) - vars(cls).keys()
                if missing and file.new.path(scope) == _path_of(cls):
                    members: dict[str, Any] = {}
                    exec(compiled(ast.unparse(file.marked(each))), names, members)
                    for name in missing:
                        setattr(cls, name, members[name])

    def extend_instance(self, instance: Any) -> None:
        """Give a copied object the attributes that the patch adds, as in `__init__`."""
        for path, file in self.edited.items():
            for each in file.inserted:
                match file.new.scope(each), each:
                    case (
                        ast.FunctionDef(args=ast.arguments(args=[first, *_])) as method,
                        ast.Assign(targets=[ast.Attribute(value=ast.Name(id=name))]),
                    ) if name == first.arg and path in self.namespaces:
                        if file.new.path(method)[:-1] in map(_path_of, type(instance).__mro__):
                            # It may read the method's other parameters, which were not kept.
                            with contextlib.suppress(NameError):
                                file.run(each, self.namespaces[path] | {name: instance})

    def not_run(self, ran: Container[int]) -> Iterator[tuple[str, PatchedFile, ast.AST]]:
        """Yield each changed statement that did not run, after the path of its file."""
        for path, file in self.edited.items():
            for node, number in file.markers.items():
                if number not in ran and not self._was_evaluated(file, node):
                    yield path, file, node

    def _was_evaluated(self, file: PatchedFile, statement: ast.AST) -> bool:
        """Tell whether all changes to a statement are inside calls that were evaluated alone."""
        kinds = ast.stmt, ast.Lambda
        own = (e for e in self.evaluated if next(file.new.around(e, *kinds), None) is statement)
        pairs = {new: self.evaluated[new] for new in own}
        olds = [next(file.old.around(each, *kinds)) for each in pairs.values()]
        return bool(olds) and _own_text(statement, pairs) == _own_text(olds[0], pairs.values())


def _path_of(cls: type) -> tuple[str, ...]:
    return tuple(each for each in cls.__qualname__.split(".") if each != "<locals>")


def _identity(function: Any) -> tuple[int, str, tuple[str, ...]]:
    names = tuple(each.arg for each in (*function.args.posonlyargs, *function.args.args))
    return syntax.first_line(function), getattr(function, "name", "<lambda>"), names


def _inner_code(code: types.CodeType) -> types.CodeType:
    return [each for each in code.co_consts if isinstance(each, types.CodeType)][-1]
