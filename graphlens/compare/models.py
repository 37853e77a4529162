"""Compares two models as a whole: their signatures, ops, layers and weights."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from graphlens.compare import converted, layers
from graphlens.compare.changes import CapturedByPlaceholder
from graphlens.compare.comparison import TABLES, Comparison, compare
from graphlens.compare.interfaces import Interface
from graphlens.compare.weights import VOCABULARIES, WeightChanges, WeightValues
from graphlens.formatting import counted, first_lines, named
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.model import Program
from graphlens.ir.model_file import StoredWeight
from graphlens.ir.op_categories import category_of
from graphlens.ir.walk import walk_ops

_MOST_LISTED = 30


class Model(NamedTuple):
    """Holds one side of a comparison."""

    entry: GraphEntry
    # What its ops are. Those of two kinds cannot be matched.
    kind: Literal["tensorflow", "tflite", "layers"]
    # The file's format, or "" for a live object.
    format: str
    # Every signature by its name, if the whole file is compared.
    signatures: Mapping[str, GraphEntry]
    weights: Iterable[StoredWeight]
    captured: CapturedByPlaceholder
    # How it nests its outputs, where that is known.
    layout: str


class ModelComparison:
    """Holds all that differs between two models.

    Attributes:
        ops: The comparison of each pair of graphs, by the signature's name. It is empty if the
            two have ops of different kinds.
        signatures, layers: For each name that differs, a sign and what changed.
    """

    def __init__(self, before: Model, after: Model) -> None:
        self._sides = before, after
        self._values = WeightValues(before.weights), WeightValues(after.weights)
        self.ops: dict[str, Comparison] = {}
        self.signatures: dict[str, tuple[str, str]] = {}
        self.layers: layers.LayerChanges = {}
        self.weights = WeightChanges()
        old, new = before.signatures, after.signatures
        if not (old and new):
            old, new = {after.entry.name: before.entry}, {after.entry.name: after.entry}
        elif not old.keys() & new.keys():
            self._compare(after.entry.name, before.entry, after.entry)
        for name, entry in {**old, **new}.items():
            if name in old and name in new:
                self._compare(name, old[name], new[name])
            elif not self._is_alias(name, new if name in new else old):
                self.signatures[name] = "+" if name in new else "-", str(_interface(entry))
        one, other = (each.vocabularies for each in self._values)
        if any(one) and any(other) and one != other and before.format == after.format:
            self.weights.changed[VOCABULARIES] = "other contents"
            for each in self.ops.values():
                each.not_compared.pop(TABLES, None)

    def _is_alias(self, name: str, own: Mapping[str, GraphEntry]) -> bool:
        """True for a second name, such as Keras's `serve`, which the converter leaves out."""
        lite = [each.signatures for each in self._sides if each.kind == "tflite"]
        kept = lite[0].keys() & own.keys() if len(lite) == 1 and own is not lite[0] else ()
        return any(_interface(own[each]) == _interface(own[name]) for each in kept)

    def _compare(self, name: str, old: GraphEntry, new: GraphEntry) -> None:
        before, after = self._sides
        programs = old.graph.program(), new.graph.program()
        one, other = (Interface.of(each.main) for each in programs)
        if not self._has_same_interface(one, other):
            self.signatures[name] = "~", f"{one}\n      becomes {other}"
        has_variables = [any(e.variable and not e.checksum for e in p.main.nodes) for p in programs]
        is_frozen = before.kind == after.kind and any(
            each.format == "graphdef" and not own and others
            for each, own, others in zip(
                self._sides, has_variables, has_variables[::-1], strict=True
            )
        )
        is_same_kind = before.kind == after.kind and not is_frozen
        read = [list(v.in_program(p)) for v, p in zip(self._values, programs, strict=True)]
        is_alike = is_same_kind and ("saved_model" in (before.format, after.format)) == (
            before.format == after.format == "saved_model"
        )
        changed = layers.changed_settings(*programs, is_alike)
        both = list(zip(programs, self._values, strict=True))
        if is_same_kind:
            sides = zip(*((each.captured, each.layout) for each in self._sides), strict=True)
            found = self.ops[name] = compare(*programs, *sides)
            self.weights.compare_pairs(found, *self._values)
            if found.added or found.removed or found.changed:
                changed |= _not_named(layers.changed_scopes(found), changed)
            if before.kind == "layers":
                changed |= _not_named(layers.changed_calls(found), changed)
        elif "tflite" in (before.kind, after.kind):
            model, lite = both if after.kind == "tflite" else both[::-1]
            changed |= converted.compare_layers(self.weights, model, lite, "the TFLite file")
            names = {name for name, _ in read[before.kind == "tflite"]} - self.weights.compared
            self.weights.skipped |= {name.split("/")[-2:][0] for name in names}
        elif is_frozen:
            frozen, file = has_variables.index(False), "the frozen graph"
            changed |= converted.compare_layers(self.weights, both[1 - frozen], both[frozen], file)
            for weight, value in read[1 - frozen]:
                self.weights.compared.add(weight)
                if value.dtype.kind == "f" and not self._values[frozen].has(value):
                    self.weights.changed[weight] = f"{file} does not hold these values"
            changed |= _changed_counts(*programs)
        else:
            self.weights.compare_values(*read)
        self.layers |= changed
        for side, weights in zip("ab", read, strict=True):
            self.weights.check_finite(side, weights)
        if before.format and after.format and not is_frozen:
            self._note_missing_weights(programs, (bool(read[0]), bool(read[1])))

    def _has_same_interface(self, one: Interface, other: Interface) -> bool:
        before, after = self._sides
        if before.signatures and after.signatures and before.format == after.format:
            return one.has_keys_of(other)
        are_keras = all(each.format.startswith("keras") for each in self._sides)
        is_renamed = are_keras and before.kind == after.kind
        return one.has_types_of(other) and not (
            is_renamed and one.chosen_names != other.chosen_names
        )

    def _note_missing_weights(
        self, programs: tuple[Program, Program], has_values: tuple[bool, bool]
    ) -> None:
        """Count it as a change if only one file has lost the values of its weights."""
        for side, program, own, other in zip(
            "ab", programs, has_values, has_values[::-1], strict=True
        ):
            variables = (node.variable for node in program.main.nodes if not node.checksum)
            if other and not own and any(e and e.type.dtype != "resource" for e in variables):
                self.weights.changed[f"all of {side}"] = "missing from the file, or damaged"

    def __bool__(self) -> bool:
        if any(each.added or each.removed or each.changed for each in self.ops.values()):
            return True
        # Two live objects are compared as graphs, so that two builds of one model are the same.
        has_file = any(each.format for each in self._sides)
        return has_file and bool(self.signatures or self.layers or self.weights.changed)

    @property
    def main(self) -> Comparison | None:
        """Return the comparison of the first pair of graphs that differ, or of the first pair."""
        differing = (e for e in self.ops.values() if e.added or e.removed or e.changed)
        return next(differing, next(iter(self.ops.values()), None))

    @property
    def summary(self) -> str:
        """Return a sentence on the ops, and one for each other part that differs."""
        weights, main = self.weights, self.main
        is_read = bool(weights.compared) and not weights.unread
        sentences = [main.described(is_read) if main else self._across_kinds()]
        for title, names in (
            (
                "Signatures that differ",
                self.signatures if any(s.format for s in self._sides) else (),
            ),
            ("Layers that differ", self.layers),
            ("Weights that differ", weights.changed),
            ("Weights that are not finite", weights.not_finite),
        ):
            sentences += [f"{title}: {named(names)}."] if names else []
        if main and is_read and not weights.changed and main.has_variables and not self:
            sentences.append("The weights are the same.")
        return " ".join(sentences)

    def _across_kinds(self) -> str:
        kinds = {each.kind for each in self._sides}
        is_lite = "tflite" in kinds
        same = [] if self.signatures else ["the types of the inputs and outputs"]
        if (count := len(self.weights.compared)) and not self.weights.changed:
            same.append(f"{counted(count, 'weight')}, to rounding" if is_lite else "the weights")
        if is_lite and not self.weights.compared:
            text = "TFLite has ops of its own, so the ops and weights were not compared."
        elif is_lite and "layers" in kinds:
            text = "One file opens as layers only, so only kernels and activations were compared."
        elif is_lite:
            text = (
                "TFLite has ops of its own, so only weights, constant factors and offsets, and "
                "the ReLU, tanh, sigmoid and softmax activations after layers were compared."
            )
        elif "layers" in kinds:
            left = "ops" if self.weights.compared else "ops and weights"
            text = f"One file opens as layers only, so the {left} were not compared."
        else:
            text = (
                "One graph is frozen, so only weights, constant factors and offsets, and the "
                "numbers of layers and activations were compared."
            )
        if self.weights.compared and (skipped := sorted(self.weights.skipped)):
            text += f" Some numbers of {named(skipped)} were not compared."
        return f"{text} Both have the same: {'; '.join(same)}." if same else text

    def sections(self) -> Iterator[str]:
        """Yield the lines that list each difference, under headings."""
        weights = {name: ("~", text) for name, text in self.weights.changed.items()}
        weights |= {name: ("!", text) for name, text in self.weights.not_finite.items()}
        parts = {"Signatures": self.signatures, "Layers": self.layers, "Weights": weights}
        listed = {
            title: [f"{sign} {name}: {text}" for name, (sign, text) in rows.items()]
            for title, rows in parts.items()
        }
        for name, found in self.ops.items():
            listed[f"Ops of {name}" if len(self.ops) > 1 else "Ops"] = [
                *(f"- {op.path} ({op.type})" for op in found.removed),
                *(f"+ {op.path} ({op.type})" for op in found.added),
                *(f"~ {op.path}: {e}" for op, e in zip(found.changed, found.changes, strict=True)),
            ]
        # Two signatures often run the same function.
        titles = {tuple(lines): title for title, lines in reversed(listed.items())}
        for title, lines in listed.items():
            if lines and titles[tuple(lines)] == title:
                yield title
                yield from (f"  {line}" for line in first_lines(lines, _MOST_LISTED))


def _interface(entry: GraphEntry) -> Interface:
    return Interface.of(entry.graph.program().main)


def _changed_counts(before: Program, after: Program) -> layers.LayerChanges:
    """Return the layers and activations of which the two programs run other numbers."""
    old, new = (
        collections.Counter(
            each.node.type
            for each in walk_ops(program)
            if not each.is_dead
            and "Gather" not in each.node.type
            and category_of(each.node.type) in ("layer", "activation")
        )
        for program in (before, after)
    )
    return {
        kind: ("~", f"{old[kind]} -> {counted(new[kind], 'op')}")
        for kind in old | new
        if old[kind] != new[kind]
    }


def _not_named(scopes: layers.LayerChanges, known: layers.LayerChanges) -> layers.LayerChanges:
    """Return the scopes that lie in none of the known layers."""
    names = {name.rpartition("/")[2] for name in known}
    return {scope: each for scope, each in scopes.items() if names.isdisjoint(scope.split("/"))}
