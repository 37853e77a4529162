"""Finds the ops of a TF1 graph that only initialise, save and restore its variables."""

from __future__ import annotations

import itertools
import re

from graphlens.analysis.levels import Level
from graphlens.analysis.order import reach

_SAVER_OPS = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
_CHECKS = ("report_uninitialized_variables", "report_uninitialized_resources")


def machinery(level: Level) -> set[int]:
    """Rows of a level in which any op may be fetched."""
    nodes = {index: row.node for index, row in enumerate(level.rows) if row.node}
    variables = {n.name for n in nodes.values() if n.variable and n.type != "Const"}
    # A variable brings its initialiser under its own name, and a saver has a scope of its own.
    scopes = variables | {
        node.name.rpartition("/")[0] for node in nodes.values() if _SAVER_OPS.fullmatch(node.type)
    }
    if not scopes:
        return set()

    def is_in_scope(name: str) -> bool:
        around = itertools.accumulate(name.split("/")[:-1], "{}/{}".format)
        return name.startswith(_CHECKS) or any(scope in scopes for scope in around)

    def producers(index: int) -> list[int]:
        return [ref.node for ref in level.rows[index].inputs]

    found = {index for index, node in nodes.items() if is_in_scope(node.name)}
    # An initial value, such as `random_normal`, can be named outside the variable.
    feeding = reach(found, producers)
    needed = reach((index for index in nodes if index not in feeding), producers)
    only_feeding = (index for index in feeding - needed if nodes[index].type != "Placeholder")
    return found | {index for index in only_feeding if not nodes[index].variable}
