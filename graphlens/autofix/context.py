"""Holds the evidence for a fix: the user's code, its recorded values, and its graphs."""

from __future__ import annotations

import ast
import collections
import contextlib
import copy
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphlens.autofix import call_types
from graphlens.autofix.call_types import bound
from graphlens.autofix.edits import EditBuilder
from graphlens.compare.comparison import compare
from graphlens.ir.graph_entry import StoredGraph
from graphlens.ir.model import Node
from graphlens.location import Source
from graphlens.source import syntax, user_code
from graphlens.source.parsed_module import (
    ParsedModule,
    argument,
    every,
    quoted,
)
from graphlens.source.patch import NoPatch
from graphlens.source.reads import chain_of
from graphlens.traces.arguments import Argument
from graphlens.traces.executed_code import ExecutedFunction
from graphlens.traces.records import Fix, TraceRecord

# What an expression gives in the original code. A tensor's kind is its dtype, or else TENSOR.
INT, FLOAT, BOOL, TEXT = "Python int", "Python float", "Python bool", "Python str"
ARRAY, TENSOR = "NumPy value", "tensor"
NUMBERS = (INT, FLOAT)

_OPS = ("tensorflow.", "keras.ops.", "keras.backend.")
_PYTHON_KINDS = {int: INT, float: FLOAT, bool: BOOL, str: TEXT}
_GIVES = {
    **dict.fromkeys(("builtins.len", "builtins.int", "math.floor", "math.ceil"), INT),
    **dict.fromkeys(("builtins.float", "math.sqrt", "math.log", "math.exp"), FLOAT),
    **dict.fromkeys(("math.pi", "math.e", "numpy.pi", "numpy.e"), FLOAT),
}
_KEEPS_DTYPE = re.compile(
    r"tensorflow\.(math\.|nn\.)?(reduce_(sum|mean|max|min|prod)|square|r?sqrt|exp|log|sin|cos|tanh"
    r"|sigmoid|relu|softmax|reshape|transpose|gather|matmul|maximum|minimum|identity|roll"
    r"|(ones|zeros)_like|clip_by_value|expand_dims|squeeze|cumsum|dropout|softplus|log_softmax)"
)


class TracedFunctionInfo(NamedTuple):
    """Holds one of the user's functions, with what each trace recorded about it."""

    code: ParsedModule
    node: syntax.Definition
    executions: list[ExecutedFunction]


class FixContext:
    """Answers questions about the traced code, and collects the edits of one fix."""

    def __init__(self, traces: Sequence[TraceRecord], graphs: Mapping[str, StoredGraph]) -> None:
        self.traces = traces
        # Only graphs of the same function can be compared.
        keys = (
            each.graph_key for each in traces if each.code == traces[-1].code and not each.failure
        )
        self.graphs = [graphs[key] for key in keys if key in graphs]
        self.draft = EditBuilder()
        self.project = self.draft.project
        # The kinds of expressions that a fix knows better than `kind` can tell.
        self.kinds: dict[ast.AST, str | None] = {}
        # Code for the dtypes of expressions that a fix rewrites, such as `votes.dtype`.
        self.dtype_code: dict[ast.AST, str] = {}
        self._asked: set[ast.AST] = set()

    def another(self) -> FixContext:
        """Return a context with the same evidence and no edits."""
        other = copy.copy(self)
        other.draft, other.kinds, other.dtype_code = EditBuilder(), {}, {}
        return other

    @functools.cached_property
    def functions(self) -> dict[ast.AST, TracedFunctionInfo]:
        """Map each of the user's functions that ran to its record, if its source is unchanged."""
        by_place: dict[tuple[Source, str, tuple[str, ...]], list[ExecutedFunction]] = {}
        for execution in (each for trace in self.traces for each in trace.ran.all):
            by_place.setdefault(execution[:3], []).append(execution)
        found: dict[ast.AST, TracedFunctionInfo] = {}
        for place, executions in by_place.items():
            with contextlib.suppress(NoPatch):
                code, node = self.project.function(*place)
                found[node] = TracedFunctionInfo(code, node, executions)
        return found

    def known(self, execution: ExecutedFunction | None) -> TracedFunctionInfo:
        """Return the record of a function that ran. Raise `NoPatch` if it has no source."""
        if execution is None:
            raise NoPatch("The function's source is not in your files or cells.")
        return self.functions[self.project.function(*execution[:3])[1]]

    def around(self, code: ParsedModule, node: ast.AST) -> Iterator[TracedFunctionInfo]:
        """Yield the traced functions that contain a node, innermost first."""
        return (self.functions[each] for each in code.scopes(node) if each in self.functions)

    def is_converted(self, code: ParsedModule, node: ast.AST) -> bool:
        """True if AutoGraph rewrote the function that contains this node."""
        known = next(self.around(code, node), None)
        return bool(known and all(each.is_converted for each in known.executions))

    def types(self, code: ParsedModule, node: ast.AST) -> list[Argument]:
        """Return the type of a name or attribute in each trace. A local gives its last value."""
        chain = chain_of(node)
        for known in self.around(code, node) if chain else ():
            text = chain.text() if chain else ""
            if seen := [each.values[text].type for each in known.executions if text in each.values]:
                return seen
        return []

    def kind(self, code: ParsedModule, node: ast.AST) -> str | None:
        """Return what an expression gives in the original code, or None if that is not known."""
        if node in self.kinds or node in self._asked:
            return self.kinds.get(node)
        self._asked.add(node)
        try:
            return self._kind(code, node)
        finally:
            self._asked.remove(node)

    def _kind(self, code: ParsedModule, node: ast.AST) -> str | None:
        recorded = _joined(map(kind_of, self.types(code, node)))
        if isinstance(node, ast.Name):
            # Only a variable's last value is recorded, which another assignment may have given.
            stores = [each for each in code.reaching(node) if each not in self._asked]
            is_only = len(code.bindings(code.home(node.id, node)).get(node.id, ())) < 2
            if recorded and is_only and not self.kinds.keys() & stores:
                return recorded
            written = _joined(self.stored(code, each, recorded) for each in stores if each)
            return recorded if written == TENSOR and is_tensor(recorded) else written or recorded
        if isinstance(node, ast.Constant):
            return _PYTHON_KINDS.get(type(node.value))
        if isinstance(node, ast.BinOp):
            return self._result(node.op, self.kind(code, node.left), self.kind(code, node.right))
        if isinstance(node, ast.UnaryOp | ast.IfExp | ast.BoolOp | ast.Compare):
            parts = [e for e in ast.iter_child_nodes(node) if isinstance(e, ast.expr)]
            kind = _joined(self.kind(code, e) for e in parts[isinstance(node, ast.IfExp) :])
            is_test = isinstance(node, ast.Compare) or isinstance(getattr(node, "op", 0), ast.Not)
            return ("bool" if is_tensor(kind) else BOOL) if is_test else kind
        if isinstance(node, ast.Subscript) and not recorded:
            if getattr(node.value, "attr", "") == "shape":
                return None if isinstance(node.slice, ast.Slice) else INT
            base = self.kind(code, node.value)
            items = (part for each in self.types(code, node.value) for _, part in each.parts)
            return base if is_tensor(base) or base == ARRAY else _joined(map(kind_of, items))
        if isinstance(node, ast.Call):
            return self._returned(code, node)
        return recorded or _GIVES.get(self.project.dotted(code, node))

    def stored(self, code: ParsedModule, store: ast.AST, recorded: str | None = None) -> str | None:
        """Return the kind of value that an assignment, a parameter or a loop gives a name."""
        up = code.parent(store)
        if store in self.kinds:
            return self.kinds[store]
        if isinstance(up, ast.AugAssign):
            return self._result(up.op, self.kind(code, store), self.kind(code, up.value))
        if value := code.value_of(store):
            return self.kind(code, value)
        loop = code.parent(up) if isinstance(up, ast.Tuple) and up.elts[0] is store else up
        if isinstance(loop, ast.For | ast.comprehension):
            counter = "builtins.range" if loop is up else "builtins.enumerate"
            if self.called(code, loop.iter) == counter:
                return INT
            items = getattr(loop.iter, "elts", ()) if loop is up else ()
            return _joined(self.kind(code, each) for each in items) or recorded
        return recorded if isinstance(store, ast.arg) else None

    def _result(self, op: ast.operator, *sides: str | None) -> str | None:
        if tensors := [each for each in sides if is_tensor(each)]:
            is_quotient = isinstance(op, ast.Div) and "int" in str(tensors[0])
            return TENSOR if is_quotient else _joined(tensors)
        kind = ARRAY if ARRAY in sides else _joined(sides)
        return FLOAT if kind == INT and isinstance(op, ast.Div) else kind

    def _returned(self, code: ParsedModule, call: ast.Call) -> str | None:
        callee, given = self.called(code, call), [self.kind(code, each) for each in call.args]
        if callee in ("builtins.min", "builtins.max", "builtins.abs"):
            return _joined(given)
        if callee.startswith(_OPS):
            dtype = argument(call, 1, "dtype") if callee.endswith((".cast", ".constant")) else None
            kept = given[0] if given and _KEEPS_DTYPE.fullmatch(callee) else None
            return self.dtype_named(code, dtype) or (kept if is_tensor(kept) else TENSOR)
        if known := self.callee(code, call):
            with contextlib.suppress(NoPatch):
                for name, value in bound(call, known.code, known.node).items():
                    for store in known.code.bindings(known.node).get(name, ())[:1]:
                        if kind := self.kind(code, value):
                            self.kinds.setdefault(store, kind)
            kind = _joined(self.kind(known.code, each) for each in returned(known))
            if kind or not any(map(is_tensor, given)):
                return TENSOR if self.is_traced(known) else kind
        # A layer or a loss gives a tensor for a tensor.
        is_layer = not callee or callee.startswith("keras.")
        return TENSOR if is_layer and any(map(is_tensor, given)) else _GIVES.get(callee)

    def dtype_named(self, code: ParsedModule, node: ast.expr | None) -> str | None:
        """Return the dtype that `tf.float32`, `np.float32` or `"float32"` names."""
        return call_types.dtype_named(self.project, code, node)

    def is_fixed(self, aspect: call_types.Aspect) -> bool:
        """True if the source shows that no call brings tensors of another dtype, or rank."""
        trace = self.traces[-1]
        if trace.origin in ("dataset", "keras"):
            return True  # These are the elements of one dataset, or the inputs of one model.
        names = {
            key.name for e in self.traces for key, held in e.arguments if held.tensor or held.parts
        }
        try:
            code, node, _ = self.known(trace.ran.root)
        except NoPatch:
            return not names
        return call_types.are_fixed(self.project, code, node, names, aspect)

    def note_recorded_dtype(self, node: ast.AST, dtype: str) -> None:
        """Make the patch unsafe if it writes a dtype of this run that a later call may not have."""
        # Where the trace failed, the original takes no call that the patch could break.
        if not (self.traces[-1].failure or self.is_fixed("dtype")):
            self.draft.risks.append(
                f"{quoted(node)} now works only in {dtype}, as in this run, and the source does "
                "not show that every call passes the same dtypes."
            )

    def same_dtype(self, code: ParsedModule, node: ast.AST, is_early: bool = False) -> str | None:
        """Return code such as `x.dtype` for a tensor's dtype, so that a patch suits any dtype.

        If it `is_early`, the code must work before the function's own variables are set.
        """
        if node in self.dtype_code:
            return self.dtype_code[node]
        if (chain := chain_of(node)) and is_tensor(self.kind(code, node)):
            stores = code.reaching(node) if isinstance(node, ast.Name) else []
            values = [code.value_of(each) for each in stores]
            home = code.home(chain.root, node)
            own = code.bindings(home).get(chain.root, ()) if home is not code.tree else ()
            is_number = any(each and self.kind(code, each) in NUMBERS for each in values)
            if not is_number and (not is_early or any(isinstance(e, ast.arg) for e in own)):
                return f"{chain.text()}.dtype"
        parts: Sequence[ast.AST] = ()
        if isinstance(node, ast.BinOp) and self.kind(code, node) == self._result(
            ast.Add(), self.kind(code, node.left), self.kind(code, node.right)
        ):
            parts = node.left, node.right
        elif isinstance(node, ast.UnaryOp | ast.Subscript):
            parts = [node.operand if isinstance(node, ast.UnaryOp) else node.value]
        elif isinstance(node, ast.Call) and _KEEPS_DTYPE.fullmatch(self.called(code, node)):
            parts = node.args[:1]
        return next(filter(None, (self.same_dtype(code, each, is_early) for each in parts)), None)

    def called(self, code: ParsedModule, node: ast.AST) -> str:
        """Return the full name of the library function that `node` calls, if it is such a call."""
        return self.project.dotted(code, node.func) if isinstance(node, ast.Call) else ""

    def is_traced(self, known: TracedFunctionInfo) -> bool:
        """Return True for a function that TensorFlow traces, and not one that it only calls."""
        decorators = (getattr(e, "func", e) for e in getattr(known.node, "decorator_list", ()))
        return any(each.ran.root in known.executions for each in self.traces) or any(
            self.project.dotted(known.code, each) == "tensorflow.function" for each in decorators
        )

    def callers(self, known: TracedFunctionInfo) -> list[tuple[ParsedModule, ast.Call]]:
        """Return the calls of a function in the code that ran while tracing."""
        calls = (
            (c, call) for c, node, _ in self.functions.values() for call in every(node, ast.Call)
        )
        return list(dict.fromkeys(each for each in calls if self.callee(*each) is known))

    def callee(self, code: ParsedModule, call: ast.Call) -> TracedFunctionInfo | None:
        """Return the user's function that this calls, if its name matches exactly one."""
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
        """Return the ops that differ between the first graph and a few others."""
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
        """True if the user's code added or removed ops from one graph to another."""
        own = (
            each for each in self.changes if each.source and user_code.is_users(each.source.file)
        )
        return any(each.change and each.change.kind != "changed" for each in own)

    def changed_constants(self, code: ParsedModule, node: ast.AST) -> set[str]:
        """Return the dtypes of this statement's constants that differ between the graphs."""
        return self._constants.get((code, code.statement(node)), set())

    def array_dtypes(self, code: ParsedModule, read: ast.AST) -> set[str]:
        """Return the dtypes of the constants that an array became in this statement."""
        shapes = {each.tensor.shape for each in self.types(code, read) if each.tensor}
        nodes = (n for g in self.graphs[-1:] for f in g.program().functions for n in f.nodes)
        here = (n for n in nodes if n.source and syntax.spans(code.statement(read), n.source.line))
        return {
            n.output(0).dtype for n in here if n.type == "Const" and n.output(0).shape in shapes
        }

    @functools.cached_property
    def _constants(self) -> dict[tuple[ParsedModule, ast.stmt], set[str]]:
        found = collections.defaultdict(set)
        nodes = self.changes
        if not nodes:
            # With nothing to compare, any number in the graph may be the one in question.
            last = (n for g in self.graphs[-1:] for f in g.program().functions for n in f.nodes)
            nodes = [each for each in last if each.output(0).shape == () and not each.is_gradient]
        made = {(n.source, n.output(0).dtype) for n in nodes if n.type == "Const" and n.source}
        for source, dtype in made:
            if user_code.is_users(source.file):
                with contextlib.suppress(NoPatch):
                    code = self.project.code(source)
                    found[code, code.statement_at(source.line)].add(dtype)
        return found

    def fix(self, advice: str, write: Callable[[], object], why: str, is_safe: bool = True) -> Fix:
        """Return the advice with the patch that `write` drafts, or with why there is none."""
        try:
            write()
            return Fix([advice], self.draft.patch(why, is_safe))
        except NoPatch as refusal:
            return Fix([refused(advice, refusal.reason)])


def refused(advice: str, reason: str) -> str:
    """Return the advice, followed by the reason why it has no patch."""
    return f"{advice} No automatic fix: {reason}"


def kind_of(value: Argument) -> str | None:
    """Return the kind of a recorded value: a dtype, or one of the constants above."""
    if value.tensor:
        return ARRAY if value.label == "ndarray" else value.tensor.dtype
    return (
        TEXT
        if value.is_text
        else _PYTHON_KINDS.get(type(value.identity))
        if value.is_number
        else None
    )


def _joined(kinds: Iterable[str | None]) -> str | None:
    """Return the kind of a value that is one of these. A tensor wins over a number."""
    distinct = set(kinds)
    if tensors := set(filter(is_tensor, distinct)):
        dtypes = tensors - {TENSOR}
        return dtypes.pop() if len(dtypes) == 1 else TENSOR
    return distinct.pop() if len(distinct) == 1 else FLOAT if distinct == {INT, FLOAT} else None


def is_tensor(kind: str | None) -> bool:
    """True if this kind is that of a tensor, and not of a Python or NumPy value."""
    return kind not in (None, ARRAY, *_PYTHON_KINDS.values())


def returned(known: TracedFunctionInfo) -> list[ast.expr]:
    """Return the expressions that a function returns."""
    if isinstance(known.node, ast.Lambda):
        return [known.node.body]
    returns = (e for e in every(known.node, ast.Return) if known.code.function(e) is known.node)
    return [each.value for each in returns if each.value]
