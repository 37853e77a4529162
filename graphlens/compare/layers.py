"""Names the layers that were added, removed or changed between two programs."""

from __future__ import annotations

import collections
import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphlens.compare.comparison import Comparison
from graphlens.formatting import counted, named
from graphlens.ir.constants import describe_change
from graphlens.ir.layer_names import LayerNames, unnumbered
from graphlens.ir.model import Layer, Program
from graphlens.ir.op_categories import READS
from graphlens.ir.walk import OpInstance, walk_ops

# For each layer's name: "+", "-" or "~", and what changed.
LayerChanges = dict[str, tuple[str, str]]
# Stands for an op that is in both programs, among the changes of a scope's ops.
_UNCHANGED = ""


def changed_settings(before: Program, after: Program, is_same_kind: bool) -> LayerChanges:
    """Compare the layers that both programs describe. Return nothing if one describes none.

    Two kinds of file store different settings, so only those that both have are compared.
    """
    old, new = (list(_layers(each.main.layers, "")) for each in (before, after))
    found: LayerChanges = {}
    for one, other, has_moved in _pairs(old, new) if old and new else ():
        if one and other:
            settings = dict(one[1].config), dict(other[1].config)
            texts = [
                f"{key}: {describe_change(settings[0].get(key), settings[1].get(key))}"
                for key in settings[0] | settings[1]
                if settings[0].get(key) != settings[1].get(key) and key != "name"
                if is_same_kind or all(isinstance(e.get(key), int | float) for e in settings)
            ]
            if one[1].class_name != other[1].class_name:
                texts = [f"{one[1].class_name} -> {other[1].class_name}"]
            # In files of one kind the ops show whether that changes what the model computes.
            texts += ["another place in the order of layers"] * (has_moved and not is_same_kind)
            if texts:
                found[other[0]] = "~", "; ".join(texts)
        elif other:
            found[other[0]] = "+", other[1].class_name
        elif one:
            found.setdefault(one[0], ("-", one[1].class_name))
    return found


def _layers(layers: Sequence[Layer], around: str) -> Iterator[tuple[str, Layer]]:
    """Yield the layers that the user made, each with its name. The outermost adds no prefix."""
    for layer in layers:
        if layer.is_optimizer or layer.is_implicit:
            continue
        if layer.is_container or layer.has_user_call:
            yield from _layers(layer.sublayers, f"{around}{layer.name}/")
        if not layer.is_container:
            yield (around + layer.name).split("/", 1)[-1], layer


_Named = tuple[str, Layer]


def _pairs(
    old: list[_Named], new: list[_Named]
) -> Iterator[tuple[_Named | None, _Named | None, bool]]:
    """Pair layers by the names that the user gave, and the others by their order.

    The flag is true for a layer that has moved among the others.
    """

    def key(layer: Layer) -> object:
        return (layer.class_name, layer.config) if layer.has_generated_name else layer.name

    old_keys, new_keys = ([key(layer) for _, layer in each] for each in (old, new))
    changes: list[tuple[range, range]] = []
    partners: dict[int, int] = {}
    for tag, *ends in difflib.SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        olds, news = range(*ends[:2]), range(*ends[2:])
        if tag == "equal":
            partners.update(zip(news, olds, strict=True))
        else:
            changes.append((olds, news))
    moved = _first_matches(
        {index: old_keys[index] for olds, _ in changes for index in olds},
        {index: new_keys[index] for _, news in changes for index in news},
    )
    partners |= moved
    taken = set(moved.values())
    # An unnamed layer in the place of another of its class is that layer with other settings.
    for olds, news in changes:
        partners |= _first_matches(
            _unnamed_classes(old, (index for index in olds if index not in taken)),
            _unnamed_classes(new, (index for index in news if index not in moved)),
        )
    for index, each in enumerate(new):
        yield old[partners[index]] if index in partners else None, each, index in moved
    for index in sorted(set(range(len(old))) - set(partners.values())):
        yield old[index], None, False


def _first_matches(old: Mapping[int, object], new: Mapping[int, object]) -> dict[int, int]:
    """Map each new index to the first old one that has the same key and is still free."""
    free: dict[object, collections.deque[int]] = collections.defaultdict(collections.deque)
    for index, key in old.items():
        free[key].append(index)
    return {index: free[key].popleft() for index, key in new.items() if free[key]}


def _unnamed_classes(layers: list[_Named], indexes: Iterable[int]) -> dict[int, str]:
    return {n: layers[n][1].class_name for n in indexes if layers[n][1].has_generated_name}


def changed_calls(comparison: Comparison) -> LayerChanges:
    """Name the layers whose op has other attributes, in programs with one op for each layer."""
    return {
        node.tensorflow_name: ("~", str(node.change))
        for node in comparison.functions[0].nodes
        if node.change and node.change.aspect == "attribute"
    }


def changed_scopes(comparison: Comparison) -> LayerChanges:
    """Group the ops that differ by their name scopes, which are the layers of a Keras model."""
    names = LayerNames(comparison.after)
    ops: dict[str, list[str]] = collections.defaultdict(list)
    nodes = [node for each in comparison.functions for node in each.nodes if node.inputs]
    op_names = {node.tensorflow_name for node in nodes if node.type not in READS}
    scopes = {name.partition(";")[0].rpartition("/")[0] for name in op_names}
    # The outermost scope is the model's own, whose number differs between two builds.
    has_root = len({unnumbered(each.partition("/")[0]) for each in scopes if each}) == 1
    for instance in walk_ops(Program(comparison.functions)):
        scope = _scope(instance)
        # The constant `add/y` belongs to the op `add`, which is no layer.
        while scope and (scope in op_names or scope not in scopes):
            scope = scope.rpartition("/")[0]
        scope = (has_root and scope.partition("/")[2]) or scope
        change, weight = instance.node.change, instance.node.variable
        # The types of all later ops follow from one changed layer, and weights are listed apart.
        is_own = change and change.aspect not in ("shape", "dtype", "position", "wiring")
        is_values = change and change.aspect == "constant" and weight
        if change and is_own and not is_values:
            label = weight.path.rpartition("/")[2] if weight else instance.node.type
            what = change.kind if change.kind != "changed" else f"{label}: {change}"
            ops[scope].append(what)
            if instance.node.type == "DEQUANTIZE":
                # It only reads a weight, so its layer is in both programs. The layer's own op may
                # not show that, as it can be named after the model's output.
                ops[scope].append(_UNCHANGED)
        elif not instance.is_dead and instance.node.inputs:
            ops[scope].append(_UNCHANGED)
    # A scope such as `norm/moments` is part of a layer that is new or gone as a whole.
    for scope in sorted(ops, reverse=True):
        around = ops.get(scope.rpartition("/")[0] or "/", [])
        if {*around, *ops[scope]} in ({"added"}, {"removed"}) and around:
            around += ops.pop(scope)
    found: LayerChanges = {}
    for scope, texts in ops.items():
        counts = collections.Counter(texts)
        if scope and counts.keys() != {_UNCHANGED}:
            sign = "+" if [*counts] == ["added"] else "-" if [*counts] == ["removed"] else "~"
            parts = (
                f"{counted(count, 'op')} {text}" if text in ("added", "removed") else text
                for text, count in counts.items()
                if text != _UNCHANGED
            )
            found[names.of(scope)] = sign, named(parts, 3)
    return found


def _scope(instance: OpInstance) -> str:
    """Return the op's name scope. All of a loop or a branch is in the scope of the op itself."""
    shown, outer = instance.node, instance.call.caller
    while outer:
        shown = shown if outer.node.kind == "call" else outer.node
        outer = outer.call.caller
    name = shown.variable.path if shown.variable else shown.tensorflow_name
    return "" if shown.has_hidden_name else name.partition(";")[0].rpartition("/")[0]
