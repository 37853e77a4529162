"""Holds tensor types, constants and attributes as typed values, and formats them as text."""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class TensorType(NamedTuple):
    """Holds a tensor's dtype and shape. None stands for an unknown size or an unknown rank."""

    dtype: str
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype}[…]"
        return f"{self.dtype}[{', '.join(self._sizes())}]"

    @property
    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def brief(self) -> str:
        """Return the short form that fits beside an edge, such as `?×128`."""
        if self.is_handle:
            return ""
        if self.shape is None:
            return "any shape"
        if len(self.shape) == 1:
            return f"[{self._sizes()[0]}]"
        return "×".join(self._sizes()) or "scalar"

    @property
    def is_handle(self) -> bool:
        """True for a TensorList, a dataset or a variable's handle, which is not an array."""
        return self.dtype in ("variant", "resource")

    def _sizes(self) -> list[str]:
        return ["?" if size is None else str(size) for size in self.shape or ()]


UNKNOWN_TYPE = TensorType("unknown", None)

# How much of a constant or an attribute is kept. A checksum covers the whole value.
MOST_ELEMENTS = 8
MOST_LIST_ITEMS = 40
LONGEST_STRING = 200
_DIGITS = 6
# Enough to tell any two float64 values apart.
_MOST_DIGITS = 17


class Constant(NamedTuple):
    """Holds a constant's type, and its value if that is small or is one repeated element."""

    type: TensorType
    # A small tensor's number or bytes, or nested tuples of them.
    value: Any = None
    # The one value that fills a large tensor.
    fill: Any = None
    # The text to show for a value that comes from outside the graph.
    stands_for: str = ""

    @property
    def vector(self) -> tuple[Any, ...] | None:
        """Return the elements if the constant is a small tensor of rank 1, and otherwise None."""
        return self.value if len(self.type.shape or ()) == 1 else None

    @property
    def is_zeros(self) -> bool:
        """True if every element is known to be zero."""
        return _is_all_zero(self.fill if self.value is None else self.value)

    def __str__(self) -> str:
        return self.text(_DIGITS)

    def text(self, digits: int) -> str:
        """Return the value as text, with this many significant digits for a float."""
        if self.value is not None:
            return format_value(self.value, digits)
        if self.fill is None:
            return self.stands_for or str(self.type)
        named = {} if isinstance(self.fill, bool) else {0: "zeros", 1: "ones"}
        return named.get(self.fill) or f"all {format_value(self.fill, digits)}"


@dataclass(frozen=True, slots=True)
class Attribute:
    """Holds one attribute of an op.

    Long values are truncated, so attributes are compared by the checksum of the whole value.
    """

    name: str
    # A number, bytes, a word such as a dtype, a shape's TensorType, a Constant, or a tuple of them.
    value: Any = field(compare=False)
    checksum: int

    def __str__(self) -> str:
        return format_value(self.value)


def attribute_of(name: str, value: Any) -> Attribute:
    """Return an attribute with a truncated value and the checksum of the whole value."""
    checksum = zlib.crc32(repr(value).encode())
    return Attribute(name, truncated(value), checksum)


def truncated(value: Any) -> Any:
    """Truncate a long list or string. One extra item is kept, to show that there were more."""
    if isinstance(value, list):
        return tuple(map(truncated, value[: MOST_LIST_ITEMS + 1]))
    return value[: LONGEST_STRING + 1] if isinstance(value, bytes) else value


def format_value(value: Any, digits: int = _DIGITS) -> str:
    """Return a value as display text, with this many significant digits for a float."""
    if isinstance(value, Constant):
        return value.text(digits)
    if isinstance(value, Attribute):
        return format_value(value.value, digits)
    if type(value) is tuple:
        rest = ["…"] * (len(value) > MOST_LIST_ITEMS)
        items = [format_value(each, digits) for each in value[:MOST_LIST_ITEMS]]
        return f"[{', '.join(items + rest)}]"
    if isinstance(value, bytes):
        text = value[:LONGEST_STRING].decode(errors="replace")
        if not text.isprintable():
            text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
        return f'"{text}{"…" if len(value) > LONGEST_STRING else ""}"'
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def describe_change(before: Any, after: Any) -> str:
    """Return `before -> after`, with as many digits as it takes to tell the two apart."""
    values = ["unset" if each is None else each for each in (before, after)]
    for digits in range(_DIGITS, _MOST_DIGITS + 1):
        old, new = (format_value(each, digits) for each in values)
        if old != new:
            return f"{old} -> {new}"
    # They differ in a part that was not kept.
    return f"other values in {format_value(values[1])}"


def _is_all_zero(value: Any) -> bool:
    if type(value) is tuple:
        return bool(value) and all(map(_is_all_zero, value))
    return value == 0 and value is not False
