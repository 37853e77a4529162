"""Reads one meta graph: the graphs of its signatures and functions, its variables and assets."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from graphlens.graphdef import convert, graph_def, op_types, resources, tf1_control_flow
from graphlens.graphdef.duplicates import Duplicates
from graphlens.graphdef.names import plain_name, tensor_name
from graphlens.graphdef.raw import Snapshot
from graphlens.graphdef.stored_ops import StoredOp, stored_ops
from graphlens.graphdef.unwrapping import without_saving_calls
from graphlens.importers import keras_metadata, signature_defs
from graphlens.importers.object_graph import ObjectGraph
from graphlens.ir import op_categories
from graphlens.ir.graph_entry import GraphEntry, StoredGraph
from graphlens.ir.model import Layer, Program, Variable
from graphlens.ir.model_file import Listing

_INTERNAL_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
_INTERNAL_FUNCTIONS = ("_traced_save", "_traced_restore", "_initializer", "_creator", "_destroyer")
_ASSET_COLLECTION = "saved_model_assets"
_MANY_OPS = 5_000


class MetaGraph:
    """Lists the graphs of one MetaGraphDef. Each graph is converted only when it is shown."""

    def __init__(self, proto: Any, title: str, has_siblings: bool, folder: Path) -> None:
        self.tags = frozenset(proto.meta_info_def.tags)
        self.ops = stored_ops(proto.graph_def.node)
        proto.graph_def.ClearField("node")
        if len(self.ops) > _MANY_OPS:
            # Protobuf frees a message's memory only as a whole.
            proto = copy.deepcopy(proto)
        self._proto = proto
        self._title, self._folder = title, folder
        self._suffix = f" · tags: {self.tags_text}" if has_siblings else ""
        self._objects = ObjectGraph(proto)
        self.definitions = graph_def.definitions_of(proto.graph_def)
        self._duplicates = Duplicates(self.definitions)
        self._shared = convert.ConversionCache(self.definitions, self._duplicates.first)
        # The top graph reaches few functions, so it is not worth comparing them.
        self._shared_by_top = convert.ConversionCache(self.definitions)
        self._shared_by_top.settings = self._shared.settings
        self._programs: dict[Hashable, Program] = {}

    @property
    def tags_text(self) -> str:
        """Return the tags as text, or "none"."""
        return ", ".join(sorted(self.tags)) or "none"

    # What can be shown

    @functools.cached_property
    def signatures(self) -> list[GraphEntry]:
        """Return an entry for each of the user's signatures, `serving_default` first."""
        entries = []
        for key in sorted(self._proto.signature_def, key=lambda k: (k != "serving_default", k)):
            signature = self._proto.signature_def[key]
            if key not in _INTERNAL_SIGNATURES and signature.outputs:
                read = functools.partial(self._signature, signature)
                text = signature_defs.text(signature)
                entries.append(self._entry(key, text, read, "Signatures"))
        return entries

    @functools.cached_property
    def functions(self) -> list[GraphEntry]:
        """Return the saved traces under their Python names, then the functions nothing calls."""
        entries, listed = [], set()
        for trace in self._objects.traces():
            if trace.function in self.definitions:
                read = functools.partial(self._function, trace.function)
                note = f"trace {trace.number} of {trace.traces}" if trace.traces > 1 else ""
                entries.append(self._entry(trace.name, trace.signature, read, "Functions", note))
                listed.add(trace.function)
        for name in sorted(self.definitions.keys() - listed - self._called(), key=_by_number):
            plain = plain_name(name)
            if plain not in _INTERNAL_FUNCTIONS:
                read = functools.partial(self._function, name)
                entries.append(self._entry(plain, "", read, "Functions that nothing calls"))
        return entries

    @functools.cached_property
    def whole(self) -> list[GraphEntry]:
        """Return one entry for the whole top-level graph, or none if it has no ops."""
        return [self._entry(self._title, "", self._whole, "As stored")] if self.ops else []

    def _entry(
        self, name: str, signature: str, read: Callable[[], Program], group: str, note: str = ""
    ) -> GraphEntry:
        graph = StoredGraph(read, size=None)
        return GraphEntry(name, signature, graph, note, group=group + self._suffix)

    @functools.cached_property
    def _layers(self) -> tuple[Layer, ...]:
        return keras_metadata.layers_of(self._objects, self._folder) if self._objects else ()

    def _finished(self, program: Program) -> Program:
        """Add the Keras layers, and rebuild any TF1 control flow."""
        main = replace(program.main, layers=self._layers)
        return tf1_control_flow.rebuilt(replace(program, functions=(main, *program.functions[1:])))

    @functools.cached_property
    def _resources_and_callers(self) -> list[StoredOp]:
        """Return the top-level ops that are variables or tables, or that can run functions."""
        return [node for node in self.ops if _is_resource_or_caller(node.op)]

    def _called(self) -> set[str]:
        called = set()
        bodies = (each.node_def for each in self.definitions.values())
        for nodes in (self._resources_and_callers, *bodies) if self.definitions else ():
            for node in nodes:
                if op_types.can_run_functions(node.op):
                    called |= {node.op, *(name for _, _, name in op_types.functions_of(node))}
        return called

    def _whole(self) -> Program:
        return self._finished(self._top(self.ops))

    def _signature(self, signature: Any) -> Program:
        nodes, keys = signature_defs.pruned(self.ops, signature)
        outputs = signature_defs.tensors(signature.outputs)
        program = self._top(nodes, tuple(e.name for e in outputs), tuple(e.key for e in outputs))
        return self._finished(without_saving_calls(resources.with_input_keys(program, keys)))

    def _top(
        self,
        nodes: Sequence[StoredOp],
        results: tuple[str, ...] | None = None,
        keys: tuple[str, ...] = (),
    ) -> Program:
        read = graph_def.read_nodes(nodes, self.definitions)
        captures = read.main.captures | self._named_resources
        main = replace(read.main, results=results, result_names=keys, captures=captures)
        return convert.stored_program(Snapshot(main, read.library), self._shared_by_top)

    def _function(self, name: str) -> Program:
        """Return a function's program. Copies of one function get the very same object."""
        bound, keys = self._objects.captures(name), self._objects.output_keys(name)
        key = self._duplicates.first(name), keys, *bound
        if key not in self._programs:
            raw = self._shared.read(name)
            captures = dict(zip(reversed(raw.parameters), reversed(bound), strict=False))
            snapshot = Snapshot(
                replace(raw, captures=captures, result_names=keys), self.definitions
            )
            program = without_saving_calls(convert.stored_program(snapshot, self._shared))
            self._programs[key] = self._finished(program)
        return self._programs[key]

    # Variables, tables and assets

    @functools.cached_property
    def _named_resources(self) -> dict[str, Variable | None]:
        """Return the variables and tables, each by the name of its top-level op."""
        found: dict[str, Variable | None] = {}
        if not self._objects:
            return {name: resources.table(name, files) for name, files in self._v1_tables.items()}
        for node in self._resources_and_callers:
            for _, _, function in op_types.functions_of(node):
                inputs = [name for name in node.input if not tensor_name(name).is_control]
                pairs = zip(
                    reversed(inputs), reversed(self._objects.captures(function)), strict=False
                )
                found |= {name: variable for name, variable in pairs if variable}
        return found

    @functools.cached_property
    def _assets(self) -> dict[str, str]:
        """Return each asset's file name, by the name of the op that takes its path."""
        records = list(self._proto.asset_file_def)
        if _ASSET_COLLECTION in self._proto.collection_def:
            for packed in self._proto.collection_def[_ASSET_COLLECTION].any_list.value:
                record = type(self._proto)().asset_file_def.add()
                try:
                    record.ParseFromString(packed.value)
                except DecodeError:
                    continue
                records.append(record)
        return {tensor_name(each.tensor_info.name).op: each.filename for each in records}

    @functools.cached_property
    def _v1_tables(self) -> dict[str, list[str]]:
        tables: dict[str, list[str]] = {
            n.name: [] for n in self._resources_and_callers if n.op in op_categories.TABLES
        }
        by_name = {node.name: node for node in self.ops} if tables else {}
        for node in by_name.values():
            if node.op in op_categories.TABLE_FILLERS and len(node.input) > 1:
                table, source = (tensor_name(name).op for name in node.input[:2])
                file = self._assets.get(source) or _constant_file(by_name.get(source))
                if table in tables and file and file not in tables[table]:
                    tables[table].append(file)
        return tables

    def listings(self, folder: Path) -> Iterator[Listing]:
        """Yield the lists of signatures, variables, tables and assets that are not empty."""
        signatures = [
            (key + self._suffix, signature_defs.summary(self._proto.signature_def[key]))
            for key in (entry.name for entry in self.signatures)
        ]
        tables = self._objects.tables() if self._objects else self._v1_tables.items()
        assets = [
            (name, "" if os.path.exists(folder / "assets" / name) else "missing")
            for name in sorted(set(self._assets.values()))
        ]
        for title, rows in (
            ("Signatures", signatures),
            ("Variables", list(self._variables())),
            ("Tables", [(name, ", ".join(files)) for name, files in tables]),
            ("Assets", assets),
        ):
            if rows:
                yield Listing(title, rows)

    def _variables(self) -> Iterator[tuple[str, str]]:
        for key, variable in self._objects.variables():
            own = "" if variable.path == key else f"{variable.path}: "
            yield key or variable.path, f"{own}{variable.type}"
        in_words: dict[int, str] = {}
        for node in () if self._objects else self._resources_and_callers:
            if node.op in op_categories.VARIABLES:
                if (same := id(node.settings)) not in in_words:
                    in_words[same] = str(convert.declared_type(node))
                yield node.name, in_words[same]


@functools.lru_cache(maxsize=4096)
def _is_resource_or_caller(op_type: str) -> bool:
    is_resource = op_type in op_categories.VARIABLES or op_type in op_categories.TABLES
    return is_resource or op_types.can_run_functions(op_type)


def _constant_file(node: Any) -> str:
    values = node.attr["value"].tensor.string_val if node is not None and node.op == "Const" else ()
    return resources.file_name(values[0]) if values else ""


def _by_number(name: str) -> tuple[str, int, str]:
    return plain_name(name), len(name), name
