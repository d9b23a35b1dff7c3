"""Picture files and folders as a source. A picture that cannot be read is left out, and named."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ndserve.batches.sources import Batch
from ndserve.errors import InputError, listed
from ndserve.runtime.engine import Engine
from ndserve.samples import holds_picture
from ndserve.source import Array
from ndserve.vision.images import Frame

# A file that is named as a picture and is not one is damaged, and not just some other file.
_SUFFIXES = set(".jpg .jpeg .png .webp .bmp .gif .tif .tiff .heic .heif .avif".split())


class Pictures:
    unit = "picture"

    def __init__(self, paths: Sequence[Path], engine: Engine, warn: Callable[[str], None]) -> None:
        if engine.card.image is None:
            raise InputError(engine.card.image_refusal)
        self._engine, self._warn = engine, warn
        self._others: list[str] = []
        self.skipped: set[str] = set()
        self.files = [file for path in paths for file in self._within(path)]
        if not self.files:
            raise InputError(f"there are no pictures in {listed(map(str, paths))}")
        if self._others:
            warn(f"not pictures, or links to folders: {listed(self._others, 3)}")
        self.total = len(self.files)
        self.row_bytes = 4 * int(np.prod(engine.card.image.shape))

    def batches(self, size: int | None) -> Iterator[Batch]:
        prepared = self._prepared()
        while chunk := list(islice(prepared, size)):
            numbers, names, arrays, frames = zip(*chunk, strict=True)
            yield Batch(np.concatenate(arrays), numbers[-1], names[0], {"file": [*names]}, frames)
        if len(self.skipped) == len(set(self.files)):
            raise InputError("none of the pictures can be read")

    def _prepared(self) -> Iterator[tuple[int, str, Array, Frame]]:
        for number, file in enumerate(self.files, 1):
            name = os.fsencode(file).decode(errors="backslashreplace")
            try:
                array, frame = self._engine.picture(Path(file).read_bytes())
            except (InputError, OSError) as error:
                if self.total == 1:
                    raise
                if file not in self.skipped:
                    self.skipped.add(file)
                    self._warn(f"skipped {name}: {getattr(error, 'strerror', error)}")
            else:
                yield number, name, array, frame

    def _within(self, path: Path) -> Iterator[str]:
        if not path.is_dir():
            yield str(path)
            return
        for entry in sorted(path.iterdir(), key=_natural_order):
            if entry.name.startswith("."):
                continue
            if entry.is_dir() and not entry.is_symlink():
                yield from self._within(entry)
            elif entry.suffix.lower() in _SUFFIXES or holds_picture(entry):
                yield str(entry)
            else:
                self._others.append(str(entry))


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """So that frame2 comes before frame10."""
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], path.name
