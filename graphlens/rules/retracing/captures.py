"""Checks the outer values that a function reads, since only a new trace sees them change."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from graphlens.autofix.context import FixContext, TracedFunctionInfo
from graphlens.autofix.project import NodeRef
from graphlens.source import syntax
from graphlens.source.parsed_module import ParsedModule, changes_in_place, position
from graphlens.source.patch import NoPatch
from graphlens.source.reads import Chain, reads_of
from graphlens.traces.records import TraceRecord

_LIBRARIES = ("tensorflow", "keras", "numpy", "math", "builtins")


def check_unchanged(
    ctx: FixContext, traces: Sequence[TraceRecord], passed: Collection[str]
) -> None:
    """Raise if a value differed between the traces, unless the patch has it `passed`."""
    ran = {id(execution) for trace in traces for execution in trace.ran.all}
    for known in ctx.functions.values():
        executions = [each.values for each in known.executions if id(each) in ran]
        for text in dict.fromkeys(each for values in executions for each in values):
            root = text.partition(".")[0].partition("[")[0]
            roots, seen = ({e[t].identity for e in executions if t in e} for t in (root, text))
            # Another argument is another call. Only a change within one object is missed.
            is_other = _is_local(ctx, known, root) and (
                root == text or len(roots) > 1 or None in roots
            )
            is_passed = any(f"{text}.".startswith((f"{e}.", f"{e}[")) for e in passed)
            if len(seen - {None}) > 1 and not (is_other or is_passed):
                raise NoPatch(
                    f"`{text}` differs between the traces, and one trace would keep its first "
                    "value."
                )


def risks(ctx: FixContext, calls: Sequence[NodeRef], passed: Collection[str]) -> Iterator[str]:
    """Yield a sentence for each value that could change between the calls of a longer run."""
    for known in ctx.functions.values():
        for chain in dict.fromkeys(each.chain for each in reads_of(known.node).reads):
            if any(chain.text(n) in passed for n in range(len(chain.steps) + 1)):
                continue
            for code, node in _changes(ctx, known, chain):
                is_set_up = getattr(code.function(node), "name", "") in ("__init__", "build")
                is_traced = any(ctx.around(code, node))
                if not (is_set_up or is_traced or _is_before(NodeRef(code, node), known, calls)):
                    yield (
                        f"{code.place(node)} can change `{chain.text()}`, and one trace would "
                        "keep its first value."
                    )


def _is_local(ctx: FixContext, known: TracedFunctionInfo, name: str) -> bool:
    """Return True for a variable of the traced code. An inner function's count too."""
    home = known.code.home(name, syntax.body_of(known.node)[0])
    return home in ctx.functions or name in reads_of(known.node).own


def _changes(ctx: FixContext, known: TracedFunctionInfo, chain: Chain) -> Iterator[NodeRef]:
    code, project, at = known.code, ctx.project, syntax.body_of(known.node)[0]
    is_local = _is_local(ctx, known, chain.root)
    stores = [] if is_local else project.bindings(code, chain.root, at)
    if any(getattr(node, "name", "").partition(".")[0] in _LIBRARIES for _, node in stores):
        return
    yield from (
        e
        for e in stores
        if e is not stores[0] or e.code.loops(e.node) and not isinstance(e.node, ast.stmt)
    )
    uses = project.references(*stores[0]) if stores and isinstance(stores[0].node, ast.Name) else []
    for length in range(len(chain.steps) + 1):
        if length and not chain.steps[length - 1].is_item:
            uses = project.attributes_named(code, str(chain.steps[length - 1].key))
            yield from (each for each in uses if _is_set(each.node))
            yield from _set_by_text(ctx, code, str(chain.steps[length - 1].key))
        text = chain.text(length)
        types = [each.values[text].type for each in known.executions if text in each.values]
        if any(each.tensor and each.label != "ndarray" for each in types):
            return
        is_data = any(each.label == "ndarray" or each.kind in ("list", "dict") for each in types)
        yield from _through_aliases(uses) if is_data else ()
        # For an object, as in `layer.trainable = False`, only a new attribute is a change.
        yield from (
            NodeRef(c, use)
            for c, use in uses
            if (is_data and changes_in_place(c, use))
            or (
                length == len(chain.steps)
                and isinstance(up := c.parent(use), ast.Attribute)
                and _is_set(up)
            )
        )


def _set_by_text(ctx: FixContext, code: ParsedModule, name: str) -> Iterator[NodeRef]:
    """Yield each `setattr`, and each change of an object's dict, that may set this attribute."""
    for word in ("setattr", "vars", "__dict__"):
        for own in ctx.project.module(code, word):
            for node in own.named.get(word, ()):
                use: Any = node if word == "__dict__" else own.parent(node)
                is_change = changes_in_place(own, use)
                if word == "setattr":
                    given = getattr(use, "args", ())[1:2]
                    is_change = any(type(e) is not ast.Constant or e.value == name for e in given)
                elif getattr(own.parent(use), "value", None) is not use:
                    continue  # It is only passed on, as to a log.
                yield from [NodeRef(own, node)] * is_change


def _through_aliases(uses: Sequence[NodeRef]) -> Iterator[NodeRef]:
    """Yield the changes to another name for the same data, as after `row = table[0]`."""
    for code in dict.fromkeys(each.code for each in uses):
        own = {ast.unparse(each.node) for each in uses if each.code is code}
        for each in code.all(ast.Assign):
            target, value = each.targets[0], each.value
            while isinstance(value, ast.Subscript):
                value = value.value
            sides = [e for e in (target, value) if isinstance(e, ast.Name | ast.Attribute)]
            others = [e for e in sides if ast.unparse(e) not in own]
            if len(sides) == 2 and len(others) == 1:
                for use in code.named.get(syntax.last_name(others[0]), ()):
                    is_updated = _is_set(use) and isinstance(code.parent(use), ast.AugAssign)
                    if is_updated or changes_in_place(code, use):
                        yield NodeRef(code, use)


def _is_set(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _is_before(change: NodeRef, known: TracedFunctionInfo, calls: Sequence[NodeRef]) -> bool:
    """Return True if it runs only before the function is defined, or before all of its calls."""
    is_before_calls = bool(calls) and all(precedes(change, *each) for each in calls)
    return precedes(change, known.code, known.node) or is_before_calls


def precedes(change: NodeRef, code: ParsedModule, node: ast.AST) -> bool:
    """Return True if the change runs only before the node, and not in a loop with it."""
    if code.document.cell != change.code.document.cell:
        is_earlier = (change.code.document.cell or 0) < (code.document.cell or 0)
        return is_earlier and change.code.function(change.node) is None
    first = [node, *code.loops(node)][-1]
    is_same_scope = code is change.code and code.function(node) is code.function(change.node)
    return is_same_scope and position(change.node) < position(first)
