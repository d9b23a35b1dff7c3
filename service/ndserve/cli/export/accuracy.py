"""Compares an int8 export's answers with its source's, in the terms of the model's own task."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import correlation
from typing import Any

import numpy as np

from ndserve.cli.export.calibration import Feeds, count_rows
from ndserve.cli.options import escape
from ndserve.core.errors import ModelError, quoted
from ndserve.core.results import Detection, Prediction
from ndserve.core.source import Array
from ndserve.processing.classes import has_classes
from ndserve.processing.pictures.preparation import find_frame
from ndserve.runtime.engine import Engine
from ndserve.tasks.detect import make_decoder
from ndserve.tasks.rerank import find_relevance

_LARGE_ERROR, _LOW_COSINE = 0.1, 0.98
# At this overlap, two boxes are usually taken for the same.
_SAME_BOX = 0.5


@dataclass
class _OutputError:
    largest: float = 0.0
    # These count the rows of scores, and those among them that kept their best class.
    rows: int = 0
    same_class: int = 0
    _error_squares: float = 0.0
    _value_squares: float = 0.0

    @property
    def relative(self) -> float:
        """The root mean square of the error, over that of the float32 values."""
        if not self._value_squares:
            return math.inf if self._error_squares else 0.0
        return math.sqrt(self._error_squares / self._value_squares)

    def add(self, want: Array, got: Array, *, is_ranked: bool) -> None:
        finite = np.isfinite(want)
        values = want[finite].astype(np.float64)
        errors = np.abs(got[finite] - values)
        self.largest = max(self.largest, errors.max(initial=0))
        self._error_squares += float(errors @ errors)
        self._value_squares += float(values @ values)
        if is_ranked and want[0].size > 1:
            want, got = want.reshape(len(want), -1), got.reshape(len(got), -1)
            self.rows += len(want)
            self.same_class += int(np.sum(want.argmax(axis=1) == got.argmax(axis=1)))


class Int8Comparison:
    def __init__(self, source: Engine, int8: Engine) -> None:
        self._engines, self._card = (source, int8), source.card
        self.rows = 0
        self._outputs: dict[str, _OutputError] = defaultdict(_OutputError)
        # These count a detector's boxes in float32, in int8, and in both.
        self._boxes_before = self._boxes_after = self._boxes_kept = 0
        # Each is between a row's vector in float32 and in int8.
        self._cosines: list[float] = []
        # Each is a reranker's score for a pair, in float32 and in int8.
        self._scores: list[tuple[float, float]] = []

    def add(self, feeds: Feeds) -> None:
        card = self._card
        names = [*card.outputs, *card.added_outputs]
        want, got = (x.run([x.make_request(feeds, names)])[0] for x in self._engines)
        self.rows += count_rows(feeds)
        for name in names:
            self._add_output(name, want[name], got[name])
        for name in card.added_outputs:
            self._cosines += _compute_cosines(want[name], got[name]).tolist()
        if relevance := find_relevance(card):
            self._scores += zip(want[relevance].flat, got[relevance].flat, strict=True)
        if card.detector:
            self._add_boxes(feeds, want, got)

    def describe(self) -> Iterator[str]:
        for name, error in self._outputs.items():
            line = f"{escape(name)}: {error.relative:.2%} RMS, at most {error.largest:.3g}"
            same = f"; the best class is the same in {error.same_class:,} of {error.rows:,} rows"
            yield line + same if error.rows else line
        if self._cosines:
            mean, least = np.mean(self._cosines), min(self._cosines)
            yield f"cosine with float32's vectors: {mean:.4f} on average, {least:.4f} at the least"
        if len(self._scores) > 1:
            ranks = np.argsort(self._scores, axis=0).argsort(axis=0).T.tolist()
            yield f"rank correlation with float32's scores: {correlation(*ranks):.4f}"
        if self._boxes_before or self._boxes_after:
            yield (
                f"boxes: {self._boxes_kept:,} of float32's {self._boxes_before:,} are found, "
                f"and {self._boxes_after - self._boxes_kept:,} other(s)"
            )

    def find_fault(self) -> str | None:
        if self._cosines:
            return f"a cosine is under {_LOW_COSINE}" if min(self._cosines) < _LOW_COSINE else None
        shares = {name: error.relative for name, error in self._outputs.items()}
        detector, most = self._card.detector, max(self._boxes_before, self._boxes_after)
        # Boxes in rows may change places, so their outputs are judged by the boxes that differ.
        if detector and not detector.grid and most:
            shares |= dict.fromkeys(detector.outputs, 1 - self._boxes_kept / most)
        is_large = max(shares.values(), default=0) > _LARGE_ERROR
        return f"the error is over {_LARGE_ERROR:.0%}" if is_large else None

    def _add_output(self, name: str, want: Array, got: Array) -> None:
        if got.shape != want.shape:
            raise ModelError(f"in int8, the output {quoted(name)} changes its shape")
        if (np.isfinite(want) & ~np.isfinite(got)).any():
            raise ModelError(f"in int8, the output {quoted(name)} holds NaN or infinity")
        # A model of text says which of its outputs has classes, and a vector has none.
        may_rank = not self._card.text or name in self._card.activations
        is_ranked = may_rank and has_classes(name, want.shape, self._card)
        self._outputs[name].add(want, got, is_ranked=is_ranked)

    def _add_boxes(self, feeds: Feeds, *answers: Prediction) -> None:
        decoder, frames = make_decoder(self._engines[0]), [find_frame(self._card, feeds)]
        for before, after in zip(*(decoder.decode(x, frames) for x in answers), strict=True):
            self._boxes_before += len(before)
            self._boxes_after += len(after)
            self._boxes_kept += _count_matches([*before.values()], [*after.values()])


def _compute_cosines(first: Array, second: Array) -> Any:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.sum(first * second, axis=1) / np.maximum(lengths, np.finfo(np.float32).tiny)


def _count_matches(before: Sequence[Detection], after: Sequence[Detection]) -> int:
    boxes = np.reshape([found.box for found in after], (-1, 4))
    classes = np.array([found.class_index for found in after])
    areas, free = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), np.ones(len(after), bool)
    for found in before:
        low, high = np.split(np.array(found.box), 2)
        sides = np.minimum(boxes[:, 2:], high) - np.maximum(boxes[:, :2], low)
        shared = sides.clip(0).prod(axis=1)
        same = shared >= _SAME_BOX * (areas + np.prod(high - low) - shared)
        free[np.flatnonzero(same & free & (classes == found.class_index))[:1]] = False
    return int(np.sum(~free))
