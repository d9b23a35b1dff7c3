"""Decides whether a model can take one more request, before any work is spent on it."""

import math
import time

from ndserve.core.errors import Overloaded
from ndserve.core.limits import Limits, to_flag

# The rest of a deadline is kept for the estimate's error.
_DEADLINE_SHARE = 0.4
# A burst's first answer is slow and says little, so a pace counts once it has lasted a while.
_EVIDENCE_SHARE = 0.05
_MEMORY_SECONDS = 2.0


class Admission:
    """Counts what a model holds, and how fast it gets rid of it. For the event loop only."""

    def __init__(self, limits: Limits) -> None:
        self.requests = 0
        self.bytes = 0
        self._limits = limits
        # A bulk request of texts delays no other kind, so it has no part in the pace.
        self._bulk = 0
        # Recent busy time, and the requests answered in it. Both fade as more busy time passes.
        self._busy_seconds = 0.0
        self._answered = 0.0
        self._unanswered_seconds = 0.0
        self._counted_until = 0.0

    @property
    def backlog_seconds(self) -> float:
        """How long the requests now held will take. 0 until one has been answered."""
        seconds = self._busy_seconds + self._unanswered_seconds
        return (self.requests - self._bulk) * seconds / self._answered if self._answered else 0.0

    def enter(self, timeout: float) -> None:
        if self.requests >= self._limits.max_queue:
            raise _refuse(f"it holds {self.requests} requests ({to_flag('max_queue')})")
        if self.requests == self._bulk:
            self._counted_until = time.monotonic()
        elif self._busy_seconds >= min(timeout * _EVIDENCE_SHARE, _MEMORY_SECONDS / 2):
            wait = self.backlog_seconds * (1 + 1 / (self.requests - self._bulk))
            if wait > timeout * _DEADLINE_SHARE:
                raise _refuse(
                    f"an answer would take about {wait:.3g} s, "
                    f"too near the deadline of {timeout:g} s"
                )
        self.requests += 1

    def mark_bulk(self) -> None:
        """Take one request out of the pace. It keeps its place."""
        self.leave(answered=False)
        self.requests, self._bulk = self.requests + 1, self._bulk + 1

    def leave(self, *, answered: bool, requests: int = 1, is_bulk: bool = False) -> None:
        if is_bulk:
            self.requests, self._bulk = self.requests - 1, self._bulk - 1
            return
        now = time.monotonic()
        elapsed, self._counted_until = now - self._counted_until, now
        self.requests -= requests
        self._unanswered_seconds += elapsed
        if answered:
            kept = math.exp(-self._unanswered_seconds / _MEMORY_SECONDS)
            self._busy_seconds = self._busy_seconds * kept + self._unanswered_seconds
            self._answered = self._answered * kept + requests
        # A lone request that missed its deadline says nothing of those that come later.
        if answered or self.requests == self._bulk:
            self._unanswered_seconds = 0.0

    def resize(self, held: int, wanted: int, *, may_refuse: bool = True) -> None:
        """Change the bytes of one request from `held` to `wanted`."""
        limit = self._limits.max_queue_bytes
        if self.bytes - held + wanted > limit and may_refuse:
            if wanted > limit:
                raise self._limits.refuse("max_queue_bytes", f"the request needs {wanted} bytes")
            raise _refuse(f"it holds {self.bytes} bytes ({to_flag('max_queue_bytes')})")
        self.bytes += wanted - held


def _refuse(why: str) -> Overloaded:
    return Overloaded(f"the model is overloaded: {why}")
