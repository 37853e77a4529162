"""Opens a .keras or .h5 file: checks its config, loads it with Keras and traces the model."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import logging
import random
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from graphlens import isolation
from graphlens.errors import InputError
from graphlens.files import keras_config
from graphlens.program import model_file
from graphlens.program.model_file import Counts, Listing, ModelFile, NotAModel, Subject

_LARGEST_CONFIG = 64 << 20
_SECONDS_FOR_HDF5 = 20
_BYTES_A_SECOND = 10 << 20


def read(path: Path, name: str, is_hdf5: bool, trace: Callable[[Any], Subject]) -> ModelFile:
    version, text = _hdf5_config(path, name) if is_hdf5 else _archive_config(path, name)
    try:
        config = json.loads(text)
    except (ValueError, RecursionError):
        raise _damaged(name) from None
    package = "tf_keras" if version.startswith(("1.", "2.")) else "keras"
    description = f"Keras {version[:1]} model{' in HDF5' if is_hdf5 else ''}"

    def open_file(tags: frozenset[str] | None, signature: str | None) -> Subject:

        model_file.refuse_choice(name, description, tags, signature)
        library = _library(package, name)
        load_it = f"{package}.saving.load_model({name!r}, compile=False"
        if problem := keras_config.needs_code(config, library):
            raise InputError(
                f"'{name}' {problem}. graphlens runs no code for a file. If you trust it, load it "
                f"yourself and pass the model: graphlens.show({load_it}, safe_mode=False, "
                "custom_objects={...}))."
            )
        try:
            with _leaving_no_trace(), _under_suffix(path, is_hdf5) as readable:
                model = library.saving.load_model(readable, compile=False, safe_mode=True)
                subject = trace(model)
        except InputError as error:
            raise InputError(f"{error} To get the model: {load_it}).") from None
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"Keras cannot load '{name}' ({type(error).__name__}: {cause}). It may be damaged, "
                f"or of another Keras version. If {load_it}) works for you, pass that model."
            ) from None
        return subject._replace(offers=[subject.offer])

    listings = [Listing("Layers", rows)] if (rows := keras_config.layers(config)) else []
    format_name = "keras_h5" if is_hdf5 else "keras"
    return ModelFile(path.name, format_name, description, Counts, listings, open_file)


def _damaged(name: str) -> InputError:
    return InputError(f"'{name}' is a Keras file that is cut short or damaged. Copy it again.")


def _archive_config(path: Path, name: str) -> tuple[str, bytes]:
    try:
        if path.is_dir():
            metadata, config = ((path / e).read_bytes() for e in ("metadata.json", "config.json"))
        else:
            with zipfile.ZipFile(path) as archive:
                if "config.json" not in archive.namelist():
                    raise NotAModel(
                        f"'{name}' is a zip archive with no Keras model in it. If it holds another "
                        "kind of model, unpack it and open that."
                    )
                if archive.getinfo("config.json").file_size > _LARGEST_CONFIG or archive.testzip():
                    raise _damaged(name)
                metadata, config = archive.read("metadata.json"), archive.read("config.json")
        return str(json.loads(metadata)["keras_version"]), config
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError):
        raise _damaged(name) from None
    except (LookupError, TypeError, ValueError):
        raise _damaged(name) from None


def _hdf5_config(path: Path, name: str) -> tuple[str, str]:
    """HDF5 has no checksums, and its library can crash on damage, so a child reads it first."""
    h5py = importlib.import_module("h5py")
    seconds = _SECONDS_FOR_HDF5 + path.stat().st_size / _BYTES_A_SECOND
    try:
        version, config, is_whole = isolation.isolated(
            functools.partial(_scan, h5py, path), seconds
        )
    except isolation.Failed:
        raise _damaged(name) from None
    if not config:
        raise NotAModel(
            f"'{name}' holds weights or other data, but no model. Build the model in Python and "
            "pass it to graphlens.show, or save it whole with model.save(...)."
        )
    if not is_whole:
        raise InputError(
            f"'{name}' refers to data in other files, which graphlens does not follow. "
            "If you trust it, load it yourself and pass the model."
        )
    return version or "2.0", config


def _scan(h5py: Any, path: Path) -> tuple[str, str, bool]:
    def text(value: Any) -> str:
        return value.decode() if isinstance(value, bytes) else str(value)

    with h5py.File(path, "r") as file:
        found = text(file.attrs.get("keras_version", "")), text(file.attrs.get("model_config", ""))
        pending = [file] if found[1] else []
        for item in pending:
            dict(item.attrs)
            if isinstance(item, h5py.Group):
                if not all(isinstance(item.get(key, getlink=True), h5py.HardLink) for key in item):
                    return (*found, False)
                pending += (item[key] for key in item)
            elif item.external or item.is_virtual:
                return (*found, False)
            elif item.nbytes > 1000 * file.id.get_filesize():
                raise ValueError("No dataset compresses so well.")
            else:
                item[()]
    return (*found, True)


def _library(package: str, name: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise InputError(
            f"'{name}' was saved by Keras 2, which needs the tf_keras package. Install graphlens's "
            "`keras2` extra, or run `pip install tf_keras` in the version of your TensorFlow."
        ) from None


@contextlib.contextmanager
def _under_suffix(path: Path, is_hdf5: bool) -> Iterator[str]:
    """Keras goes by a file's suffix."""
    suffixes = (".h5", ".hdf5") if is_hdf5 else (".keras",)
    if path.is_dir() or path.suffix in suffixes:
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, f"model{suffixes[0]}")
        try:
            alias.symlink_to(path.absolute())
        except OSError:
            alias.write_bytes(path.read_bytes())
        yield str(alias)


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Keras seeds each new layer from Python's generator, which the user's program relies on."""
    state, silenced = random.getstate(), logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(silenced)
        random.setstate(state)
