"""Says how the matched nodes of two functions differ.

Two functions compute the same if every live node has a match, and no match differs in any way
that is listed here.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from graphlens.compare.matching import match
from graphlens.ir.constants import UNKNOWN_TYPE
from graphlens.ir.model import Body, Change, Function, Node, Ref

# These follow from the op's types or inputs, whose changes are reported as such, or are names.
_DERIVED = ("shape", "output_shapes", "_user_specified_name", "_num_original_outputs", "name")
# The dtypes that an op passes to its bodies and back. A change shows on the op that produces them.
_PASSED = ("T", "Tin", "Tout")
_CUSTOM_GRADIENT = "CustomGradient-"
_NUMBERED_OUTPUT = re.compile(r"output_(\d+)")

# For each placeholder's name in TensorFlow, the live object that the graph captured there.
CapturedByPlaceholder = Mapping[str, Hashable]


class _Result(NamedTuple):
    name: str
    old: Ref | None
    new: Ref | None


class Pairing:
    """Holds the matched nodes of two functions, and says how each pair differs.

    Attributes:
        old_of: For each matched node of `after`, its node in `before`.
        at_boundary: For nodes of `after`, changes to their place among the inputs and outputs.
    """

    def __init__(
        self,
        before: Function,
        after: Function,
        parameters: list[tuple[int, int]],
        results: list[_Result],
        is_body: bool,
    ) -> None:
        self._before, self._after = before, after
        ends = [(each.old, each.new) for each in results if each.old and each.new]
        self.old_of = match(before, after, parameters, ends)
        self._new_of = {old: new for new, old in self.old_of.items()}
        self._parameters = [set(f.parameters if is_body else ()) for f in (before, after)]
        self._last = _last_nodes(after)
        self.at_boundary: dict[int, Change] = {}
        for name, old, new in results:
            if self._is_rewired(old, new):
                index = new.node if new else self._new_of[old.node] if old else -1
                self.at_boundary[index] = (
                    Change("changed", "wiring", part=name)
                    if old and new
                    else Change("changed", "position", name if old else None, name if new else None)
                )

    def change(self, index: int) -> Change | None:
        """Return the main difference of a node of `after`. Structure comes before values."""
        if index not in self.old_of:
            return Change("added")
        old, new = self._before.nodes[self.old_of[index]], self._after.nodes[index]
        for position, (a, b) in enumerate(zip(old.inputs, new.inputs, strict=False)):
            if self._is_rewired(a, b):
                return Change("changed", "wiring", part=f"input {position}")
        if len(old.inputs) != len(new.inputs) and not new.bodies:
            extra = min(len(old.inputs), len(new.inputs))
            if any(itertools.starmap(self._is_rewired, _zipped(old.inputs, new.inputs)[extra:])):
                return Change("changed", "attribute", len(old.inputs), len(new.inputs), "inputs")
        if index not in self._last and self._is_reordered(old, new):
            return Change("changed", "order")
        return self.at_boundary.get(index) or _own_change(old, new)

    def change_of_caller(self) -> Change | None:
        """Return a change at a body's parameter. That is not an op, so the caller shows it."""
        return next((c for i, c in self.at_boundary.items() if i in self._parameters[1]), None)

    def _is_rewired(self, old: Ref | None, new: Ref | None) -> bool:
        """True if the two are different values, and no added or removed op shows that already."""
        is_removed = old and old.node not in self._new_of and old.node not in self._parameters[0]
        is_added = new and new.node not in self.old_of and new.node not in self._parameters[1]
        if is_removed or is_added:
            return False
        return not new or (self.old_of.get(new.node), new.port) != old

    def _is_reordered(self, old: Node, new: Node) -> bool:
        if not old.controls and not new.controls:
            return False
        is_matched = all(each in self._new_of for each in old.controls) and all(
            each in self.old_of for each in new.controls
        )
        return is_matched and {self.old_of[each] for each in new.controls} != set(old.controls)

    def note_swapped_variables(
        self, captured: tuple[CapturedByPlaceholder, CapturedByPlaceholder]
    ) -> None:
        """Mark each variable or captured value that is used where the other graph uses another."""
        pairs = {
            index: (self._before.nodes[old], self._after.nodes[index])
            for index, old in self.old_of.items()
        }
        shared = set(captured[0].values()) & set(captured[1].values())
        names = {
            old.variable.path: new.variable.path
            for old, new in pairs.values()
            if old.variable and new.variable
        }
        swapped = _in_cycles(names)
        for index, (old, new) in pairs.items():
            one, other = captured[0].get(old.tensorflow_name), captured[1].get(new.tensorflow_name)
            paths = [each.variable.path if each.variable else None for each in (old, new)]
            # Two builds of a model share no object, and Keras numbers their names differently.
            if one != other if one in shared or other in shared else paths[0] in swapped:
                self.at_boundary[index] = Change("changed", "variable", paths[0], paths[1])


def pair_mains(
    before: Function, after: Function, captured: tuple[CapturedByPlaceholder, CapturedByPlaceholder]
) -> Pairing:
    """Match two traced functions: arguments by name and then by position, outputs by position."""
    old, new = arguments_of(before), arguments_of(after)
    by_name = {before.nodes[index].name: index for index in old}
    named = [(by_name[name], i) for i in new if (name := after.nodes[i].name) in by_name]
    parameters = [*named, *zip(old, new, strict=False)]
    pairing = Pairing(before, after, parameters, _main_results(before, after), is_body=False)
    if before.results is not None and after.results is not None:
        positions = {index: position for position, index in enumerate(old)}
        for position, index in enumerate(new):
            earlier = positions.get(pairing.old_of.get(index, -1), position)
            if earlier != position:
                change = Change("changed", "position", earlier, position, "argument")
                pairing.at_boundary[index] = change
    pairing.note_swapped_variables(captured)
    return pairing


def pair_bodies(
    old: tuple[Node, Body, Function], new: tuple[Node, Body, Function], outer: Pairing
) -> Pairing:
    """Match the bodies of two matched ops, whose own function is matched by `outer`."""
    (one, old_body, before), (other, new_body, after) = old, new
    fed = {
        one.inputs[port]: position
        for position, port in enumerate(old_body.arguments)
        if port is not None
    }
    positions = {}
    for position, port in enumerate(new_body.arguments):
        ref = None if port is None else other.inputs[port]
        wanted = Ref(outer.old_of.get(ref.node, -1), ref.port) if ref else None
        is_in_place = position < len(old_body.arguments) and (
            len(old_body.arguments) == len(new_body.arguments)
            or (port is not None and one.inputs[port : port + 1] == (wanted,))
        )
        if is_in_place or wanted in fed:
            positions[position] = position if is_in_place or wanted is None else fed[wanted]
    parameters = [(before.parameters[a], after.parameters[b]) for b, a in positions.items()]
    ends = before.results or (), after.results or ()
    # A tape adds results to a body. They matter only if other ops read them, which shows there.
    common = enumerate(zip(*ends, strict=False))
    results = [_Result(f"result {position}", a, b) for position, (a, b) in common]
    if other.kind == one.kind == "loop" and new_body.role == "body":
        results = [_Result("the next value", ends[0][a], ends[1][b]) for b, a in positions.items()]
    return Pairing(before, after, parameters, results, is_body=True)


def has_custom_gradient(node: Node) -> bool:
    """True if `tf.custom_gradient` gave the node its gradient."""
    return node.text_attribute("_gradient_op_type").startswith(_CUSTOM_GRADIENT)


def _last_nodes(function: Function) -> set[int]:
    """Return the nodes that only wait for the side effects to end. Their order does not matter."""
    nodes = function.nodes
    copies = {ref.node for ref in function.results or () if nodes[ref.node].is_copy}
    others = [node for index, node in enumerate(nodes) if index not in copies]
    needed = {ref.node for node in nodes for ref in node.inputs}
    needed.update(each for node in others for each in node.controls)
    return (copies | {index for index, node in enumerate(nodes) if node.type == "NoOp"}) - needed


def _zipped(old: tuple[Ref, ...], new: tuple[Ref, ...]) -> list[tuple[Ref | None, Ref | None]]:
    return list(itertools.zip_longest(old, new))


def arguments_of(function: Function) -> list[int]:
    """Return the main function's own inputs, without what it captured."""
    nodes = function.nodes
    return [
        index
        for index in function.parameters or range(len(nodes))
        if (node := nodes[index]).type == "Placeholder"
        and node.constant is None
        # Freezing leaves these beside a loop.
        and not node.name.startswith("unused_control_flow_input")
        # A variable that is passed as an argument has the name of its parameter.
        and (node.variable is None or node.variable.path == node.tensorflow_name)
    ]


def _main_results(before: Function, after: Function) -> list[_Result]:
    if before.results is None or after.results is None:
        # Any op of a `tf.Graph` may be fetched, by its name.
        old, new = _unread_ops(before), _unread_ops(after)
        return [_Result(f"output '{name}'", old[name], new[name]) for name in new if name in old]
    (old_keys, old_refs), (new_keys, new_refs) = _outputs(before), _outputs(after)
    if not old_keys or not new_keys:
        return [_Result(f"output {i}", *refs) for i, refs in enumerate(_zipped(old_refs, new_refs))]
    old, new = (
        dict(zip(old_keys, old_refs, strict=True)),
        dict(zip(new_keys, new_refs, strict=True)),
    )
    return [_Result(f"output '{key}'", old.get(key), new.get(key)) for key in old | new]


def _outputs(function: Function) -> tuple[tuple[str, ...], tuple[Ref, ...]]:
    """Return the outputs in the user's order, with their keys if each has one of its own."""
    keys, refs = function.result_names, function.results or ()
    if len(set(filter(None, keys))) != len(refs) or len(keys) != len(refs):
        return (), refs
    # A Keras config names its outputs after their layers, which two builds number otherwise.
    layers = (each for root in function.layers for each in root.sublayers)
    if {each.name for each in layers if each.has_generated_name}.issuperset(keys):
        return (), refs
    # Saving numbers a tuple's parts, and then sorts `output_10` ahead of `output_2`.
    numbers = [int(found[1]) for found in map(_NUMBERED_OUTPUT.fullmatch, keys) if found]
    if len(numbers) == len(refs):
        return (), tuple(ref for _, ref in sorted(zip(numbers, refs, strict=True)))
    return keys, refs


def _unread_ops(function: Function) -> dict[str, Ref]:
    read = {ref.node for node in function.nodes for ref in node.inputs}
    return {
        node.name: Ref(index, 0)
        for index, node in enumerate(function.nodes)
        if index not in read and node.outputs
    }


def _in_cycles(renamed: dict[str, str]) -> set[str]:
    """Return the names that replace each other, as in a swap."""
    pending = {old: new for old, new in renamed.items() if old != new}
    found = set()
    while pending:
        first, name = pending.popitem()
        chain = [first]
        while name in pending:
            chain.append(name)
            name = pending.pop(name)
        if name == first:
            found.update(chain)
    return found


def _own_change(old: Node, new: Node) -> Change | None:
    if [each.role for each in old.bodies] != [each.role for each in new.bodies]:
        return Change("changed", "attribute", len(old.bodies), len(new.bodies), "bodies")
    retyped = None
    if old.attributes != new.attributes:
        before, after = ({each.name: each for each in node.attributes} for node in (old, new))
        skipped = (
            _DERIVED + _PASSED * bool(new.bodies) + ("value",) * (old.checksum != new.checksum)
        )
        # Saving drops the device of a constant, and of what a function captured.
        skipped += ("device",) * (not new.inputs)
        for name in before | after:
            if before.get(name) == after.get(name) or name in skipped:
                continue
            # Each trace registers its custom gradients under new numbers.
            if all(each.text_attribute(name).startswith(_CUSTOM_GRADIENT) for each in (old, new)):
                continue
            # An attribute that lists the inputs' dtypes changes along with them.
            is_dtype = name.startswith(("T", "Src", "Dst")) or name.endswith("type")
            if not is_dtype or isinstance(new.attribute(name), bool | bytes):
                return Change("changed", "attribute", before.get(name), after.get(name), name)
            retyped = retyped or Change("changed", "dtype", before.get(name), after.get(name), name)
    if old.checksum != new.checksum:
        return Change(
            "changed", "constant", old.constant or old.output(0), new.constant or new.output(0)
        )
    outputs = enumerate(zip(old.outputs, new.outputs, strict=False))
    types = [
        Change("changed", "shape" if a.dtype == b.dtype else "dtype", a, b, port=port)
        for port, (a, b) in outputs
        if a != b and UNKNOWN_TYPE.dtype not in (a.dtype, b.dtype)
    ]
    if retyped := next((each for each in types if each.aspect == "dtype"), retyped):
        return retyped
    if old.variable and new.variable and old.variable.type != new.variable.type:
        return Change("changed", "weight", old.variable.type, new.variable.type)
    return types[0] if types else None
