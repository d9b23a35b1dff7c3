"""Cuts a large request of independent rows into parts, and joins their outputs."""

import math
from dataclasses import replace

import numpy as np

from ndserve.core.errors import DeadlineMissed
from ndserve.core.results import Prediction
from ndserve.runtime.requests import RowPart, RunRequest
from ndserve.server.scheduling.run_cost import RunCost

# Beyond either size, a request of a kind that has never run is not trusted to be short.
_UNTRIED_BYTES, _UNTRIED_ROWS = 1 << 18, 256
# A request's own pace is believed after this many parts and this long.
_TRIAL_PARTS, _TRIAL_SECONDS = 3, 0.25
# A request is given up once, at best, it would take this many times its deadline.
_HOPELESS = 1.25


def can_cut(request: RunRequest) -> bool:
    """Tell whether a request that may share a run may also be cut. Texts are cut by length."""
    is_plain = request.state is None and not request.variant.backward
    return is_plain and not (request.tokens or request.has_other_runs)


def is_large(request: RunRequest, cost: RunCost) -> bool:
    if cost.runs:
        return request.rows > 2 * cost.choose_part_rows()
    return request.nbytes > _UNTRIED_BYTES or request.rows > _UNTRIED_ROWS


class CutRequest:
    def __init__(self, request: RunRequest, cost: RunCost) -> None:
        self._request, self._cost = request, cost
        self.outputs = Prediction()
        self._start, self._rows, self._most_rows = 0, 0, (request.rows + 1) // 2
        self._parts, self._seconds, self._row_seconds = 0, 0.0, math.inf

    @property
    def rows_left(self) -> int:
        return self._request.rows - self._start

    def make_request(self) -> RunRequest:
        self._rows = min(self._choose_rows(), self.rows_left)
        whole, rows = self._request.feeds, slice(self._start, self._start + self._rows)
        feeds = {name: array[rows] for name, array in whole.items()}
        return replace(self._request, feeds=feeds, part=RowPart(whole, self._start))

    def shrink(self) -> bool:
        """Make the parts smaller than the last one, unless that was one row."""
        self._most_rows = self._rows // 2
        return self._most_rows > 0

    def fits(self, part: Prediction) -> bool:
        """An owner's word that rows are independent does not make the outputs' shapes agree."""
        return all(
            y.shape == (self._rows, *self.outputs.get(name, y).shape[1:])
            for name, y in part.items()
        )

    def count_output_bytes(self, part: Prediction) -> int:
        return sum(y.nbytes for y in part.values()) // self._rows * self._request.rows

    def take(self, part: Prediction, seconds: float) -> None:
        """The values are copied, since an output lies in the arena, which other runs need."""
        for name, y in part.items():
            if name not in self.outputs:
                self.outputs[name] = np.empty((self._request.rows, *y.shape[1:]), y.dtype)
            self.outputs[name][self._start : self._start + self._rows] = y
        self._start += self._rows
        self._parts, self._seconds = self._parts + 1, self._seconds + seconds
        self._row_seconds = min(self._row_seconds, seconds / self._rows)

    def check_pace(self, seconds_spent: float, timeout: float) -> None:
        """Give up as soon as even its best pace would miss the deadline."""
        is_tried = self._parts >= _TRIAL_PARTS and self._seconds >= _TRIAL_SECONDS
        # While the parts still grow, their rows still get cheaper.
        if is_tried and self._choose_rows() <= self._rows:
            check_possible(seconds_spent + self._row_seconds * self.rows_left, timeout)

    def _choose_rows(self) -> int:
        return min(self._cost.choose_part_rows() if self._cost.runs else 1, self._most_rows)


def check_possible(least_seconds: float, timeout: float) -> None:
    if least_seconds > timeout * _HOPELESS:
        raise DeadlineMissed(
            f"this request would take about {least_seconds:.3g} s, and its deadline is "
            f"{timeout:g} s; send less at a time, or allow it longer"
        )
