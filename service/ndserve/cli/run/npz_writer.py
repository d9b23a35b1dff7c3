"""Writes results as a .npz, a batch at a time."""

import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from ndserve.cli.run.results import Result, rename_key
from ndserve.core.atomic import name_full_disk
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array
from ndserve.formats.array_files import RESULTS_MARK

_LONGEST_TEXT = 1 << 14


class NpzWriter:
    """A zip takes one entry at a time, so each array waits in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        # The files lie beside the output, since the system's own folder may be held in memory.
        path = Path(file.name)
        self._folder = path.parent if path.is_file() else Path(tempfile.gettempdir())
        self._file = file
        self._spools: dict[str, _Spool] = {}

    def write(self, result: Result) -> None:
        arrays = {
            name: _to_texts(name, y.ravel().tolist()).reshape(y.shape) if y.dtype == object else y
            for name, y in (result.outputs | result.marks).items()
        }
        for key, cells in result.keys.items():
            arrays[rename_key(key, arrays)] = _to_texts(key, cells)
        try:
            with name_full_disk(self._folder, rename=True):
                for name, array in arrays.items():
                    if name not in self._spools:
                        self._spools[name] = _Spool(name, array, self._folder)
                    self._spools[name].add(array)
        except OSError:
            # Half of a batch is missing, so no archive is made of the rest.
            while self._spools:
                self._spools.popitem()[1].discard()
            raise

    def close(self) -> None:
        if self._spools:
            with zipfile.ZipFile(self._file, "w") as archive:
                archive.comment = RESULTS_MARK
                for name, spool in self._spools.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        spool.move_to(entry)


class _Spool:
    """The batches of one array."""

    def __init__(self, name: str, first: Array, folder: Path) -> None:
        self.name, self._dtype, self._shape = name, first.dtype, first.shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._count = 0

    def add(self, array: Array) -> None:
        if array.shape[1:] != self._shape[1:]:
            raise InputError(f"{self.name!r} changes shape between batches; write JSON lines")
        np.save(self._file, array, allow_pickle=False)
        self._file.flush()
        if self._count:
            self._shape = (self._shape[0] + len(array), *self._shape[1:])
        # Text is as wide as its longest value.
        self._dtype = np.promote_types(self._dtype, array.dtype)
        self._count += 1

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()

    def move_to(self, entry: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": self._shape}
        np.lib.format.write_array_header_1_0(entry, header)
        with self._file:
            self._file.seek(0)
            for _ in range(self._count):
                entry.write(np.lib.format.read_array(self._file).astype(self._dtype).tobytes())


def _to_texts(name: str, cells: list[str]) -> Array:
    """An array of objects would need a pickle."""
    if (longest := max(map(len, cells), default=0)) > _LONGEST_TEXT:
        raise InputError(
            f"a cell of {quoted(name)} has {longest:,} characters, and a .npz would pad "
            "every row to that; keep an id instead, or write JSON lines"
        )
    return np.array(cells, str)
