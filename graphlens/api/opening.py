"""Opens a path as a report or as a model file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from graphlens import files
from graphlens.errors import InputError
from graphlens.program.graph import Graph
from graphlens.program.model_file import Subject, refuse_choice
from graphlens.program.offers import without_collection
from graphlens.progress import progress
from graphlens.recording import Recording, SavedJournal
from graphlens.traces import report

Tags = str | Iterable[str] | None

_LONG_TEXT, _LONG_BINARY = 2 << 20, 100 << 20


def load(path: str | os.PathLike[str], tags: Tags, signature: str | None) -> Graph | Recording:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"load() takes the path of a model or a report, not a {type(path).__name__}. "
            "For a live object use graphlens.trace."
        )
    if not isinstance(signature, str | None):
        raise InputError('`signature` takes a name, as in signature="serving_default".')
    name, wanted = os.fsdecode(path), _tag_set(tags)
    found = files.sniff(name)
    if found.kind == "report":
        refuse_choice(name, "report", tags, signature)
        return Recording(SavedJournal(report.read(path)))
    with reading(found, name), without_collection():
        file = files.read(found, name, trace_model)
        return Graph(file.open(wanted, signature)._replace(file=file))


def trace_model(model: Any) -> Subject:
    from graphlens.tf.subjects import resolving

    return resolving.resolve(model, (), {})


def reading(found: files.Sniffed, name: str) -> AbstractContextManager[None]:
    is_long = found.size > (_LONG_TEXT if found.kind == "text" else _LONG_BINARY)
    return progress(f"reading {name}", is_long)


def _tag_set(tags: Tags) -> frozenset[str] | None:
    if tags is None:
        return None
    listed = tags.split(",") if isinstance(tags, str) else tags
    names = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(name, str) for name in names):
        raise InputError('`tags` takes a name or several, as in tags=["serve", "gpu"].')
    return frozenset(name.strip() for name in names if name.strip())
