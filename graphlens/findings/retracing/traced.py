"""A traced function in the user's source: its definition, its `tf.function` and its calls."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphlens.findings.fixes import arrays
from graphlens.findings.fixes.workbench import Workbench, bound, quoted, takes_self
from graphlens.location import Source
from graphlens.source import syntax
from graphlens.source.code import Code, argument, every
from graphlens.source.patch import NoPatch
from graphlens.source.project import Spot
from graphlens.source.reads import chain_of
from graphlens.traces.arguments import Argument, KeyPath
from graphlens.traces.routines import Routine

# From the name of TensorFlow to what goes before and after an argument.
Wrap = Callable[[str], tuple[str, str]]

_ASKS_ONLY = ("experimental_get_tracing_count", "pretty_printed_concrete_signatures", "__name__")


@dataclass
class Added:
    """A parameter that a fix adds."""

    reads: Sequence[ast.expr]
    wrap: Wrap | None = None
    # The document of those reads, if it is not the function's.
    code: Code | None = None
    # What an array is converted to on the way.
    dtype: str | None = None


class Traced:
    def __init__(
        self, bench: Workbench, routine: Routine | None, lines: Sequence[tuple[Source, bool]]
    ) -> None:
        """`lines` are the recorded call sites, each with whether it calls the function itself."""
        self._bench, self._lines = bench, lines
        self._draft, self._project = bench.draft, bench.project
        self.code, self.node, _ = bench.known(routine)
        for source, _ in lines:
            self._project.code(source)
        self.added: dict[str, Added] = {}

    @functools.cached_property
    def wrapper(self) -> Spot:
        """Its decorator, or the one call `tf.function(it)`."""
        for each in getattr(self.node, "decorator_list", ()):
            if self._is_tf_function(self.code, getattr(each, "func", each)):
                return Spot(self.code, each)
        named = [Spot(self.code, self.node)] if isinstance(self.node, ast.Lambda) else self._named
        calls = [
            Spot(code, up)
            for code, node in named
            if isinstance(up := code.parent(node), ast.Call)
            and self._is_tf_function(code, up.func)
            and argument(up, 0, "func") is node
        ]
        if len(calls) != 1:
            raise NoPatch
        return calls[0]

    @property
    def is_decorated(self) -> bool:
        return self.wrapper.node in getattr(self.node, "decorator_list", ())

    def option(self, name: str) -> ast.expr | None:
        given = getattr(self.wrapper.node, "keywords", ())
        if any(each.arg is None for each in given):
            raise NoPatch
        return next((each.value for each in given if each.arg == name), None)

    def set_option(self, name: str, text: str) -> None:
        code, node = self.wrapper
        if old := self.option(name):
            self._draft.replace(code, old, text)
        elif isinstance(node, ast.Call):
            self._draft.add_argument(code, node, f"{name}={text}")
        else:
            self._draft.wrap(code, node, "", f"({name}={text})")

    @functools.cached_property
    def references(self) -> list[Spot]:
        """Each expression that stands for the `tf.function` object."""
        if self.is_decorated:
            return self._named
        code, call = self.wrapper
        up = code.parent(call)
        if isinstance(up, ast.Assign) and len(up.targets) == 1:
            return self._uses_of(code, up.targets[0])
        return [self.wrapper]

    def check_only_called(self) -> list[tuple[Code, ast.Call]]:
        """Raises if the function goes anywhere that cannot be seen. Else gives its calls."""
        if self.option("input_signature") or getattr(self.node, "decorator_list", [])[1:]:
            raise NoPatch
        calls = []
        for code, node in self.references:
            up = code.parent(node)
            if isinstance(up, ast.Call) and up.func is node:
                calls.append((code, up))
            elif getattr(up, "attr", "") not in _ASKS_ONLY or takes_self(self.code, self.node):
                raise NoPatch(f"It is also used in {quoted(up)}, so no code is offered.")
        return calls

    def all_calls(self) -> list[tuple[Code, ast.Call]]:
        """For a change that every caller must follow. A cached call is not recorded."""
        calls = self.check_only_called()
        is_also_plain = not self.is_decorated and len(self._named) > 1
        if is_also_plain or not set(self.recorded_calls) <= set(calls):
            raise NoPatch
        return calls

    @functools.cached_property
    def recorded_calls(self) -> list[tuple[Code, ast.Call]]:
        known, found = {node for _, node in self.references}, []
        for source, is_direct in self._lines:
            code = self._project.code(source)
            here = [c for c in every(code.tree, ast.Call) if syntax.spans(c, source.line)]
            calls = [each for each in here if each.func in known]
            # Under another name, it can only be the line's one call of something of the user's.
            unknown = [each for each in here if not self._project.dotted(code, each.func)]
            if not calls and not (is_direct and len(unknown) == 1):
                raise NoPatch
            found += [(code, each) for each in calls or unknown]
        return list(dict.fromkeys(found))

    def calls(self) -> list[tuple[Code, ast.Call]]:
        """Those that were recorded, and the others in their files and cells."""
        documents = {code for code, _ in self.recorded_calls}
        named = ((c, c.parent(n), n) for c, n in self.references if c in documents)
        others = [(c, up) for c, up, n in named if isinstance(up, ast.Call) and up.func is n]
        is_sure = not takes_self(self.code, self.node) or not self.is_decorated
        return list(dict.fromkeys([*self.recorded_calls, *(others if is_sure else ())]))

    def code_of(self, path: KeyPath) -> Code:
        """The document that has the reads."""
        added = self.added.get(path[0].name)
        return added.code if added and added.code else self.code

    def reads(self, path: KeyPath) -> list[ast.expr]:
        """Where the body reads an argument, or a part of one."""
        root = path[0].name
        if root in self.added and len(path) == 1:
            return list(self.added[root].reads)
        if root not in syntax.parameters_of(self.node):
            raise NoPatch
        found = []
        for node in self.code.uses(root, self.node):
            part: ast.AST = node
            for _ in path[1:]:
                part = self.code.parent(part)
            chain = chain_of(part)
            if chain is None or len(chain.steps) != len(path) - 1:
                raise NoPatch
            found += [part] if chain.text() == str(path) and isinstance(part, ast.expr) else []
        return found

    def wrap_argument(self, path: KeyPath, wrap: Wrap) -> None:
        if path[0].name in self.added:
            self.added[path[0].name].wrap = wrap
            return
        for code, call in self.calls():
            if given := bound(call, self.code, self.node).get(path[0].name):
                part = _part(given, path)
                if _is_none(part):
                    continue
                self._draft.wrap(code, part, *wrap(self._draft.tf(code, call)))

    def check_none_is_plain(self, path: KeyPath, lines: Sequence[Source]) -> None:
        """At these lines the argument has been None, which must be written so, or left out."""
        for source in lines:
            here = (call for _, call in self.recorded_calls if syntax.spans(call, source.line))
            given = (bound(call, self.code, self.node).get(path[0].name) for call in here)
            if not any(each is None or _is_none(each) for each in given):
                raise NoPatch

    def add(self, name: str, reads: Sequence[ast.expr], code: Code | None = None) -> None:
        """A new parameter, for what the code took from around it at these reads."""
        dtype = arrays.dtype_to_pass(self._bench, code or self.code, reads)
        wrap: Wrap | None = (lambda tf: (f"{tf}.constant(", f", {tf}.{dtype})")) if dtype else None
        self.added[name] = Added(reads, wrap, code, dtype)

    def as_passed(self, name: str, held: Argument) -> Argument:
        dtype = self.added[name].dtype
        return (
            held._replace(tensor=held.tensor._replace(dtype=dtype))
            if dtype and held.tensor
            else held
        )

    def passed(self, name: str, text: str, code: Code, at: ast.AST) -> str:
        """The argument for a parameter that was added, once all steps have had their say."""
        wrap = self.added[name].wrap
        before, after = wrap(self._draft.tf(code, at)) if wrap else ("", "")
        return f"{before}{text}{after}"

    def new_name(self, wanted: str) -> str:
        while (name := self.code.fresh(wanted, self.node)) in self.added:
            wanted += "_"
        return name

    @functools.cached_property
    def _named(self) -> list[Spot]:
        return [] if isinstance(self.node, ast.Lambda) else self._uses_of(self.code, self.node)

    def _uses_of(self, code: Code, binding: ast.AST) -> list[Spot]:
        name = (
            getattr(binding, "name", None)
            or getattr(binding, "id", None)
            or getattr(binding, "attr", "")
        )
        home = None if isinstance(binding, ast.Attribute) else code.home(name, binding)
        if home is None or isinstance(home, ast.ClassDef):
            spots = self._project.attributes_named(code, name)
            return [
                each
                for each in spots
                if each.node is not binding and not self._project.dotted(*each)
            ]
        if len(code.bindings(home).get(name, ())) != 1:
            raise NoPatch
        if home is code.tree:
            return self._project.globals_named(code, name)
        return [Spot(code, each) for each in code.uses(name, home)]

    def _is_tf_function(self, code: Code, node: ast.AST) -> bool:
        return self._project.dotted(code, node) == "tensorflow.function"


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _part(given: ast.expr, path: KeyPath) -> ast.expr:
    """The call must spell out the containers on the way."""
    for key in path[1:]:
        parts: dict[str, ast.expr] = {}
        if isinstance(given, ast.Dict):
            parts = {ast.unparse(k): v for k, v in zip(given.keys, given.values, strict=True) if k}
        elif isinstance(given, ast.List | ast.Tuple) and not any(every(given, ast.Starred)):
            parts = {str(index): each for index, each in enumerate(given.elts)}
        elif isinstance(given, ast.Call) and key.kind == "field":
            parts = {each.arg or "": each.value for each in given.keywords}
        if key.name not in parts:
            raise NoPatch
        given = parts[key.name]
    return given
