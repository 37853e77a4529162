"""Holds a graph's NodeDefs in a small form, in which similar ops share all but name and inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from graphlens.graphdef.attributes import settings_of

# A larger node holds weights. It is not copied, and so keeps the whole graph's memory in use.
_LARGEST_SHARED = 1 << 16


class StoredOp(Struct, gc=False):
    """Has the fields of a NodeDef, in much less memory and faster to read."""

    name: str
    op: str
    input: Sequence[str]
    # A NodeDef with no name and no inputs. It is never changed.
    settings: Any

    @property
    def attr(self) -> Any:
        """Return the op's attributes."""
        return self.settings.attr


def stored_ops(nodes: Iterable[Any]) -> list[StoredOp]:
    """Return the ops of these NodeDefs, which lose their names and inputs."""
    known: dict[bytes, tuple[str, Any]] = {}
    # An input is mostly the name of an earlier op, and then shares that string.
    names: dict[str, str] = {}
    ops = []
    for node in nodes:
        name, inputs = node.name, node.input[:]
        key = settings_of(node)
        if len(key) >= _LARGEST_SHARED:
            shared = node.op, node
        elif key in known:
            shared = known[key]
        else:
            shared = known[key] = node.op, type(node).FromString(key)
        names[name] = name
        ops.append(StoredOp(name, shared[0], tuple(map(names.get, inputs, inputs)), shared[1]))
    return ops
