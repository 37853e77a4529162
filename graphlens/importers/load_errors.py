"""Builds the error for a path that no reader accepts, and says what the path holds."""

from __future__ import annotations

import os
import re
from pathlib import Path

from graphlens.errors import InputError
from graphlens.ir.model_file import NotAModel, list_choices

FORMATS = (
    "a SavedModel, a GraphDef, a .meta, .tflite, .keras or .h5 file, a Keras config, "
    "or a graphlens report"
)
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".tflite", ".keras", ".h5", ".hdf5")
_MOST_ENTRIES_LISTED = 2_000
# The last bytes of a checkpoint's index, which is a sorted table.
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")


def file_without_graph(name: str, path: Path, first_word: str) -> InputError:
    """Return the error for a file with no graph, naming what its bytes look like."""
    with path.open("rb") as file:
        head = file.read(4096)
        file.seek(max(0, path.stat().st_size - len(_TABLE_MAGIC)))
        tail = file.read()
    if not first_word:
        return NotAModel(f"'{name}' is empty. Save or copy it again.")
    if b"version https://git-lfs." in head:
        return NotAModel(
            f"'{name}' is a Git LFS pointer, not the model itself. Run `git lfs pull` in its "
            "repository to fetch the real file."
        )
    is_shard = re.search(r"\.data-\d{5}-of-\d{5}$", path.name)
    if is_shard or tail == _TABLE_MAGIC or first_word == "model_checkpoint_path":
        return checkpoint(name, path.parent)
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return NotAModel(f"'{name}' is an archive. Unpack it, and open the model inside.")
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


def folder_without_model(name: str, folder: Path) -> NotAModel:
    """Return the error for a folder that is not a model, listing any models inside it."""
    if any(each == "checkpoint" or each.endswith(".index") for each in _entries(folder)):
        return checkpoint(name, folder)
    models = _models_in(folder)
    advice = (
        f"Open one of the models in it: {list_choices(models)}." if models else f"Pass {FORMATS}."
    )
    return NotAModel(f"The folder '{name}' holds no saved_model.pb. {advice}")


def checkpoint(name: str, folder: Path) -> NotAModel:
    """Return the error for a checkpoint, pointing to a graph near it if there is one."""
    if any((folder.parent / each).is_file() for each in SAVED_MODEL_FILES):
        advice = f"Open the SavedModel that it belongs to: '{folder.parent}'."
    elif models := _models_in(folder):
        advice = f"Open the graph beside it: {list_choices(models)}."
    else:
        advice = "Build the model in Python and pass it to graphlens.show, or export a SavedModel."
    return NotAModel(f"'{name}' is a checkpoint, which holds weights but no graph. {advice}")


def too_large(name: str, size: int, limit: int, advice: str) -> InputError:
    """Return the error for a file that is over a size limit."""
    return InputError(
        f"'{name}' has {size >> 20:,} MB, and graphlens reads such a file up to "
        f"{limit >> 20:,} MB. {advice}"
    )


def _entries(folder: Path) -> list[str]:
    return sorted(os.listdir(folder))[:_MOST_ENTRIES_LISTED]


def _models_in(folder: Path) -> list[str]:
    return [
        name
        for name in _entries(folder)
        if name.lower().endswith(_MODEL_SUFFIXES)
        or any(os.path.isfile(folder / name / inner) for inner in SAVED_MODEL_FILES)
    ]
