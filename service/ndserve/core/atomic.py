"""Writes a file so that it has its name only once it is whole."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ndserve.core.errors import InputError

# These are a full disk, a user's quota, and a limit on a file's size.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_out_of_room(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in NO_ROOM


@contextmanager
def name_full_disk(place: Path | str, *, rename: bool = False) -> Iterator[None]:
    """A failed write names no file. With `rename`, `place` also stands for any that is named."""
    try:
        yield
    except OSError as error:
        if is_out_of_room(error) and (rename or not error.filename):
            raise OSError(error.errno, error.strerror, str(place)) from None
        raise


@contextmanager
def open_atomic(
    path: Path, *, partial: Path | None = None, sync: bool = True
) -> Iterator[IO[bytes]]:
    """An older file stays as it is until the block has ended well, and passes on its permissions.

    What was written before a failure is dropped, or else kept in `partial`. Only one process at a
    time may write through that file. A full disk cuts it off anywhere, so then it is dropped too.
    A device or a pipe is written to directly.
    """
    if path.exists() and not path.is_file():
        with name_full_disk(path), path.open("wb") as stream:
            yield stream
        return
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}, since there is no folder {path.parent}")
    # A dot name keeps a server that watches the folder from seeing half a file.
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    # The names of drafts and working files would mean nothing to the user.
    with name_full_disk(path, rename=True), ExitStack() as locks:
        # Windows cannot rename a file that is open, and so none that is locked.
        if partial and os.name == "posix":
            locks.enter_context(_lock(draft := partial, path))
        try:
            with draft.open("wb") as file:
                _copy_permissions(path, draft)
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        except BaseException as error:
            with suppress(OSError):
                if partial and draft.stat().st_size and not is_out_of_room(error):
                    draft.replace(partial)
                else:
                    draft.unlink()
            raise


@contextmanager
def _lock(draft: Path, path: Path) -> Iterator[None]:
    import fcntl

    with draft.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have renamed the file between our opening and locking it.
            is_ours = os.path.samestat(os.fstat(file.fileno()), draft.lstat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise InputError(f"another process is writing {path}; wait, or choose another name")
        yield


def _copy_permissions(old: Path, new: Path) -> None:
    try:
        found = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(found.st_mode)
    if os.name == "posix":
        with suppress(OSError):
            os.chown(new, found.st_uid, -1)
        try:
            os.chown(new, -1, found.st_gid)
        except OSError:
            # The old group's rights are not for another group.
            mode &= ~stat.S_IRWXG
    new.chmod(mode)
