"""Opens a path as a report or as a model file."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphlens import importers
from graphlens.errors import InputError
from graphlens.gc_pause import gc_paused
from graphlens.ir.graph import Graph
from graphlens.ir.model_file import ResolvedGraph, refuse_choice
from graphlens.progress import progress
from graphlens.recording.store import Recording, SavedTraceStore
from graphlens.source import literals
from graphlens.traces import report

Tags = str | Iterable[str] | None

_LARGE_FILE_BYTES = 100 << 20


def load(
    path: str | os.PathLike[str],
    tags: Tags,
    signature: str | None,
    import_tensorflow: Callable[[], None] = lambda: None,
    examples: tuple[Sequence[Any], dict[str, Any]] = ((), {}),
) -> Graph | Recording:
    """Return the `Graph` in a model file, or the `Recording` in a report.

    `import_tensorflow` is called first if the file needs TensorFlow. `examples` are the arguments
    to trace a Keras file's model with.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"load() takes the path of a model or a report, not a {type(path).__name__}. "
            "For a live object use graphlens.trace."
        )
    if not isinstance(signature, str | None):
        raise InputError('`signature` takes a name, as in signature="serving_default".')
    name, wanted = os.fsdecode(path), _tag_set(tags)
    found = importers.detect_format(name)
    if any(examples) and found.kind not in ("keras", "hdf5", "keras_json"):
        raise InputError(
            f"'{name}' is already traced, so it takes no example inputs. Choose among its graphs "
            "with tags=... and signature=..., or load the model yourself and pass that."
        )
    if found.kind == "report":
        refuse_choice(name, "report", tags, signature)
        return Recording(SavedTraceStore(report.read(path)))

    def library(package: str) -> Any:
        import_tensorflow()
        return importlib.import_module(package)

    failures: list[Exception] = []

    def trace(model: Any) -> ResolvedGraph:
        try:
            return _trace(model, *examples)
        except Exception as error:
            failures.append(error)
            raise

    with reading(found, name), gc_paused():
        file = importers.read(found, name, importers.Tracer(library, trace))
        resolved = file.open(wanted, signature)
    if any(examples) and resolved.runtime is None:
        # The reader falls back to the layers, which would hide that the inputs do not fit.
        raise next(iter(failures), None) or InputError(
            f"'{name}' cannot be run on example inputs, because its code or its weights are "
            "missing. Show it without inputs: the File panel says how to load it."
        )
    return Graph(resolved._replace(file=resolved.file or file))


def _trace(
    model: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
) -> ResolvedGraph:
    from graphlens.resolve import resolving

    with literals.from_a_model_file(True):
        return resolving.resolve(model, tuple(args), kwargs or {})


trace_model = importers.Tracer(importlib.import_module, _trace)


def reading(found: importers.DetectedFile, name: str) -> AbstractContextManager[None]:
    """Show a progress message during the block, if the file is large."""
    return progress(f"reading {name}", found.size > _LARGE_FILE_BYTES)


def _tag_set(tags: Tags) -> frozenset[str] | None:
    if tags is None:
        return None
    listed = tags.split(",") if isinstance(tags, str) else tags
    names = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(name, str) for name in names):
        raise InputError('`tags` takes a name or several, as in tags=["serve", "gpu"].')
    return frozenset(name.strip() for name in names if name.strip())
