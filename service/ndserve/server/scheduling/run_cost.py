"""What a model's runs have cost, and what follows from that for the next."""

import math
from dataclasses import dataclass

# A hop to a thread costs about 0.1 ms, so a request this short is better run on the event loop.
INLINE_SECONDS = 0.002
# Such requests stay there together, up to this long.
_INLINE_BATCH_SECONDS = 0.005
# Longer batches gain no throughput, and only delay their first request.
_BATCH_SECONDS = 0.02
# After this many runs in one way, the other is tried again, with a batch of at most this size.
_TRIAL_RUNS, _TRIAL_REQUESTS = 64, 4
_FASTEST_RISE = 1.25
# A part of a large request takes this long, or this many times what any run takes to start.
_PART_SECONDS, _PART_OVERHEADS = 0.05, 16


@dataclass(slots=True, eq=False)
class RunCost:
    """What the runs of one kind of request have cost, in seconds for each row."""

    # This estimate rises at once and falls slowly, since a long run on the loop stalls all.
    row_seconds: float = _BATCH_SECONDS
    # This is a whole run's time. One row can take far longer than its share of a large batch.
    shortest: float = math.inf
    # These are from runs of one request and of several. Each is 0 until there has been one.
    alone: float = 0.0
    shared: float = 0.0
    runs: int = 0
    _was_shared: bool = False
    _streak: int = 0

    def is_short(self, rows: int) -> bool:
        return max(rows * self.row_seconds, self.shortest) <= INLINE_SECONDS

    def choose_most_rows(self, rows: int) -> float:
        """Choose the size of a batch that starts with a request of `rows`."""
        seconds = _INLINE_BATCH_SECONDS if self.is_short(rows) else _BATCH_SECONDS
        most = seconds / self.row_seconds
        # Joining large rows can take longer than it saves.
        pays, is_trial = self.shared <= self.alone, self._streak >= _TRIAL_RUNS
        if pays:
            return 0 if is_trial and self._was_shared else most
        return min(most, _TRIAL_REQUESTS * rows) if is_trial else 0

    def choose_part_rows(self) -> int:
        """A power of two, so that few shapes arise. Two rows at least show what more would save."""
        seconds = max(_PART_SECONDS, _PART_OVERHEADS * (self.shortest - self.row_seconds))
        return 1 << max(1, int(seconds / self.row_seconds).bit_length() - 1)

    def estimate_seconds(self, rows: int) -> float:
        """Take the best that it has done lately. It is 0 before the first run."""
        return rows * min(self.alone or self.shared, self.shared or self.alone)

    def estimate_least_seconds(self, rows: int) -> float:
        """One run may have been a cold one, so it is 0 before the second."""
        return min(self.shortest, self.estimate_seconds(rows)) if self.runs > 1 else 0.0

    def learn(self, seconds: float, rows: int, *, shared: bool) -> None:
        self.shortest, row_seconds = min(self.shortest, seconds), seconds / rows
        before = self.row_seconds if self._streak else 0.0
        self.row_seconds = max(row_seconds, (before + row_seconds) / 2, 1e-9)
        if shared:
            self.shared = _blend(self.shared, row_seconds)
        else:
            self.alone = _blend(self.alone, row_seconds)
        self._streak = self._streak + 1 if shared == self._was_shared else 1
        self._was_shared, self.runs = shared, self.runs + 1


def _blend(before: float, now: float) -> float:
    """Noise only ever adds time, so a fall is believed at once and a rise by degrees."""
    return min(now, before * _FASTEST_RISE) if before else now
