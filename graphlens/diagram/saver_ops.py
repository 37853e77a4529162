"""Finds the ops of a TF1 graph that only initialise, save and restore its variables."""

from __future__ import annotations

import functools

from graphlens.analysis.subgraphs.subgraph import Subgraph
from graphlens.ir import op_categories
from graphlens.ir.order import reachable_from

# Keeps the search through a name's scopes shallow.
_LONGEST_NAME = 400
_CHECKS = ("report_uninitialized_variables", "report_uninitialized_resources")


def find_saver_ops(subgraph: Subgraph) -> set[int]:
    """Return the rows of those ops, in a subgraph in which any op may be fetched."""
    nodes = {index: row.node for index, row in enumerate(subgraph.rows) if row.node}
    savers = op_categories.SAVERS.among([node.type for node in nodes.values()])
    # A variable's initialiser is named under the variable, and a saver has a scope of its own.
    owners = {node.name for node in nodes.values() if node.variable and node.type != "Const"}
    owners |= {node.name.rpartition("/")[0] for node in nodes.values() if node.type in savers}
    if not owners:
        return set()

    @functools.cache
    def is_owned(scope: str) -> bool:
        while scope and scope not in owners:
            scope = scope.rpartition("/")[0]
        return scope != ""

    found = {
        index
        for index, node in nodes.items()
        if is_owned(node.name[:_LONGEST_NAME].rpartition("/")[0]) or node.name.startswith(_CHECKS)
    }
    if not found:
        return found
    # An initial value, such as `random_normal`, can be named outside the variable.
    feeding = reachable_from(found, subgraph.producers)
    needed = reachable_from((index for index in nodes if index not in feeding), subgraph.producers)
    only_feeding = (index for index in feeding - needed if nodes[index].type != "Placeholder")
    return found | {index for index in only_feeding if not nodes[index].variable}
