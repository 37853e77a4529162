"""Tells from its content what a path holds, and explains what is no model."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from graphlens.errors import InputError
from graphlens.program.model_file import LARGEST_FILE, LARGEST_TEXT_FILE, NotAModel, choices

FORMATS = "a SavedModel, a GraphDef, a .meta, .tflite, .keras or .h5 file, or a graphlens report"

FileKind = Literal["report", "binary", "text", "tflite", "keras", "hdf5"]

_HEAD_BYTES = 1 << 20
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".tflite", ".keras", ".h5", ".hdf5")
_MOST_ENTRIES_LISTED = 2_000
# The last bytes of a checkpoint's index, which is a sorted table.
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_COMMENTS = re.compile(r"^\s*#.*", re.MULTILINE)


class Sniffed(NamedTuple):
    kind: FileKind
    path: Path
    size: int
    # Of a text proto: its encoding, and the name of its first field.
    encoding: str = ""
    first_field: str = ""


def sniff(given: str) -> Sniffed:
    if not given or "\0" in given:
        raise InputError(f"{given[:40]!r} is not a path. Pass the path of {FORMATS}.")
    try:
        path = Path(given).expanduser()
        if path.is_dir():
            if (path / "config.json").is_file() and (path / "metadata.json").is_file():
                return Sniffed("keras", path, 0)
            path = _saved_model_in(path, given)
        elif not path.exists() and Path(f"{path}.index").is_file():
            raise _checkpoint(given, path.parent)
        return _sniff_file(path, given)
    except OSError as error:
        raise InputError(f"Cannot read '{given}': {error.strerror}. Check the path.") from None


def _sniff_file(path: Path, given: str) -> Sniffed:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"'{given}' is a pipe or a device. Save its content as a file first.")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(max(0, size - len(_TABLE_MAGIC)))
        tail = file.read()
    if head.startswith(b"PK\x03\x04"):
        return Sniffed("keras", path, size)
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        return Sniffed("hdf5", path, size)
    encoding = json.detect_encoding(head)
    text = _COMMENTS.sub("", head.decode(encoding, "replace")).lstrip()
    if size <= len(head) and not text:
        raise NotAModel(f"'{given}' is empty. Save or copy it again.")
    if text.startswith("version https://git-lfs."):
        raise NotAModel(
            f"'{given}' is a Git LFS pointer, not the model itself. Run `git lfs pull` in its "
            "repository to fetch the real file."
        )
    is_shard = re.search(r"\.data-\d{5}-of-\d{5}$", path.name)
    if is_shard or tail == _TABLE_MAGIC or text.startswith("model_checkpoint_path"):
        raise _checkpoint(given, path.parent)
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        raise NotAModel(f"'{given}' is an archive. Unpack it, and open the model inside.")
    if head[4:8] == b"TFL3":
        return _within(LARGEST_FILE, Sniffed("tflite", path, size), given)
    if re.match(r'\{\s*("|\}|$)', text):
        return Sniffed("report", path, size)
    if first := re.match(r"([a-z_]+)\s*[:{<]", text):
        return _within(LARGEST_TEXT_FILE, Sniffed("text", path, size, encoding, first[1]), given)
    return _within(LARGEST_FILE, Sniffed("binary", path, size), given)


def _within(limit: int, found: Sniffed, given: str) -> Sniffed:
    if found.size > limit:
        advice = "Save it in binary form." if found.kind == "text" else "Export it without weights."
        raise InputError(
            f"'{given}' has {found.size >> 20:,} MB, and graphlens reads such a file up to "
            f"{limit >> 20:,} MB. {advice}"
        )
    return found


def _saved_model_in(folder: Path, given: str) -> Path:
    for name in _SAVED_MODEL_FILES:
        if (folder / name).is_file():
            return folder / name
    names = sorted(os.listdir(folder))[:_MOST_ENTRIES_LISTED]
    if any(name == "checkpoint" or name.endswith(".index") for name in names):
        raise _checkpoint(given, folder)
    models = _models_in(folder)
    advice = f"Open one of the models in it: {choices(models)}." if models else f"Pass {FORMATS}."
    raise NotAModel(f"The folder '{given}' holds no saved_model.pb. {advice}")


def _models_in(folder: Path) -> list[str]:
    return [
        name
        for name in sorted(os.listdir(folder))[:_MOST_ENTRIES_LISTED]
        if name.endswith(_MODEL_SUFFIXES)
        or any(os.path.isfile(folder / name / inner) for inner in _SAVED_MODEL_FILES)
    ]


def _checkpoint(given: str, folder: Path) -> NotAModel:
    if any((folder.parent / name).is_file() for name in _SAVED_MODEL_FILES):
        advice = f"Open the SavedModel that it belongs to: '{folder.parent}'."
    elif models := _models_in(folder):
        advice = f"Open the graph beside it: {choices(models)}."
    else:
        advice = "Build the model in Python and pass it to graphlens.show, or export a SavedModel."
    return NotAModel(f"'{given}' is a checkpoint, which holds weights but no graph. {advice}")
