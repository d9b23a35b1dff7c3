"""Writes a file so that it has its name only once it is whole."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ndserve.core.errors import InputError


@contextmanager
def open_atomic(
    path: Path, *, partial: Path | None = None, sync: bool = True
) -> Iterator[IO[bytes]]:
    """An older file stays as it is until the block has ended well, and passes on its permissions.

    What was written before a failure is dropped, or else kept in `partial`. Only one process at a
    time may write through that file. A device or a pipe is written to directly.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}, since there is no folder {path.parent}")
    # A dot name keeps a server that watches the folder from seeing half a file.
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    with ExitStack() as locks:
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
        except BaseException:
            with suppress(OSError):
                if partial and draft.stat().st_size:
                    draft.replace(partial)
                else:
                    draft.unlink()
            raise
        draft.replace(path)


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
