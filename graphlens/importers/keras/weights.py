"""Reads the weights of a Keras file, and tells whether Keras may load them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphlens import isolation
from graphlens.importers.format_detection import DetectedFile
from graphlens.importers.keras.config import ZIP_DAMAGE, seconds_for
from graphlens.importers.keras.custom_objects import records
from graphlens.ir.constants import TensorType

_SUFFIX = ".weights.h5"


class Dataset(NamedTuple):
    """Holds the path of a weight in its HDF5 file, and its type."""

    path: str
    type: TensorType


class Weights(NamedTuple):
    """Lists the weights in a Keras file, without their values."""

    # By the parts of each dataset's path. Empty if the weights are missing or unsafe to load.
    types: dict[tuple[str, ...], Dataset]
    # An .h5 file stores weights by layer name. An archive stores them by class and order.
    is_by_name: bool
    is_loadable: bool


def read(found: DetectedFile) -> Weights:
    """Return the types of the file's weights, and whether Keras can load them safely."""
    h5py, is_by_name = importlib.import_module("h5py"), found.kind == "hdf5"
    types: dict[tuple[str, ...], Dataset] = {}
    files = 0
    try:
        for path in _files(found):
            scan = functools.partial(_scan, h5py, path)
            listed = isolation.run_isolated(scan, seconds_for(path.stat().st_size))
            types |= {
                tuple(k.replace("\\", "/").split("/")): Dataset(k, TensorType(*v))
                for k, v in listed
            }
            files += 1
    except (isolation.IsolatedWorkFailed, *ZIP_DAMAGE):
        return Weights({}, is_by_name, False)
    if is_by_name:
        types = {key[1:]: each for key, each in types.items() if key[0] == "model_weights"}
    return Weights(types, is_by_name, files > 0)


def values(found: DetectedFile, names: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """Yield the values of datasets that `read` has checked. `names` names each dataset's path."""
    for path in _files(found) if names else ():
        with importlib.import_module("h5py").File(path, "r") as file:
            yield from ((name, file[key][...]) for key, name in names.items() if key in file)


def vocabularies(found: DetectedFile, config: Any) -> Iterator[tuple[str, Any]]:
    """Yield the checksums of the vocabularies in the config, and of the archive's assets."""
    import numpy as np

    from graphlens.compare.weights import VOCABULARIES

    listed = (each["vocabulary"] for each in records(config) if each.get("vocabulary"))
    checksums = [zlib.crc32(repr(each).encode()) for each in listed]
    if found.kind == "keras":
        with contextlib.suppress(*ZIP_DAMAGE):
            if found.path.is_dir():
                files = filter(Path.is_file, sorted(found.path.glob("assets/**/*")))
                checksums += (zlib.crc32(each.read_bytes()) for each in files)
            else:
                with zipfile.ZipFile(found.path) as archive:
                    members = sorted(archive.infolist(), key=lambda each: each.filename)
                checksums += (e.CRC for e in members if "assets/" in e.filename and not e.is_dir())
    yield VOCABULARIES, np.array(checksums, str)


def _files(found: DetectedFile) -> Iterator[Path]:
    if found.kind == "hdf5":
        yield found.path
    elif found.path.is_dir():
        yield from sorted(found.path.glob(f"*{_SUFFIX}"))
    else:
        # HDF5 jumps back and forth, and each jump back in a zip starts reading again.
        with zipfile.ZipFile(found.path) as archive, tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "weights")
            for member in (each for each in archive.namelist() if each.endswith(_SUFFIX)):
                with archive.open(member) as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
                yield copy


def _scan(h5py: Any, path: Path) -> list[tuple[str, tuple[str, tuple[int, ...]]]]:
    """Return each dataset's path and type.

    It reads everything that Keras would, so that damage crashes this child process and not the
    user's.
    """
    found = []
    with h5py.File(path, "r") as file:
        pending = [file]
        for item in pending:
            dict(item.attrs)
            if isinstance(item, h5py.Group):
                if not all(isinstance(item.get(key, getlink=True), h5py.HardLink) for key in item):
                    raise ValueError("It links to another file.")
                pending += (item[key] for key in item)
            elif item.external or item.is_virtual or item.nbytes > 1000 * file.id.get_filesize():
                raise ValueError("Its data is not in it.")
            else:
                item[()]
                dtype = item.attrs.get("dtype", item.dtype.name)
                found.append((item.name.strip("/"), (str(dtype), item.shape)))
    return found
