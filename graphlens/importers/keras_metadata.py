"""Reads the classes and settings that Keras 2 stores for the layers of a SavedModel."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from graphlens.importers.object_graph import ObjectGraph
from graphlens.ir.layer_names import is_generated
from graphlens.ir.model import Layer, Variable

# Field numbers of Keras's `SavedObject` message, whose definition is not part of TensorFlow.
_NODE_ID, _METADATA = 2, 5
_LARGEST_FILE = 64 << 20
_DEEPEST = 40
_LONGEST_TEXT = 80
_CONTAINERS = ("Sequential", "Functional")


def layers_of(objects: ObjectGraph, folder: Path) -> tuple[Layer, ...]:
    """Return the outermost layers, or none if the file's Keras metadata is missing or damaged."""
    # Up to TensorFlow 2.4 the record is in the object graph itself.
    texts = objects.metadata() | dict(_stored_beside(folder / "keras_metadata.pb"))
    records = {number: record for number, text in texts.items() if (record := _record(text))}
    if not records:
        return ()
    layers: dict[int, Layer | None] = {}

    def build(number: int, depth: int) -> Layer | None:
        if number not in layers and depth < _DEEPEST:
            layers[number] = None
            near = objects.held_by(number, records)
            inner = [each for n in near if n in records and (each := build(n, depth + 1))]
            counted = {weight for each in inner for weight in each.all_weights()}
            # A model lists the variables of its metrics too.
            counted |= {v for n in near if n in records for v in objects.variables_of(n)}
            own = (each for each in map(objects.variable, near) if each and each not in counted)
            layers[number] = _layer(records[number], tuple(dict.fromkeys(own)), tuple(inner))
        return layers.get(number)

    outermost = [0] if 0 in records else [n for n in objects.held_by(0, records) if n in records]
    return tuple(filter(None, (build(number, 0) for number in outermost)))


def _stored_beside(path: Path) -> Iterator[tuple[int, str]]:
    with contextlib.suppress(OSError, DecodeError):
        if path.is_file() and path.stat().st_size <= _LARGEST_FILE:
            for _, node in _fields(path.read_bytes()):
                fields = dict(_fields(node)) if isinstance(node, bytes) else {}
                number, text = fields.get(_NODE_ID, 0), fields.get(_METADATA)
                if isinstance(number, int) and isinstance(text, bytes):
                    yield number, text.decode(errors="replace")


def _fields(message: bytes) -> list[tuple[int, Any]]:
    return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(message))]


def _record(text: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        match record := json.loads(text):
            case {"name": str(), "class_name": str()}:
                return dict(record)
    return None


def _layer(
    record: Mapping[str, Any], weights: tuple[Variable, ...], inner: tuple[Layer, ...]
) -> Layer | None:
    """Return the layer that a record describes, or None if it describes a metric."""
    if not record.keys() & {"trainable", "batch_input_shape"}:
        return None
    name, config = record["name"], record.get("config")
    # A registered class is stored as `package>Class`.
    class_name = record["class_name"].rpartition(">")[2]
    stored = config.items() if isinstance(config, dict) else ()
    settings = ((key, _setting(value)) for key, value in stored if key != "name")
    return Layer(
        name,
        name,
        class_name,
        tuple(each for each in settings if each[1] is not None),
        () if class_name in _CONTAINERS else weights,
        inner,
        has_generated_name=is_generated(name, class_name),
        is_container=class_name in _CONTAINERS,
        is_implicit=class_name == "InputLayer",
    )


def _setting(value: Any) -> Any:
    match value:
        case {"class_name": "__tuple__", "items": list(items)} | list(items):
            return tuple(items) if items and all(type(each) is int for each in items) else None
        case {"class_name": str(text)} | str(text):
            return text[:_LONGEST_TEXT]
    return value if isinstance(value, int | float) else None
