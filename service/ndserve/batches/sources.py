"""Inputs cut into batches: what every source gives, and the one for array files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ndserve.array_files import rows_of
from ndserve.card import Card
from ndserve.source import Array
from ndserve.vision.images import Frame


@dataclass
class Batch:
    inputs: Array | Mapping[str, Array]
    # The source's progress once this batch is done, in its unit.
    progress: int
    # Where it lies in the source, for messages. Empty if it is all of it.
    place: str = ""
    # The columns that name each row in the output.
    keys: dict[str, list[str]] = field(default_factory=dict)
    frames: Sequence[Frame] = ()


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
            yield Batch({name: np.asarray(x) for name, x in self._arrays.items()}, self.total)
            return
        for start in range(0, self.total, size):
            stop = min(start + size, self.total)
            inputs = {name: rows_of(array, start, stop) for name, array in self._arrays.items()}
            yield Batch(inputs, stop, f"rows {start + 1} to {stop} of {self.total}")
