"""Orders the requests that take many runs, which are bulk texts and requests that are cut."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ndserve.server.scheduling.admission import DEADLINE_SHARE, MEMORY_SECONDS, refuse_late

if TYPE_CHECKING:
    from ndserve.server.scheduling.queue import Job

# The first runs are small, and so slow for their size.
_EVIDENCE_SECONDS = 0.1


@dataclass(slots=True)
class BulkOrder:
    """Gives every other run to the earliest deadline, and the rest to the least work left.

    So a small request passes a large one, and cannot starve it. If all took turns, then under
    overload all would miss their deadlines together.
    """

    _favours_small: bool = False
    # These are the recent runs' wall time and input values. Both fade as more runs end.
    _seconds: float = 0.0
    _values: float = 0.0

    def choose(self, waiting: Collection["Job"]) -> "Job":
        self._favours_small = not self._favours_small
        return min(waiting, key=_count_left if self._favours_small else lambda job: job.deadline)

    def learn(self, seconds: float, values: int) -> None:
        kept = math.exp(-seconds / MEMORY_SECONDS)
        self._seconds, self._values = self._seconds * kept + seconds, self._values * kept + values

    def estimate_seconds(self, values: int) -> float:
        is_known = self._seconds >= _EVIDENCE_SECONDS and self._values
        return values * self._seconds / self._values if is_known else 0.0

    def check(self, new: "Job", others: Iterable["Job"]) -> None:
        """Refuse a request that would end too late behind the others, by either rule."""
        if rest := [_count_left(job) for job in others]:
            wait = self.estimate_seconds(_count_until_done(_count_left(new), rest))
            if wait > new.timeout * DEADLINE_SHARE:
                raise refuse_late(wait, new.timeout)

    def list_late(self, jobs: Iterable["Job"], now: float) -> list[tuple["Job", float]]:
        """Find those that were let in before the pace was known, and what each would take."""
        late, ahead, total = [], list[int](), 0
        for job in sorted(jobs, key=lambda job: job.deadline):
            left, seconds = _count_left(job), job.deadline - now
            # The sum is quick, and is enough to pass most jobs.
            may_be_late = ahead and self.estimate_seconds(total + left) > seconds
            if (
                may_be_late
                and (wait := self.estimate_seconds(_count_until_done(left, ahead))) > seconds
            ):
                late.append((job, wait))
            else:
                ahead.append(left)
                total += left
        return late


def _count_until_done(own: int, others: list[int]) -> int:
    return min(own + sum(others), 2 * (own + sum([left for left in others if left <= own])))


def _count_left(job: "Job") -> int:
    return job.request.values_left
