"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import shutil
import stat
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


def write_atomically(target: Path, content: str | bytes) -> Path:
    """Write so that a failure does not cost the old file, which keeps its mode, owner and links."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if target.exists() and not target.is_file():
        # A pipe or a device such as /dev/stdout must be written to, not replaced.
        target.write_bytes(data)
        return target

    def write(draft: Path) -> None:
        draft.touch()
        is_like_the_old = not target.exists() or _copy_metadata(target, draft)
        draft.write_bytes(data)
        if is_like_the_old:
            draft.replace(target.resolve())
        else:
            # The draft has shown that the disk has room.
            draft.unlink()
            target.write_bytes(data)

    _with_a_draft(target, write)
    return target


def _copy_metadata(target: Path, draft: Path) -> bool:
    """Return whether the draft can take the file's place without changing its owner or links."""
    old, new = target.stat(), draft.stat()
    try:
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(draft, old.st_uid, old.st_gid)
    except PermissionError:
        shutil.copymode(target, draft)
        return False
    shutil.copystat(target, draft)
    return old.st_nlink == 1


def _is_read_only(target: Path) -> bool:
    """The superuser may write any file, so the mode counts too."""
    may_write = target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return not (may_write and os.access(target, os.W_OK))


def _with_a_draft(target: Path, work: Callable[[Path], None]) -> None:
    draft = target.resolve().with_name(f".graphlens-{uuid.uuid4().hex}.tmp")
    try:
        if target.is_file() and _is_read_only(target):
            raise PermissionError(errno.EACCES, "the file is read-only")
        work(draft)
    except OSError as error:
        raise type(error)(
            error.errno, f"Cannot write here ({error.strerror})", str(target)
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
