"""What a model file holds, as plain data, and the limits on what is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphlens.errors import InputError
from graphlens.formatting import named
from graphlens.ir.graph_entry import GraphEntry, RuntimeHandle
from graphlens.ir.model import Program

# Protocol buffers and flatbuffers both end here.
LARGEST_FILE = 2 << 30
LARGEST_TEXT_FILE = 256 << 20
MOST_OPS = 1_000_000
MOST_OPS_THROUGH_CALLS = 20_000_000
MOST_NESTING = 100


class NotAModel(InputError):
    """The file can be read, but is of no format that holds a graph."""


class Counts(NamedTuple):
    """What a file stores in its first meta graph, called or not. None where it stores no ops."""

    top_ops: int | None = None
    total_ops: int | None = None
    functions: int | None = None
    functional_loops: int | None = None
    functional_branches: int | None = None
    v1_loops: int | None = None
    meta_graphs: int | None = None


class Listing(NamedTuple):
    """A titled list of names, each with what there is to say about it."""

    title: str
    rows: Sequence[tuple[str, str]]
    # The names of the rows that are code to copy.
    commands: Sequence[str] = ()


class ResolvedGraph(NamedTuple):
    """The graph to show first, and what is behind it."""

    offer: GraphEntry
    live: RuntimeHandle | None = None
    # The file that it was read from, with all of that file's graphs.
    file: ModelFile | None = None
    offers: Sequence[GraphEntry] = ()

    @property
    def program(self) -> Program:
        return self.offer.graph.program()


@dataclass(frozen=True, slots=True)
class ModelFile:
    name: str
    # As `graphlens info` names it, and in words.
    format: str
    description: str
    # Counting looks at every op, so it waits until it is asked for.
    counts: Callable[[], Counts]
    listings: Sequence[Listing]
    # Takes the tags and the signature that the user asked for.
    open: Callable[[frozenset[str] | None, str | None], ResolvedGraph]


def choices(names: Sequence[str]) -> str:
    return named(names, most=20)


def refuse_choice(name: str, description: str, tags: object, signature: object) -> None:
    for argument, given in (("tags", tags), ("signature", signature)):
        if given is not None:
            raise InputError(f"'{name}' is a {description}, and has no {argument}. Leave it out.")


def check_op_count(name: str, count: int) -> None:
    if count > MOST_OPS:
        raise InputError(
            f"'{name}' holds {count:,} ops, and graphlens reads up to {MOST_OPS:,}. "
            "Export the part of the model that you want to see."
        )
