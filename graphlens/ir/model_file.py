"""Describes the contents of a model file as plain data, and sets limits on what is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphlens.errors import InputError
from graphlens.formatting import named
from graphlens.ir.graph_entry import GraphEntry, RuntimeHandle
from graphlens.ir.model import Program

# Neither a protocol buffer nor a flatbuffer can be larger.
LARGEST_FILE = 2 << 30
LARGEST_TEXT_FILE = 256 << 20
MOST_OPS = 1_000_000
MOST_OPS_THROUGH_CALLS = 20_000_000
MOST_NESTING = 100

# A constant's checksum or a variable's path, and its values as an array. Paths may repeat.
StoredWeight = tuple[int | str, Any]


class NotAModel(InputError):
    """Says that a file is readable, but is not in any format that holds a graph."""


class Counts(NamedTuple):
    """Counts what a file's first meta graph stores, called or not. None if it stores no ops."""

    top_ops: int | None = None
    total_ops: int | None = None
    functions: int | None = None
    functional_loops: int | None = None
    functional_branches: int | None = None
    v1_loops: int | None = None
    meta_graphs: int | None = None


class Listing(NamedTuple):
    """Holds a titled list of names, each with a short description."""

    title: str
    rows: Sequence[tuple[str, str]]
    # The names of the rows that are code to copy.
    commands: Sequence[str] = ()


class ResolvedGraph(NamedTuple):
    """Holds the graph to show first, the objects that run it, and the other graphs to list."""

    entry: GraphEntry
    runtime: RuntimeHandle | None = None
    # The file that it was read from, with all of that file's graphs.
    file: ModelFile | None = None
    entries: Sequence[GraphEntry] = ()

    @property
    def program(self) -> Program:
        """Return the program of the graph to show first."""
        return self.entry.graph.program()


@dataclass(frozen=True, slots=True)
class ModelFile:
    """Describes a model file that has been read, and opens its graphs on request."""

    name: str
    # The format's id in `graphlens info --json`, and its name for people.
    format: str
    description: str
    # Counting looks at every op, so it waits until it is asked for.
    counts: Callable[[], Counts]
    listings: Sequence[Listing]
    # Takes the tags and the signature that the user asked for.
    open: Callable[[frozenset[str] | None, str | None], ResolvedGraph]
    # The graphs that callers reach by name, and the values of the weights. Only `diff` asks.
    signatures: Callable[[], Mapping[str, GraphEntry]] = dict
    weights: Callable[[], Iterable[StoredWeight]] = tuple


def list_choices(names: Sequence[str]) -> str:
    """Return the first names as one text, for an error message that lists the choices."""
    return named(names, most=20)


def refuse_choice(name: str, description: str, tags: object, signature: object) -> None:
    """Raise an error if tags or a signature were given for a format that has none."""
    for argument, given in (("tags", tags), ("signature", signature)):
        if given is not None:
            raise InputError(f"'{name}' is a {description}, and has no {argument}. Leave it out.")


def check_op_count(name: str, count: int) -> None:
    """Raise an error if a file holds more ops than graphlens reads."""
    if count > MOST_OPS:
        raise InputError(
            f"'{name}' holds {count:,} ops, and graphlens reads up to {MOST_OPS:,}. "
            "Export the part of the model that you want to see."
        )
