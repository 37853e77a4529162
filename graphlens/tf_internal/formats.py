"""Reads the objects that `tf.saved_model.load` makes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def is_loaded_model(candidate: Any) -> bool:
    """True for the object that `tf.saved_model.load` returns."""
    return type(getattr(candidate, "__dict__", {}).get("signatures")).__name__ == "_SignatureMap"


def tracked_children(parent: Any) -> Iterator[tuple[str, Any]]:
    """Yield what a checkpoint would save under an object, by name."""
    if hasattr(parent, "_trackable_children"):
        yield from parent._trackable_children().items()


def resource_handle(resource: Any) -> Any:
    """Return the handle of a table or another resource, or None."""
    return getattr(resource, "_resource_handle", None)


def argument_keys(concrete: Any) -> list[str]:
    """Return the keywords by which a signature takes its tensors."""
    return list(getattr(concrete, "_arg_keywords", None) or ())
