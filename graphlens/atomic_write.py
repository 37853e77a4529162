"""Writes a file completely, or leaves the old file as it was."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Callable
from pathlib import Path

from graphlens.errors import InputError


def output_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. Raise an error if it is a folder or has no folder."""
    target = Path(os.path.expanduser(path))
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder '{target.parent}'"
        raise InputError(f"Cannot write '{target}': {cause}. Choose another path.")
    return target


def check_can_write(target: Path) -> None:
    """Raise an error now if the file cannot be written, and not after a long job."""
    if target.is_file() or not target.exists():
        _with_temporary_file(target, lambda temporary: temporary.touch())


def write_atomically(target: Path, content: str | bytes) -> Path:
    """Write a file so that a failure leaves the old one whole. Keep its mode, owner and links."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if target.exists() and not target.is_file():
        # A pipe or a device such as /dev/stdout must be written to, not replaced.
        target.write_bytes(data)
        return target

    def write(temporary: Path) -> None:
        temporary.touch()
        can_replace = not target.exists() or _copy_metadata(target, temporary)
        temporary.write_bytes(data)
        if can_replace:
            temporary.replace(target.resolve())
        else:
            # Writing the temporary file has shown that the disk has enough space.
            temporary.unlink()
            target.write_bytes(data)

    _with_temporary_file(target, write)
    return target


def _copy_metadata(target: Path, temporary: Path) -> bool:
    """Copy the mode and owner. Return True if replacing the file keeps its owner and links."""
    old, new = target.stat(), temporary.stat()
    try:
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(temporary, old.st_uid, old.st_gid)
    except PermissionError:
        shutil.copymode(target, temporary)
        return False
    shutil.copystat(target, temporary)
    return old.st_nlink == 1


def _is_read_only(target: Path) -> bool:
    """True if the file must not be written. The mode counts too, since root can write any file."""
    may_write = target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return not (may_write and os.access(target, os.W_OK))


def _with_temporary_file(target: Path, work: Callable[[Path], None]) -> None:
    temporary = target.resolve().with_name(f".graphlens-{uuid.uuid4().hex}.tmp")
    try:
        if target.is_file() and _is_read_only(target):
            raise PermissionError(errno.EACCES, "the file is read-only")
        work(temporary)
    except OSError as error:
        raise type(error)(
            error.errno, f"Cannot write here ({error.strerror})", str(target)
        ) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
