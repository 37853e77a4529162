"""Finds the model file at a path, and detects its format from its content."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from graphlens.errors import InputError
from graphlens.importers import load_errors
from graphlens.importers.load_errors import FORMATS, SAVED_MODEL_FILES
from graphlens.ir.model_file import LARGEST_FILE

FileKind = Literal["report", "proto", "tflite", "keras", "hdf5", "keras_json"]

_HEAD_BYTES = 1 << 16


class DetectedFile(NamedTuple):
    """Holds a file's path and size, and the kind of reader that it needs."""

    kind: FileKind
    path: Path
    size: int


def detect_format(given: str) -> DetectedFile:
    """Return the model file at a path, which may be a folder. Raise an error if there is none."""
    if not given or "\0" in given:
        raise InputError(f"{given[:40]!r} is not a path. Pass the path of {FORMATS}.")
    if re.match(r"\w{2,}://", given):
        raise InputError(
            f"'{given}' is a URL, and only local paths open. Download it, and pass the copy's path."
        )
    try:
        path = Path(os.path.expanduser(given))
        if not path.is_dir():
            if not path.exists() and Path(f"{path}.index").is_file():
                raise load_errors.checkpoint(given, path.parent)
            return _file(path, given)
        for name in SAVED_MODEL_FILES:
            if (path / name).is_file():
                return _file(path / name, given)
        if (config := path / "config.json").is_file() and (
            (path / "metadata.json").is_file() or _file(config, given).kind == "keras_json"
        ):
            return DetectedFile("keras", path, 0)
        raise load_errors.folder_without_model(given, path)
    except OSError as error:
        raise InputError(f"Cannot read '{given}': {error.strerror}. Check the path.") from None


def _file(path: Path, given: str) -> DetectedFile:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"'{given}' is a pipe or a device. Save its content as a file first.")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"PK\x03\x04"):
        return DetectedFile("keras", path, size)
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        return DetectedFile("hdf5", path, size)
    if size > LARGEST_FILE:
        raise load_errors.too_large(given, size, LARGEST_FILE, "Export it without weights.")
    if head[4:8] == b"TFL3":
        return DetectedFile("tflite", path, size)
    text = head.decode(json.detect_encoding(head), "replace")
    if text.lstrip().startswith(("{", '"{')):
        from graphlens.importers import protos

        # A binary GraphDef whose first op takes 123 bytes also starts with a newline and `{`.
        if not protos.binary(path):
            return DetectedFile("keras_json" if _is_keras(path, text) else "report", path, size)
    return DetectedFile("proto", path, size)


def _is_keras(path: Path, head: str) -> bool:
    try:
        return "class_name" in json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        # The JSON is broken. This only chooses which reader reports that.
        return "class_name" in head
