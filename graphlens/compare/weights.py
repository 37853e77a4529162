"""Compares the values of two programs' weights, and finds those that are not finite."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphlens.compare.comparison import Comparison
from graphlens.compare.matching import as_stored
from graphlens.ir.model import Node, Program, Variable
from graphlens.ir.model_file import StoredWeight
from graphlens.ir.walk import walk_ops

# The name under which a file's weights include the checksums of what fills its tables.
VOCABULARIES = "tables and assets"
_APPLIES_A_KERNEL = re.compile(r"/(MatMul|Conv2D|convolution|depthwise)\d*$")


class WeightValues:
    """Holds one side's weights, and finds the values of a node."""

    def __init__(self, stored: Iterable[StoredWeight]) -> None:
        self._values: dict[int | str, list[Any]] = collections.defaultdict(list)
        for key, value in stored:
            if isinstance(key, str) or key not in self._values:
                self._values[key].append(value)

    def of(self, node: Node) -> list[Any]:
        """Return the node's values. There are several if variables share a name, or none."""
        captured = node.tensorflow_name if node.constant else ""
        name = node.variable.path if node.variable else captured
        return self._values.get(node.checksum or name, [])

    @property
    def vocabularies(self) -> list[list[str]]:
        """Return the checksums of a file's tables and assets, as one list. A graph has none."""
        return [each.tolist() for each in self._values.get(VOCABULARIES, ())]

    def has(self, wanted: Any) -> bool:
        """True if any stored tensor has exactly these values."""
        stored = (each for values in self._values.values() for each in values)
        return any(e.shape == wanted.shape and not _change(e, wanted) for e in stored)

    def in_program(self, program: Program) -> Iterator[tuple[str, Any]]:
        """Yield the name and the values of each weight that the program reads."""
        nodes = (instance.node for instance in walk_ops(program) if not instance.is_dead)
        names = _names(program)
        for name, node in {names[node.variable]: node for node in nodes if node.variable}.items():
            yield from ((name, each) for each in self.of(node))


@dataclass(slots=True)
class WeightChanges:
    """Collects what was found about the weights. Each dict has a text for each weight's name."""

    changed: dict[str, str] = field(default_factory=dict)
    not_finite: dict[str, str] = field(default_factory=dict)
    compared: set[str] = field(default_factory=set)
    unread: set[str] = field(default_factory=set)
    # The layers with weights or constants that could not be compared with a TFLite file's.
    skipped: set[str] = field(default_factory=set)

    def compare_pairs(
        self, comparison: Comparison, before: WeightValues, after: WeightValues
    ) -> None:
        """Compare weights that have the same place in two graphs."""
        names = _names(comparison.after)
        for old, new in comparison.weights:
            assert new.variable
            name, one, other = names[new.variable], before.of(old), after.of(new)
            if name in self.compared:
                continue
            if old.checksum and old.checksum == new.checksum:
                self.compared.add(name)
            elif one and other:
                self.compared.add(name)
                if text := next(filter(None, map(_change, one, other)), ""):
                    self.changed[name] = text
            elif old.checksum and new.checksum:
                self.changed[name] = "other values"
            else:
                self.unread.add(name)

    def compare_values(
        self, before: Iterable[tuple[str, Any]], after: Iterable[tuple[str, Any]]
    ) -> None:
        """Look for each weight of one program among the other's, whatever its place or name."""
        old, new = ([e for e in each if e[1].dtype.kind == "f"] for each in (before, after))
        if old and new:
            # A traced graph lacks the weights that only training reads.
            fewer, more = sorted((new, old), key=len)
            known = {value.tobytes() for _, value in more}
            self.compared.update(name for name, _ in fewer)
            self.changed |= {n: "other values" for n, v in fewer if v.tobytes() not in known}

    def check_finite(self, side: str, weights: Iterable[tuple[str, Any]]) -> None:
        """Note the weights that hold a NaN or an Inf. `side` is "a" or "b"."""
        for name, value in weights:
            if value.dtype.kind in "fcV" and (bad := int((~np.isfinite(value)).sum())):
                self.not_finite[f"{name} in {side}"] = f"NaN or Inf in {bad:,} of {value.size:,}"


def _names(program: Program) -> dict[Variable, str]:
    """Name each weight. One that the TFLite converter only numbered is named after its layer."""
    names: dict[Variable, str] = {}
    for function in program.functions:
        nodes = function.nodes
        names |= {node.variable: node.variable.path for node in nodes if node.variable}
        for node in (each for each in nodes if each.type.isupper()):
            fused = node.tensorflow_name.split(";")
            layer = next(filter(_APPLIES_A_KERNEL.search, fused), fused[0]).rpartition("/")[0]
            for weight in (nodes[as_stored(nodes, ref.node)] for ref in node.inputs):
                if weight.variable and "/" not in weight.variable.path:
                    names[weight.variable] = f"{layer or node.type}/{weight.variable.path}"
    return names


def _change(old: Any, new: Any) -> str:
    """Say how a weight changed, or return "" if it did not."""
    if old.shape != new.shape:
        return f"shape {list(old.shape)} -> {list(new.shape)}"
    if old.dtype.kind in "OSU" or new.dtype.kind in "OSU":
        return "" if np.array_equal(old, new) else "other values"
    if np.array_equal(old, new, equal_nan=old.dtype.kind in "fc"):
        return ""
    with np.errstate(all="ignore"):
        old, new = (each.astype(np.result_type(each, np.float32)) for each in (old, new))
        share = np.linalg.norm(new - old) / max(np.linalg.norm(old), np.linalg.norm(new))
    return f"changed by {float(f'{100 * share:.2g}'):g}%" if share > 0 else "other values"
