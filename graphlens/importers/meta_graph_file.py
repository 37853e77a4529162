"""Describes a file of meta graphs, and chooses among its tags and signatures."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from graphlens.errors import InputError
from graphlens.importers.meta_graph import MetaGraph
from graphlens.importers.protos import DESCRIPTIONS
from graphlens.ir import model_file, op_categories
from graphlens.ir.graph_entry import GraphEntry
from graphlens.ir.model_file import (
    Counts,
    Listing,
    ModelFile,
    ResolvedGraph,
    StoredWeight,
    list_choices,
)


def describe(format_name: str, protos: Sequence[Any], path: Path, name: str) -> ModelFile:
    """Return the `ModelFile` for parsed meta graphs. `name` is what messages call the file."""
    for proto in protos:
        library = proto.graph_def.library.function
        ops = len(proto.graph_def.node) + sum(len(each.node_def) for each in library)
        model_file.check_op_count(name, ops)
    is_saved_model = format_name == "saved_model"
    is_in_folder = is_saved_model and path.stem == "saved_model"
    shown_name = path.absolute().parent.name if is_in_folder else path.name
    title = "whole graph" if is_saved_model or protos[0].signature_def else shown_name
    graphs = [MetaGraph(proto, title, len(protos) > 1, path.parent) for proto in protos]
    description = DESCRIPTIONS[format_name]
    if is_saved_model:
        description = f"{'TF2' if protos[0].object_graph_def.nodes else 'TF1'} {description}"
        description += f", tags: {graphs[0].tags_text}" if len(graphs) == 1 else ""

    def open_file(tags: frozenset[str] | None, signature: str | None) -> ResolvedGraph:
        if format_name == "graphdef":
            model_file.refuse_choice(name, description, tags, None)
        first = _first_entry(_meta_graph(graphs, tags, name), signature, name)
        return ResolvedGraph(
            first, entries=[e for g in graphs for e in (*g.signatures, *g.whole, *g.functions)]
        )

    def signatures() -> dict[str, GraphEntry]:
        graph = _meta_graph(graphs, None, name)
        saved = (each for each in graph.functions if each.signature)
        return {each.name: each for each in graph.signatures or saved}

    def weights() -> Iterable[StoredWeight]:
        from graphlens.importers.stored_weights import weights_of

        return weights_of(path, name)

    return ModelFile(
        shown_name,
        format_name,
        description,
        functools.partial(_counts, graphs[0], (format_name != "graphdef") * len(protos)),
        _merged([listing for graph in graphs for listing in graph.listings(path.parent)]),
        open_file,
        signatures,
        weights,
    )


def _merged(listings: Sequence[Listing]) -> list[Listing]:
    """Join the listings that have the same title, since meta graphs share variables and assets."""
    rows: dict[str, dict[str, str]] = {}
    for listing in listings:
        rows.setdefault(listing.title, {}).update(listing.rows)
    return [Listing(title, list(each.items())) for title, each in rows.items()]


def _counts(graph: MetaGraph, meta_graphs: int) -> Counts:
    functions = graph.definitions.values()
    nodes = [*graph.ops, *(node for each in functions for node in each.node_def)]
    kinds = collections.Counter(op_categories.body_kind(node.op) for node in nodes)
    frames = {node.attr["frame_name"].s for node in nodes if node.op in op_categories.ENTERS}
    return Counts(
        top_ops=len(graph.ops),
        total_ops=len(nodes),
        functions=len(functions),
        functional_loops=kinds["loop"],
        functional_branches=kinds["choice"],
        v1_loops=len(frames),
        meta_graphs=meta_graphs,
    )


def _meta_graph(graphs: Sequence[MetaGraph], tags: frozenset[str] | None, name: str) -> MetaGraph:
    wanted = frozenset(["serve"]) if tags is None else tags
    exact = [each for each in graphs if each.tags == wanted]
    wider = [each for each in graphs if wanted and wanted <= each.tags]
    if found := exact or (wider if tags is None or len(wider) == 1 else []):
        return found[0]
    if tags is None:
        return graphs[0]
    raise InputError(
        f"'{name}' has no meta graph with the tags {sorted(tags)}. "
        f"Pass one of: {list_choices([str(sorted(each.tags)) for each in graphs])}."
    )


def _first_entry(graph: MetaGraph, signature: str | None, name: str) -> GraphEntry:
    if signature is None:
        saved = [each for each in graph.functions if each.signature]
        called = [each for each in saved if each.name == "__call__"]
        return (graph.signatures or called or saved or graph.whole or graph.functions)[0]
    # Choose a function's latest trace, as for a live function.
    for entry in (*graph.signatures, *reversed(graph.functions)):
        if entry.name == signature:
            return entry
    kinds = (("signatures", graph.signatures), ("functions", graph.functions))
    listed = [
        f"Its {kind} are: {list_choices(list(dict.fromkeys(each.name for each in entries)))}."
        for kind, entries in kinds
        if entries
    ]
    raise InputError(
        f"'{name}' has no signature '{signature}' under the tags {sorted(graph.tags)}. "
        + (" ".join(listed) or "It has none at all, so leave the signature out.")
    )
