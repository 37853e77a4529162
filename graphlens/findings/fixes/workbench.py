"""What a fix works from: the user's code, what its names stood for, and how its graphs differed."""

from __future__ import annotations

import ast
import collections
import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphlens.compare.comparison import compare
from graphlens.location import Source
from graphlens.program.model import Node
from graphlens.program.offers import StoredGraph
from graphlens.source import owners, syntax
from graphlens.source.code import Code, Function, number
from graphlens.source.draft import Draft
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.traces.arguments import Argument
from graphlens.traces.records import Fix, TraceRecord
from graphlens.traces.routines import Routine

# Python's `int` and `float`, as kinds of expression. A tensor's kind is its dtype, or TENSOR.
INT, FLOAT, TENSOR = "Python int", "Python float", "tensor"

_OPS = ("tensorflow.", "keras.ops.", "keras.backend.")


class Known(NamedTuple):
    """One of the user's functions, with what each trace saw of it."""

    code: Code
    node: syntax.Definition
    routines: list[Routine]


class Workbench:
    def __init__(self, traces: Sequence[TraceRecord], graphs: Mapping[str, StoredGraph]) -> None:
        self.traces = traces
        # Those of one function, which can be compared.
        keys = (
            each.graph_key for each in traces if each.code == traces[-1].code and not each.failure
        )
        self.graphs = [graphs[key] for key in keys if key in graphs]
        self.draft = Draft()
        self.project = self.draft.project
        # The dtypes of the expressions that the draft has made tensors of.
        self.made_tensors: dict[ast.AST, str] = {}

    def another(self) -> Workbench:
        """With the same evidence and an empty draft."""
        twin = copy.copy(self)
        twin.draft, twin.made_tensors = Draft(), dict(self.made_tensors)
        return twin

    @functools.cached_property
    def functions(self) -> dict[ast.AST, Known]:
        """All that ran, where their source is as it was."""
        by_place: dict[tuple[Source, str, tuple[str, ...]], list[Routine]] = {}
        for routine in (each for trace in self.traces for each in trace.ran.all):
            by_place.setdefault(routine[:3], []).append(routine)
        found: dict[ast.AST, Known] = {}
        for place, routines in by_place.items():
            with contextlib.suppress(NoPatch):
                code, node = self.project.function(*place)
                found[node] = Known(code, node, routines)
        return found

    def known(self, routine: Routine | None) -> Known:
        if routine is None:
            raise NoPatch
        return self.functions[self.project.function(*routine[:3])[1]]

    def around(self, code: Code, node: ast.AST) -> Iterator[Known]:
        """Innermost first."""
        return (self.functions[each] for each in code.scopes(node) if each in self.functions)

    def is_converted(self, code: Code, node: ast.AST) -> bool:
        known = next(self.around(code, node), None)
        return bool(known and all(each.is_converted for each in known.routines))

    def types(self, code: Code, node: ast.AST) -> list[Argument]:
        """What a name or a chain stood for in each trace. For a local, that is its last value."""
        chain = chain_of(node)
        for known in self.around(code, node) if chain else ():
            text = chain.text() if chain else ""
            if seen := [each.values[text].type for each in known.routines if text in each.values]:
                return seen
        return []

    def kind(self, code: Code, node: ast.AST) -> str | None:
        if node in self.made_tensors:
            return self.made_tensors[node]
        if (value := number(node)) is not None:
            return FLOAT if isinstance(value, float) else INT
        if kinds := {_kind(each) for each in self.types(code, node)}:
            return kinds.pop() if len(kinds) == 1 else FLOAT if kinds == {INT, FLOAT} else None
        if isinstance(node, ast.UnaryOp):
            return self.kind(code, node.operand)
        if isinstance(node, ast.BinOp):
            sides = [self.kind(code, node.left), self.kind(code, node.right)]
            if tensors := [each for each in sides if is_tensor(each)]:
                is_quotient = isinstance(node.op, ast.Div) and "int" in str(tensors[0])
                return TENSOR if is_quotient else tensors[0]
            is_float = FLOAT in sides or isinstance(node.op, ast.Div)
            return None if None in sides else FLOAT if is_float else INT
        if isinstance(node, ast.Subscript):
            if getattr(node.value, "attr", "") == "shape":
                return None if isinstance(node.slice, ast.Slice) else INT
            return base if is_tensor(base := self.kind(code, node.value)) else None
        callee = self.project.dotted(code, node.func) if isinstance(node, ast.Call) else ""
        builtins = {"builtins.len": INT, "builtins.int": INT, "builtins.float": FLOAT}
        return TENSOR if callee.startswith(_OPS) else builtins.get(callee)

    def callee(self, code: Code, call: ast.Call) -> Known | None:
        """The user's function that this calls, if its name leaves no doubt."""
        dotted = self.project.dotted(code, call.func)
        name = dotted.rpartition(".")[2] or getattr(call.func, "attr", getattr(call.func, "id", ""))
        is_method = isinstance(call.func, ast.Attribute) and not dotted
        found = [
            each
            for each in self.functions.values()
            if syntax.name_of(each.node) == name
            and isinstance(each.code.parent(each.node), ast.ClassDef) == is_method
        ]
        return found[0] if len(found) == 1 and not dotted.startswith(_OPS) else None

    @functools.cached_property
    def changes(self) -> list[Node]:
        """The ops that differ between the first graph and a few others."""
        others = {1, len(self.graphs) // 2, len(self.graphs) - 1}
        return [
            node
            for index in sorted(others)
            if 0 < index < len(self.graphs)
            for function in compare(
                self.graphs[0].program(), self.graphs[index].program()
            ).functions
            for node in function.nodes
            if node.change and not node.is_gradient
        ]

    @property
    def builds_other_ops(self) -> bool:
        own = (each for each in self.changes if each.source and owners.is_users(each.source.file))
        return any(each.change and each.change.kind != "changed" for each in own)

    def changed_constants(self, code: Code, node: ast.AST) -> set[str]:
        """The dtypes of the constants that differ, of those made by this node's statement."""
        return self._constants.get((code, code.statement(node)), set())

    def array_dtypes(self, code: Code, read: ast.AST) -> set[str]:
        """Those of the constants that an array became in this node's statement."""
        shapes = {each.tensor.shape for each in self.types(code, read) if each.tensor}
        nodes = (n for g in self.graphs[-1:] for f in g.program().functions for n in f.nodes)
        here = (n for n in nodes if n.source and syntax.spans(code.statement(read), n.source.line))
        return {
            n.output(0).dtype for n in here if n.type == "Const" and n.output(0).shape in shapes
        }

    @functools.cached_property
    def _constants(self) -> dict[tuple[Code, ast.stmt], set[str]]:
        found = collections.defaultdict(set)
        nodes = self.changes
        if not nodes:
            # With nothing to compare, any number in the graph may be the one in question.
            every = (n for g in self.graphs[-1:] for f in g.program().functions for n in f.nodes)
            nodes = [each for each in every if each.output(0).shape == () and not each.is_gradient]
        made = {(n.source, n.output(0).dtype) for n in nodes if n.type == "Const" and n.source}
        for source, dtype in made:
            if owners.is_users(source.file):
                with contextlib.suppress(NoPatch):
                    code = self.project.code(source)
                    found[code, code.statement_at(source.line)].add(dtype)
        return found

    def fix(self, advice: str, write: Callable[[], object], keeps_results: bool = True) -> Fix:
        """The advice with the patch that `write` drafts, or with why there is none."""
        try:
            write()
            return Fix([advice], self.draft.patch(keeps_results))
        except NoPatch as why:
            return Fix([f"{advice} {why}".strip()])


def _kind(argument: Argument) -> str | None:
    if argument.tensor:
        return argument.tensor.dtype
    if argument.is_number and not isinstance(argument.identity, bool):
        return FLOAT if isinstance(argument.identity, float) else INT
    return None


def is_tensor(kind: str | None) -> bool:
    return kind not in (None, INT, FLOAT)


def bound(call: ast.Call, code: Code, function: Function) -> dict[str, ast.expr]:
    """The call's arguments by the function's parameters. `code` holds the function."""
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    names = names[1:] if takes_self(code, function) else names
    is_spread = any(isinstance(each, ast.Starred) for each in call.args)
    if is_spread or len(call.args) > len(names) or any(each.arg is None for each in call.keywords):
        raise NoPatch
    return dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}


def takes_self(code: Code, function: Function) -> bool:
    decorators = [ast.unparse(each) for each in getattr(function, "decorator_list", ())]
    return isinstance(code.parent(function), ast.ClassDef) and "staticmethod" not in decorators


def quoted(node: ast.AST) -> str:
    """For a sentence: the first line of the code, in backticks."""
    text = ast.unparse(node).partition("\n")[0].removesuffix(":")
    return f"`{text if len(text) <= 70 else text[:70] + '…'}`"
