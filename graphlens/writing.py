"""Writes a file whole or not at all."""

import os
import uuid
from pathlib import Path

from graphlens.errors import InputError


def writable(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder '{target.parent}'"
        raise InputError(f"Cannot write '{target}': {cause}. Choose another path.")
    return target


def write_whole(target: Path, text: str) -> Path:
    """A failed write must not cost the file that is already there."""
    content = text.encode(errors="replace")
    if target.exists() and not target.is_file():
        # A pipe or a device such as /dev/stdout must be written to, not replaced.
        target.write_bytes(content)
        return target
    real = target.resolve()
    draft = real.with_name(f".graphlens-{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)
    return target
