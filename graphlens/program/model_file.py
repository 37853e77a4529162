"""What a model file holds, as plain data, and the limits on what is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphlens.errors import InputError
from graphlens.program.offers import Offer

# Protocol buffers and flatbuffers both end here.
LARGEST_FILE = 2 << 30
LARGEST_TEXT_FILE = 256 << 20
MOST_OPS = 1_000_000
MOST_OPS_THROUGH_CALLS = 20_000_000
MOST_NESTING = 100

_MOST_CHOICES_LISTED = 20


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


@dataclass(frozen=True, slots=True)
class Contents:
    """The graphs of a file, and the one to show first."""

    first: Offer
    offers: Sequence[Offer]
    # What the first graph needs to be run: only a Keras file's model is alive.
    live: tuple[object, ...] = ()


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
    open: Callable[[frozenset[str] | None, str | None], Contents]


def choices(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_CHOICES_LISTED
    return ", ".join(names[:_MOST_CHOICES_LISTED]) + (f" and {rest} more" if rest > 0 else "")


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
