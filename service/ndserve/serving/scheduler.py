"""Runs one model's requests in order. It batches what is waiting, and never waits for more."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ndserve.errors import Unavailable
from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import Request

MOST_WAITING = 1024

# A hop to a thread costs about 0.1 ms, so a run this short is better done on the event loop.
_INLINE_SECONDS = 0.002
# Longer batches gain no throughput, and only delay their first request.
_BATCH_SECONDS = 0.02
_LOOK_AHEAD = 256
_COSTS_REMEMBERED = 4096

_Outcome = Prediction | Exception


@dataclass(slots=True)
class _Job:
    request: Request
    # Jobs of one kind cost the same for each row, and may share a run if `batchable`.
    kind: Hashable
    rows: int
    batchable: bool
    answer: asyncio.Future[Prediction]


class Scheduler:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._waiting: deque[_Job] = deque()
        self._busy = False
        self._row_seconds: dict[Hashable, float] = {}
        self._thread = ThreadPoolExecutor(1, "ndserve-run")
        # Wall time in a thread would count its waits for the GIL. On a GPU, waiting is the cost.
        self._clock = time.thread_time if engine.device == "cpu" else time.perf_counter

    def submit(self, request: Request) -> asyncio.Future[Prediction]:
        if len(self._waiting) >= MOST_WAITING:
            raise Unavailable(f"the model is overloaded: {MOST_WAITING} requests are waiting")
        loop = asyncio.get_running_loop()
        rows = request.rows if self.engine.batches(request.variant) else 0
        kind = request.kind
        if not rows:
            kind = kind, *[array.shape[:1] for array in request.feeds.values()]
        job = _Job(request, kind, rows or 1, rows > 0, loop.create_future())
        self._waiting.append(job)
        if not self._busy:
            self._busy = True
            # Requests that arrived in this turn of the loop get in first, and so share the batch.
            loop.call_soon(self._start_next)
        return job.answer

    def _start_next(self) -> None:
        while self._waiting and self._waiting[0].answer.cancelled():
            self._waiting.popleft()
        if not self._waiting:
            self._busy = False
            return
        first = self._waiting.popleft()
        row_seconds = self._row_seconds.get(first.kind, _BATCH_SECONDS)
        batch, rows = self._batch(first, row_seconds)
        if rows * row_seconds <= _INLINE_SECONDS and self.engine.is_built(first.request.variant):
            self._finish(batch, self._run(batch))
        else:
            running = asyncio.get_running_loop().run_in_executor(self._thread, self._run, batch)
            running.add_done_callback(partial(self._finish_from_thread, batch))

    def _batch(self, first: _Job, row_seconds: float) -> tuple[list[_Job], int]:
        batch, rows = [first], first.rows
        if not (first.batchable and self._waiting):
            return batch, rows
        limit = min(self.engine.card.max_batch_size, _BATCH_SECONDS / row_seconds)
        others: list[_Job] = []
        while self._waiting and rows < limit and len(others) < _LOOK_AHEAD:
            job = self._waiting.popleft()
            if job.kind == first.kind and rows + job.rows <= limit:
                batch.append(job)
                rows += job.rows
            else:
                others.append(job)
        self._waiting.extendleft(reversed(others))
        return batch, rows

    def _run(self, batch: list[_Job]) -> list[_Outcome]:
        started = self._clock()
        try:
            outcomes: list[_Outcome] = [*self.engine.run([job.request for job in batch])]
        except Exception as error:
            # Run one by one, so that only the request at fault gets the error.
            return [error] if len(batch) == 1 else [self._run([job])[0] for job in batch]
        self._learn(batch[0].kind, (self._clock() - started) / sum(job.rows for job in batch))
        return outcomes

    def _learn(self, kind: Hashable, row_seconds: float) -> None:
        """The estimate rises at once and falls slowly, since a long inline run stalls everyone."""
        if len(self._row_seconds) >= _COSTS_REMEMBERED:
            self._row_seconds.clear()
        before = self._row_seconds.get(kind, 0.0)
        self._row_seconds[kind] = max(row_seconds, (before + row_seconds) / 2, 1e-9)

    def _finish_from_thread(self, batch: list[_Job], done: asyncio.Future[list[_Outcome]]) -> None:
        self._finish(batch, done.result())

    def _finish(self, batch: list[_Job], outcomes: list[_Outcome]) -> None:
        for job, outcome in zip(batch, outcomes, strict=True):
            if job.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)
        self._busy = bool(self._waiting)
        if self._busy:
            asyncio.get_running_loop().call_soon(self._start_next)
