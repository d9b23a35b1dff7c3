"""Arrays in files: .npy, .npz, and what Nd4j.write saves."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from ndserve.core.errors import NPY_ERRORS, InputError, listed
from ndserve.core.signatures import ARRAY_START, ND4J_START, ZIP_MAGIC, refuse_pointer
from ndserve.core.source import Array
from ndserve.formats.dl4j.arrays import Stream, read_array
from ndserve.formats.dl4j.zips import open_zip

# A .npz of results has this comment, by which a later run knows that it may replace the file.
RESULTS_MARK = b"ndserve results"


def read_named(
    arguments: Sequence[str], names: Sequence[str], kind: str, *, mapped: bool = False
) -> dict[str, Array]:
    """Arrays given as NAME=FILE, in a .npz under their names, or in the order of `names`."""
    named: dict[str, Array] = {}
    unnamed: list[Array] = []
    for argument in arguments:
        name, equals, file = argument.partition("=")
        if not equals or Path(argument).exists():
            name, file = "", argument
        found = read_arrays(Path(file), mapped=mapped)
        if len(found) == 1 and (name or next(iter(found)) not in names):
            found = {name: next(iter(found.values()))}
        for key, array in found.items():
            if key in named:
                raise InputError(f"the {kind} {key!r} is given twice")
            if key:
                named[key] = array
            else:
                unnamed.append(array)
    free = [name for name in names if name not in named]
    if len(unnamed) > len(free):
        raise InputError(f"got {len(arguments)} files, but the {kind}s are {listed(names)}")
    return named | dict(zip(free, unnamed, strict=False))


def read_arrays(path: Path, *, mapped: bool = False) -> dict[str, Array]:
    """By content, since DL4J users call these files anything. A lone array has the name "".

    `mapped` leaves a .npy on disk, for `copy_rows`.
    """
    with path.open("rb") as file:
        head = file.read(64)
        refuse_pointer(head, str(path))
        file.seek(0)
        if ARRAY_START.match(head):
            size = path.stat().st_size
            if ND4J_START.match(head):
                array = read_array(Stream(file, size, str(path)))
            else:
                array = _read_npy(None if mapped else file, path)
            end = array.offset + array.nbytes if isinstance(array, np.memmap) else file.tell()
            if end < size:
                raise InputError(f"{path} goes on after its array; save one array to a file")
            return {"": array}
    if not head.startswith(ZIP_MAGIC):
        raise InputError(
            f"{path} is not a .npy, a .npz or an array saved by Nd4j.write. A picture or a table "
            "is given with no NAME=, and only `run` and `export` read tables: .csv, .tsv or .txt"
        )
    arrays = {}
    with open_zip(path) as archive:
        names = archive.namelist()
        if not names or not all(name.endswith(".npy") for name in names):
            hint = "; save a workbook as CSV" if "xl/workbook.xml" in names else ""
            raise InputError(f"{path} is a zip, but not a .npz of arrays{hint}")
        for name in dict.fromkeys(names):
            with archive.open(name) as entry:
                arrays[name.removesuffix(".npy")] = _read_npy(entry, path)
    return arrays


def copy_rows(array: Array, start: int, stop: int) -> Array:
    if isinstance(array, np.memmap) and array.filename:
        # Pages stay resident for as long as their map does, so each batch has a map of its own.
        order: Literal["C", "F"] = "C" if array.flags.c_contiguous else "F"
        array = np.memmap(array.filename, array.dtype, "r", array.offset, array.shape, order)
    return np.array(array[start:stop], order="C")


def _read_npy(file: IO[bytes] | None, path: Path) -> Array:
    """With no open file, the one at `path` is mapped."""
    try:
        with np.errstate(all="ignore"):
            if file is None:
                mapped: Array = np.load(path, mmap_mode="r", allow_pickle=False)
                return mapped
            return np.lib.format.read_array(file, allow_pickle=False)
    except NPY_ERRORS as error:
        raise InputError(f"{path} cannot be read as arrays: {str(error)[:200]}") from None


def write_arrays(file: IO[bytes], arrays: Mapping[str, Any], comment: bytes = b"") -> None:
    """As `np.savez`, which could not take an output named "file"."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
