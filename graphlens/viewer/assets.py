"""The built viewer, which the build hook puts into `static/`."""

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
    return _read(name).decode()


def packed_viewer() -> bytes:
    return _read("viewer.gz")


@functools.cache
def viewer_id() -> str:
    return hashlib.sha256(packed_viewer()).hexdigest()[:16]
