"""Finds the role and the best name of each input of a While.

A While takes its inputs in this order: TensorFlow's own counter, the iteration limit, the user's
loop variables, and then what the body reads from outside.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from graphlens.analysis.subgraphs.tensors import Kind, Value
from graphlens.ir import op_categories
from graphlens.ir.constants import TensorType
from graphlens.ir.model import Function, Node, Program, Ref
from graphlens.ir.order import copy_chain, skip_copies

Role = Literal["counter", "carried", "read-only", "accumulator", "saved"]

_BOOKKEEPING = ("counter", "limit")
_MAX_NESTING = 20
# Ops whose names say nothing about the value.
_NAMELESS = (
    *("Const", "Placeholder", "TensorList", "TensorArray", "strided_slice", "zeros"),
    *("arith.constant", "std.constant", "tfl.", "constant"),
)
_FALLBACK_NAMES = {"step", "state"}


@dataclass(frozen=True, slots=True)
class LoopVariable:
    """One input of a While, with its role in the loop."""

    role: Role
    # The input as the body sees it, and as the caller passes it.
    value: Value
    start: Value
    # Whether the body does more with it than make its next value.
    is_read: bool
    # What a counter adds in each step, such as `+1`.
    step: str = ""
    # Whether it is TensorFlow's own counter or iteration limit.
    is_bookkeeping: bool = False
    # Whether it is AutoGraph's index into the tensor that a `for` statement runs over.
    is_position: bool = False


def loop_variables_of(
    program: Program, node: Node, incoming: Sequence[Value]
) -> list[LoopVariable]:
    """Return a loop variable for each input of a While."""
    return _LoopAnalysis(program, node, incoming).variables()


def python_name(program: Program, function: Function, ref: Ref, depth: int = 0) -> str:
    """Return the Python variable that took a value, here or in the body that made it."""
    *_, ref = way = copy_chain(function.nodes, ref)
    name = next(filter(None, (function.nodes[i].assigned_to(port) for i, port in way)), "")
    node = function.nodes[ref.node]
    if name or depth > _MAX_NESTING:
        return name
    if node.type in op_categories.SELECTS and len(node.inputs) == 3:
        # Masking chooses between the new value and the old one.
        return python_name(program, function, node.inputs[1], depth + 1)
    if node.kind in (None, "function"):
        return name
    for body in node.bodies:
        inner = program.functions[body.function]
        results = inner.results or ()
        if body.role != "cond" and ref.port < len(results):
            name = name or python_name(program, inner, results[ref.port], depth + 1)
    return name


class _LoopAnalysis:
    def __init__(self, program: Program, node: Node, incoming: Sequence[Value]) -> None:
        self._program = program
        self._node = node
        self._incoming = incoming
        self._cond, self._body = (program.functions[each.function] for each in node.bodies)
        self._results = self._body.results or ()
        self._updates = [skip_copies(self._body.nodes, ref) for ref in self._results]
        self._positions = {index: i for i, index in enumerate(self._body.parameters)}
        self._all_readers: dict[int | None, list[int]] = {}
        for index, reader in enumerate(self._body.nodes):
            # What a tape adds to a forward loop must not change the loop's names.
            is_added = reader.is_gradient and not node.is_gradient
            read = () if reader.is_copy or is_added else reader.inputs
            for position in set(map(self._position, read)):
                self._all_readers.setdefault(position, []).append(index)
        # Hand-written graphs may leave out the counter and the limit.
        may_count = node.loop_syntax.has_bookkeeping and len(incoming) > 1
        self._bookkeeping = 2 if may_count and self._role(0) == "counter" else 0
        self._gradients = self._gradient_names()

    def variables(self) -> list[LoopVariable]:
        loop_vars = []
        for position, start in enumerate(self._incoming):
            role = self._role(position)
            # Freezing lowers a While to TF1's ops, in which TensorFlow's counter can be anywhere.
            is_lowered = self._node.is_rebuilt and start.producer == "loop_counter"
            value = self._value_in_body(position, role, start)
            value = Value(value.type, Kind.SHAPE, _BOOKKEEPING[0]) if is_lowered else value
            step = self._step(position) if role == "counter" else ""
            is_read = bool({*self._readers(position)} - {self._updates[position].node})
            is_bookkeeping = is_lowered or position < self._bookkeeping
            is_position = self._is_position(position)
            loop_vars.append(
                LoopVariable(role, value, start, is_read, step, is_bookkeeping, is_position)
            )
        self._name_parts(loop_vars)
        self._name_kept_output(loop_vars)
        # If two values have one name, the one that the body reads gets no number.
        uses: collections.Counter[str] = collections.Counter()
        for position, loop_var in sorted(
            enumerate(loop_vars), key=lambda each: not each[1].is_read
        ):
            if loop_var.role not in ("read-only", "saved"):
                uses[name := loop_var.value.name] += 1
                if uses[name] > 1:
                    value = loop_var.value.replaced(name=f"{name} ({uses[name]})")
                    loop_vars[position] = replace(loop_var, value=value)
        for position, loop_var in enumerate(loop_vars):
            if (
                loop_var.role == "read-only"
                and loop_var.value.name in uses.keys() & _FALLBACK_NAMES
            ):
                value = loop_var.value.replaced(name=f"outer {loop_var.value.name}")
                loop_vars[position] = replace(loop_var, value=value)
        return loop_vars

    def _name_kept_output(self, loop_vars: list[LoopVariable]) -> None:
        """Name the output that a masked recurrent layer carries beside its state.

        The loop only keeps that value, so that a masked step can repeat it.
        """
        names = collections.Counter(loop_var.value.name for loop_var in loop_vars)
        collected = {
            skip_copies(self._body.nodes, self._update(position).inputs[-1])
            for position, loop_var in enumerate(loop_vars)
            if loop_var.role == "accumulator"
        }
        for position, loop_var in enumerate(loop_vars):
            is_kept = (
                loop_var.role == "carried"
                and not loop_var.is_read
                and names[loop_var.value.name] > 1
            )
            is_masked = self._update(position).type in op_categories.SELECTS
            if is_kept and is_masked and self._updates[position] in collected:
                value = loop_var.value.replaced(name="kept output" if names["output"] else "output")
                loop_vars[position] = replace(loop_var, value=value)

    def _name_parts(self, loop_vars: list[LoopVariable]) -> None:
        """Name the parts of a carried dict or tuple by its name, if known, and their keys."""
        syntax = self._node.loop_syntax
        if syntax.parameters or len(syntax.keys) > len(loop_vars):
            return
        # AutoGraph passes a statement's variables in alphabetical order, without their names.
        known = {
            variable: loop_var.value.name
            for (variable, key), loop_var in zip(syntax.keys, loop_vars, strict=False)
            if not key and loop_var.value.name in syntax.assigned
        }
        nested = list(dict.fromkeys(variable for variable, key in syntax.keys if key))
        free = sorted(syntax.assigned - {*known.values(), "break"})
        names = dict(zip(nested, free, strict=True)) if len(nested) == len(free) else {}
        for position, (variable, key) in enumerate(syntax.keys):
            if key and (variable in names or not key.endswith("]")):
                name = (names.get(variable, "") + key).removeprefix(".")
                value = loop_vars[position].value.replaced(name=name)
                if value.kind is not Kind.WEIGHT:
                    loop_vars[position] = replace(loop_vars[position], value=value)

    def _update(self, position: int) -> Node:
        return self._body.nodes[self._updates[position].node]

    def _position(self, ref: Ref) -> int | None:
        return self._positions.get(skip_copies(self._body.nodes, ref).node)

    def _readers(self, position: int) -> list[int]:
        return self._all_readers.get(position, [])

    def _role(self, position: int) -> Role:
        update = self._update(position)
        if self._position(self._updates[position]) == position:
            return "read-only"
        is_sum = update.type in op_categories.SUMS and "float" in update.output(0).dtype
        sums_gradient = is_sum and update.is_gradient
        if sums_gradient and self._readers(position) == [self._updates[position].node]:
            return "accumulator"
        if update.type == "TensorArrayWriteV3" and position in map(self._position, update.inputs):
            return "accumulator"
        if not update.inputs or self._position(update.inputs[0]) != position:
            return "carried"
        if update.type == "TensorListSetItem":
            return "accumulator"
        if update.type in ("TensorListPushBack", "TensorListPopBack"):
            is_named = update.assigned_to(0) and update.type == "TensorListPushBack"
            return "accumulator" if is_named else "saved"
        is_whole_number = update.output(0).dtype.startswith("int") and not update.output(0).shape
        return "counter" if is_whole_number and self._step(position) else "carried"

    def _step(self, position: int) -> str:
        """Return what an update such as `i + 1` adds, or "" for any other update."""
        update = self._update(position)
        sign = op_categories.operator_of(update.type)
        if sign not in ("+", "-") or len(update.inputs) != 2:
            return ""
        amount = self._body.nodes[skip_copies(self._body.nodes, update.inputs[1]).node].constant
        other = self._position(update.inputs[1])
        is_fixed = other is not None and self._position(self._updates[other]) == other
        if other is not None and is_fixed and self._incoming[other].kind == Kind.CONSTANT:
            amount = self._incoming[other].constant
        return f"{sign}{amount}" if amount else ""

    def _value_in_body(self, position: int, role: Role, start: Value) -> Value:
        declared = self._body.nodes[self._body.parameters[position]].output(0)
        if position < self._bookkeeping:
            return Value(declared, Kind.SHAPE, _BOOKKEEPING[position])
        if role == "saved":
            return Value(declared, Kind.SAVED_LIST, start.name or "saved value")
        if role == "read-only":
            if start.kind in (Kind.WEIGHT, Kind.CONSTANT) and not self._parameter_name(position):
                return start
            name = (
                start.name if start.kind == Kind.WEIGHT else self._read_only_name(position, start)
            )
            return start.replaced(name=name, origin="")
        name = self._changing_name(position, role, start)
        return Value(declared, name=name, is_index=role == "counter")

    def _parameter_name(self, position: int) -> str:
        names = self._node.loop_syntax.parameters
        return names[position] if position < len(names) else ""

    def _read_only_name(self, position: int, start: Value) -> str:
        if name := self._parameter_name(position):
            return name
        if not start.name and start.element and start.element.dtype == "bool":
            return "mask"
        if layer := _other_layer(start.scope, self._node.name):
            return layer if start.kind == Kind.DATA else self._limit_name(position, start)
        # A value that the layer made in an inner scope, such as a dropout mask, takes its name.
        inner = start.scope.removeprefix(f"{self._node.name.rpartition('/')[0]}/")
        if start.kind == Kind.DATA and start.label == start.producer and inner != start.scope:
            return inner.partition("/")[0]
        return start.name or self._limit_name(position, start)

    def _limit_name(self, position: int, start: Value) -> str:
        """Return "steps" for an unnamed size that the condition compares with, else its label."""
        parameter = self._cond.parameters[position : position + 1]
        is_limit = any(
            node.type in op_categories.COMPARISONS
            and any(ref.node in parameter for ref in node.inputs)
            for node in self._cond.nodes
        )
        is_opaque = start.kind == Kind.SHAPE or bool(start.differentiable)
        return "steps" if is_limit and is_opaque else start.label

    def _changing_name(self, position: int, role: Role, start: Value) -> str:
        syntax = self._node.loop_syntax
        if name := self._parameter_name(position) or self._gradients.get(position):
            return name
        following = python_name(self._program, self._body, self._results[position])
        if syntax.target and position == self._bookkeeping and not following:
            # AutoGraph puts the position in the iterable first. Over a range it is the target.
            return "index" if self._is_position(position) else syntax.target
        if start.name in syntax.assigned:
            return start.name
        if "break" in syntax.assigned and start.is_constant(False) and not following:
            return "break"
        if role == "accumulator" and not following:
            item = python_name(self._program, self._body, self._update(position).inputs[-1])
            return f"all {item}" if item else start.name or "outputs"
        if following or start.name:
            return following or start.name.rpartition("/")[2]
        if role == "carried" and self._node.is_gradient:
            return "gradient"
        # TensorFlow names an op after its type, and `tf.range` its first value `start`.
        own = start.producer.rstrip("_0123456789").replace("_", "").lower()
        is_generated = start.producer_type.lower().startswith(own) or own == "start"
        if not is_generated and not start.producer.startswith(_NAMELESS):
            return start.producer
        return "step" if role == "counter" else "state"

    def _is_position(self, position: int) -> bool:
        if position != self._bookkeeping or not self._node.loop_syntax.target:
            return False
        if not any(node.type == "TensorListGetItem" for node in self._body.nodes):
            return False
        update = self._updates[position].node
        users = [self._body.nodes[index] for index in self._readers(position) if index != update]
        return len(users) == 1 and not users[0].assigned and "Read" in users[0].name

    def _gradient_names(self) -> dict[int, str]:
        """Name the variables of a gradient loop after those of its forward loop.

        A gradient loop takes the forward loop's step count, and then a gradient for each input.
        """
        forward = self._incoming[2].differentiable if len(self._incoming) > 2 else ()
        changing = [
            position
            for position in range(3, len(self._incoming))
            if self._role(position) not in ("read-only", "saved", "counter")
        ]
        types = [self._body.nodes[self._body.parameters[each]].output(0) for each in changing]
        # TensorFlow skips unwanted gradients, so name one only where the types leave no doubt.
        from_start = _align(types, [each for _, each in forward])
        from_end = _align(types[::-1], [each for _, each in forward][::-1])
        if from_start is None or from_end is None:
            return {}
        return {
            position: f"grad {forward[first][0]}"
            for position, first, last in zip(changing, from_start, from_end[::-1], strict=True)
            if first == len(forward) - 1 - last
        }


def differentiable(loop_vars: Sequence[LoopVariable]) -> tuple[tuple[str, TensorType], ...]:
    """Return the name and type of each loop variable that can have a gradient."""
    return tuple(
        (loop_var.value.label.rpartition("/")[2], loop_var.value.type)
        for loop_var in loop_vars
        if loop_var.role != "saved"
        and ("float" in loop_var.value.type.dtype or loop_var.value.element)
        or loop_var.role == "accumulator"
    )


def _align(wanted: Sequence[TensorType], among: Sequence[TensorType]) -> list[int] | None:
    """Return the earliest positions in `among` that match `wanted`, in order."""
    remaining = iter(enumerate(among))
    found = [next((i for i, each in remaining if _are_compatible(each, one)), -1) for one in wanted]
    return None if -1 in found else found


def _are_compatible(a: TensorType, b: TensorType) -> bool:
    if a.dtype != b.dtype or a.shape is None or b.shape is None:
        return a.dtype == b.dtype
    sizes = zip(a.shape, b.shape, strict=False)
    return len(a.shape) == len(b.shape) and all(x == y or None in (x, y) for x, y in sizes)


def _other_layer(scope: str, op_name: str) -> str:
    """Return the first part of a producer's scope that the op is not in."""
    own = op_name.split("/")[:-1]
    for depth, part in enumerate(scope.split("/")[: len(own)]):
        if part != own[depth]:
            return part
    return ""
