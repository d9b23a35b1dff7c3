"""Chooses which waiting runs of texts share a batch, and whether more bulk work fits a deadline."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from ndserve.core.errors import Overloaded
from ndserve.core.text import IDS
from ndserve.runtime.token_batches import TokenBudget

if TYPE_CHECKING:
    from ndserve.server.scheduling.queue import Job

# Choosing a batch looks no further into the queue than this.
_LOOK_AHEAD = 256
# The rest of a deadline is kept for the estimate's error, and for the short requests.
_DEADLINE_SHARE = 0.8


def choose_companions(first: "Job", waiting: Iterable["Job"], budget: TokenBudget) -> list["Job"]:
    """The oldest job takes along those nearest to it in length, while that pays."""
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


def check_backlog(new: "Job", others: Iterable["Job"], timeout: float) -> None:
    """Bulk requests take turns, so each other one delays this by the smaller of the two."""
    own, *rest = [job.request.tokens.tokens_left for job in (new, *others) if job.request.tokens]
    wait = (own + sum([min(own, tokens) for tokens in rest])) * new.info.cost.best_row_seconds
    if rest and wait > timeout * _DEADLINE_SHARE:
        raise Overloaded(
            f"the model is overloaded: an answer would take about {wait:.3g} s, too near the "
            f"deadline of {timeout:g} s"
        )


def _get_size(job: "Job") -> tuple[int, int]:
    rows, length = job.request.feeds[IDS].shape
    return rows, length
