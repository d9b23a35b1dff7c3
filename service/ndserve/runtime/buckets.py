"""Rounds a batch up to one of a few sizes, since cuDNN plans again for each new shape."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np

from ndserve.core.source import Array


def bucket_sizes(largest: int) -> list[int]:
    """The powers of two below `largest`, and `largest`."""
    return [*(1 << n for n in range((largest - 1).bit_length())), largest]


def bucket_of(rows: int, sizes: Sequence[int]) -> int:
    """A batch beyond the largest size stays as it is."""
    index = bisect_left(sizes, rows)
    return sizes[index] if index < len(sizes) else rows


def padded(feeds: Mapping[str, Array], rows: int) -> dict[str, Array]:
    """The last row is repeated: zeros might not be a valid row, and that one is."""
    return {name: x.take(np.arange(rows), axis=0, mode="clip") for name, x in feeds.items()}
