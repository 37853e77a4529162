"""Small pieces that messages share."""

from collections.abc import Iterable, Sequence


def code(*lines: str) -> str:
    """Lines to paste, set off from the sentence before them."""
    return "".join(f"\n    {line}" for each in lines for line in each.splitlines())


def and_more(rest: int) -> list[str]:
    """The last entry of a list that leaves so many out."""
    return [f"and {rest:,} more"] if rest > 0 else []


def named(names: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(names))
    return " ".join([", ".join(distinct[:most]), *and_more(len(distinct) - most)])


def first_lines(lines: Sequence[str], most: int, indent: str = "") -> list[str]:
    return [*lines[:most], *(f"{indent}… {each}" for each in and_more(len(lines) - most))]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Format a time, such as "4.2 ms", "42 ms" or "1.5 s". The page uses the same format."""
    if not seconds:
        return "0 ms"
    units = (("µs", seconds * 1e6), ("ms", seconds * 1e3))
    unit, size = next((each for each in units if each[1] < 999.5), ("s", seconds))
    return f"{size:.{int(size < 9.95)}f} {unit}"


def kind_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
