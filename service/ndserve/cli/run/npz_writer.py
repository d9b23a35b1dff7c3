"""Results as a .npz. A zip takes one entry at a time, so each array waits in a temporary file."""

import tempfile
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from ndserve.cli.run.running import Result
from ndserve.cli.run.text_writers import find_free_name
from ndserve.core.errors import InputError
from ndserve.core.source import Array
from ndserve.formats.array_files import RESULTS_MARK


class _Spool:
    """The batches of one array."""

    def __init__(self, name: str, first: Array, folder: Path | None) -> None:
        self.name, self._dtype, self._shape = name, first.dtype, first.shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._count = 0

    def add(self, array: Array) -> None:
        if array.shape[1:] != self._shape[1:]:
            raise InputError(f"{self.name!r} changes shape between batches; write JSON lines")
        np.save(self._file, array, allow_pickle=False)
        if self._count:
            self._shape = (self._shape[0] + len(array), *self._shape[1:])
        # Text is as wide as its longest value.
        self._dtype = np.promote_types(self._dtype, array.dtype)
        self._count += 1

    def move_to(self, entry: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": self._shape}
        np.lib.format.write_array_header_1_0(entry, header)
        with self._file:
            self._file.seek(0)
            for _ in range(self._count):
                entry.write(np.lib.format.read_array(self._file).astype(self._dtype).tobytes())


class NpzWriter:
    def __init__(self, file: IO[bytes], folder: Path | None) -> None:
        """`folder` should be the output's, since the system's own may be held in memory."""
        self._file, self._folder = file, folder
        self._spools: dict[str, _Spool] = {}

    def write(self, result: Result) -> None:
        keys = result.batch.keys.items()
        named = {find_free_name(key, result.outputs): np.array(cells) for key, cells in keys}
        for name, array in (result.outputs | named).items():
            if name not in self._spools:
                self._spools[name] = _Spool(name, array, self._folder)
            self._spools[name].add(array)

    def close(self) -> None:
        if self._spools:
            with zipfile.ZipFile(self._file, "w") as archive:
                archive.comment = RESULTS_MARK
                for name, spool in self._spools.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        spool.move_to(entry)
