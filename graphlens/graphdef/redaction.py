"""Takes the user's data out of a live graph's program: strings, arrays, and names made from them.

Checksums stay, so `diff` still tells two hidden values apart. They are never saved.
"""

from __future__ import annotations

import ast
import functools
import itertools
import re
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from graphlens.graphdef import op_types
from graphlens.graphdef.raw import RawFunction
from graphlens.ir.constants import Attribute, Constant
from graphlens.ir.model import Function, Node
from graphlens.source import documents, literals, syntax, user_code
from graphlens.source.literals import SourceText
from graphlens.tf_internal.stacks import Stack

# TensorFlow's names for the inputs that give sizes, axes or bounds.
_SIZE_INPUT = re.compile(
    r"(.*_)?(shape|shapes|size|sizes|axis|axes|dim|dims|dimension)|perm|begin|end|strides"
    r"|reduction_indices|paddings|multiples|crops|size_splits|ksize|s0|s1|limit|num_elements"
)
_SIZE_ARITHMETIC = ("Pack", "ConcatV2", "Prod", "AddV2", "Sub", "Mul", "Maximum", "Cast")
_STATIC_SHAPE = re.compile(r"(.*/)?Shape(_\d+)?")
# Attributes and values that TensorFlow or graphlens fill in.
_SETTINGS = ("device", "equation", "frame_name", "data_format", "deterministic", "executor_type")
_SETTING_VALUES = re.compile(rb"AUTOTUNE|pyfunc_\d+")
_NUMBERED = re.compile(r"_\d{1,3}$")


class Redactor:
    """Hides the data in one program. An imported op has no stack, and is a model file's own."""

    def __init__(self, functions: Sequence[tuple[RawFunction, Function, Sequence[Stack]]]) -> None:
        self._functions = functions
        # Freezing a live function imports a copy of its own graph, and prunes that.
        self._trusts_imports = functions[0][0].name != "pruned"
        self._user = literals.users_source()
        self._attributes: dict[int, tuple[Attribute, ...]] = {}

    def run(self) -> list[Function]:
        """Return the functions without the values and names that come from data."""
        names = sorted(set(self._data_names()), key=lambda each: (-len(each), each))
        functions = [self._without_values(*each) for each in self._functions]
        return [_renamed(each, names) for each in functions] if names else functions

    @functools.cached_property
    def _stacks(self) -> dict[int, Stack]:
        return {id(stack): stack for _, _, stacks in self._functions for stack in stacks}

    @functools.cached_property
    def _library(self) -> SourceText:
        return SourceText.of_libraries(f.file for stack in self._stacks.values() for f in stack)

    # Values

    def _without_values(
        self, raw: RawFunction, function: Function, stacks: Sequence[Stack]
    ) -> Function:
        if self._trusts_imports and stacks and not any(stacks):
            return function
        sizes = _used_as_sizes(function)
        nodes = list(function.nodes)
        for index, node in enumerate(nodes[: len(raw.ops)]):
            if self._trusts_imports and stacks and not stacks[index]:
                continue
            constant, attributes = node.constant, node.attributes
            if node.type != "Const":
                attributes = self._public_attributes(node)
            elif constant:
                is_captured = node.tensorflow_name in raw.captured_constants
                # An eager scalar may be one value of a dataset. In a layer it is a setting, as the
                # `ops.sqrt(hidden_dim)` by which a model scales its embeddings.
                is_number = constant.type.shape == () and (
                    not is_captured or (bool(stacks) and _is_in_a_layer(stacks[index]))
                )
                is_size = constant.type.dtype in ("int32", "int64") and (
                    index in sizes
                    or (node.is_gradient and not is_captured)
                    or bool(_STATIC_SHAPE.fullmatch(node.name))
                )
                if constant.type.dtype == "string" or not (is_number or is_size):
                    constant = self._constant(constant)
                if constant is not node.constant:
                    attributes = self._public_attributes(node)
            if attributes is not node.attributes:
                nodes[index] = node.replaced(constant=constant, attributes=attributes)
        keys = tuple(map(self._key, function.result_names))
        return replace(function, nodes=tuple(nodes), result_names=keys)

    def _key(self, path: str) -> str:
        """Hide a result's keys unless the user or a library wrote them."""
        shown = literals.shown_name(path)
        words = filter(None, re.split(r"\[\d+\]|\.", path))
        return path if shown == path or all(map(self._is_library_name, words)) else shown

    def _is_library_name(self, name: str) -> bool:
        stem = _NUMBERED.sub("", name)
        if stem in self._model_names or (stem.isidentifier() and self._library.has_word(stem)):
            return True
        # Keras names a metric after its function, with an output's name in front.
        splits = (match.start() for match in re.finditer("_", name))
        return any(
            name[:at] in self._model_names and self._library.has_word(name[at + 1 :])
            for at in splits
        )

    def _constant(self, constant: Constant) -> Constant:
        elements = list(_flat(constant.fill if constant.value is None else constant.value))
        return constant if self._are_written(elements) else Constant(constant.type)

    def _are_written(self, elements: list[Any]) -> bool:
        if all(isinstance(each, bytes) for each in elements):
            return all(map(self._user.has_string, elements))
        if any(isinstance(each, complex) for each in elements):
            return not any(elements)
        if len(set(elements)) == 1:
            return elements[0] in (0, 1, -1) or self._user.has_numbers(elements[:1])
        return self._user.has_numbers(elements)

    def _public_attributes(self, node: Node) -> tuple[Attribute, ...]:
        # Ops with equal attributes hold the same object, and later stages rely on that.
        if id(node.attributes) not in self._attributes:
            shown = [self._attribute(node.type, each) for each in node.attributes]
            is_same = all(a is b for a, b in zip(shown, node.attributes, strict=True))
            self._attributes[id(node.attributes)] = node.attributes if is_same else tuple(shown)
        return self._attributes[id(node.attributes)]

    def _attribute(self, op_type: str, attribute: Attribute) -> Attribute:
        value = attribute.value
        shown = value
        if isinstance(value, Constant):
            shown = self._constant(value)
        elif isinstance(value, bytes):
            shown = value if self._is_setting(op_type, attribute) else literals.HIDDEN_STRING
        elif type(value) is tuple and value and isinstance(value[0], bytes | float | Constant):
            is_written = not isinstance(value[0], Constant) and self._are_written(list(value))
            shown = value if is_written else "<values>"
        return attribute if shown is value else replace(attribute, value=shown)

    def _is_setting(self, op_type: str, attribute: Attribute) -> bool:
        name, value = attribute.name, attribute.value
        if name in _SETTINGS or name.startswith("_") or self._user.has_string(value):
            return True
        declared = (e for e in getattr(op_types.definition(op_type), "attr", ()) if e.name == name)
        return (
            any(value == e.default_value.s or value in e.allowed_values.list.s for e in declared)
            or bool(_SETTING_VALUES.fullmatch(value))
            or (value.isalpha() and any(map(self._library.has_string, (value, value.lower()))))
        )

    # Names

    @functools.cached_property
    def _model_names(self) -> set[str]:
        """Return the names of op types, layers and variables. TensorFlow uses them as scopes."""
        functions = [function for _, function, _ in self._functions]
        nodes = [node for function in functions for node in function.nodes]
        layers = [layer for root in functions[0].layers for layer in root.flattened()]
        paths = [node.variable.path for node in nodes if node.variable]
        names = {*(node.type for node in nodes), *(layer.name for layer in layers)}
        names.update(part for path in paths for part in path.split("/"))
        return names | {_NUMBERED.sub("", name) for name in names}

    def _data_names(self) -> Iterator[str]:
        """Yield the parts of op names that the user's code made from data."""
        naming_lines = functools.cache(_naming_lines)
        suspects = {
            key
            for key, stack in self._stacks.items()
            if any(frame.line in naming_lines(frame.file) for frame in stack)
        }
        called = {0} | {
            body.function
            for _, function, _ in self._functions
            for node in function.nodes
            if node.kind == "call"
            for body in node.bodies
        }
        # A tensor that a nested function captures is named after its op, which is judged itself.
        ops = {
            node.tensorflow_name
            for _, function, _ in self._functions
            for node in function.nodes
            if node.type != "Placeholder"
        }
        parts: dict[str, None] = {}
        # No line says that these were named, but a name can also be passed by position, or be
        # built by TensorFlow from a dict's key.
        other_parts: dict[str, None] = {}
        by_user = {key for key, stack in self._stacks.items() if _is_made_by_user(stack)}
        for number, (raw, function, stacks) in enumerate(self._functions):
            arguments = set(raw.parameters) - set(raw.captures) if number in called else ()
            for node, stack in zip(function.nodes, stacks, strict=False):
                if stack and node.tensorflow_name in arguments:
                    name = node.text_attribute("_user_specified_name")
                    parts["" if name in ops else name] = None
                elif id(stack) in suspects and node.tensorflow_name not in raw.captures:
                    parts.update(dict.fromkeys(node.tensorflow_name.split("/")))
                elif id(stack) in by_user and not (
                    node.is_gradient
                    or node.type == "Placeholder"
                    or node.tensorflow_name in raw.captured_constants
                ):
                    other_parts.update(dict.fromkeys(node.tensorflow_name.split("/")))
        stems = dict.fromkeys(_without_counter(each, len(ops)) for each in other_parts)
        parts.update(dict.fromkeys(filter(self._has_unknown_word, stems)))
        for part in filter(None, parts):
            stem = _NUMBERED.sub("", part.removesuffix("_grad"))
            is_shown = (
                stem in self._model_names
                or any(literals.shown_name(each) == each for each in (stem, part))
                or self._is_library_name(stem)
            )
            if not is_shown:
                yield stem

    def _has_unknown_word(self, name: str) -> bool:
        """True if a word of the name is in neither the user's source nor a library's."""
        if name in self._model_names:
            return False
        words = (re.sub(r"(?<!\d)\d{1,3}$", "", each) for each in re.split(r"[\W_]", name))
        return not all(
            word in self._model_names
            or self._user.has_word_part(word)
            or self._library.has_word_part(word)
            for word in filter(None, words)
        )


def _without_counter(part: str, ops: int) -> str:
    """Remove the number that TensorFlow adds to a repeated name. It is at most the op count."""
    stem, _, number = part.rpartition("_")
    return stem if number.isdecimal() and int(number) <= ops else part


def _flat(value: Any) -> Iterator[Any]:
    if type(value) is tuple:
        for each in value:
            yield from _flat(each)
    elif value is not None:
        yield value


def _used_as_sizes(function: Function) -> set[int]:
    """Return the nodes whose values end up only in inputs that take sizes, axes or bounds."""
    is_size: dict[int, bool] = {ref.node: False for ref in function.results or ()}
    # Ops are in the order in which they were made, so consumers come last.
    for index in reversed(range(len(function.nodes))):
        node = function.nodes[index]
        for port, ref in enumerate(node.inputs):
            passes_on = node.type in _SIZE_ARITHMETIC or (node.type, port) == ("GatherV2", 1)
            is_used_so = passes_on and is_size.get(index, False)
            is_used_so = is_used_so or _takes_a_size(node.type, port, len(node.inputs))
            is_size[ref.node] = is_size.get(ref.node, True) and is_used_so
    return {index for index, is_so in is_size.items() if is_so}


@functools.lru_cache(maxsize=4096)
def _takes_a_size(op_type: str, port: int, count: int) -> bool:
    declared = getattr(op_types.definition(op_type), "input_arg", ())
    if len(declared) != count:
        return False
    return bool(_SIZE_INPUT.fullmatch(declared[port].name))


def _naming_lines(file: str) -> Container[int]:
    """Return the user's lines whose ops get a name or a scope that is not a constant."""
    if not user_code.is_users(file):
        return ()
    # Nothing is known about the lines of an edited file, so any of them may have made a name.
    return (
        range(sys.maxsize) if documents.was_edited(file) else _naming_lines_in(syntax.parse(file))
    )


@functools.lru_cache(maxsize=32)
def _naming_lines_in(tree: syntax.SyntaxTree) -> set[int]:
    lines: set[int] = set()
    for node in tree.nodes:
        if isinstance(node, ast.With | ast.Call):
            calls = [e.context_expr for e in node.items] if isinstance(node, ast.With) else [node]
            if any(map(_computes_name, calls)):
                lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines


def _is_made_by_user(stack: Stack) -> bool:
    """True if the user's own line called TensorFlow, with no library in between."""
    callers = (each.file for each in reversed(stack) if user_code.explains_ops(each.file))
    return any(map(user_code.is_users, itertools.islice(callers, 1)))


def _is_in_a_layer(stack: Stack) -> bool:
    tests = user_code.calls_layer, user_code.runs_operation
    return any(test(frame.file, frame.function) for frame in stack for test in tests)


def _computes_name(call: ast.expr) -> bool:
    if not isinstance(call, ast.Call):
        return False
    names = [each.value for each in call.keywords if each.arg == "name"]
    names += call.args[:1] if syntax.last_name(call.func).endswith("_scope") else []
    return not all(isinstance(each, ast.Constant) for each in names)


def _renamed(function: Function, names: Sequence[str]) -> Function:
    """Replace the names, also as TensorFlow respells them inside the names of bodies."""
    spellings = (r"[\W_]".join(map(re.escape, re.split(r"[\W_]", name))) for name in names)
    either = "|".join(f"({each})" for each in spellings)
    pattern = re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])", re.IGNORECASE)

    def hide(text: str) -> str:
        return pattern.sub(lambda m: literals.shown_name(names[(m.lastindex or 1) - 1]), text)

    def attribute(each: Attribute) -> Attribute:
        if not isinstance(each.value, bytes):
            return each
        return replace(each, value=hide(each.value.decode(errors="replace")).encode())

    nodes = []
    for node in function.nodes:
        attributes = tuple(map(attribute, node.attributes))
        is_same = all(a.value == b.value for a, b in zip(attributes, node.attributes, strict=True))
        nodes.append(
            node.replaced(
                name=hide(node.name),
                attributes=node.attributes if is_same else attributes,
                has_hidden_name=bool(pattern.search(node.tensorflow_name)),
            )
        )
    return replace(function, name=hide(function.name), nodes=tuple(nodes))
