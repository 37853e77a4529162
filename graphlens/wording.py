"""Small pieces that messages share."""

from collections.abc import Iterable

_MOST_NAMED = 6


def code(*lines: str) -> str:
    """Lines to paste, set off from the sentence before them."""
    return "".join(f"\n    {line}" for each in lines for line in each.splitlines())


def named(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def kind_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
