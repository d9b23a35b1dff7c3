"""The answers that their callers have yet to read, and which of those to drop for room."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

# A caller is slow if, after the first of these times, it would still need more than the second.
_TRIAL_SECONDS, _SLOW_SECONDS = 0.25, 1.0


@dataclass(slots=True, eq=False)
class UnreadAnswer:
    size: int
    drop: Callable[[], object]
    # The transport keeps this up to date, if it can tell.
    sent: int = 0
    began: float = field(default_factory=time.monotonic)

    def estimate_seconds_left(self) -> float:
        if (seconds := time.monotonic() - self.began) < _TRIAL_SECONDS:
            return 0.0
        return seconds * (self.size - self.sent) / self.sent if self.sent else math.inf


def choose_slow_readers(answers: Iterable[UnreadAnswer], size: int) -> list[UnreadAnswer]:
    """Choose up to `size` bytes of answers. The slowest go first, so that some are always read."""
    chosen = []
    for answer in sorted(answers, key=UnreadAnswer.estimate_seconds_left, reverse=True):
        if size <= 0 or answer.estimate_seconds_left() <= _SLOW_SECONDS:
            break
        chosen.append(answer)
        size -= answer.size
    return chosen
