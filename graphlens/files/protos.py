"""Parses a SavedModel, a MetaGraphDef or a GraphDef, binary or text, into meta graphs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import message, text_format

from graphlens.errors import InputError
from graphlens.files.sniffing import FORMATS, Sniffed
from graphlens.program.model_file import NotAModel
from graphlens.tf_private.generated import proto

DESCRIPTIONS = {"graphdef": "GraphDef", "metagraph": "MetaGraphDef", "saved_model": "SavedModel"}

_OP_TYPE = re.compile(r"[\w>./-]+")
_NODES_CHECKED = 200


def parse(found: Sniffed, name: str) -> tuple[str, list[Any]]:
    """The format, and its meta graphs. A GraphDef comes as the only part of one."""
    data = found.path.read_bytes()
    for format_name, whole, target in _blanks():
        if found.kind == "text":
            if found.first_field not in target.DESCRIPTOR.fields_by_name:
                continue
            _merge_text(data.decode(found.encoding, "replace"), target, name, format_name)
        else:
            try:
                target.ParseFromString(data)
            except (message.DecodeError, UnicodeDecodeError, RecursionError):
                continue
        graphs = whole.meta_graphs[:]
        if graphs and all(_is_graph(each.graph_def) for each in graphs):
            return format_name, graphs
    raise _refusal(data, name)


def _blanks() -> Iterator[tuple[str, Any, Any]]:
    for format_name in DESCRIPTIONS:
        target = whole = proto("SavedModel")()
        if format_name != "saved_model":
            target = whole.meta_graphs.add()
        if format_name == "graphdef":
            target = target.graph_def
        yield format_name, whole, target


def _merge_text(text: str, target: Any, name: str, format_name: str) -> None:
    try:
        text_format.MergeLines(text.splitlines(), target, allow_unknown_field=True)
    except (text_format.Error, ValueError, RecursionError) as error:
        # The parser quotes the whole line, which may hold a megabyte of weights.
        place, _, rest = str(error).partition(" : ")
        problem = f"line {place.partition(':')[0]}: {rest.rpartition(chr(39) + ': ')[2][:120]}"
        raise InputError(
            f"'{name}' starts as a {DESCRIPTIONS[format_name]} in text, but is cut short or "
            f"damaged ({problem if rest else type(error).__name__}). Mend it, or save it again."
        ) from None


def _is_graph(graph_def: Any) -> bool:
    """A foreign proto often parses, as nodes without a name or a type."""
    nodes = graph_def.node[:_NODES_CHECKED]
    if not nodes:
        return any(each.signature.name and each.ret for each in graph_def.library.function)
    sound = sum(bool(node.name and _OP_TYPE.fullmatch(node.op)) for node in nodes)
    return 2 * sound > len(nodes)


def _refusal(data: bytes, name: str) -> InputError:
    head = data[:4096]
    if re.search(rb"onnx|pytorch", head[:64]):
        return NotAModel(f"'{name}' is an ONNX model, not TensorFlow's. Pass {FORMATS}.")
    # Attribute names and op types that almost any TensorFlow graph starts with.
    if re.search(rb"\n\x05dtype\x12|\x12\x0bPlaceholder|\x12\x05Const|\"\x04type", head):
        return InputError(
            f"'{name}' starts as a TensorFlow graph, but is cut short or damaged. "
            "Save or copy it again."
        )
    return NotAModel(
        f"'{name}' is not a graph: it holds no TensorFlow ops, or is cut short. Pass {FORMATS}."
    )
