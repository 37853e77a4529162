"""Finds the calls of the user's functions during a trace, with the live values of their names.

These are the calls whose frames made ops, and the functions that those call by name, which may make
no op. They hold the user's objects, so they are dropped once the trace is described.
"""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import inspect
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from graphlens.capture import python_objects, trace_types
from graphlens.capture.frames import Frames, Line
from graphlens.capture.python_objects import UNKNOWN, UnwrappedCallable
from graphlens.source import syntax, user_code
from graphlens.source.reads import Chain, Condition, Read, chain_of, reads_of
from graphlens.tf_internal.functions import TraceRequest

PLAIN = (bool, int, float, str)

# The search runs while the user waits for a trace.
_MOST_CALLS = 200
_BUILTINS = vars(builtins)
_SETTING_UP = ("__init__", "build", "compute_output_shape", "add_weight")


class ResolvedChain(NamedTuple):
    """Holds the values along a chain such as `self.cell.rate`.

    The chain is followed only as far as is possible without running code, and stops at a tensor or
    a library.
    """

    read: Read
    # The value of its root, and of each step that was followed.
    values: tuple[Any, ...]

    @property
    def value(self) -> Any:
        """Return the last value that was reached."""
        return self.values[-1]

    @property
    def text(self) -> str:
        """Return the source text of the part that was followed."""
        return self.read.chain.text(len(self.values) - 1)


@dataclass(eq=False)
class CallFrame:
    """Holds one call of a function of the user's, with its live variables."""

    file: str
    node: syntax.Definition
    is_converted: bool
    globals: dict[str, Any]
    # All the lines that were running when an op was made.
    lines: set[Line]
    # Its locals as they ended up, and its closure.
    locals: dict[str, Any] = field(default_factory=dict)
    function: FunctionType | None = None
    # Whether it ran to set up a layer or an object, which is meant to happen once.
    sets_up: bool = False
    # The functions inside it that have run.
    called: Container[ast.AST] = ()

    def named(self, name: str) -> Any:
        """Return the value of a name in this call, or UNKNOWN."""
        source = reads_of(self.node)
        if name in self.locals or name in source.own or name in source.parameters:
            return self.locals.get(name, UNKNOWN)
        return self.globals.get(name, _BUILTINS.get(name, UNKNOWN))

    def follow(self, chain: Chain, into_libraries: bool = False) -> tuple[Any, ...]:
        """Return the value of the chain's root and of each step that can be followed."""
        values = [self.named(chain.root)]
        for step in chain.steps:
            if values[-1] is UNKNOWN or (_is_end(values[-1]) and not into_libraries):
                break
            values.append(python_objects.take(values[-1], step))
        return tuple(values)

    @functools.cached_property
    def found(self) -> list[ResolvedChain]:
        """Return what the function reads, without the branches that were not taken."""
        reads = (read for read in reads_of(self.node).reads if self.ran(read.guards) is not False)
        return [ResolvedChain(read, self.follow(read.chain)) for read in reads]

    def passed(self, call: ast.Call, callee: FunctionType, is_bound: bool) -> dict[str, Any]:
        """Return the arguments of a call that left no frame, where they are names or literals."""
        names = callee.__code__.co_varnames[is_bound : callee.__code__.co_argcount]
        defaults = dict(zip(names[::-1], (callee.__defaults__ or ())[::-1], strict=False))
        given = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
        if None in given or any(isinstance(each, ast.Starred) for each in call.args):
            return {}
        return defaults | {str(name): self._whole(node) for name, node in given.items()}

    def ran(self, guards: tuple[Condition, ...]) -> bool | None:
        """True if the code under these conditions ran, False if it did not, and None if unknown."""
        verdicts = [self._passed(guard) for guard in guards]
        return False if False in verdicts else None if None in verdicts else True

    def is_idle(self, guards: tuple[Condition, ...]) -> bool:
        """True for code in a function that was only passed on, as to `tf.numpy_function`."""
        return any(
            isinstance(each.test, syntax.Definition) and not self._passed(each) for each in guards
        )

    def _passed(self, guard: Condition) -> bool | None:
        if isinstance(guard.test, syntax.Definition):
            by_name = (each for each in reads_of(self.node).reads if each.call)
            name = syntax.name_of(guard.test)
            return guard.test in self.called or any(e.chain.text() == name for e in by_name) or None
        if any((self.file, line) in self.lines for line in guard.lines):
            return True
        outcome = self._outcome(guard.test)
        return outcome if outcome is None else outcome == guard.wanted

    def _outcome(self, test: ast.expr) -> bool | None:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return None if (inner := self._outcome(test.operand)) is None else not inner
        if isinstance(test, ast.BoolOp):
            outcomes, decisive = list(map(self._outcome, test.values)), isinstance(test.op, ast.Or)
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            sides = self._plain(test.left), self._plain(test.comparators[0])
            return python_objects.compared(test.ops[0], *sides)
        value = self._plain(test)
        return bool(value) if type(value) in (*PLAIN, type(None)) else None

    def _plain(self, node: ast.expr) -> Any:
        chain = chain_of(node)
        # A local may have had another value at the test.
        return UNKNOWN if chain and chain.root in reads_of(self.node).own else self._whole(node)

    def _whole(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        chain = chain_of(node)
        values = self.follow(chain) if chain else ()
        return values[-1] if chain and len(values) > len(chain.steps) else UNKNOWN


def _is_end(value: Any) -> bool:
    if issubclass(type(value), ModuleType):
        return not user_code.is_users(vars(value).get("__file__") or "<frozen module>")
    return type(value) in PLAIN or trace_types.of_tensor(value) is not None


def _is_under_set_up(frame: Any) -> bool:
    while frame and frame.f_code.co_name != "func_graph_from_py_func":
        if frame.f_code.co_name.removeprefix("tf__") in _SETTING_UP:
            return True
        frame = frame.f_back
    return False


class CallFrames:
    """Holds all the calls of the user's functions during one trace."""

    def __init__(self, target: UnwrappedCallable, request: TraceRequest, frames: Frames) -> None:
        self._lines, self.in_loops = frames.lines, frames.in_loops
        self._nodes: set[ast.AST] = set()
        self._parse = functools.cache(syntax.parse)
        self._all: dict[tuple[syntax.Definition, int], CallFrame] = {}
        # The function that was traced, if it is the user's and has source.
        self.root = self.of(target)
        for each in frames:
            self._from_frame(each.frame, each.line, each.is_converted)
        if self.root:
            # A parameter that the body assigns again stands for what was passed.
            self.root.locals.update(request.arguments)
            # With no op of its own it has left no frame that shows whether it was converted.
            converts = (
                request.uses_autograph
                or python_objects.unwrap(request.python_function).function is not target.function
            )
            is_plain = target.owner is None or target.is_decorated_method
            has_ops = any(
                f == self.root.file and syntax.spans(self.root.node, n) for f, n in self._lines
            )
            self.root.is_converted |= converts and is_plain and not has_ops
        pending = collections.deque(self._all.values())
        while pending:
            caller = pending.popleft()
            for found in caller.found:
                is_code = found.value is not UNKNOWN and not _is_end(found.value)
                if found.read.call and is_code and not python_objects.runs_later(found.value):
                    count = len(self._all)
                    callee = self.of(python_objects.unwrap(found.value), caller, found)
                    pending += [callee] if callee and len(self._all) > count else []

    def __iter__(self) -> Iterator[CallFrame]:
        return iter(self._all.values())

    def of(
        self,
        target: UnwrappedCallable,
        caller: CallFrame | None = None,
        call: ResolvedChain | None = None,
    ) -> CallFrame | None:
        """Return the call of this function, added if it is new. None if it is not the user's."""
        function = target.function
        if function is None or not user_code.is_users(file := function.__code__.co_filename):
            return None
        node = self._parse(file).definition_of(function.__code__)
        if node is None:
            return None
        is_sure = caller is None or call is None or caller.ran(call.read.guards)
        if not is_sure and (node, id(target.owner)) not in self._all:
            return None
        is_new = (node, id(target.owner)) not in self._all
        found = self._get(file, node, target.owner, function.__globals__)
        if found:
            found.sets_up |= bool(is_new and caller and caller.sets_up)
            found.function = function
            found.locals = python_objects.closure(function) | found.locals
            if target.owner is not None and (parameters := syntax.parameters_of(node)):
                found.locals[parameters[0]] = target.owner
            if is_new and caller and call and call.read.call:
                found.locals.update(
                    caller.passed(call.read.call, function, target.owner is not None)
                )
            if caller and call and caller.is_converted and inspect.isroutine(call.value):
                found.is_converted = True
        return found

    def _from_frame(self, frame: Any, line: Line, is_converted: bool) -> None:
        parsed = self._parse(line[0])
        node = parsed.function_around(line[1]) if is_converted else None
        if is_converted and (node is None or "<lambda>" in frame.f_code.co_name):
            lambdas = [f for f in parsed.functions if isinstance(f, ast.Lambda)]
            here = [each for each in lambdas if syntax.spans(each, line[1])]
            node = here[0] if len(here) == 1 else node  # type: ignore[assignment]
        definition = node or parsed.definition_of(frame.f_code)
        if definition is None:
            return
        names = dict(frame.f_locals)
        is_method = definition in parsed.methods
        first = syntax.parameters_of(definition)[0] if is_method else ""
        # AutoGraph makes a function of each block, whose frame has only the names that it uses.
        if is_method and first not in names:
            found = next((a for a in reversed(self._all.values()) if a.node is definition), None)
        else:
            owner = names[first] if is_method else None
            found = self._get(line[0], definition, owner, frame.f_globals)
        if found:
            found.is_converted |= is_converted
            found.sets_up |= _is_under_set_up(frame)
            found.locals.update((k, v) for k, v in names.items() if type(v).__name__ != "Undefined")

    def _get(
        self, file: str, node: syntax.Definition, owner: Any, names: dict[str, Any]
    ) -> CallFrame | None:
        key = node, id(owner)
        if key not in self._all and len(self._all) < _MOST_CALLS:
            self._all[key] = CallFrame(file, node, False, names, self._lines, called=self._nodes)
            self._all[key].sets_up = syntax.name_of(node) in _SETTING_UP
            self._nodes.add(node)
        return self._all.get(key)
