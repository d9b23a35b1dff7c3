"""Arrays in files: .npy, .npz, and what Nd4j.write saves."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ndserve.dl4j.arrays import Stream, read_array
from ndserve.errors import InputError, listed
from ndserve.source import Array


def read_named(arguments: Sequence[str], names: Sequence[str], kind: str) -> dict[str, Array]:
    """Arrays given as NAME=FILE, in a .npz under their names, or in the order of `names`."""
    named: dict[str, Array] = {}
    unnamed: list[Array] = []
    for argument in arguments:
        name, equals, file = argument.partition("=")
        if not equals or Path(argument).exists():
            name, file = "", argument
        found = read_arrays(Path(file))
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


def read_arrays(path: Path) -> dict[str, Array]:
    """By content, since DL4J users call these files anything. A lone array has the name ""."""
    with path.open("rb") as file:
        head = file.read(6)
        file.seek(0)
        if head.startswith(b"\0"):
            return {"": read_array(Stream(file, path.stat().st_size, str(path)))}
        if not head.startswith((b"\x93NUMPY", b"PK")):
            raise InputError(f"{path} is not a .npy, a .npz or an array saved by Nd4j.write")
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} cannot be read as arrays: {error}") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is a zip, but not a .npz of arrays")
    return arrays


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `np.savez`, which could not take an output named "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
