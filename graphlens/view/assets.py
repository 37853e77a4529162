"""The built viewer, which the build hook puts into `static/`."""

import functools
import gzip
import hashlib
from pathlib import Path

STATIC = Path(__file__).parent / "static"


@functools.cache
def text(name: str) -> str:
    try:
        return (STATIC / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise RuntimeError(
            f"graphlens's viewer is not built ({name} is missing). In a checkout run `make build`; "
            "otherwise reinstall graphlens-tf."
        ) from None


@functools.cache
def packed_viewer() -> bytes:
    return gzip.compress(text("viewer.js").encode(), 6, mtime=0)


@functools.cache
def viewer_id() -> str:
    return hashlib.sha256(text("viewer.js").encode()).hexdigest()[:16]
