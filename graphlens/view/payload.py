"""Packs a program for the viewer. `js/src/packed.ts` reads the result.

A large graph comes in three parts, so that its first picture does not wait for the rest: the start,
the bodies that did not fit into it, and the diagrams that show every op.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from graphlens.levels.building import levels_of
from graphlens.levels.level import Level
from graphlens.picture import folding
from graphlens.picture.diagram import Diagram
from graphlens.picture.marks import mark_changes
from graphlens.program.model import Program
from graphlens.program.offers import StoredGraph, without_collection
from graphlens.view.graph_outline import outline_lines
from graphlens.view.tables import Tables

VERSION = 2
PARTS = ("start", "bodies", "full")

# Up to this many ops, all of a graph is in its start, and no click waits for the kernel.
MOST_OPS_AT_ONCE = 4_000
_LARGEST_BODY_AT_START = 1_500
_ROWS_IN_A_LINE = 5_000


class Packed:
    def __init__(self, program: Program, key: str = "") -> None:
        self._lock = threading.Lock()
        self._levels = levels_of(program)
        self._raw_root = len(self._levels) if program.raw else 0
        self._levels += levels_of(program.raw) if program.raw else []
        self._tables = Tables(self._levels)
        # Where TF1 control flow was rebuilt, each mode has levels of its own.
        self._folded = self._levels[: self._raw_root or None]
        self._full = self._levels[self._raw_root :]
        self.is_whole = sum(len(level.rows) for level in self._full) <= MOST_OPS_AT_ONCE
        first = self._folded if self.is_whole else _first_levels(self._levels[0])
        diagrams = {level: mark_changes(level, folding.folded(level)) for level in first}
        self.outline = outline_lines(self._levels[0], diagrams)
        start = {
            "version": VERSION,
            "compared": program.compared,
            "roots": {"folded": 0, "full": self._raw_root},
            "levels": self._tables.summaries(),
            "isWhole": self.is_whole,
            **self._tables.part(diagrams, self._every_op() if self.is_whole else {}),
        }
        self._parts = {"start": _compressed(start)}
        # Traces that built the same small graph have the same digest, and are sent once.
        self.digest = hashlib.sha256(self._parts["start"]).hexdigest()[:20]
        self.digest += "" if self.is_whole else key
        self._later = [level for level in self._folded if level not in diagrams]
        if self.is_whole:
            self._let_go()

    def part(self, name: str = "start") -> bytes:
        with self._lock, without_collection():
            if name != "start" and "bodies" not in self._parts:
                diagrams = {each: mark_changes(each, folding.folded(each)) for each in self._later}
                self._parts["bodies"] = _compressed(self._tables.part(diagrams, {}))
            if name == "full" and "full" not in self._parts:
                self._parts["full"] = _compressed(self._tables.part({}, self._every_op()))
                self._let_go()
            return self._parts[name]

    def parts(self) -> dict[str, bytes]:
        return {name: self.part(name) for name in (PARTS[:1] if self.is_whole else PARTS)}

    def _every_op(self) -> dict[Level, Diagram]:
        return {level: mark_changes(level, folding.every_op(level)) for level in self._full}

    def _let_go(self) -> None:
        self._levels = self._folded = self._full = self._later = []
        self._tables = Tables([])


_packed: weakref.WeakKeyDictionary[StoredGraph, Packed] = weakref.WeakKeyDictionary()


def pack(graph: StoredGraph) -> Packed:
    if graph not in _packed:
        with without_collection():
            _packed[graph] = Packed(graph.program(), graph.key)
    return _packed[graph]


def _first_levels(main: Level) -> list[Level]:
    """The main level, any body that is all there is to see in it, and the nearest small ones."""
    chosen, room = {main: None}, MOST_OPS_AT_ONCE
    pending = [(main, True)]
    for level, is_all in pending:
        bodies = list(dict.fromkeys(_inner_levels(level)))
        work = sum(bool(row.node and row.inputs) for row in level.rows)
        for body in bodies:
            size = len(body.rows)
            is_only = is_all and len(bodies) == 1 and (work < 10 or level.sole_call() is not None)
            if body not in chosen and (is_only or size <= min(room, _LARGEST_BODY_AT_START)):
                chosen[body] = None
                room -= 0 if is_only else size
                pending.append((body, is_only))
    return list(chosen)


def _inner_levels(level: Level) -> Iterable[Level]:
    return (row.inner for row in level.rows if row.inner)


def _compressed(part: dict[str, Any]) -> bytes:
    """Lines of JSON, the tables first, so that the page can breathe between them."""
    rows, diagrams = part.pop("rows"), part.pop("diagrams")
    lines: list[Any] = [part]
    for level, own in rows:
        starts = range(0, len(own), _ROWS_IN_A_LINE)
        lines += ((level, "rows", own[start : start + _ROWS_IN_A_LINE]) for start in starts)
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    text = "\n".join(map(encode, (*lines, *diagrams))).encode()
    return gzip.compress(text, 5 if len(text) < 1 << 20 else 1, mtime=0)
