"""Finds the parts of a graph that ran as another implementation, such as cuDNN's.

The time of such a part goes to its loop or its call, and the ops in it count as fused.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlens.instrument.replay.source_graph import SourceLibrary
from graphlens.ir.model import PATH_SEPARATOR
from graphlens.ir.walk import OpInstance
from graphlens.tf_internal.calls import other_implementations


class Replacement(NamedTuple):
    """Describes a part of a graph that may have run as another implementation."""

    # The loop or the call that gets the time.
    owner: OpInstance
    # The other ops that did not run as they were traced.
    replaced: list[OpInstance]
    # The names of the ops that ran in their place, or of the scopes around those.
    names: frozenset[str]
    # If False, only a profile can tell whether it was replaced.
    is_certain: bool


def replacements(library: SourceLibrary, live: Sequence[OpInstance]) -> list[Replacement]:
    """Return the parts that run with cuDNN, and the calls that TensorFlow may swap."""
    return [*_cudnn_layers(live), *_swappable_calls(library, live)]


def _cudnn_layers(live: Sequence[OpInstance]) -> Iterator[Replacement]:
    """Yield the layers of a loop form. Their cuDNN ops have the same name scopes."""
    loops = [instance for instance in live if instance.node.kind == "loop"]
    for name in dict.fromkeys(v.node.tensorflow_name for v in loops if v.node.replaces_cudnn):
        layer = name.rpartition("/")[0]
        for loop in loops:
            own = loop.node.tensorflow_name
            if (own == name and loop.node.replaces_cudnn) or own.endswith(f"{name}_grad"):
                scope = own[: own.index(f"{layer}/") + len(layer)]
                beside = [
                    each
                    for each in live
                    if each.call.prefix == loop.call.prefix and each.index != loop.index
                    if each.node.tensorflow_name.startswith(f"{scope}/")
                ]
                yield Replacement(loop, [*beside, *_inside(loop, live)], frozenset([scope]), True)


def _swappable_calls(library: SourceLibrary, live: Sequence[OpInstance]) -> Iterator[Replacement]:
    """Yield the calls whose function TensorFlow may swap for another, as for tf_keras's LSTM."""
    others = other_implementations(library.concrete.graph)
    for instance in live if others else ():
        if instance.node.kind == "call":
            node = library.original_of(instance.call).ops[instance.node.tensorflow_name].node
            if "f" in node.attr and (names := others.get(node.attr["f"].func.name)):
                yield Replacement(instance, _inside(instance, live), names, False)


def _inside(outer: OpInstance, live: Sequence[OpInstance]) -> list[OpInstance]:
    prefix = outer.path + PATH_SEPARATOR
    return [instance for instance in live if instance.call.prefix.startswith(prefix)]
