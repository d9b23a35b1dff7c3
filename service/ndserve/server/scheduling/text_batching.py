"""Chooses which waiting runs of texts share a batch."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from ndserve.core.text import IDS
from ndserve.runtime.token_batches import TokenBudget

if TYPE_CHECKING:
    from ndserve.server.scheduling.queue import Job

# Choosing a batch looks no further into the queue than this.
_LOOK_AHEAD = 256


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


def _get_size(job: "Job") -> tuple[int, int]:
    rows, length = job.request.feeds[IDS].shape
    return rows, length
