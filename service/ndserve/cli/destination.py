"""Decides whether a command may replace a file that exists.

A forgotten name, as in `-o *.png`, makes the first input the output. So a command replaces only
what it could itself have written.
"""

import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ndserve.core.atomic import replacing
from ndserve.core.errors import InputError, NdserveError

Recogniser = Callable[[Path], bool]

_HEAD_BYTES = 1 << 22


def refuse_overwriting(output: Path, sources: Iterable[str | Path | None]) -> None:
    """A source may be an argument of the form NAME=FILE."""
    existing = [path for path in (output, _partial(output)) if path.exists()]
    names = [str(source) for source in sources if source] if existing else []
    for source in map(Path, names + [name.partition("=")[2] for name in names if "=" in name]):
        if source.exists() and any(map(source.samefile, existing)):
            raise InputError(f"writing {output} would overwrite {source}; choose another name")


def refuse_other_kinds(output: Path, kind: str, is_that_kind: Recogniser) -> None:
    if output.is_file() and output.stat().st_size and not is_that_kind(output):
        raise InputError(
            f"{output} exists and is not {kind}, so it is not overwritten; "
            "choose another name, or delete it first"
        )


@contextmanager
def replacing_rows(path: Path, warn: Callable[[str], None]) -> Iterator[IO[bytes]]:
    """After a failure the old file is as it was, and what was written is in PATH.partial."""
    partial, has_begun = _partial(path), False
    try:
        with replacing(path, partial=partial) as file:
            has_begun = True
            yield file
    finally:
        if has_begun and partial.is_file():
            warn(f"{path} was not written; the rows that were done are in {partial}")


def starts_like(pattern: bytes) -> Recogniser:
    return lambda path: re.match(pattern, _head(path), re.DOTALL) is not None


def is_export(path: Path) -> bool:
    from ndserve.formats.onnx.exports import read_record
    from ndserve.formats.onnx.source import read_onnx

    try:
        return read_record(read_onnx(path)) is not None
    except NdserveError:
        return False


def is_npz_of_results(outputs: Collection[str], path: Path) -> bool:
    """Ours are marked. Another will do if it holds nothing but these outputs."""
    from ndserve.formats.array_files import RESULTS_MARK

    try:
        with zipfile.ZipFile(path) as archive:
            entries, comment = archive.namelist(), archive.comment
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    return comment == RESULTS_MARK or {f"{name}.npy" for name in outputs}.issuperset(entries)


def is_table_of_results(
    outputs: Collection[str], keys: Collection[str], encoding: str | None, path: Path
) -> bool:
    """Its header has columns that only results have, or else nothing but results and `keys`.

    A table for training may well have a column `y`, and a model an output of that name.
    """
    header = _head(path).decode(encoding or "utf-8", "replace").lstrip("\ufeff").partition("\n")[0]
    if re.search(r"top1_label\W|probability\Wx1\Wy1\Wx2\Wy2\s*$", header):
        return True
    result = rf"(?<!\w)({_any_of(outputs)})(_\d+)*(?!\w)"
    rest, count = re.subn(result, "", header)
    return bool(count) and not re.search(r"\w", re.sub(rf"(input_)?({_any_of(keys)})", "", rest))


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _partial(path: Path) -> Path:
    return Path(f"{path.resolve() if path.is_symlink() else path}.partial")
