"""Gathers the fast path's runs, so that the metrics take many at once."""

import asyncio
from collections import defaultdict

from ndserve.server.http.fast_path.heads import Head
from ndserve.server.request_log import Ledger
from ndserve.server.scheduling.queue import Scheduler

# Its rows, the moments when its requests began, and when it started, ended and was answered.
Run = tuple[int, list[float], float, float, float]


class Tallies:
    """Whatever reads the metrics has to `flush` first, or else `delay` has to be 0."""

    def __init__(self, ledger: Ledger, delay: float) -> None:
        self._ledger, self._delay = ledger, delay
        self._open: dict[tuple[Scheduler, str, str], list[Run]] = defaultdict(list)

    def add(self, scheduler: Scheduler, head: Head, run: Run) -> None:
        if not self._open:
            asyncio.get_running_loop().call_later(self._delay, self.flush)
        self._open[scheduler, head.route, head.model].append(run)

    def flush(self) -> None:
        while self._open:
            (scheduler, route, model), runs = self._open.popitem()
            waits, totals = [], []
            for rows, began, started, ended, answered in runs:
                waits += [started - moment for moment in began]
                totals += [answered - moment for moment in began]
                received = sum(began) / len(began)
                moments = received, received, started, ended, answered
                scheduler.statistics.count_success(rows, moments, len(began))
            scheduler.count_runs([(rows, end - start) for rows, _, start, end, _ in runs])
            scheduler.queue_seconds.observe_all(waits)
            self._ledger.count_answers(route, model, totals)
