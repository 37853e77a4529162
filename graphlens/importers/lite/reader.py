"""Reads a TFLite flatbuffer. A subgraph is a function; an op is named after its first output."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from graphlens.errors import InputError
from graphlens.formatting import counted
from graphlens.importers.lite.model import DAMAGE, LiteModel, is_flex, numbers, text_of
from graphlens.importers.lite.subgraph import program_of
from graphlens.importers.lite.summary import summary_of
from graphlens.importers.lite.tensors import weights_of
from graphlens.ir import model_file, nesting
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model import Program
from graphlens.ir.model_file import Counts, Listing, ModelFile, ResolvedGraph, list_choices

_DESCRIPTION = "TFLite model"


class _EntryPoint(NamedTuple):
    name: str
    subgraph: int
    # The key of each tensor that has one.
    inputs: dict[int, str]
    outputs: dict[int, str]
    group: str


def read_lite(path: Path, name: str) -> ModelFile:
    """Read a .tflite file. `name` is what messages call the file."""
    damaged = InputError(f"'{name}' is a TFLite model that is cut short or damaged. Copy it again.")
    try:
        data = path.read_bytes()
        model = LiteModel(data)
        summary = summary_of(model, len(data))
        entries = list(_entries(model, path.name))
        texts = [_signature(model, entry) for entry in entries]
        counts, requirements = _counts(model), list(_requirements(model))
    except DAMAGE:
        raise damaged from None
    model_file.check_op_count(name, counts.total_ops or 0)

    def program(entry: _EntryPoint) -> Program:
        try:
            found = program_of(model, entry.subgraph, entry.inputs, entry.outputs)
        except DAMAGE:
            raise damaged from None
        return nesting.checked(found)

    graphs = [
        GraphEntry(
            e.name, f"({t[0]})", StoredGraph(functools.partial(program, e), None), group=e.group
        )
        for e, t in zip(entries, texts, strict=True)
    ]

    def open_file(tags: frozenset[str] | None, signature: str | None) -> ResolvedGraph:
        model_file.refuse_choice(name, _DESCRIPTION, tags, None)
        for graph in graphs:
            if signature in (None, graph.name):
                return ResolvedGraph(graph, entries=graphs)
        names = list_choices([graph.name for graph in graphs])
        raise InputError(f"'{name}' has no signature '{signature}'. Pass one of: {names}.")

    groups = collections.defaultdict(list)
    for entry, (inputs, outputs) in zip(entries, texts, strict=True):
        groups[entry.group].append((entry.name, f"{inputs or 'no inputs'} → {outputs}"))
    ends = itertools.starmap(Listing, groups.items())
    listings = [each for each in (summary, *ends, *requirements) if each.rows]
    signatures = {g.name: g for e, g in zip(entries, graphs, strict=True) if e.outputs}
    weights = functools.partial(weights_of, model)
    return ModelFile(
        path.name,
        "tflite",
        _DESCRIPTION,
        lambda: counts,
        listings,
        open_file,
        signatures.copy,
        weights,
    )


def _entries(model: LiteModel, file_name: str) -> Iterator[_EntryPoint]:
    """Yield the signatures, then each subgraph that neither a signature nor an op reaches."""
    signatures = [
        _EntryPoint(
            text_of(each.signatureKey),
            each.subgraphIndex,
            _keys(each.inputs),
            _keys(each.outputs),
            "Signatures",
        )
        for each in model.stored.signatureDefs or ()
    ]
    yield from sorted(signatures, key=lambda each: each.name != "serving_default")
    called = {number for op in model.operators() for _, number in model.bodies_of(op)} - {0}
    for number, subgraph in enumerate(model.subgraphs):
        if number not in called and number not in {each.subgraph for each in signatures}:
            name = text_of(subgraph.name) or f"subgraph {number}" if number else file_name
            yield _EntryPoint(name, number, {}, {}, "Subgraphs")


def _keys(maps: Any) -> dict[int, str]:
    """Return the key of each tensor. Several keys for one tensor are joined with commas."""
    keys = collections.defaultdict(list)
    for each in maps or ():
        keys[each.tensorIndex].append(text_of(each.name))
    return {tensor: ", ".join(names) for tensor, names in keys.items()}


def _requirements(model: LiteModel) -> Iterator[Listing]:
    """Yield lists of what is needed to run the model, apart from the built-in ops."""
    counts = collections.Counter(map(model.custom_type, model.operators()))
    custom = {name: counted(count, "op") for name, count in sorted(counts.items()) if name}
    flex = [(n, f"{ops}; needs the Flex delegate") for n, ops in custom.items() if is_flex(n)]
    yield Listing("Flex ops", flex)
    yield Listing("Custom ops", [(n, ops) for n, ops in custom.items() if not is_flex(n)])
    groups = getattr(model.stored, "externalBufferGroups", None) or ()
    yield Listing("Weights in other files", [(text_of(each.name), "") for each in groups])
    versions = [
        ("oldest version", text_of(bytes(model.buffer(each.buffer)[:40])).rstrip("\0"))
        for each in model.stored.metadata or ()
        if each.name == b"min_runtime_version"
    ]
    yield Listing("Runtime", [row for row in versions if row[1]])


def _signature(model: LiteModel, entry: _EntryPoint) -> tuple[str, str]:
    subgraph = model.subgraphs[entry.subgraph]

    def listed(vector: Any, keys: dict[int, str]) -> str:
        tensors = [(n, subgraph.tensors[n]) for n in numbers(vector)]
        return ", ".join(
            f"{keys.get(n) or text_of(t.name)}: {model.type_of(t)}" for n, t in tensors
        )

    return listed(subgraph.inputs, entry.inputs), listed(subgraph.outputs, entry.outputs)


def _counts(model: LiteModel) -> Counts:
    kinds = [model.kind_of(op) for op in model.operators()]
    return Counts(
        top_ops=len(model.subgraphs[0].operators or ()),
        total_ops=len(kinds),
        functions=len(model.subgraphs) - 1,
        functional_loops=kinds.count("loop"),
        functional_branches=kinds.count("choice"),
        v1_loops=0,
        meta_graphs=0,
    )
