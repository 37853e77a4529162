"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from graphlens.errors import InputError


def writable(path: str | os.PathLike[str]) -> Path:
    target = Path(os.path.expanduser(path))
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder '{target.parent}'"
        raise InputError(f"Cannot write '{target}': {cause}. Choose another path.")
    return target


def check_room(target: Path) -> None:
    """Tries what `write_whole` will do, so that a refusal does not come after a long job."""
    if target.is_file() or not target.exists():
        _with_a_draft(target, lambda draft: draft.touch())


def write_whole(target: Path, content: str | bytes) -> Path:
    """A failed write must not cost the file that is already there, which keeps its permissions."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if target.exists() and not target.is_file():
        # A pipe or a device such as /dev/stdout must be written to, not replaced.
        target.write_bytes(data)
        return target

    def write(draft: Path) -> None:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(data)
        draft.replace(target.resolve())

    _with_a_draft(target, write)
    return target


def _with_a_draft(target: Path, work: Callable[[Path], None]) -> None:
    draft = target.resolve().with_name(f".graphlens-{uuid.uuid4().hex}.tmp")
    try:
        work(draft)
    except OSError as error:
        raise type(error)(
            error.errno, f"Cannot write here ({error.strerror})", str(target)
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
