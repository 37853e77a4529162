"""What a graph's picture holds, without a browser."""

import gzip
import json

import graphlens
from graphlens.analysis import folding
from graphlens.analysis.levels import levels_of
from graphlens.view.payload import pack


def levels(obj, *args):
    return levels_of(graphlens.trace(obj, *args)._program)


def parts(obj):
    """What the page is sent."""
    packed = pack(graphlens.trace(obj)._offer.graph)
    return [json.loads(gzip.decompress(part)) for part in packed.parts().values()]


def loops(obj, *args):
    return [level for level in levels(obj, *args) if level.slots]


def lines(level, parent=None):
    """The first line of each box."""
    return [
        " ".join(filter(None, (item.title, item.assigned and "=", item.label, item.detail)))
        for item in folding.folded(level).items
        if parent is None or item.parent == parent
    ]


def roles(level):
    return {s.value.label.rpartition("/")[2]: s.role for s in level.slots if not s.is_bookkeeping}
