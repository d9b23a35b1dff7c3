"""Makes a network's input of the word vectors of some sentences."""

import math
from collections.abc import Sequence

import numpy as np

from ndserve.core.card import MASK_SUFFIX, Card
from ndserve.core.errors import TooLarge
from ndserve.core.source import Array
from ndserve.core.text import Tokens
from ndserve.core.words import AXES, NO_WORD, WordSpec, make_shape

# A long text's vectors are summed these many at a time.
_BLOCK_WORDS = 1024


def find_padded_length(words: WordSpec, rows: Sequence[Tokens]) -> int | None:
    """Give the length that a request's sentences are padded to, if they are."""
    if words.fixed_length or not words.pads_to_longest:
        return words.fixed_length
    lengths = {len(row.ids) for row in rows}
    # As in DL4J, sentences of one length get no mask.
    return max(lengths) if len(lengths) > 1 else None


def make_word_feeds(
    card: Card, words: WordSpec, rows: Sequence[Tokens], padded_length: int | None
) -> dict[str, Array]:
    """Zeros pad each sentence. With `padded_length`, a network that takes a mask gets one."""
    name = card.main_spec.name
    if words.layout == "mean":
        return {name: np.stack([_compute_mean(words.vectors, row.ids) for row in rows])}
    lengths = np.array([len(row.ids) for row in rows])
    length = padded_length or int(lengths.max())
    shape = make_shape(words.layout, len(rows), length, words.size)
    if (size := 4 * math.prod(shape)) > words.most_bytes:
        raise TooLarge(
            f"the texts' vectors would take {size} bytes in one run; the limit is "
            f"{words.most_bytes} (--max-queue-bytes)"
        )
    is_word = np.arange(length) < lengths[:, None]
    ids = np.full(is_word.shape, NO_WORD)
    ids[is_word] = np.concatenate([row.ids for row in rows])
    vectors = words.vectors[ids]
    if AXES[words.layout].endswith("DT"):
        vectors = np.ascontiguousarray(vectors.swapaxes(1, 2))
    feeds = {name: vectors.reshape(shape)}
    if padded_length and name + MASK_SUFFIX in card.inputs:
        mask_shape = (
            make_shape(words.layout, len(rows), length, 1) if len(shape) == 4 else ids.shape
        )
        feeds[name + MASK_SUFFIX] = is_word.reshape(mask_shape).astype(np.float32)
    return feeds


def _compute_mean(vectors: Array, ids: Array) -> Array:
    total = np.zeros(vectors.shape[1])
    for start in range(0, len(ids), _BLOCK_WORDS):
        total += vectors[ids[start : start + _BLOCK_WORDS]].sum(0, np.float64)
    return (total / len(ids)).astype(np.float32)
