"""Parses a SavedModel, a MetaGraphDef or a GraphDef, binary or text, into meta graphs."""

from __future__ import annotations

import contextlib
import ctypes
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from google.protobuf import message, text_format

from graphlens.errors import InputError
from graphlens.importers import load_errors
from graphlens.ir.model_file import LARGEST_TEXT_FILE
from graphlens.tf_internal.generated import proto

# The format, and its meta graphs. A GraphDef is wrapped in a meta graph.
Parsed = tuple[str, list[Any]]

DESCRIPTIONS = {"graphdef": "GraphDef", "metagraph": "MetaGraphDef", "saved_model": "SavedModel"}

_OP_TYPE = re.compile(r"[\w>./-]+")
_NODES_CHECKED = 200


def parse(path: Path, name: str) -> Parsed:
    """Parse a binary or text file. Raise an error that says what it holds if it has no graph."""
    if parsed := binary(path):
        return parsed
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="replace") as text:
        tokens = text_format.Tokenizer(text)
        first_word = tokens.token
        tokens.NextToken()
        is_field = tokens.token in (":", "{", "<")
        for format_name, whole, target in _empty_messages():
            if is_field and first_word in target.DESCRIPTOR.fields_by_name:
                if (size := path.stat().st_size) > LARGEST_TEXT_FILE:
                    raise load_errors.too_large(name, size, LARGEST_TEXT_FILE, "Save it as binary.")
                text.seek(0)
                _merge_text(text, target, name, format_name)
                if _has_graphs(whole):
                    return format_name, whole.meta_graphs[:]
    raise load_errors.file_without_graph(name, path, first_word)


def binary(path: Path) -> Parsed | None:
    """Parse the file as each binary format in turn. Return None if none gives a graph."""
    data = path.read_bytes()
    for format_name, whole, target in _empty_messages():
        with contextlib.suppress(message.DecodeError, UnicodeDecodeError, RecursionError):
            target.ParseFromString(data)
            if _has_graphs(whole):
                return format_name, whole.meta_graphs[:]
    return None


def return_freed_memory() -> None:
    """Give the memory of freed protos back to the system.

    They took six times the file's size. glibc would keep that, and Python's objects cannot use it.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _empty_messages() -> Iterator[tuple[str, Any, Any]]:
    """Yield each format's name, an empty SavedModel, and the part of it to parse into."""
    for format_name in DESCRIPTIONS:
        target = whole = proto("SavedModel")()
        if format_name != "saved_model":
            target = whole.meta_graphs.add()
        if format_name == "graphdef":
            target = target.graph_def
        yield format_name, whole, target


def _merge_text(text: TextIO, target: Any, name: str, format_name: str) -> None:
    try:
        text_format.MergeLines(text, target, allow_unknown_field=True)
    except (text_format.Error, ValueError, RecursionError) as error:
        # The parser quotes the whole line, which may hold a megabyte of weights.
        place, _, rest = str(error).partition(" : ")
        problem = f"line {place.partition(':')[0]}: {rest.rpartition(chr(39) + ': ')[2][:120]}"
        raise InputError(
            f"'{name}' starts as a {DESCRIPTIONS[format_name]} in text, but is cut short or "
            f"damaged ({problem if rest else type(error).__name__}). Fix it, or save it again."
        ) from None


def _has_graphs(whole: Any) -> bool:
    return bool(whole.meta_graphs) and all(_is_graph(e.graph_def) for e in whole.meta_graphs)


def _is_graph(graph_def: Any) -> bool:
    """True if it has real ops. Other protos often parse too, as nodes with no name or type."""
    nodes = graph_def.node[:_NODES_CHECKED]
    if not nodes:
        return any(each.signature.name and each.ret for each in graph_def.library.function)
    valid = sum(bool(node.name and _OP_TYPE.fullmatch(node.op)) for node in nodes)
    return 2 * valid > len(nodes)
