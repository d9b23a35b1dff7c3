"""Counts a step's answers in memory that does not grow with their number or its length."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from ndserve.cli.load.report import Latency, TimeSlice

# Each bucket is 0.5% wider than the last, from a microsecond to more than a day.
_SHORTEST, _GROWTH, _BUCKETS = 1e-6, math.log(1.005), 5100
_FRACTIONS = np.array([0.5, 0.75, 0.9, 0.95, 0.99, 0.999])
_MOST_SLICES, _NARROWEST_SECONDS = 120, 0.25


class Histogram:
    def __init__(self) -> None:
        self.count = 0
        self._buckets = np.zeros(_BUCKETS, np.int64)
        self._sum, self._least, self._most = 0.0, math.inf, 0.0

    def add(self, seconds: Sequence[float]) -> None:
        if not seconds:
            return
        values = np.maximum(seconds, _SHORTEST)
        indices = (np.log(values / _SHORTEST) / _GROWTH).astype(np.intp)
        np.add.at(self._buckets, np.minimum(indices, _BUCKETS - 1), 1)
        self._update(len(values), sum(seconds), min(seconds), max(seconds))

    def merge(self, other: Self) -> None:
        self._buckets += other._buckets
        self._update(other.count, other._sum, other._least, other._most)

    def summarize(self) -> Latency | None:
        if not self.count:
            return None
        indices = np.searchsorted(self._buckets.cumsum(), np.ceil(_FRACTIONS * self.count))
        middles = np.clip(_SHORTEST * np.exp((indices + 0.5) * _GROWTH), self._least, self._most)
        values = self._sum / self.count, self._least, *middles.tolist(), self._most
        return Latency(*(round(seconds * 1e3, 4) for seconds in values))

    def _update(self, count: int, total: float, least: float, most: float) -> None:
        self.count += count
        self._sum += total
        self._least, self._most = min(self._least, least), max(self._most, most)


class StepStats:
    """A request only appends to `new_latencies` or counts a failure. `flush` sums in bulk."""

    def __init__(self) -> None:
        self.new_latencies: list[float] = []
        self.failures = Counter[str]()
        self.latencies = Histogram()
        self._slices = [_SliceStats(0.0)]
        self._width = _NARROWEST_SECONDS
        self._failed = 0

    def flush(self, elapsed: float) -> None:
        """Put what has come since the last call into the timeline."""
        last = self._slices[-1]
        if last.end - last.start >= self._width:
            if len(self._slices) == _MOST_SLICES:
                self._merge_pairs()
            self._slices.append(last := _SliceStats(last.end))
        last.latencies.add(self.new_latencies)
        self.latencies.add(self.new_latencies)
        self.new_latencies.clear()
        last.failed += self.failures.total() - self._failed
        last.end, self._failed = elapsed, self.failures.total()

    def finish_timeline(self) -> list[TimeSlice]:
        """Return the timeline. Nothing may be counted afterwards."""
        slices = self._slices
        # The rate in a very short last slice would be noise.
        if len(slices) > 1 and slices[-1].end - slices[-1].start < self._width / 2:
            slices[-2].merge(slices[-1])
            slices.pop()
        return [part.summarize() for part in slices if part.end > part.start]

    def _merge_pairs(self) -> None:
        for first, second in zip(self._slices[::2], self._slices[1::2], strict=True):
            first.merge(second)
        self._slices = self._slices[::2]
        self._width = self._slices[-1].end / len(self._slices)


class _SliceStats:
    def __init__(self, start: float) -> None:
        self.start = self.end = start
        self.latencies = Histogram()
        self.failed = 0

    def merge(self, following: Self) -> None:
        self.latencies.merge(following.latencies)
        self.failed += following.failed
        self.end = following.end

    def summarize(self) -> TimeSlice:
        throughput = round(self.latencies.count / (self.end - self.start), 2)
        return TimeSlice(round(self.end, 3), throughput, self.failed, self.latencies.summarize())
