"""Runs one model's requests in order. It batches what is waiting, and never waits for more."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import Request
from ndserve.runtime.session import Stop
from ndserve.serving.admission import Admission
from ndserve.serving.metrics import Metrics
from ndserve.serving.statistics import Statistics

# A hop to a thread costs about 0.1 ms, so a run this short is better done on the event loop.
_INLINE_SECONDS = 0.002
# Longer batches gain no throughput, and only delay their first request.
_BATCH_SECONDS = 0.02
_COSTS_REMEMBERED = 4096
# Each may hold a whole picture in memory.
_DECODERS = 2

_Outcome = Prediction | Exception


@dataclass(slots=True)
class Job:
    request: Request
    # Jobs of one kind cost the same for each row, and may share a run if `batchable`.
    kind: Hashable
    rows: int
    batchable: bool
    # Whether it, and all that is ahead of it, is known to be short.
    is_quick: bool
    # Cancelling this drops the job, and stops its run unless another caller still shares that.
    answer: asyncio.Future[Prediction]
    submitted: float
    started: float = 0.0
    ended: float = 0.0


class Scheduler:
    """Has threads of its own for all of a request's work, so that no model waits for another."""

    def __init__(
        self, engine: Engine, metrics: Metrics, admission: Admission | None = None
    ) -> None:
        self.engine = engine
        self.admission = admission or Admission(engine.limits)
        self.statistics = Statistics()
        # Of the latest job, as a guess at the next.
        self.was_quick = False
        self.decoders = ThreadPoolExecutor(_DECODERS, "ndserve-decode")
        self.encoder = ThreadPoolExecutor(1, "ndserve-encode")
        self._runner = ThreadPoolExecutor(1, "ndserve-run")
        self._waiting: deque[Job] = deque()
        self._busy = False
        self._slow_jobs = 0
        self._row_seconds: dict[Hashable, float] = {}
        # Wall time in a thread would count its waits for the GIL. On a GPU, waiting is the cost.
        self._clock = time.thread_time if engine.device == "cpu" else time.perf_counter
        self._queue_seconds = metrics.queue_seconds.labels(engine.name)
        self._run_seconds = metrics.run_seconds.labels(engine.name)
        self._batch_rows = metrics.batch_rows.labels(engine.name)

    def job_for(self, request: Request) -> Job:
        rows = request.rows if self.engine.batches(request.variant) else 0
        kind = request.kind
        if not rows:
            kind = kind, *[array.shape[:1] for array in request.feeds.values()]
        answer = asyncio.get_running_loop().create_future()
        job = Job(request, kind, rows or 1, rows > 0, False, answer, time.perf_counter())
        self.was_quick = job.is_quick = (
            not self._slow_jobs
            and self._is_short(job, job.rows)
            and self.admission.backlog_seconds < _BATCH_SECONDS
        )
        return job

    def submit(self, job: Job) -> None:
        if not job.is_quick:
            job.answer.add_done_callback(partial(self._drop_if_cancelled, job))
            if not self._is_short(job, job.rows):
                self._slow_jobs += 1
                job.answer.add_done_callback(self._slow_job_ended)
        self._waiting.append(job)
        if not self._busy:
            self._busy = True
            # Requests that arrived in this turn of the loop get in first, and so share the batch.
            job.answer.get_loop().call_soon(self._start_next)

    def _is_short(self, job: Job, rows: int) -> bool:
        seconds = rows * self._row_seconds.get(job.kind, _BATCH_SECONDS)
        engine = self.engine
        return seconds <= _INLINE_SECONDS and engine.steady and engine.is_built(job.request.variant)

    def _slow_job_ended(self, _: object) -> None:
        self._slow_jobs -= 1

    def _drop_if_cancelled(self, job: Job, answer: asyncio.Future[Prediction]) -> None:
        if answer.cancelled() and not job.started:
            self._waiting = deque(other for other in self._waiting if other is not job)

    def _start_next(self) -> None:
        while self._waiting and self._waiting[0].answer.cancelled():
            self._waiting.popleft()
        if not self._waiting:
            self._busy = False
            return
        batch, rows = self._take_batch()
        now = time.perf_counter()
        for job in batch:
            job.started = now
            self._queue_seconds.observe(now - job.submitted)
        self._batch_rows.observe(_rows_of(batch))
        if self._is_short(batch[0], rows):
            self._finish(batch, self._run(batch, None))
            return
        stop = Stop()
        for job in batch:
            job.answer.add_done_callback(partial(_stop_if_unwanted, batch, stop))
        running = asyncio.get_running_loop().run_in_executor(self._runner, self._run, batch, stop)
        running.add_done_callback(partial(self._finish_from_thread, batch))

    def _take_batch(self) -> tuple[list[Job], int]:
        """From the front of the queue only, so that no request overtakes another."""
        waiting = self._waiting
        first = waiting.popleft()
        batch, rows = [first], first.rows
        if first.batchable and waiting:
            row_seconds = self._row_seconds.get(first.kind, _BATCH_SECONDS)
            limit = min(self.engine.card.max_batch_size, _BATCH_SECONDS / row_seconds)
            while waiting and waiting[0].kind == first.kind and rows + waiting[0].rows <= limit:
                batch.append(waiting.popleft())
                rows += batch[-1].rows
        return batch, rows

    def _run(self, batch: list[Job], stop: Stop | None) -> list[_Outcome]:
        began, started = time.perf_counter(), self._clock()
        try:
            outcomes: list[_Outcome] = [*self.engine.run([job.request for job in batch], stop)]
        except Exception as error:
            # Run one by one, so that only the request at fault gets the error.
            return [error] if len(batch) == 1 else [self._run([job], stop)[0] for job in batch]
        self._learn(batch[0].kind, (self._clock() - started) / sum([job.rows for job in batch]))
        seconds = time.perf_counter() - began
        self._run_seconds.observe(seconds)
        self.statistics.count_run(_rows_of(batch), seconds)
        return outcomes

    def _learn(self, kind: Hashable, row_seconds: float) -> None:
        """The estimate rises at once and falls slowly, since a long inline run stalls everyone."""
        if len(self._row_seconds) >= _COSTS_REMEMBERED:
            self._row_seconds.clear()
        before = self._row_seconds.get(kind, 0.0)
        self._row_seconds[kind] = max(row_seconds, (before + row_seconds) / 2, 1e-9)

    def _finish_from_thread(self, batch: list[Job], done: asyncio.Future[list[_Outcome]]) -> None:
        self._finish(batch, done.result())

    def _finish(self, batch: list[Job], outcomes: list[_Outcome]) -> None:
        now = time.perf_counter()
        for job, outcome in zip(batch, outcomes, strict=True):
            job.ended = now
            if job.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)
        self._busy = bool(self._waiting)
        if self._busy:
            asyncio.get_running_loop().call_soon(self._start_next)


def _rows_of(batch: list[Job]) -> int:
    return sum([job.rows for job in batch]) if batch[0].batchable else batch[0].request.rows or 1


def _stop_if_unwanted(batch: list[Job], stop: Stop, _: object) -> None:
    if all(job.answer.cancelled() for job in batch):
        stop.set()
