"""Formats counts, lists, durations and code for messages."""

from collections.abc import Iterable, Sequence


def code(*lines: str) -> str:
    """Return the lines as an indented code block, to follow a sentence."""
    return "".join(f"\n    {line}" for each in lines for line in each.splitlines())


def and_more(rest: int) -> list[str]:
    """Return ["and 3 more"], to end a list that leaves out `rest` items, or [] if none."""
    return [f"and {rest:,} more"] if rest > 0 else []


def named(names: Iterable[str], most: int = 6) -> str:
    """Join the distinct names with commas, and count those beyond the first `most`."""
    distinct = list(dict.fromkeys(names))
    return " ".join([", ".join(distinct[:most]), *and_more(len(distinct) - most)])


def first_lines(lines: Sequence[str], most: int, indent: str = "") -> list[str]:
    """Return the first `most` lines, and a last line that counts the others."""
    return [*lines[:most], *(f"{indent}… {each}" for each in and_more(len(lines) - most))]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 op" or "1,200 ops"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Format a time, such as "4.2 ms", "42 ms" or "1.5 s". The page uses the same format."""
    if not seconds:
        return "0 ms"
    units = (("µs", seconds * 1e6), ("ms", seconds * 1e3))
    unit, size = next((each for each in units if each[1] < 999.5), ("s", seconds))
    return f"{size:.{int(size < 9.95)}f} {unit}"


def kind_of(value: object) -> str:
    """Name a value's type for an error message, such as "a list"."""
    return "None" if value is None else f"a {type(value).__name__}"
