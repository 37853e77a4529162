"""Reads what a graph takes and gives, and tells whether a caller could see a change."""

from __future__ import annotations

import collections
import re
from typing import NamedTuple

from graphlens.compare.changes import arguments_of
from graphlens.formatting import and_more
from graphlens.ir.constants import UNKNOWN_TYPE, TensorType
from graphlens.ir.model import Function, Ref

_MOST_SHOWN = 6
# Keras numbers these anew for each model that is built.
_GENERATED = re.compile(r"(input(_layer|s)?|keras_tensor|.*_input)(_\d+)?")

_Tensors = tuple[tuple[str, TensorType], ...]


class Interface(NamedTuple):
    """Holds the name and type of each input and output. A name may be empty."""

    inputs: _Tensors
    outputs: _Tensors

    @classmethod
    def of(cls, main: Function) -> Interface:
        """Return the interface of a traced function, or of a file's graph."""
        nodes = (main.nodes[index] for index in arguments_of(main))
        keys = dict(enumerate(main.result_names))
        return cls(
            tuple((node.assigned_to(0) or node.name, node.output(0)) for node in nodes),
            tuple(
                (keys.get(position, ""), main.nodes[node].output(port))
                for position, (node, port) in enumerate(ends_of(main))
            ),
        )

    def __str__(self) -> str:
        return f"({_listed(self.inputs)}){self.outputs_text}"

    @property
    def outputs_text(self) -> str:
        """Return the outputs after an arrow, or "" if there are none."""
        return f" -> {_listed(self.outputs)}" if self.outputs else ""

    def has_types_of(self, other: Interface) -> bool:
        """True if both have the same types in any order. Exporting renames and reorders them."""
        has_outputs = self.outputs and other.outputs
        return all(map(_have_same_types, self if has_outputs else self[:1], other))

    def has_keys_of(self, other: Interface) -> bool:
        """True if both have the same types under the same names."""
        return all(dict(one) == dict(two) for one, two in zip(self, other, strict=True))

    @property
    def chosen_names(self) -> set[str]:
        """Return the names of the inputs, without those that Keras generated."""
        return {name for name, _ in self.inputs if not _GENERATED.fullmatch(name)}


def ends_of(main: Function) -> tuple[Ref, ...]:
    """Return a graph's outputs. A frozen graph lists none, so its last ops count as such."""
    if main.results is not None:
        return main.results
    # A loop that read variables stays marked as stateful after they are frozen.
    if any(e.has_effect and not e.bodies or (e.variable and not e.checksum) for e in main.nodes):
        return ()
    read = {ref.node for node in main.nodes for ref in node.inputs}
    read |= {index for node in main.nodes for index in node.controls}
    ends = (i for i, node in enumerate(main.nodes) if node.inputs and node.outputs)
    return tuple(Ref(index, 0) for index in ends if index not in read)


def _listed(tensors: _Tensors) -> str:
    shown = [f"{name}: {kind}" if name else str(kind) for name, kind in tensors[:_MOST_SHOWN]]
    return ", ".join(shown + and_more(len(tensors) - len(shown)))


def _have_same_types(one: _Tensors, other: _Tensors) -> bool:
    old, new = (collections.Counter(kind for _, kind in each) for each in (one, other))
    left = [*(old - new).elements(), *(new - old).elements()]
    # A file that does not state a type may have the one that is left over on the other side.
    unstated = sum(each.shape is None or each.dtype == UNKNOWN_TYPE.dtype for each in left)
    return len(one) == len(other) and 2 * unstated >= len(left)
