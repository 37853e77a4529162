"""Finds a traced function in the user's source: its definition, its `tf.function` and its calls."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from graphlens.autofix import arrays
from graphlens.autofix.call_types import bound
from graphlens.autofix.context import BOOL, FLOAT, NUMBERS, TEXT, FixContext, is_tensor
from graphlens.autofix.dataflow import TensorPromotion
from graphlens.autofix.project import NodeRef
from graphlens.location import Source
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, argument, every, quoted, takes_self
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.traces.arguments import Argument, KeyPath
from graphlens.traces.executed_code import ExecutedFunction

# From the name of TensorFlow to what goes before and after an argument.
Wrap = Callable[[str], tuple[str, str]]

_ASKS_ONLY = ("experimental_get_tracing_count", "pretty_printed_concrete_signatures", "__name__")


@dataclass
class AddedParameter:
    """Describes a parameter that a fix adds."""

    reads: Sequence[ast.expr]
    wrap: Wrap | None = None
    # The document of those reads, if it is not the function's.
    code: ParsedModule | None = None
    # What an array is converted to on the way.
    dtype: str | None = None


class TracedDefinition:
    """Finds and edits the definition and the calls of one traced function."""

    def __init__(
        self,
        ctx: FixContext,
        execution: ExecutedFunction | None,
        lines: Sequence[tuple[Source, bool]],
    ) -> None:
        """Find the definition. `lines` are the call sites, each with whether it calls directly."""
        self._ctx, self._lines = ctx, lines
        self._draft, self._project = ctx.draft, ctx.project
        self.code, self.node, _ = ctx.known(execution)
        for source, _ in lines:
            self._project.code(source)
        self.added: dict[str, AddedParameter] = {}

    @functools.cached_property
    def wrapper(self) -> NodeRef:
        """Return its `tf.function` decorator, or the one call `tf.function(it)`."""
        for each in getattr(self.node, "decorator_list", ()):
            if self._is_tf_function(self.code, getattr(each, "func", each)):
                return NodeRef(self.code, each)
        named = (
            [NodeRef(self.code, self.node)] if isinstance(self.node, ast.Lambda) else self._named
        )
        calls = [
            NodeRef(code, up)
            for code, node in named
            if isinstance(up := code.parent(node), ast.Call)
            and self._is_tf_function(code, up.func)
            and argument(up, 0, "func") is node
        ]
        if len(calls) != 1:
            raise NoPatch("graphlens cannot find the one place where tf.function is applied to it.")
        return calls[0]

    @property
    def is_decorated(self) -> bool:
        """True if `tf.function` is applied as a decorator."""
        return self.wrapper.node in getattr(self.node, "decorator_list", ())

    def option(self, name: str) -> ast.expr | None:
        """Return the expression of one of `tf.function`'s keyword arguments, or None."""
        given = getattr(self.wrapper.node, "keywords", ())
        if any(each.arg is None for each in given):
            raise NoPatch("tf.function gets its options through `**`.")
        return next((each.value for each in given if each.arg == name), None)

    def set_option(self, name: str, text: str) -> None:
        """Set one of `tf.function`'s keyword arguments."""
        code, node = self.wrapper
        if old := self.option(name):
            self._draft.replace(code, old, text)
        elif isinstance(node, ast.Call):
            self._draft.add_argument(code, node, f"{name}={text}")
        else:
            self._draft.wrap(code, node, "", f"({name}={text})")

    @functools.cached_property
    def references(self) -> list[NodeRef]:
        """Return each expression that stands for the `tf.function` object."""
        if self.is_decorated:
            return self._named
        code, call = self.wrapper
        up = code.parent(call)
        if isinstance(up, ast.Assign) and len(up.targets) == 1:
            return self._uses_of(code, up.targets[0])
        return [self.wrapper]

    def check_only_called(self) -> list[tuple[ParsedModule, ast.Call]]:
        """Return its calls. Raise `NoPatch` if the function is also used in another way."""
        if self.option("input_signature") or getattr(self.node, "decorator_list", [])[1:]:
            raise NoPatch(
                "The function has an input_signature or a second decorator, which fixes its "
                "parameters."
            )
        calls = []
        for code, node in self.references:
            up = code.parent(node)
            if isinstance(up, ast.Call) and up.func is node:
                calls.append((code, up))
            elif getattr(up, "attr", "") not in _ASKS_ONLY or takes_self(self.code, self.node):
                raise NoPatch(f"It is also used in {quoted(up)}.")
        return calls

    def all_calls(self) -> list[tuple[ParsedModule, ast.Call]]:
        """Return every call, for a change that all callers must follow, or raise `NoPatch`.

        The recorded calls are not enough, because a cached call is not recorded.
        """
        calls = self.check_only_called()
        is_also_plain = not self.is_decorated and len(self._named) > 1
        if is_also_plain or not set(self.recorded_calls) <= set(calls):
            raise NoPatch(
                "Some of its calls do not go through its name, or not through tf.function."
            )
        return calls

    @functools.cached_property
    def recorded_calls(self) -> list[tuple[ParsedModule, ast.Call]]:
        """Return the call expressions on the recorded lines."""
        known, found = {node for _, node in self.references}, []
        for source, is_direct in self._lines:
            code = self._project.code(source)
            here = code.on_line(source.line, ast.Call)
            calls = [each for each in here if each.func in known]
            # Under another name, it can only be the line's one call of something of the user's.
            unknown = [each for each in here if not self._project.dotted(code, each.func)]
            if not calls and not (is_direct and len(unknown) == 1):
                raise NoPatch(
                    f"graphlens cannot tell which call at {source} is the one of this function."
                )
            found += [(code, each) for each in calls or unknown]
        return list(dict.fromkeys(found))

    def calls(self) -> list[tuple[ParsedModule, ast.Call]]:
        """Return the recorded calls, and the other calls in their files and cells."""
        documents = {code for code, _ in self.recorded_calls}
        named = ((c, c.parent(n), n) for c, n in self.references if c in documents)
        others = [(c, up) for c, up, n in named if isinstance(up, ast.Call) and up.func is n]
        is_sure = not takes_self(self.code, self.node) or not self.is_decorated
        return list(dict.fromkeys([*self.recorded_calls, *(others if is_sure else ())]))

    def code_of(self, path: KeyPath) -> ParsedModule:
        """Return the document in which an argument is read."""
        added = self.added.get(path[0].name)
        return added.code if added and added.code else self.code

    def reads(self, path: KeyPath) -> list[ast.expr]:
        """Return where the body reads an argument, or a part of one."""
        root = path[0].name
        if root in self.added and len(path) == 1:
            return list(self.added[root].reads)
        if root not in syntax.parameters_of(self.node):
            raise NoPatch(f"`{root}` comes in through `*args` or `**kwargs`.")
        found = []
        for node in self.code.reads(root, self.node):
            part: ast.AST = node
            for _ in path[1:]:
                part = self.code.parent(part)
            chain = chain_of(part)
            if chain is None or len(chain.steps) != len(path) - 1:
                raise NoPatch(f"The function uses all of `{root}`, and not only `{path}`.")
            found += [part] if chain.text() == str(path) and isinstance(part, ast.expr) else []
        return found

    def wrap_argument(self, path: KeyPath, wrap: Wrap) -> None:
        """Put text around an argument in each call."""
        if path[0].name in self.added:
            self.added[path[0].name].wrap = wrap
            return
        for code, call in self.calls():
            if given := bound(call, self.code, self.node).get(path[0].name):
                part = _part(given, path)
                if _is_none(part):
                    continue
                self._draft.wrap(code, part, *wrap(self._draft.tf(code, call)))

    def pass_as_tensor(
        self,
        path: KeyPath,
        flow: TensorPromotion,
        numbers: Collection[Source],
        others: Collection[Source],
    ) -> None:
        """Convert a Python argument in each call.

        `numbers` are the lines that passed a Python value, and `others` those that passed None or a
        tensor.
        """
        dtype, risks = flow.dtype(path), self._draft.risks
        if path[0].name in self.added:
            if others or flow.may_be_none:
                raise NoPatch(f"`{path}` is not always a Python number.")
            return self.wrap_argument(path, lambda tf: (f"{tf}.constant(", f", {tf}.{dtype})"))
        calls = self.calls()
        known = set(calls)
        left = [NodeRef(c, n) for c, n in self.references if (c, c.parent(n)) not in known]
        with_number, with_other = map(self._calls_on, (numbers, others))
        left = [e for e in left if getattr(e.code.parent(e.node), "attr", "") not in _ASKS_ONLY]
        if not self.is_decorated:
            left += (e for e in self._named if e.code.parent(e.node) is not self.wrapper.node)
        for code, call in calls:
            given = bound(call, self.code, self.node).get(path[0].name)
            part = given and _part(given, path)
            kind = self._ctx.kind(code, part) if part else None
            is_number, is_other = call in with_number, call in with_other
            is_python = kind in (*NUMBERS, BOOL, TEXT)
            if part and _is_none(part) or (not part and flow.may_be_none and is_other):
                continue
            is_mixed = is_number and is_tensor(kind) and isinstance(part, ast.Name)
            if not part or (is_tensor(kind) and not is_mixed) or (is_other and not is_number):
                left.append(NodeRef(code, call))
                continue
            if is_mixed or (is_other and not is_python):
                raise NoPatch(
                    f"{quoted(part)} at {code.place(call)} is not always a Python number."
                )
            if (
                not is_python
                and (flow.may_be_none or not is_number)
                or (kind == FLOAT and "int" in dtype)
            ):
                risks.append(f"tf.constant may refuse what {code.place(call)} passes as `{path}`.")
            self._draft.convert(code, part, "constant", dtype)
        if left and flow.needs_tensors:
            place = left[0].code.place(left[0].node)
            risks.append(
                f"The function now needs a tf.{dtype} as `{path}`, and {place} may pass something "
                "else."
            )
        return None

    def add(self, name: str, reads: Sequence[ast.expr], code: ParsedModule | None = None) -> None:
        """Add a parameter for the outer value that the code uses at these reads."""
        dtype = arrays.dtype_to_pass(self._ctx, code or self.code, reads)
        wrap: Wrap | None = (lambda tf: (f"{tf}.constant(", f", {tf}.{dtype})")) if dtype else None
        self.added[name] = AddedParameter(reads, wrap, code, dtype)

    def as_passed(self, name: str, held: Argument) -> Argument:
        """Return the type that an added parameter has after its conversion."""
        dtype = self.added[name].dtype
        return (
            held._replace(tensor=held.tensor._replace(dtype=dtype))
            if dtype and held.tensor
            else held
        )

    def passed(self, name: str, text: str, code: ParsedModule, at: ast.AST) -> str:
        """Return the argument text for an added parameter. Call this after all steps."""
        wrap = self.added[name].wrap
        before, after = wrap(self._draft.tf(code, at)) if wrap else ("", "")
        return f"{before}{text}{after}"

    def new_name(self, wanted: str) -> str:
        """Return a free parameter name like this one."""
        while (name := self.code.fresh(wanted, self.node)) in self.added:
            wanted += "_"
        return name

    @functools.cached_property
    def _named(self) -> list[NodeRef]:
        return [] if isinstance(self.node, ast.Lambda) else self._uses_of(self.code, self.node)

    def _calls_on(self, lines: Collection[Source]) -> set[ast.Call]:
        return {call for e in lines for call in self._project.code(e).on_line(e.line, ast.Call)}

    def _uses_of(self, code: ParsedModule, binding: ast.AST) -> list[NodeRef]:
        name = getattr(binding, "name", None) or getattr(binding, "id", "")
        if len(code.bindings(code.home(name, binding)).get(name, ())) > 1:
            raise NoPatch(f"The name `{name}` is also used for something else.")
        return self._project.references(code, binding)

    def _is_tf_function(self, code: ParsedModule, node: ast.AST) -> bool:
        return self._project.dotted(code, node) == "tensorflow.function"


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _part(given: ast.expr, path: KeyPath) -> ast.expr:
    """Return the part of an argument at `path`. The call must write out its containers."""
    for key in path[1:]:
        parts: dict[str, ast.expr] = {}
        if isinstance(given, ast.Dict):
            parts = {ast.unparse(k): v for k, v in zip(given.keys, given.values, strict=True) if k}
        elif isinstance(given, ast.List | ast.Tuple) and not any(every(given, ast.Starred)):
            parts = {str(index): each for index, each in enumerate(given.elts)}
        elif isinstance(given, ast.Call) and key.kind == "field":
            parts = {each.arg or "": each.value for each in given.keywords}
        if key.name not in parts:
            raise NoPatch(
                f"{quoted(given)} does not spell out `{path}`, so the call cannot convert it."
            )
        given = parts[key.name]
    return given
