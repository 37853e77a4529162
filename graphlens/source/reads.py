"""Finds the names and attribute chains that a function reads, and the conditions around each."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.source import syntax
from graphlens.source.scopes import Scopes

# The arguments of these methods never enter a graph.
_LOGGING_METHODS = ("debug", "info", "warning", "warn", "error", "exception", "critical")


class Access(NamedTuple):
    """One step of a chain: `.key` or `[key]`."""

    key: str | int
    is_item: bool

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.is_item else f".{self.key}"


class Chain(NamedTuple):
    """A name with the attributes and constant keys that follow it, such as `self.rates["a"]`."""

    root: str
    steps: tuple[Access, ...]

    def text(self, length: int | None = None) -> str:
        """Return the chain as Python, with only its first `length` steps."""
        return self.root + "".join(map(str, self.steps[:length]))


class Condition(NamedTuple):
    """A condition for the code on `lines` to run.

    The expression `test` must evaluate to `wanted`. If `test` is a function, it must be called.
    """

    test: ast.expr | ast.FunctionDef
    wanted: bool
    lines: range


class Read(NamedTuple):
    """One place where a function reads a chain."""

    chain: Chain
    line: int
    # The call, if the chain is called here.
    call: ast.Call | None
    guards: tuple[Condition, ...]


class FunctionReads(NamedTuple):
    """What a function takes, assigns and reads."""

    parameters: tuple[str, ...]
    # The names that it, or a function inside it, assigns for itself.
    own: frozenset[str]
    reads: tuple[Read, ...]
    # The last part of each name or attribute that it sets outside its own locals.
    stored: frozenset[str]


@functools.lru_cache(maxsize=512)
def reads_of(function: syntax.Definition) -> FunctionReads:
    """Return what a function, and the functions inside it, assign and read."""
    parts = [part for statement in syntax.body_of(function) for part in ast.walk(statement)]
    scopes = Scopes.of(function)
    # An import gives a name to something from outside, so it does not count as a local.
    own = {
        name
        for scope, bindings in scopes.all_bindings.items()
        if scope is not scopes.tree
        for name, nodes in bindings.items()
        for node in nodes
        if not (isinstance(node, ast.alias) or scopes.parent(node) is function.args)
    }
    outer = scopes.bindings(scopes.tree).items()
    stored = {name for name, nodes in outer if nodes != [function]}
    stores = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    chains = filter(None, (chain_of(part) for part in stores if not isinstance(part, ast.Name)))
    stored |= {str(chain.steps[-1].key) for chain in chains}
    inner = {
        id(part.value)
        for part in parts
        if isinstance(part, ast.Attribute | ast.Subscript) and chain_of(part)
    }
    calls = {id(part.func): part for part in parts if isinstance(part, ast.Call)}
    reads = tuple(
        Read(chain, node.lineno, calls.get(id(node)), guards)
        for node, guards in guarded(function)
        if isinstance(node, ast.expr) and id(node) not in inner and (chain := chain_of(node))
    )
    return FunctionReads(syntax.parameters_of(function), frozenset(own), reads, frozenset(stored))


def guarded(function: syntax.Definition) -> Iterator[tuple[ast.AST, tuple[Condition, ...]]]:
    """Yield each node that can affect the graph, with the conditions under which it runs."""
    return _block(syntax.body_of(function), ())


def _block(
    nodes: Sequence[ast.stmt | ast.expr], guards: tuple[Condition, ...]
) -> Iterator[tuple[ast.AST, tuple[Condition, ...]]]:
    for index, node in enumerate(nodes):
        yield from _walk(node, guards)
        exits = ast.Return, ast.Raise, ast.Continue
        if isinstance(node, ast.If) and isinstance(node.body[-1], exits) and nodes[index + 1 :]:
            guards = (*guards, _guard(node.test, False, nodes[index + 1 :]))


def _walk(
    node: ast.AST, guards: tuple[Condition, ...]
) -> Iterator[tuple[ast.AST, tuple[Condition, ...]]]:
    if isinstance(node, ast.Raise) or is_logging(node):
        return
    yield node, guards
    if isinstance(node, ast.If | ast.IfExp):
        yield from _walk(node.test, guards)
        for wanted, branch in ((True, node.body), (False, node.orelse)):
            if block := branch if isinstance(branch, list) else [branch]:
                yield from _block(block, (*guards, _guard(node.test, wanted, block)))
        return
    if isinstance(node, syntax.Definition):
        guards = (*guards, Condition(node, True, range(0)))
    for _, child in ast.iter_fields(node):
        if isinstance(child, list) and child and isinstance(child[0], ast.stmt):
            yield from _block(child, guards)
        else:
            for each in child if isinstance(child, list) else [child]:
                yield from _walk(each, guards) if isinstance(each, ast.AST) else ()


def _guard(test: ast.expr, wanted: bool, block: Sequence[ast.stmt | ast.expr]) -> Condition:
    # An op on the test's own line may have come from either side.
    first = max(block[0].lineno, (test.end_lineno or 0) + 1)
    return Condition(test, wanted, range(first, (block[-1].end_lineno or 0) + 1))


def is_logging(node: ast.AST) -> bool:
    """Return True for `print`, and for a logger's method that is given a message."""
    if not isinstance(node, ast.Call):
        return False
    parts = (part for each in node.args[:1] for part in ast.walk(each))
    has_text = any(isinstance(getattr(each, "value", None), str) for each in parts)
    is_logger = has_text and getattr(node.func, "attr", "") in _LOGGING_METHODS
    return is_logger or getattr(node.func, "id", "") == "print"


def chain_of(node: ast.AST) -> Chain | None:
    """Return the chain that an expression spells, or None for any other expression."""
    steps = []
    while not isinstance(node, ast.Name):
        if isinstance(node, ast.Attribute):
            steps.append(Access(node.attr, False))
        elif (
            isinstance(node, ast.Subscript)
            and isinstance(node.slice, ast.Constant)
            and isinstance(node.slice.value, str | int)
        ):
            steps.append(Access(node.slice.value, True))
        else:
            return None
        node = node.value
    return Chain(node.id, tuple(reversed(steps)))
