"""Packs a program for the viewer. `js/src/protocol/packed.ts` reads the result.

A large graph comes in three parts, so that its first picture does not wait for the rest: the start,
the bodies that did not fit into it, and the diagrams that show every op.
"""

from __future__ import annotations

import functools
import hashlib
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

from msgspec import json

from graphlens.analysis.subgraphs.shared import SharedSubgraphs
from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.diagram.drawing import draw, picture_of
from graphlens.diagram.items import Mode
from graphlens.gc_pause import gc_paused
from graphlens.ir.graph_entry import StoredGraph
from graphlens.viewer import metrics, protocol
from graphlens.viewer.graph_outline import outline_lines
from graphlens.viewer.tables import Drawn, TableBuilder, layer_facts

_MOST_OPS_IN_ONE_PART = 600
_GZIP = 16 + zlib.MAX_WBITS


class Shared:
    """Holds the subgraphs and diagrams of a file's graphs, so that equal ones are made once."""

    def __init__(self) -> None:
        self.subgraphs = SharedSubgraphs()
        self.draw = functools.cache(draw)


class Packed:
    """Holds one graph's compressed parts. Later parts are built when they are first requested."""

    def __init__(self, graph: StoredGraph, shared: Shared | None = None) -> None:
        self._lock = threading.Lock()
        program = self._program = graph.program()
        picture = picture_of(program, shared.subgraphs if shared else None)
        self._draw = shared.draw if shared else draw
        tables = TableBuilder([*picture.folded, *picture.full])
        first = {each: self._draw(each, "folded") for each in picture.first_subgraphs()}
        self.is_whole = picture.size <= _MOST_OPS_IN_ONE_PART
        self._is_small = picture.is_small
        self.outline = outline_lines(picture.folded[0], first)
        folded: list[Drawn] = [(each, "folded", diagram) for each, diagram in first.items()]
        head, lines = tables.part([*folded, *self._drawn(picture.full * self.is_whole, "full")])
        start = protocol.Start(
            version=protocol.VERSION,
            compared=program.compared,
            roots={"folded": 0, "full": tables.numbers[picture.full[0]]},
            subgraphs=tables.summaries(),
            layers=layer_facts(program),
            isWhole=self.is_whole,
            **head,
        )
        self._parts: dict[protocol.Part, bytes] = {"start": _compressed(start, lines)}
        # Traces that built the same small graph have the same digest, and are sent once.
        self.digest = hashlib.sha256(self._parts["start"]).hexdigest()[:20]
        self.digest += "" if self.is_whole else graph.key
        later = [subgraph for subgraph in picture.folded if subgraph not in first]
        # What is still to be drawn. Dropping it frees the subgraphs.
        self._rest = None if self.is_whole else (tables, later, picture.full)

    def part(self, name: protocol.Part = "start") -> bytes:
        """Return one part as gzipped lines of JSON."""
        with self._lock, gc_paused():
            if name == "costs" and name not in self._parts:
                self._parts[name] = _compressed(metrics.of_shapes(self._program), ())
            if self._rest and name not in self._parts:
                tables, later, full = self._rest
                if "bodies" not in self._parts:
                    self._parts["bodies"] = _compressed(*tables.part(self._drawn(later, "folded")))
                if name == "full":
                    self._parts["full"] = _compressed(*tables.part(self._drawn(full, "full")))
                    self._rest = None
            return self._parts[name]

    def parts(self) -> dict[protocol.Part, bytes]:
        """Return all the parts of the picture. The costs are not among them."""
        return {
            name: self.part(name) for name in get_args(protocol.Part)[: 1 if self.is_whole else 3]
        }

    def parts_ahead(self) -> dict[protocol.Part, bytes]:
        """Return the parts to send without a request, once the page has its first picture."""
        return self.parts() if self._is_small else {"start": self.part()}

    def _drawn(self, subgraphs: Iterable[Subgraph], mode: Mode) -> Iterator[Drawn]:
        return ((subgraph, mode, self._draw(subgraph, mode)) for subgraph in subgraphs)


def pack(graph: StoredGraph) -> Packed:
    """Return the graph's packed form, which is built once."""
    return graph.derived(Packed)


def _compressed(tables: Mapping[str, object], lines: Sequence[bytes]) -> bytes:
    """Gzip lines of JSON, the tables first. The page handles events between lines."""
    # Joining the lines first would take three times their memory.
    packer = zlib.compressobj(3 if sum(map(len, lines)) < 1 << 20 else 1, wbits=_GZIP)
    pieces = [packer.compress(json.encode(tables))]
    pieces += [packer.compress(each) for line in lines for each in (b"\n", line)]
    return b"".join((*pieces, packer.flush()))
