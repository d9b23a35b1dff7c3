"""A table of word vectors, and what the card says of a network that takes sentences through one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Preprocessor = Literal["common", "lowercase", "none"]
UnknownWords = Literal["remove", "unk", "zeros"]
WordPadding = Literal["none", "longest", "max_tokens"]
WordLayout = Literal["along_height", "along_width", "ncw", "nwc"]

# These are the input's axes after the rows: T has the words, and D the values of each vector.
AXES = {"along_height": "1TD", "along_width": "1DT", "ncw": "DT", "nwc": "TD", "mean": "D"}
# A word that the table lacks gets this row, which is the last and holds zeros.
NO_WORD = -1


class WordIndex:
    """Finds words' rows by their 64-bit hashes, since a dict would take ten times the memory.

    Words are UTF-8 bytes, because Python gives some unequal texts the same hash.
    """

    def __init__(self, hashes: NDArray[np.int64]) -> None:
        self._rows = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, words: Iterable[bytes]) -> NDArray[np.int32]:
        hashes = hash_words(words)
        places = np.minimum(self._hashes.searchsorted(hashes), len(self) - 1)
        rows = np.where(self._hashes[places] == hashes, self._rows[places], NO_WORD)
        return rows.astype(np.int32)

    def find_repeat(self) -> tuple[int, int] | None:
        """Find the first row whose word came before, and give the earlier row and that one."""
        [places] = np.nonzero(self._hashes[1:] == self._hashes[:-1])
        if not places.size:
            return None
        place = places[self._rows[places + 1].argmin()]
        return int(self._rows[place]), int(self._rows[place + 1])


def hash_words(words: Iterable[bytes]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, words), np.int64)


@dataclass(frozen=True, eq=False)
class WordSpec:
    """How a sentence becomes a network's input."""

    index: WordIndex
    # These are float32, and have length 1 already if the settings ask for that.
    vectors: NDArray[Any]
    preprocessor: Preprocessor
    # Unknown words get this row, or with None are removed.
    unknown_row: int | None
    # This is a key of AXES.
    layout: str
    # Every sentence is padded to this length, or else perhaps to the longest of its request.
    fixed_length: int | None
    pads_to_longest: bool
    # A shorter sentence does not fill the network's kernels.
    least_tokens: int
    # This gives the axis of each output that has a value for each step.
    step_axes: Mapping[str, int]
    # One run's input may take these many bytes.
    most_bytes: int
    # Made-up texts can use these words, which the table has.
    examples: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return int(self.vectors.shape[1])


def make_shape(layout: str, rows: int, length: int, size: int) -> tuple[int, ...]:
    return rows, *({"1": 1, "T": length, "D": size}[axis] for axis in AXES[layout])
