"""Cuts sentences into runs for a network that takes word vectors.

In DL4J a mask does not keep padding out of a convolution. So sentences are padded only as the
settings say, and never in order to share a run.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from ndserve.core.card import FREE
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array
from ndserve.core.words import WordSpec
from ndserve.runtime.requests import RunRequest
from ndserve.runtime.word_batches import find_padded_length, make_word_feeds
from ndserve.tasks.texts import Texts

# A run of several sentences has at most these many values of their words' vectors.
_RUN_VALUES = 1 << 20


class WordRuns:
    """Its requests are plain arrays, which a queue joins with any others of the same shape."""

    def __init__(self, texts: Texts, words: WordSpec, outputs: Sequence[str]) -> None:
        self._texts, self._words, self._outputs = texts, words, outputs
        self._padded_length = find_padded_length(words, texts.tokens)

    def split(self) -> list[list[int]]:
        """Group the rows' indices into runs, with the shortest rows first."""
        engine, words, tokens = self._texts.engine, self._words, self._texts.tokens
        lengths = [self._padded_length or len(row.ids) for row in tokens]
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        if len(order) == 1 or not engine.can_batch(self.make_request(order[:1]).variant):
            return [[row] for row in order]
        runs = []
        # Means have one shape, so there a like length only keeps each run's work in bounds.
        key = (lambda row: lengths[row].bit_length()) if words.layout == "mean" else None
        for _, group in groupby(order, key or lengths.__getitem__):
            rows = list(group)
            most = _RUN_VALUES // (lengths[rows[-1]] * words.size)
            step = max(1, min(most, engine.card.max_batch_size))
            runs += [rows[start : start + step] for start in range(0, len(rows), step)]
        return runs

    def make_request(self, rows: list[int]) -> RunRequest:
        engine = self._texts.engine
        # A graph with a fixed batch gets one text in all of its rows.
        copies = 1 if (batch := engine.card.main_spec.shape[0]) == FREE else batch
        tokens = [self._texts.tokens[row] for row in rows] * copies
        feeds = make_word_feeds(engine.card, self._words, tokens, self._padded_length)
        request = engine.make_request(feeds, self._outputs)
        request.has_other_runs = True
        return request

    def take_last_steps(self, name: str, output: Array, rows: list[int]) -> Array:
        """Keep each row's values at its last word, if the output has values for each step."""
        if (axis := self._words.step_axes.get(name)) is None:
            return output
        if self._padded_length not in (None, output.shape[axis]):
            raise InputError(f"{quoted(name)} does not have one step for each word, so use predict")
        ends = [len(self._texts.tokens[row].ids) - 1 if self._padded_length else -1 for row in rows]
        return np.asarray(np.moveaxis(output, axis, 1)[range(len(rows)), ends])
