"""A private folder in which a server's processes leave notes for each other."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ndserve.core.atomic import open_atomic


@dataclass(frozen=True)
class SharedFolder:
    """A note is replaced whole, so it needs no lock and no reader sees half of one."""

    folder: Path
    workers: int

    def write(self, kind: str, key: str | int, note: bytes) -> None:
        with open_atomic(self._path(kind, key), sync=False) as file:
            file.write(note)

    def read(self, kind: str, key: str | int) -> bytes:
        """Give no bytes if there is no such note."""
        try:
            return self._path(kind, key).read_bytes()
        except FileNotFoundError:
            return b""

    def read_all(self, kind: str) -> list[bytes]:
        return [path.read_bytes() for path in self.folder.glob(f"{kind}-*")]

    @contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        """Whether this process is now the only one that holds it. Its death lets go too."""
        # Windows has neither this module nor several workers.
        import fcntl

        with self._path("claim", name).open("wb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = True
            except BlockingIOError:
                is_ours = False
            yield is_ours

    def _path(self, kind: str, key: str | int) -> Path:
        # A key may be a model's name, which need not make a good file name.
        return self.folder / f"{kind}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}"
