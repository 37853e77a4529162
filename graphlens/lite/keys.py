"""Names the tensors of a nested value after their keys, for both `spec_like` and `lite_runner`."""

from __future__ import annotations

import collections
import keyword
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphlens.errors import InputError
from graphlens.source.literals import shown_name

# The path to a tensor: an int for a position in a list, and text for a key or a field.
Path = tuple[str | int, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each leaf with its path, in TensorFlow's order, which sorts a dict by its keys."""
    if isinstance(value, Mapping):
        try:
            parts: list[tuple[str | int, Any]] = [(str(key), value[key]) for key in sorted(value)]
        except TypeError:
            raise InputError(
                f"TensorFlow sorts a dict's keys, and these cannot be sorted: {list(value)}. "
                "Make them all text."
            ) from None
    elif isinstance(value, list | tuple):
        parts = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    else:
        yield path, value
        return
    for key, part in parts:
        yield from leaves(part, (*path, key))


def has_keys(paths: Sequence[Path]) -> bool:
    """True if any of the paths goes through a dict or a namedtuple."""
    return any(isinstance(key, str) for path in paths for key in path)


def names(paths: Sequence[Path]) -> list[str]:
    """Return a distinct identifier for each path.

    The keys cannot be used as they are: `:0` breaks saving, and a slash causes a warning for each
    input.
    """
    plain = [identifier("/".join(str(key).removesuffix(":0") for key in path)) for path in paths]
    counts = collections.Counter(name.lower() for name in plain)
    return [
        name if counts[name.lower()] == 1 else f"{name}_{zlib.crc32(repr(path).encode()):08x}"
        for name, path in zip(plain, paths, strict=True)
    ]


def identifier(text: str) -> str:
    """Return the text as a valid Python identifier, with `__` for each slash."""
    name = re.sub(r"\W", "_", text.replace("/", "__"), flags=re.ASCII)
    if not name[:1].isalpha():
        return f"item_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def likely_key(name: str, others: Sequence[Path]) -> str:
    """Guess the key that a name was made from, using the other keys of the same dict."""
    is_suffixed = bool(others) and all(path and str(path[-1]).endswith(":0") for path in others)
    return name.replace("__", "/") + ":0" * is_suffixed


def label(path: Path) -> str:
    """Return a label such as `dense/bias:0` or `layers[2].bias`, or "" for a path with no key.

    It is for the picture, so a key that comes from data is hidden.
    """
    parts = (f".{shown_name(key)}" if isinstance(key, str) else f"[{key}]" for key in path)
    return "".join(parts).removeprefix(".") if has_keys([path]) else ""


def written(argument: str, path: Path) -> str:
    """Return the path as Python code, such as `weights['dense'][0]`."""
    return argument + "".join(f"[{key!r}]" for key in path)
