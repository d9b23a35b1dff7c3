"""Cuts a request's texts into runs of like lengths, and joins what those give."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndserve.core.card import FREE
from ndserve.core.errors import InputError, quoted
from ndserve.core.results import Prediction
from ndserve.core.source import Array
from ndserve.core.text import PROMPT_LENGTH
from ndserve.runtime.requests import RunRequest, TokenRows
from ndserve.runtime.token_batches import make_feeds
from ndserve.tasks.texts import Texts
from ndserve.tasks.word_runs import WordRuns


class _TokenRuns:
    """Plans a transformer's runs, which may be padded."""

    def __init__(self, texts: Texts, outputs: Sequence[str]) -> None:
        self._texts, self._engine, self._outputs = texts, texts.engine, outputs
        card, budget = self._engine.card, self._engine.token_budget
        self._may_pad = all(name in budget.paddable for name in outputs)
        self._lengths = [max(len(row.ids), card.main_spec.shape[1]) for row in texts.tokens]
        self._tokens_left = sum(self._lengths)
        self._is_bulk = len(self._lengths) > 1 and self._tokens_left > budget.tokens

    def split(self) -> list[list[int]]:
        card, lengths = self._engine.card, self._lengths
        if all(name in card.outputs or name in card.added_outputs for name in self._outputs):
            return self._engine.token_budget.split(lengths, self._may_pad)
        # An inner value may mix rows, even where the outputs do not.
        return [[row] for row in sorted(range(len(lengths)), key=lengths.__getitem__)]

    def make_request(self, rows: list[int]) -> RunRequest:
        """Each run is asked for once."""
        texts, card = self._texts, self._engine.card
        # A graph with a fixed batch gets one text in all of its rows.
        copies = 1 if card.main_spec.shape[0] == FREE else card.main_spec.shape[0]
        feeds = make_feeds(card, [texts.tokens[row] for row in rows] * copies)
        request = self._engine.make_request(feeds, self._outputs)
        if texts.prompt_length:
            shape = len(rows) * copies, 1
            request.feeds[PROMPT_LENGTH] = np.full(shape, texts.prompt_length, np.float32)
        request.tokens = TokenRows(self._may_pad, self._tokens_left, self._is_bulk)
        self._tokens_left -= sum([self._lengths[row] for row in rows])
        return request


class TextRuns:
    def __init__(self, texts: Texts, outputs: Sequence[str], at_last_step: bool = False) -> None:
        """With `at_last_step`, an output for each of a sentence's words gives only the last."""
        self._engine, self._outputs, self._at_last_step = texts.engine, tuple(outputs), at_last_step
        words = self._engine.card.text and self._engine.card.text.words
        self._plan = WordRuns(texts, words, outputs) if words else _TokenRuns(texts, outputs)
        # The next run is the last. The longest go first, since they show what the whole will hold.
        self._waiting = self._plan.split()
        self._done: list[tuple[list[int], Prediction]] = []
        self.rows, self.held_bytes = len(texts.tokens), 0

    @property
    def runs_left(self) -> int:
        return len(self._waiting)

    def make_request(self) -> RunRequest:
        return self._plan.make_request(self._waiting[-1])

    def take(self, prediction: Prediction) -> None:
        """Keep a run's outputs. They lie in the model's arena, which other runs need."""
        rows = self._waiting.pop()
        for name, array in prediction.items():
            if not array.ndim or len(array) != max(len(rows), self._engine.card.main_spec.shape[0]):
                raise InputError(f"{quoted(name)} has no row for each text, so send it arrays")
            if self._at_last_step and isinstance(self._plan, WordRuns):
                array = self._plan.take_last_steps(name, array, rows)
            prediction[name] = array[: len(rows)].copy()
        self._done.append((rows, prediction))
        # Every row will be padded to the longest.
        row_bytes = sum([array[0].nbytes for array in prediction.values()])
        self.held_bytes = max(self.held_bytes, row_bytes * self.rows)

    def join(self) -> Prediction:
        """Put the rows back in order. Where an output has values for each token, zeros pad it."""
        if self.rows == 1:
            return self._done[0][1]
        return Prediction({name: self._join_output(name) for name in self._outputs})

    def _join_output(self, name: str) -> Array:
        arrays = [prediction[name] for _, prediction in self._done]
        if self._engine.card.array_steps and len({array.shape[1:] for array in arrays}) > 1:
            raise InputError(
                f"this model's steps would see the padding of {quoted(name)}, so send one text at "
                "a time"
            )
        sizes = map(max, zip(*[array.shape[1:] for array in arrays], strict=True))
        whole = np.zeros((self.rows, *sizes), arrays[0].dtype)
        for (rows, _), array in zip(self._done, arrays, strict=True):
            place: Any = rows, *map(slice, array.shape[1:])
            whole[place] = array
        return whole
