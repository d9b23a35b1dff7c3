"""Cuts array files, pictures and other files into batches."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from ndserve.core.card import Card
from ndserve.core.errors import InputError, listed
from ndserve.core.source import Array
from ndserve.formats.array_files import copy_rows
from ndserve.loading.samples import is_for_file_step
from ndserve.tasks.inputs import Inputs, join_rows, read_file


@dataclass
class Batch:
    inputs: Inputs
    # The source's progress once this batch is done, in its unit.
    progress: int
    # Where it lies in the source, for messages. Empty if it is all of it.
    place: str = ""
    # The columns that name each row in the output.
    keys: dict[str, list[str]] = field(default_factory=dict)


class Source(Protocol):
    unit: str
    total: int
    # Of one row, or 0 if the source cannot be cut into rows.
    row_bytes: int

    def batches(self, size: int | None) -> Iterator[Batch]:
        """Of at most `size` rows each, or one with all."""


class Arrays:
    unit = "row"

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        counts = {len(array) if array.ndim else 0 for array in arrays.values()}
        self.total = counts.pop() if len(counts) == 1 else 0
        self.row_bytes = self.total and sum(x.nbytes for x in arrays.values()) // self.total

    def has_rows_for(self, card: Card) -> bool:
        """If not, cutting would only garble the shape that the refusal shows."""
        ranks = {len(form) for spec in card.signature.inputs for form in spec.forms}
        return 1 in ranks or all(array.ndim > 1 for array in self._arrays.values())

    def batches(self, size: int | None) -> Iterator[Batch]:
        if size is None or size >= self.total:
            whole = {name: np.asarray(x) for name, x in self._arrays.items()}
            yield Batch(Inputs(whole), self.total)
            return
        for start in range(0, self.total, size):
            stop = min(start + size, self.total)
            inputs = {name: copy_rows(array, start, stop) for name, array in self._arrays.items()}
            yield Batch(
                Inputs(inputs, may_lack_batch_axis=False),
                stop,
                f"rows {start + 1} to {stop} of {self.total}",
            )


# A file that is named as a picture and is not one is damaged, and not just some other file.
_SUFFIXES = set(".jpg .jpeg .png .webp .bmp .gif .tif .tiff .heic .heif .avif".split())


class Files:
    """Pictures, or files that a plug-in's step reads. One that cannot be read is left out."""

    def __init__(self, paths: Sequence[Path], card: Card, warn: Callable[[str], None]) -> None:
        if card.first_input.file_step is None:
            raise InputError(card.image_refusal)
        self._card, self._warn = card, warn
        self.unit: str = card.first_input.kind
        self._others: list[str] = []
        self.skipped: set[str] = set()
        self.files = [file for path in paths for file in self._walk(path)]
        if not self.files:
            raise InputError(f"there are no {self.unit}s in {listed(map(str, paths))}")
        if self._others:
            warn(f"not {self.unit}s, or links to folders: {listed(self._others, 3)}")
        self.total = len(self.files)
        # A plug-in's rows may differ in shape, so they run one at a time.
        self.row_bytes = 4 * math.prod(card.image.shape) if card.image else 0

    def batches(self, size: int | None) -> Iterator[Batch]:
        prepared = self._read_files()
        while chunk := list(islice(prepared, size)):
            numbers, names, rows = zip(*chunk, strict=True)
            yield Batch(join_rows(rows), numbers[-1], names[0], {"file": [*names]})
        if len(self.skipped) == len(set(self.files)):
            raise InputError(f"none of the {self.unit}s can be read")

    def _read_files(self) -> Iterator[tuple[int, str, Inputs]]:
        for number, file in enumerate(self.files, 1):
            name = os.fsencode(file).decode(errors="backslashreplace")
            try:
                row = read_file(self._card, Path(file).read_bytes())
            except (InputError, OSError) as error:
                if self.total == 1:
                    raise
                if file not in self.skipped:
                    self.skipped.add(file)
                    self._warn(f"skipped {name}: {getattr(error, 'strerror', error)}")
            else:
                # A batch of large photos would otherwise hold every file.
                yield number, name, replace(row, files=())

    def _walk(self, path: Path) -> Iterator[str]:
        if not path.is_dir():
            yield str(path)
            return
        for entry in sorted(path.iterdir(), key=_split_numbers):
            if entry.name.startswith("."):
                continue
            if entry.is_dir() and not entry.is_symlink():
                yield from self._walk(entry)
            elif entry.suffix.lower() in _SUFFIXES or is_for_file_step(entry, self._card):
                yield str(entry)
            else:
                self._others.append(str(entry))


def _split_numbers(path: Path) -> tuple[list[str | int], str]:
    """With this sort key, frame2 comes before frame10."""
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.name
