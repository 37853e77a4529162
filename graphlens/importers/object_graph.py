"""Reads a TF2 SavedModel's record of its Python objects: variables, tables, assets, functions."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from graphlens.graphdef import resources
from graphlens.graphdef.attributes import dtype_name, shape_of
from graphlens.graphdef.resources import DEFAULT_NAME
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Variable
from graphlens.ir.order import shortest_paths

_INTERNAL_METHODS = ("_create_resource", "_initialize", "_destroy_resource")
_MOST_NESTING = 8


class SavedTrace(NamedTuple):
    """Describes one concrete function in a SavedModel: trace `number` of `traces`."""

    # The attribute that holds the function, as in `encoder.__call__`.
    name: str
    function: str
    signature: str
    number: int
    traces: int


def checkpoint_key(path: Sequence[str]) -> str:
    """Return an object's checkpoint key, without the final `/.ATTRIBUTES/VARIABLE_VALUE`."""
    return "/".join(part.replace(".", "..").replace("/", ".S") for part in path)


def variable_name(own: str, key: str) -> str:
    """Return a variable's own name, or its checkpoint key if the user gave it no name."""
    return key or own if not own or DEFAULT_NAME.fullmatch(own) else own


class ObjectGraph:
    """Answers questions about the saved objects, which it identifies by their numbers."""

    def __init__(self, meta_graph: Any) -> None:
        self._objects = meta_graph.object_graph_def.nodes[:]
        self._functions = meta_graph.object_graph_def.concrete_functions
        self._asset_files = [each.filename for each in meta_graph.asset_file_def]
        # A checkpoint names each object by the shortest path to it.
        reached = shortest_paths(0, self._children, key=int) if self._objects else []
        self._paths = {number: path for path, number in reached}
        self._keys = {number: checkpoint_key(path) for number, path in self._paths.items()}
        for optimizer in self._paths:
            for slot in self._objects[optimizer].slot_variables:
                owner = self._keys.get(slot.original_variable_node_id, "")
                key = f"{owner}/.OPTIMIZER_SLOT/{self._keys[optimizer]}/{slot.slot_name}"
                self._keys[slot.slot_variable_node_id] = key

    def __bool__(self) -> bool:
        return bool(self._objects)

    def variables(self) -> Iterator[tuple[str, Variable]]:
        """Yield each variable with its checkpoint key."""
        for number, saved in enumerate(self._objects):
            if saved.HasField("variable") and (variable := self._resource(number)):
                yield self._keys.get(number, ""), variable

    def variable(self, number: int) -> Variable | None:
        """Return the object as a variable, or None if it is not one."""
        return self._resource(number) if self._objects[number].HasField("variable") else None

    def variables_of(self, number: int) -> list[Variable]:
        """Return the variables that are attributes of the object."""
        return [each for _, child in self._children(number) if (each := self.variable(child))]

    def metadata(self) -> dict[int, str]:
        """Return the text that a library has stored with each object, by its number."""
        return {
            n: e.user_object.metadata for n, e in enumerate(self._objects) if e.user_object.metadata
        }

    def held_by(self, number: int, ends: Container[int]) -> list[int]:
        """Return the objects that this one leads to, without going past any of `ends`."""

        def children(parent: int) -> list[tuple[str, int]]:
            if parent >= len(self._objects) or (parent != number and parent in ends):
                return []
            return [(name, child) for name, child in self._children(parent) if name != "optimizer"]

        return [each for _, each in shortest_paths(number, children, key=int)[1:]]

    def tables(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the name of each table, or other resource, with the asset files that fill it."""
        for number, saved in enumerate(self._objects):
            if saved.HasField("resource"):
                yield self._attribute(number), self._assets_under(number)

    def captures(self, function: str) -> list[Variable | None]:
        """Return the variables and tables that are bound to a function's last parameters."""
        bound = self._functions[function].bound_inputs if function in self._functions else ()
        return [self._resource(number) for number in bound]

    def output_keys(self, function: str) -> tuple[str, ...]:
        """Return the sorted keys if the function returns a flat dict of tensors, or else none."""
        if function not in self._functions:
            return ()
        outputs = self._functions[function].output_signature
        keys = sorted(outputs.dict_value.fields)
        is_flat = all(outputs.dict_value.fields[key].HasField("tensor_spec_value") for key in keys)
        return tuple(keys) if is_flat else ()

    def traces(self) -> Iterator[SavedTrace]:
        """Yield the saved traces of the user's functions."""
        for number, path in self._paths.items():
            saved = self._objects[number]
            own = path[-1] if path else "__call__"
            if own in _INTERNAL_METHODS or path[:1] == ("signatures",) or own.startswith("trace_"):
                continue
            bare = saved.bare_concrete_function
            names = [*saved.function.concrete_functions, bare.concrete_function_name]
            names = [name for name in names if name in self._functions]
            spec = (saved.function if saved.HasField("function") else bare).function_spec
            for position, name in enumerate(names, 1):
                signature = _signature(self._functions[name].canonicalized_input_signature, spec)
                yield SavedTrace(".".join(path) or own, name, signature, position, len(names))

    def _children(self, number: int) -> list[tuple[str, int]]:
        children = self._objects[number].children
        return [(c.local_name, c.node_id) for c in children if 0 <= c.node_id < len(self._objects)]

    def _attribute(self, number: int) -> str:
        return ".".join(self._paths.get(number, ())) or "table"

    def _resource(self, number: int) -> Variable | None:
        if not 0 <= number < len(self._objects):
            return None
        saved = self._objects[number]
        if saved.HasField("variable"):
            value_type = TensorType(
                dtype_name(saved.variable.dtype), shape_of(saved.variable.shape)
            )
            return Variable(
                variable_name(saved.variable.name, self._keys.get(number, "")), value_type
            )
        if saved.HasField("resource"):
            return resources.table(self._attribute(number), self._assets_under(number))
        return None

    def _assets_under(self, resource: int) -> list[str]:
        near = [resource]
        for _ in range(3):
            near = list(dict.fromkeys((*near, *(c for n in near for _, c in self._children(n)))))
        assets = (self._objects[n].asset for n in near if self._objects[n].HasField("asset"))
        files = self._asset_files
        return [files[i] for each in assets if 0 <= (i := each.asset_file_def_index) < len(files)]


def _signature(arguments: Any, spec: Any) -> str:
    if len(arguments.tuple_value.values) != 2:
        return ""
    positional, keywords = arguments.tuple_value.values
    declared = [
        each.string_value
        for field in spec.fullargspec.named_tuple_value.values
        if field.key == "args"
        for each in field.value.list_value.values
    ][spec.is_method :]
    values = [*positional.tuple_value.values, *positional.list_value.values]
    named = [(declared[i] if i < len(declared) else f"arg{i}", v) for i, v in enumerate(values)]
    named += sorted(keywords.dict_value.fields.items(), key=lambda each: each[0])
    parts = (f"{name}{'=' if _is_literal(v) else ': '}{_text(v, 0)}" for name, v in named)
    return f"({', '.join(parts)})"


def _is_literal(value: Any) -> bool:
    return (value.WhichOneof("kind") or "").startswith(("none", "float", "int", "string", "bool"))


def _text(value: Any, depth: int) -> str:
    kind = value.WhichOneof("kind") or "none_value"
    content = getattr(value, kind)
    if _is_literal(value):
        return "None" if kind == "none_value" else repr(content)[:40]
    if kind.endswith("tensor_spec_value"):
        return str(TensorType(dtype_name(content.dtype), shape_of(content.shape)))
    if depth < _MOST_NESTING and kind in ("list_value", "tuple_value"):
        return f"[{', '.join(_text(each, depth + 1) for each in content.values)}]"
    if depth < _MOST_NESTING and kind == "dict_value":
        parts = (f"{k!r}: {_text(content.fields[k], depth + 1)}" for k in sorted(content.fields))
        return f"{{{', '.join(parts)}}}"
    return str(getattr(content, "type_spec_class_name", "")).removesuffix("Spec") or "…"
