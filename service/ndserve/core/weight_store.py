"""Keeps a model's weights as they were read, outside the process's own memory.

onnxruntime rearranges most weights into memory of its own, but a variant that is built later needs
the originals, and the model's file may have been replaced by then. So they are copied to a
temporary file that has no name, and mapped from there.
"""

import mmap
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Self

import numpy as np

from ndserve.core.source import Array

# Smaller tensors stay inside their graph, where shape inference can read them.
LARGE_BYTES = 1 << 16

_LEAST_FILE_BYTES, _ALIGNMENT = 1 << 20, 64
# Workers and other programs need the temporary folder too.
_SPARE_DISK_BYTES = 256 << 20
# A step of this size holds the GIL for a millisecond or two.
_CHUNK_BYTES = 4 << 20
_RELEASE_SECONDS = 0.005


class _Pages(mmap.mmap):
    """Tells our maps from a caller's own, whose changes a release could lose."""


class WeightStore:
    """Takes up to `size` bytes. If no disk has room for them, they stay in memory."""

    def __init__(self, size: int) -> None:
        size += _ALIGNMENT * (size // LARGE_BYTES)
        self._file = _open_on_disk(size) if size >= _LEAST_FILE_BYTES else None
        if self._file:
            self._map = _Pages(self._file.fileno(), size, access=mmap.ACCESS_READ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def keep(self, array: Array) -> Array:
        """Give an equal array to hold in place of this one, which has to be in C order."""
        if self._file is None or array.nbytes < LARGE_BYTES:
            return array
        return self.join([array.data]).view(array.dtype).reshape(array.shape)

    def read(self, source: IO[bytes], length: int) -> Array:
        """Take the next bytes of a file. There are fewer if it ends first."""
        if self._file is None:
            return np.frombuffer(source.read(length), np.uint8)
        lefts = range(length, 0, -_CHUNK_BYTES)
        return self.join(source.read(min(left, _CHUNK_BYTES)) for left in lefts)

    def join(self, chunks: Iterable[bytes | memoryview]) -> Array:
        """Take an array's bytes as they are made."""
        if self._file is None:
            return np.frombuffer(b"".join(chunks), np.uint8)
        start = self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
        self._file.writelines(chunks)
        self._file.flush()
        return np.frombuffer(self._map, np.uint8, self._file.tell() - start, start)


def is_on_disk(array: Array) -> bool:
    return _find_map(array) is not None


def release_pages(arrays: Iterable[Array]) -> None:
    """Take stored weights out of resident memory. They come back as they are read."""
    for pages in filter(None, {_find_map(array) for array in arrays}):
        for start in range(0, len(pages), 8 * _CHUNK_BYTES):
            pages.madvise(mmap.MADV_DONTNEED, start, 8 * _CHUNK_BYTES)


@contextmanager
def releasing_pages(arrays: Iterable[Array]) -> Iterator[None]:
    """Release them as the block reads them, so that they and its copy are never both resident."""
    stored, done = [x for x in arrays if is_on_disk(x)], threading.Event()

    def release_often() -> None:
        while not done.wait(_RELEASE_SECONDS):
            release_pages(stored)

    if stored:
        threading.Thread(target=release_often, name="ndserve-release", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        release_pages(stored)


def _find_map(array: Array) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner.obj if isinstance(getattr(owner, "obj", None), _Pages) else None


def _open_on_disk(size: int) -> IO[bytes] | None:
    if sys.platform != "linux":
        return None
    # Many systems keep /tmp in memory, and /var/tmp on a disk.
    for folder in [os.environ["TMPDIR"]] if os.environ.get("TMPDIR") else ["/tmp", "/var/tmp"]:
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            if (
                not _is_in_memory(file)
                and shutil.disk_usage(folder).free > size + _SPARE_DISK_BYTES
            ):
                os.posix_fallocate(file.fileno(), 0, size)
                return open(os.dup(file.fileno()), "r+b")
    return None


def _is_in_memory(file: IO[bytes]) -> bool:
    """Only the files of a tmpfs have seals."""
    import fcntl

    try:
        fcntl.fcntl(file, fcntl.F_GET_SEALS)
    except OSError:
        return False
    return True
