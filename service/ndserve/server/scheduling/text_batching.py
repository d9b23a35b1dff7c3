"""Chooses which waiting runs of texts share a batch, and which bulk request goes next."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from ndserve.core.errors import Overloaded
from ndserve.core.text import IDS
from ndserve.runtime.token_batches import TokenBudget

if TYPE_CHECKING:
    from ndserve.server.scheduling.queue import Job

# Choosing a batch looks no further into the queue than this.
_LOOK_AHEAD = 256
# The rest of a deadline is kept for the estimate's error.
_DEADLINE_SHARE = 0.7
_MEMORY_SECONDS = 2.0


def choose_companions(first: "Job", waiting: Iterable["Job"], budget: TokenBudget) -> list["Job"]:
    """A job takes along those nearest to it in length, while that pays."""
    assert first.request.tokens
    rows, length = _get_size(first)
    alike = [job for job in islice(waiting, _LOOK_AHEAD) if job.key is first.key]
    alike.sort(key=lambda job: abs(_get_size(job)[1] - length))
    chosen = []
    for job in alike:
        size = _get_size(job)
        if budget.can_join((rows, length), size, first.request.tokens.may_pad):
            chosen.append(job)
            rows, length = rows + size[0], max(length, size[1])
    return chosen


@dataclass(slots=True)
class BulkOrder:
    """Gives every other run to the earliest deadline, and the rest to the least work left.

    So a small request passes a large one, and cannot starve it. If all took turns, then under
    overload all would miss their deadlines together.
    """

    _favours_small: bool = False
    # These are the recent runs' wall time and tokens. Both fade as more runs end.
    _seconds: float = 0.0
    _tokens: float = 0.0

    def choose(self, waiting: Collection["Job"]) -> "Job":
        self._favours_small = not self._favours_small
        return min(waiting, key=_count_left if self._favours_small else lambda job: job.deadline)

    def learn(self, seconds: float, tokens: int) -> None:
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        self._seconds, self._tokens = self._seconds * kept + seconds, self._tokens * kept + tokens

    def check(self, new: "Job", others: Iterable["Job"], timeout: float) -> None:
        """Refuse a request that would end too late behind the others, by either rule."""
        own, rest = _count_left(new), [_count_left(job) for job in others]
        if not (rest and self._tokens):
            return
        tokens = min(own + sum(rest), 2 * (own + sum([left for left in rest if left <= own])))
        if (wait := tokens * self._seconds / self._tokens) > timeout * _DEADLINE_SHARE:
            raise Overloaded(
                f"the model is overloaded: an answer would take about {wait:.3g} s, too near the "
                f"deadline of {timeout:g} s"
            )


def _count_left(job: "Job") -> int:
    assert job.request.tokens
    return job.request.tokens.tokens_left


def _get_size(job: "Job") -> tuple[int, int]:
    rows, length = job.request.feeds[IDS].shape
    return rows, length
