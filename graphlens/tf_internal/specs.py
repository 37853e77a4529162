"""Reads the fields of a `tf.TypeSpec`."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def fields_of(spec: tf.TypeSpec) -> dict[str, Any] | tuple[Any, ...]:
    """Return all that TensorFlow compares: by name for an extension type, else in order."""
    fields = spec._serialize()
    return dict(fields) if isinstance(spec, tf.experimental.ExtensionTypeSpec) else tuple(fields)


def elements_of(spec: tf.TypeSpec) -> Any:
    """Return the spec of what a dataset, an iterator or an optional yields."""
    return getattr(spec, "_element_spec", None)
