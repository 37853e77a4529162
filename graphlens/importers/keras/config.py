"""Takes the config out of a Keras archive, folder, HDF5 file or JSON file."""

from __future__ import annotations

import functools
import importlib
import json
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from graphlens import isolation
from graphlens.errors import InputError
from graphlens.importers import load_errors
from graphlens.importers.format_detection import DetectedFile
from graphlens.ir.model_file import NotAModel

ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

_LARGEST_CONFIG = 64 << 20
_SECONDS_FOR_HDF5 = 20
_BYTES_A_SECOND = 10 << 20


class StoredConfig(NamedTuple):
    """Holds a parsed Keras config, and how it was stored."""

    config: dict[str, Any]
    # Keras 1, 2 or 3.
    major: int
    # True if the JSON is inside a JSON string, as `json.dump(model.to_json(), file)` writes it.
    is_quoted: bool


def read(found: DetectedFile, name: str) -> StoredConfig:
    """Return the file's config. Raise an error if it is missing or damaged."""
    if found.kind == "hdf5":
        text, version = _from_hdf5(found.path, name)
    elif found.kind == "keras":
        text, version = _from_archive(found.path, name)
    else:
        text, version = _from_file(found.path, name), ""
    try:
        config = json.loads(text)
        if is_quoted := isinstance(config, str):
            config = json.loads(config)
    except json.JSONDecodeError as error:
        raise damaged(name, f"its JSON breaks at line {error.lineno}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"The Keras config in '{name}' is not UTF-8 or UTF-16 text. Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError):
        raise damaged(name) from None
    if not isinstance(config, dict) or not isinstance(config.get("class_name"), str):
        raise damaged(name, "its config names no class")
    version = version or str(config.get("keras_version", ""))
    # `to_json` of Keras 3 states no version, and Keras 2 has always stated one.
    unstated = 3 if "module" in config else 2 if found.kind == "keras" else 1
    major = int(version[0]) if version[:1] in ("1", "2", "3") else unstated
    return StoredConfig(config, major, is_quoted)


def damaged(name: str, cause: str = "") -> InputError:
    """Return the error for a Keras file that is cut short or damaged."""
    return InputError(
        f"'{name}' is a Keras file that is cut short or damaged{cause and ': '}{cause}. "
        "Copy it again."
    )


def seconds_for(size: int) -> float:
    """Return the time limit for reading an HDF5 file of this many bytes."""
    return _SECONDS_FOR_HDF5 + size / _BYTES_A_SECOND


def _from_file(path: Path, name: str) -> bytes:
    _check_size(path.stat().st_size, name)
    return path.read_bytes()


def _check_size(size: int, name: str) -> None:
    if size > _LARGEST_CONFIG:
        raise load_errors.too_large(name, size, _LARGEST_CONFIG, "Load the model and pass that.")


def _from_archive(path: Path, name: str) -> tuple[bytes, str]:
    try:
        if path.is_dir():
            metadata = path / "metadata.json"
            version = _version(metadata.read_bytes() if metadata.is_file() else b"")
            return _from_file(path / "config.json", name), version
        with zipfile.ZipFile(path) as archive:
            # Zipping an unzipped model again puts all of it in a folder.
            nearest_last = sorted(archive.infolist(), key=lambda each: -len(each.filename))
            members = {PurePosixPath(each.filename).name: each for each in nearest_last}
            if "config.json" not in members:
                raise NotAModel(
                    f"'{name}' is a zip archive with no Keras model in it. If it holds another "
                    "kind of model, unpack it and open that."
                )
            _check_size(members["config.json"].file_size, name)
            listed = members.get("metadata.json")
            version = _version(archive.open(listed).read(1 << 16) if listed else b"")
            return archive.read(members["config.json"]), version
    except InputError:
        raise
    except ZIP_DAMAGE:
        raise damaged(name) from None


def _version(metadata: bytes) -> str:
    try:
        return str(json.loads(metadata)["keras_version"])
    except (LookupError, TypeError, ValueError):
        return ""


def _from_hdf5(path: Path, name: str) -> tuple[bytes, str]:
    """Return the config and the Keras version of an HDF5 file.

    A child process reads it, because the HDF5 library can crash on a damaged file.
    """
    work = functools.partial(_attributes, importlib.import_module("h5py"), path)
    try:
        config, version = isolation.run_isolated(work, _SECONDS_FOR_HDF5)
    except isolation.IsolatedWorkFailed:
        raise damaged(name) from None
    if not config:
        raise NotAModel(
            f"'{name}' holds weights or other data, but no model. Build the model in Python and "
            "pass it to graphlens.show, or save it whole with model.save(...)."
        )
    return config, version.decode(errors="replace")


def _attributes(h5py: Any, path: Path) -> list[bytes]:
    with h5py.File(path, "r") as file:
        values = [file.attrs.get(key, "") for key in ("model_config", "keras_version")]
    return [bytes(each) if isinstance(each, bytes) else str(each).encode() for each in values]
