"""An output file that gets its name only once it is whole."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ndserve.errors import InputError


def refuse_overwriting(output: Path, sources: Iterable[str | Path | None]) -> None:
    """A source may be an argument of the form NAME=FILE."""
    existing = [path for path in (output, _partial(output)) if path.exists()]
    names = [str(source) for source in sources if source] if existing else []
    for source in map(Path, names + [name.partition("=")[2] for name in names if "=" in name]):
        if source.exists() and any(map(source.samefile, existing)):
            raise InputError(f"writing {output} would overwrite {source}; choose another name")


@contextmanager
def replacing(path: Path, warn: Callable[[str], None]) -> Iterator[IO[bytes]]:
    """After a failure the old file is as it was, and what was written is in PATH.partial."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    partial = _partial(path)
    if not partial.parent.is_dir():
        raise InputError(f"cannot write {path}, since there is no folder {partial.parent}")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path.resolve())
    finally:
        if partial.is_file() and partial.stat().st_size:
            warn(f"{path} was not written; the rows that were done are in {partial}")
        elif partial.is_file():
            partial.unlink()


def _partial(path: Path) -> Path:
    return Path(f"{path.resolve() if path.is_symlink() else path}.partial")
