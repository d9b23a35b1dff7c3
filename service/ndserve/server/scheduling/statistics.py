"""Running totals for one loaded version in one worker, as V2's statistics extension has them."""

import time
from collections.abc import Sequence

from msgspec import Struct

_MOST_BATCH_SIZES = 256


class Statistics(Struct):
    """Times are in seconds. Those of the stages are summed over the requests that succeeded."""

    last: float = 0.0
    successes: int = 0
    rows: int = 0
    success: float = 0.0
    decode: float = 0.0
    queue: float = 0.0
    run: float = 0.0
    encode: float = 0.0
    failures: int = 0
    failure: float = 0.0
    runs: int = 0
    # The number of runs and their time, by rows.
    batches: dict[int, tuple[int, float]] = {}

    def count_success(self, rows: int, moments: Sequence[float], times: int) -> None:
        received, submitted, started, ended, answered = moments
        self.last = time.time()
        self.successes += times
        self.rows += rows
        self.success += (answered - received) * times
        self.decode += (submitted - received) * times
        self.queue += (started - submitted) * times
        self.run += (ended - started) * times
        self.encode += (answered - ended) * times

    def count_failure(self, seconds: float) -> None:
        self.last = time.time()
        self.failures += 1
        self.failure += seconds

    def count_run(self, rows: int, seconds: float) -> None:
        self.runs += 1
        if rows in self.batches or len(self.batches) < _MOST_BATCH_SIZES:
            count, total = self.batches.get(rows, (0, 0.0))
            self.batches[rows] = count + 1, total + seconds
