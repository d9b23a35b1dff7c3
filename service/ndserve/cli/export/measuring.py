"""How an int8 model differs from its float32 source, in its answers and in its speed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter

import numpy as np

from ndserve.cli.export.calibration import Feeds, count_rows
from ndserve.core.card import DEFAULT_IOU, DEFAULT_THRESHOLD
from ndserve.core.errors import ModelError, quoted
from ndserve.core.results import Detection
from ndserve.core.source import Array
from ndserve.processing.classes import has_classes
from ndserve.processing.pictures.preparation import find_frame
from ndserve.runtime.engine import Engine
from ndserve.tasks.detect import make_decoder

# At this overlap, two boxes are usually taken for the same.
_SAME_BOX = 0.5
_FEWEST_ROUNDS, _MOST_ROUNDS, _TIMING_SECONDS = 9, 300, 2.0


@dataclass
class OutputError:
    largest: float = 0.0
    # Of the rows of scores: how many there were, and how many kept their best class.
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


@dataclass
class Errors:
    rows: int = 0
    outputs: dict[str, OutputError] = field(default_factory=dict)
    # A detector's boxes: in float32, in int8, and in both.
    boxes_before: int = 0
    boxes_after: int = 0
    boxes_kept: int = 0


def measure_errors(source: Engine, int8: Engine, batches: Iterable[Feeds]) -> Errors:
    errors = Errors()
    for feeds in batches:
        want, got = (engine.run([engine.make_request(feeds)])[0] for engine in (source, int8))
        errors.rows += count_rows(feeds)
        for name, values in want.items():
            if got[name].shape != values.shape:
                raise ModelError(f"in int8, the output {quoted(name)} changes its shape")
            if (np.isfinite(values) & ~np.isfinite(got[name])).any():
                raise ModelError(f"in int8, the output {quoted(name)} holds NaN or infinity")
            is_ranked = has_classes(name, values.shape, source.card)
            errors.outputs.setdefault(name, OutputError()).add(
                values, got[name], is_ranked=is_ranked
            )
        if source.card.yolo:
            decoder = make_decoder(source, DEFAULT_THRESHOLD, DEFAULT_IOU)
            frames = [find_frame(source.card, feeds, decoder.spec.channels_last)]
            found = (decoder.decode(answer[decoder.spec.output], frames) for answer in (want, got))
            for before, after in zip(*found, strict=True):
                errors.boxes_before += len(before)
                errors.boxes_after += len(after)
                errors.boxes_kept += _count_matches([*before.values()], [*after.values()])
    return errors


def measure_seconds(engines: Sequence[Engine], feeds: Feeds) -> list[float]:
    """The median time of a run on each. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in engines]
    requests = [[engine.make_request(feeds)] for engine in engines]
    end = perf_counter() + _TIMING_SECONDS
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and perf_counter() > end:
            break
        for engine, request, own in zip(engines, requests, times, strict=True):
            started = perf_counter()
            engine.run(request)
            own.append(perf_counter() - started)
    return [median(own) for own in times]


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
