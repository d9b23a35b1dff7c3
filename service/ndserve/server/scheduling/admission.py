"""Decides whether a model can take one more request, before any work is spent on it."""

import time
from dataclasses import dataclass

from ndserve.core.errors import Overloaded
from ndserve.core.limits import Limits, to_flag
from ndserve.server.scheduling.unread import UnreadAnswer, choose_slow_readers

# A request's wait may take the first share of its deadline, and with its own work the second. The
# rest is kept for the estimate's error.
_WAIT_SHARE, DEADLINE_SHARE = 0.4, 0.8
# A burst's first answer is slow and says little, so a pace counts once it has lasted a while.
_EVIDENCE_SHARE = 0.05
MEMORY_SECONDS = 2.0
# What was learnt before a pause this long says little about the requests that come after it.
_PAUSE_SECONDS = 1.0
# Work on the event loop is not timed, and every request has about this much.
_LEAST_WORK = 5e-5
# A new answer counts for this much in the estimate of its size class.
_NEW_SHARE = 0.25


@dataclass(slots=True, eq=False)
class SizeClass:
    """The requests of one route whose bodies' sizes are within a factor of two."""

    held: int = 0
    # The processor time that one takes. It is 0 until one has been answered.
    work: float = 0.0


class Admission:
    """Counts what a model holds, and how fast it gets rid of it. For the event loop only.

    Work is processor time. The pace is how much longer that takes on the clock, as the cores are
    shared with other models and with the event loop.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.requests = 0
        self.bytes = 0
        self._unread: set[UnreadAnswer] = set()
        self._classes: dict[tuple[str, int], SizeClass] = {}
        # These count the requests that wait in line, which are all but those set aside.
        self._in_line, self._held_work = 0, 0.0
        # Recent time that requests spent here, and the work done in it. Both fade as time passes.
        self._busy_seconds = 0.0
        self.work_done = 0.0
        self._uncounted_seconds = self._counted_until = 0.0

    @property
    def backlog_seconds(self) -> float:
        """How long the requests now in line will take."""
        return self._held_work * self._pace

    @property
    def _pace(self) -> float:
        return self._busy_seconds / self.work_done if self.work_done else 1.0

    def enter(self, route: str, size: int, timeout: float) -> SizeClass:
        """Take in a request whose body has this size, or refuse it."""
        if self.requests >= self.limits.max_queue:
            raise refuse_overload(f"it holds {self.requests} requests ({to_flag('max_queue')})")
        if not self._in_line:
            self._end_pause()
        if (kind := self._classes.get(key := (route, size.bit_length()))) is None:
            kind = self._classes[key] = SizeClass()
        if self._in_line and self._busy_seconds >= min(timeout * _EVIDENCE_SHARE, _PAUSE_SECONDS):
            wait, own = self.backlog_seconds, kind.work * self._pace
            if wait > timeout * _WAIT_SHARE or wait + own > timeout * DEADLINE_SHARE:
                raise refuse_late(wait + own, timeout)
        self.requests += 1
        self._in_line += 1
        self._held_work += kind.work
        kind.held += 1
        return kind

    def set_aside(self, kind: SizeClass) -> None:
        """Take out of line a request that delays no other. It keeps its place."""
        self.leave(kind, 0.0)
        self.requests += 1

    def leave(
        self, kind: SizeClass | None, seconds: float, work: float | None = None, count: int = 1
    ) -> None:
        """Each has spent `seconds` here, and if it was answered, took `work`.

        Those that were set aside have no `kind`.
        """
        self.requests -= count
        if kind is None:
            return
        self._in_line -= count
        self._held_work -= kind.work * count
        kind.held -= count
        if work is not None:
            self.work_done += _LEAST_WORK * count
            change = (work + _LEAST_WORK - kind.work) * (_NEW_SHARE if kind.work else 1)
            kind.work += change
            self._held_work += change * kind.held
        now = time.monotonic()
        elapsed, self._counted_until = now - self._counted_until, now
        # A request that passed quickly must not be charged for the time of one that is still here.
        uncounted = self._uncounted_seconds + elapsed
        counted = min(uncounted, seconds * count)
        self._uncounted_seconds = uncounted - counted
        kept = 1 / (1 + counted / MEMORY_SECONDS)
        self._busy_seconds = (self._busy_seconds + counted) * kept
        self.work_done *= kept

    def resize(self, held: int, wanted: int, *, may_refuse: bool = True) -> None:
        """Change the bytes of one request from `held` to `wanted`."""
        limit = self.limits.max_queue_bytes
        if self.bytes - held + wanted > limit and wanted > held:
            if wanted > limit and may_refuse:
                raise self.limits.refuse("max_queue_bytes", f"the request needs {wanted} bytes")
            for answer in choose_slow_readers(self._unread, self.bytes - held + wanted - limit):
                self.forget_answer(answer)
                answer.drop()
            if self.bytes - held + wanted > limit and may_refuse:
                raise refuse_overload(f"it holds {self.bytes} bytes ({to_flag('max_queue_bytes')})")
        self.bytes += wanted - held

    def hold_answer(self, answer: UnreadAnswer) -> None:
        """It exists already, so its bytes cannot be refused."""
        self.resize(0, answer.size, may_refuse=False)
        self._unread.add(answer)

    def forget_answer(self, answer: UnreadAnswer) -> None:
        if answer in self._unread:
            self._unread.remove(answer)
            self.bytes -= answer.size

    def _end_pause(self) -> None:
        now = time.monotonic()
        if now - self._counted_until > _PAUSE_SECONDS:
            self._classes.clear()
            self._busy_seconds = self.work_done = 0.0
        self._counted_until, self._uncounted_seconds, self._held_work = now, 0.0, 0.0


def refuse_overload(why: str) -> Overloaded:
    return Overloaded(f"the model is overloaded: {why}")


def refuse_late(seconds: float, timeout: float) -> Overloaded:
    return refuse_overload(
        f"an answer would take about {seconds:.3g} s, too near the deadline of {timeout:g} s"
    )
