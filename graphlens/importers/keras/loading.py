"""Loads a model with Keras, from a config that is known to run no code of its own."""

from __future__ import annotations

import contextlib
import json
import logging
import random
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphlens.importers.format_detection import DetectedFile
from graphlens.importers.keras import custom_objects


def with_weights(library: Any, found: DetectedFile, config: Any) -> Any:
    """Load the model and its weights in Keras's safe mode, without compiling it."""
    given = _given_objects(library, config)
    with _under_suffix(found) as path:
        return library.saving.load_model(path, given, compile=False, safe_mode=True)


def without_weights(library: Any, config: Any) -> Any:
    """Build the model from its config alone, with new weights, without compiling it."""

    def uncompiled(record: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in record.items() if key != "compile_config"}

    config = json.loads(json.dumps(config), object_hook=uncompiled)
    if library.__name__ == "keras":
        # The config of an .h5 file names no module.
        is_sequential = config["class_name"] == "Sequential"
        config.setdefault("module", "keras" if is_sequential else "keras.src.models.functional")
    return library.models.model_from_json(json.dumps(config), _given_objects(library, config))


def _given_objects(library: Any, config: Any) -> dict[str, Any]:
    import tensorflow as tf

    modules = (library.initializers, tf.nn, tf.math, tf)
    return {
        name: next(
            getattr(module, name) for module in modules[name.islower() :] if hasattr(module, name)
        )
        for name in custom_objects.from_tensorflow(config)
    }


@contextlib.contextmanager
def _under_suffix(found: DetectedFile) -> Iterator[str]:
    """Yield a path to the file with the suffix that Keras needs to recognise its format."""
    path = found.path
    suffix = "" if path.is_dir() else ".h5" if found.kind == "hdf5" else ".keras"
    if path.suffix == suffix:
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, f"model{suffix}")
        try:
            alias.symlink_to(path.absolute())
        except OSError:
            alias.write_bytes(path.read_bytes())
        yield str(alias)


@contextlib.contextmanager
def without_side_effects() -> Iterator[None]:
    """Silence warnings inside the block, and restore Python's random state afterwards.

    Keras seeds each new layer from Python's generator, which the user's program also uses.
    """
    state, silenced = random.getstate(), logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(silenced)
        random.setstate(state)
