"""Reads the built viewer, which the build hook puts into `static/`."""

import functools
import hashlib
from pathlib import Path

STATIC = Path(__file__).parent / "static"


@functools.cache
def _read(name: str) -> bytes:
    try:
        return (STATIC / name).read_bytes()
    except FileNotFoundError:
        raise RuntimeError(
            f"graphlens's viewer is not built ({name} is missing). In a checkout run `make build`; "
            "otherwise reinstall graphlens-tf."
        ) from None


def text(name: str) -> str:
    """Return a built file as text."""
    return _read(name).decode()


def packed_viewer() -> bytes:
    """Return the compressed bundle that draws graphs in the browser."""
    return _read("viewer.gz")


@functools.cache
def viewer_id() -> str:
    """Return the bundle's hash, so that explorers of one version can share it in a page."""
    return hashlib.sha256(packed_viewer()).hexdigest()[:16]
