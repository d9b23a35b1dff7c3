"""Decides whether a command may replace a file that exists.

A forgotten name, as in `-o *.png`, makes the first input the output. So a command replaces only
what it could itself have written.
"""

import re
import zipfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from ndserve.core.errors import InputError
from ndserve.core.signatures import read_head

HEAD_BYTES = 1 << 22


def refuse_overwriting(output: Path, sources: Iterable[str | Path | None]) -> None:
    """A source may be an argument of the form NAME=FILE."""
    existing = [path for path in (output, get_partial_path(output)) if path.exists()]
    names = [str(source) for source in sources if source] if existing else []
    for source in map(Path, names + [name.partition("=")[2] for name in names if "=" in name]):
        if source.exists() and any(map(source.samefile, existing)):
            raise InputError(f"writing {output} would overwrite {source}; choose another name")


def refuse_other_kinds(output: Path, kind: str, is_that_kind: Callable[[Path], bool]) -> None:
    if output.is_file() and output.stat().st_size and not is_that_kind(output):
        raise InputError(
            f"{output} exists and is not {kind}, so it is not overwritten; "
            "choose another name, or delete it first"
        )


def matches_start(pattern: bytes, path: Path) -> bool:
    return re.match(pattern, read_head(path, HEAD_BYTES), re.DOTALL) is not None


def is_npz_of_results(outputs: Collection[str], path: Path) -> bool:
    """Ours are marked. Another will do if it holds nothing but these outputs."""
    from ndserve.formats.array_files import RESULTS_MARK

    try:
        with zipfile.ZipFile(path) as archive:
            entries, comment = archive.namelist(), archive.comment
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    return comment == RESULTS_MARK or {f"{name}.npy" for name in outputs}.issuperset(entries)


def get_partial_path(path: Path) -> Path:
    return Path(f"{path.resolve() if path.is_symlink() else path}.partial")
