"""Finds the weights from which a captured tensor was computed, by reading the line that made it.

An eager tensor keeps no link to its inputs, so the names in that line are followed to live objects.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.autofix.project import NodeRef, Project
from graphlens.capture import active_traces, python_objects
from graphlens.location import Source
from graphlens.source import locating
from graphlens.source.parsed_module import ParsedModule
from graphlens.source.patch import NoPatch
from graphlens.source.reads import Chain, chain_of
from graphlens.source.syntax import last_name
from graphlens.source.updates import inputs_of
from graphlens.tf_internal.dependencies import Value
from graphlens.tf_internal.keras_state import layers_in
from graphlens.tf_internal.wrappers import keras_base, keras_setting, keras_weights, unwrapped


class Origin(NamedTuple):
    """Describes a tensor that was computed once."""

    # The op that uses it, the line that computed it, and the name or attribute that holds it.
    value: Value
    source: Source
    name: str
    # False if that line gets the weight only through another such tensor.
    is_direct: bool


def origins(tensors: Mapping[int, Value]) -> dict[int, Origin]:
    """Map the id of each weight to a tensor that was computed from it. `tensors` are by id."""
    running, project = active_traces.innermost(), Project()
    found: dict[int, Origin] = {}
    for frame, line, _ in list(running.frames) if running and tensors else ():
        names = frame.f_globals | frame.f_locals
        holders = [each for each in frame.f_locals.values() if not inspect.ismodule(each)]
        holders += (names[each] for each in frame.f_code.co_names if each in names)
        held = [(None, names), *((each, _attributes(each)) for each in holders)]
        for holder, name, tensor in ((h, k, v) for h, own in held for k, v in own.items()):
            if id(tensor) not in tensors:
                continue
            with contextlib.suppress(NoPatch):
                for code, store in _stores(project, locating.locate(*line), holder, name):
                    value = code.value_of(store)
                    for weight, node in _weights(code, value, holder, names, set()):
                        place = code.place(store), name, code.holds(value or store, node)
                        found.setdefault(id(weight), Origin(tensors[id(tensor)], *place))
    return found


def _attributes(holder: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _stores(project: Project, read_at: Source, holder: Any, name: str) -> list[NodeRef]:
    """Return the assignments to a name, or to an attribute of the holder."""
    code = project.code(read_at)
    if holder is None:
        statement = code.statement_at(read_at.line)
        return project.bindings(code, name, statement)
    classes = {each.__name__ for each in type(holder).__mro__}
    return [
        NodeRef(at, node)
        for at, node in project.attributes_named(code, name)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if not at.is_self(node.value) or next(at.around(node, ast.ClassDef)).name in classes
    ]


def _weights(
    code: ParsedModule,
    node: ast.AST | None,
    holder: Any,
    names: Mapping[str, Any],
    seen: set[ast.AST],
) -> Iterator[tuple[tf.Variable, ast.AST]]:
    """Yield each variable that an expression computes with, and its read. `holder` is `self`."""
    if node is None or node in seen or last_name(getattr(node, "func", node)) == "stop_gradient":
        return
    seen.add(node)
    parts: list[ast.AST | None] = [*inputs_of(node)]
    if parts or isinstance(node, ast.Name):
        if chain := chain_of(node):
            root = next(each for each in ast.walk(node) if isinstance(each, ast.Name))
            is_self = code.is_self(root)
            value = holder if is_self else names.get(root.id)
            yield from ((each, node) for each in _named(value, chain))
            value = functools.reduce(python_objects.take, chain.steps, value)
            is_local = not is_self and code.home(root.id, root) is not code.tree
            parts = [code.value_of(each) for each in code.reaching(root)] if is_local else []
            # It may be another tensor that was computed once, in the same function.
            if not is_local and type(value).__name__ == "EagerTensor":
                nodes = ast.walk(code.function(node) or code.tree)
                parts = [code.value_of(each) for each in nodes if _sets(each, chain)]
        for each in parts:
            yield from _weights(code, each, holder, names, seen)


def _sets(node: ast.AST, chain: Chain) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store) and chain_of(node) == chain


def _named(value: Any, chain: Chain) -> list[tf.Variable]:
    """Return the variable at the end of a chain, or all those of the layer there."""
    for step in chain.steps:
        if step.key in ("shape", "dtype"):
            return []
        if isinstance(unwrapped(value), tf.Variable):
            break
        if keras_base(type(value)) != "layer":
            value = python_objects.take(value, step)
        elif step.key == "add_weight":
            # The layer keeps only the result, and no attribute has the weight itself.
            kept = {id(unwrapped(each)) for each in vars(value).values()}
            return [each for _, each in keras_weights(value) if id(each) not in kept]
        else:
            value = keras_setting(value, str(step.key))
    if keras_base(type(value)) == "layer":
        return [each for layer in layers_in(value) for _, each in keras_weights(layer)]
    return [unwrapped(value)] if isinstance(unwrapped(value), tf.Variable) else []
