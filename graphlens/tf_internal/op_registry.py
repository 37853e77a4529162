"""Lists TensorFlow's op types without importing it, and caches the list between runs."""

from __future__ import annotations

import contextlib
import functools
import os
import zlib
from pathlib import Path
from typing import Any

from graphlens import isolation
from graphlens.tf_internal import native
from graphlens.tf_internal.generated import proto

_SECONDS = 60


@functools.cache
def built_in_ops() -> dict[str, Any]:
    """Return each OpDef by name; nothing if TensorFlow's C library cannot be found."""
    try:
        return {each.name: each for each in proto("OpList").FromString(_op_list()).op}
    except (isolation.IsolatedWorkFailed, FileNotFoundError):
        return {}


def _op_list() -> bytes:
    library = native.library_path()
    build = zlib.crc32(repr((library, library.stat().st_size, library.stat().st_mtime)).encode())
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    kept = Path(folder, "graphlens", f"op-types-{build:08x}")
    # zlib's checksum rejects a file that is half written.
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(kept.read_bytes())
    listed: bytes = isolation.run_isolated(native.op_list, _SECONDS)
    with contextlib.suppress(OSError):
        if kept.is_absolute():
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(zlib.compress(listed))
    return listed
