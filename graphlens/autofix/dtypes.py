"""Chooses dtypes for Python numbers that become tensors, from how they depend on each other."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from graphlens.autofix.context import BOOL, FLOAT, INT, TEXT

DTYPE_OF = {INT: "int64", FLOAT: "float64", BOOL: "bool", TEXT: "string"}
# Why a value must stay an integer: it is a size or an index, meets integers, or is divided as one.
SIZE, WHOLE, DIVIDED = 1, 2, 3

# Where two meet, the later one is used.
_ORDER = ("", "bool", "string", "int32", "int64", "float32", "float64")


class Dtypes:
    """Solves for one dtype per key. A key is an expression, an assignment or an argument."""

    def __init__(self) -> None:
        self.of: dict[Hashable, str] = {}
        self.whole: dict[Hashable, int] = {}
        self._edges: list[tuple[Hashable, Hashable]] = []

    def widen(self, key: Hashable, dtype: str) -> bool:
        """Make a key's dtype at least this wide. Return whether it changed."""
        before = self.of.get(key, "")
        self.of[key] = max(before, dtype, key=_ORDER.index)
        return self.of[key] != before

    def keep_whole(self, key: Hashable, why: int) -> bool:
        """Note why a key must stay an integer. Return whether that is new."""
        before = self.whole.get(key, 0)
        self.whole[key] = max(before, why)
        return why > before

    def depends(self, result: Hashable, operand: Hashable) -> None:
        """Note that a result is computed from an operand."""
        self._edges.append((result, operand))

    def equal(self, one: Hashable, other: Hashable) -> None:
        """Note that two keys must have the same dtype."""
        self._edges += (one, other), (other, one)

    def inputs(self, keys: Iterable[Hashable]) -> set[Hashable]:
        """Return these keys and all that they are worked out from."""
        found = set(keys)
        while more := {b for a, b in self._edges if a in found} - found:
            found |= more
        return found

    def spread_whole(self) -> None:
        """Keep the operands of each integer result as integers too."""
        while sum(self.keep_whole(b, self.whole.get(a, 0)) for a, b in self._edges):
            pass

    def spread_widths(self) -> None:
        """Make each result as wide as its operands."""
        while sum(self.widen(a, self.of.get(b, "")) for a, b in self._edges):
            pass


def common_kind(values: Iterable[object]) -> str | None:
    """Return the kind of these Python values, or None unless one tensor dtype holds them all."""
    given = list(values)
    kinds = set(map(type, given))
    if kinds == {int}:
        return INT if all(abs(each) < 2**63 for each in given) else None  # type: ignore[arg-type]
    return BOOL if kinds == {bool} else FLOAT if kinds and kinds <= {int, float} else None
