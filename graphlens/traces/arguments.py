"""Describes a call's argument types as plain data, and finds how two calls differ."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from graphlens.ir.constants import TensorType
from graphlens.source.literals import HIDDEN_STRING

# Where a trace has several differences, the first of these is the one that is counted.
DIFFERENCES = ("structure", "object", "dtype", "shape", "python_value")

_MOST_PARTS = 12
_LONGEST = 600
_BRACKETS = {"list": ("[", "]"), "tuple": ("(", ")"), "dict": ("{", "}")}


class Key(NamedTuple):
    """Names one step to an argument or to a part of it: a parameter, an item or a field."""

    kind: Literal["parameter", "item", "field"]
    # As Python writes it.
    name: str
    # Tells apart dict keys that print the same, such as two `variable.ref()`.
    identity: Hashable = None

    def __str__(self) -> str:
        return {"parameter": "{}", "item": "[{}]", "field": ".{}"}[self.kind].format(self.name)


class KeyPath(tuple[Key, ...]):
    """Names a part of an argument, such as `batch['x'][0]`."""

    def __truediv__(self, key: Key) -> KeyPath:
        return KeyPath((*self, key))

    def __str__(self) -> str:
        return "".join(map(str, self))


_ROOT = KeyPath()


class Argument(NamedTuple):
    """Describes an argument's type as TensorFlow sees it, with its parts if it is nested."""

    kind: Literal["tensor", "value", "object", "list", "tuple", "dict", "record", "other"]
    # A value's text; else the class name, which is "" for a plain tensor.
    label: str = ""
    # Equal where TensorFlow takes two values or objects for the same. For a tensor: what else
    # its type holds, such as `ragged_rank`, as pairs of name and value.
    identity: Hashable = None
    tensor: TensorType | None = None
    callable_kind: Literal["", "function", "method"] = ""
    parts: tuple[tuple[Key, Argument], ...] = ()

    def __str__(self) -> str:
        if self.kind == "tensor":
            return f"{self.label} {self.tensor}".strip()
        if self.kind == "object":
            return (
                f"<{self.callable_kind} {self.label}>"
                if self.callable_kind
                else f"<{self.label} object>"
            )
        if self.kind in ("value", "other"):
            return self.label
        shown = [self._part(key, part) for key, part in self.parts[:_MOST_PARTS]]
        inside = ", ".join(shown + ["…"] * (len(self.parts) > _MOST_PARTS))
        opening, closing = _BRACKETS.get(self.kind, (f"{self.label}(", ")"))
        return f"{opening}{inside}{closing}"

    def _part(self, key: Key, part: Argument) -> str:
        is_named = self.kind == "dict" or (key.kind == "field" and key.name != "element_spec")
        return f"{key.name}: {part}" if is_named else str(part)

    @property
    def is_plain_tensor(self) -> bool:
        """True for a dense tensor, and not for a variable or a ragged or sparse tensor."""
        return self.kind == "tensor" and not self.label

    @property
    def traits(self) -> tuple[tuple[str, Hashable], ...]:
        """Return the other fields of a tensor's type, such as `ragged_rank`, as name and value."""
        return self.identity if self.tensor and isinstance(self.identity, tuple) else ()

    @property
    def is_text(self) -> bool:
        """True for a Python string."""
        return (
            self.kind == "value" and isinstance(self.identity, tuple) and self.identity[0] == "str"
        )

    @property
    def is_number(self) -> bool:
        """True for a Python number."""
        return self.kind == "value" and isinstance(self.identity, int | float)


Arguments = tuple[tuple[Key, Argument], ...]
# TensorFlow holds most objects weakly, so an earlier trace's may be gone when it is looked at.
DELETED = Argument("object", "deleted")


class Difference(NamedTuple):
    """Describes how one part of an argument changed between two calls."""

    cause: str
    path: KeyPath
    before: Argument | None
    after: Argument | None

    def __str__(self) -> str:
        before, after = self.before, self.after
        if before is None and after is None:
            return (
                f"{self.path}: TensorFlow takes it for another type, for a reason that is unknown"
            )
        if before is None or after is None:
            return f"{self.path}: {'now' if after else 'no longer'} passed"
        if before.label == after.label == HIDDEN_STRING:
            return f"{self.path}: another string"
        if after.kind == "value" and before.label == after.label and HIDDEN_STRING in after.label:
            return f"{self.path}: {after}, with other values"
        if after.kind == "value" and (before == DELETED or before.label == after.label):
            return (
                f"{self.path}: {after}; the earlier value is not equal to it, or has been deleted. "
                "TensorFlow compares such values with ==, and does not keep them alive"
            )
        if self.cause == "object":
            what = after.callable_kind or f"{after.label} object"
            return f"argument `{self.path}` is another {what}; objects are compared by identity"
        if before.tensor and after.tensor and self.cause == "dtype":
            return f"{self.path}: dtype {before.tensor.dtype} -> {after.tensor.dtype}"
        if before.tensor and after.tensor and self.cause == "shape":
            return f"{self.path}: shape {before.tensor.shape} -> {after.tensor.shape}"
        if before.kind == after.kind == "dict":
            keys = _keys(before), _keys(after)
            return f"{self.path}: keys {keys[0]} -> {keys[1] if keys[1] != keys[0] else 'others'}"
        if before.tensor and after.tensor and before.label == after.label:
            changed = (
                pair for pair in zip(before.traits, after.traits, strict=True) if pair[0] != pair[1]
            )
            return "; ".join(_trait(self.path, old[0], old[1], new[1]) for old, new in changed)
        if before.kind == after.kind and before.kind in _BRACKETS:
            return f"{self.path}: length {len(before.parts)} -> {len(after.parts)}"
        if self.cause == "structure" and str(before) == str(after):
            return f"{self.path}: another kind of {after.label or 'tensor'}"
        sides = ("a string" if e.label == HIDDEN_STRING else str(e) for e in (before, after))
        return f"{self.path}: {' -> '.join(_cut(each, 80) for each in sides)}"


def signature(arguments: Arguments) -> str:
    """Format the arguments, as in `(x: float32[?, 3], training=False)`."""
    parts = (f"{name}{'=' if each.kind == 'value' else ': '}{each}" for name, each in arguments)
    return f"({_cut(', '.join(parts), _LONGEST)})"


def differences(traced: Arguments, called: Arguments) -> list[Difference]:
    """Return why a call does not fit a trace. An unknown size in the trace fits any size."""
    before, after = dict(traced), dict(called)
    found: list[Difference] = []
    for name in before | after:
        _compare(_ROOT / name, before.get(name), after.get(name), found)
    if len(found) > 1:
        found.sort(key=lambda each: DIFFERENCES.index(each.cause))
    return found


def leaves(arguments: Arguments, prefix: KeyPath = _ROOT) -> Iterator[tuple[KeyPath, Argument]]:
    """Yield each part of the arguments that is not nested, with its path."""
    for key, argument in arguments:
        if argument.parts:
            yield from leaves(argument.parts, prefix / key)
        else:
            yield prefix / key, argument


def argument_at(arguments: Arguments, path: Sequence[Key]) -> Argument | None:
    """Return the part of the arguments at this path, or None."""
    found = dict(arguments).get(path[0])
    return argument_at(found.parts, path[1:]) if found and path[1:] else found


def fits(shape: tuple[int | None, ...] | None, into: tuple[int | None, ...] | None) -> bool:
    """True if a tensor with the first shape can be passed for the second. None means unknown."""
    if into is None or shape is None:
        return into is None
    if len(shape) != len(into) or (None not in into and shape != into):
        return False
    return all(b in (a, None) for a, b in zip(shape, into, strict=True))


def _compare(
    path: KeyPath, before: Argument | None, after: Argument | None, found: list[Difference]
) -> None:
    if before == after:
        return
    if before == DELETED and after and after.kind == "value":
        found.append(Difference("python_value", path, before, after))
    elif before is None or after is None or before.kind != after.kind:
        found.append(Difference("structure", path, before, after))
    elif before.kind in ("value", "object"):
        if before.identity != after.identity:
            cause = "object" if before.kind == "object" else "python_value"
            found.append(Difference(cause, path, before, after))
    elif not _is_same_outline(before, after):
        found.append(Difference("structure", path, before, after))
    elif before.tensor and after.tensor:
        if before.tensor.dtype != after.tensor.dtype:
            found.append(Difference("dtype", path, before, after))
        if not fits(after.tensor.shape, before.tensor.shape):
            found.append(Difference("shape", path, before, after))
    else:
        for (key, one), (_, other) in zip(before.parts, after.parts, strict=True):
            _compare(path / key, one, other, found)


def _is_same_outline(one: Argument, other: Argument) -> bool:
    if (one.label, one.identity) != (other.label, other.identity):
        return False
    return not (one.parts or other.parts) or _steps(one) == _steps(other)


def _steps(argument: Argument) -> list[Key]:
    return [key for key, _ in argument.parts]


def _trait(path: KeyPath, name: str, before: Hashable, after: Hashable) -> str:
    if name == "alias_id":
        return f"{path}: one variable is passed twice in one of the calls, and not in the other"
    return f"{path}: {name} {before} -> {after}"


def _keys(argument: Argument) -> str:
    return _cut(f"{{{', '.join(key.name for key, _ in argument.parts)}}}", 80)


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + "…"
