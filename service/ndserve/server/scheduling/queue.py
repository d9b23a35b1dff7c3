"""Runs one model's requests in order. It batches what is waiting, and never waits for more."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ndserve.core.source import Variant
from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.runtime.session import Stop
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.metrics import Metrics
from ndserve.server.scheduling.run_cost import Cost
from ndserve.server.scheduling.statistics import Statistics
from ndserve.server.scheduling.threads import POOL, Share

_COSTS_REMEMBERED = 4096
# Each may hold a whole picture in memory.
_DECODERS = 2
# Behind no more work than this, a short request needs nobody to watch its deadline.
_QUICK_BACKLOG_SECONDS = 0.02

_Outcome = Prediction | Exception


class Fare(NamedTuple):
    """All that scheduling needs to know of a request."""

    variant: Variant
    # Requests with one `Cost` are of one kind, and may share a run if `batchable`.
    cost: Cost
    # 1 if it is not batchable, whatever its `counted_rows` in the statistics.
    rows: int
    batchable: bool
    counted_rows: int


@dataclass(slots=True)
class Job:
    request: RunRequest
    fare: Fare
    # Whether it, and all that is ahead of it, is known to be short.
    is_quick: bool
    # Cancelling this drops the job, and stops its run unless another caller still shares that.
    answer: asyncio.Future[Prediction]
    submitted: float
    started: float = 0.0
    ended: float = 0.0


@dataclass(slots=True)
class _Queue:
    """The jobs of one event loop."""

    waiting: deque[Job] = field(default_factory=deque)
    busy: bool = False
    slow_jobs: int = 0


class Scheduler:
    def __init__(
        self, engine: Engine, metrics: Metrics, admission: Admission | None = None
    ) -> None:
        self.engine = engine
        self.admission = admission or Admission(engine.limits)
        self.statistics = Statistics()
        # Of the latest job, as a guess at the next.
        self.was_short = False
        self.decoders, self.encoder = Share(_DECODERS), Share(1)
        # An embedded app may be called from several loops, as by TestClient. One that closes
        # during a run never hears of its end, so its queue must not hold up the others.
        self._queues: dict[asyncio.AbstractEventLoop, _Queue] = {}
        self._costs: dict[Hashable, Cost] = {}
        # Wall time would count waits for the GIL or for a core. On a GPU, waiting is the cost.
        self.clock = time.thread_time if engine.device == "cpu" else time.perf_counter
        self.queue_seconds = metrics.queue_seconds.labels(engine.name)
        self._run_seconds = metrics.run_seconds.labels(engine.name)
        self._batch_rows = metrics.batch_rows.labels(engine.name)

    def fare_of(self, request: RunRequest) -> Fare:
        if request.optional_feeds:
            # Their values may set the work of a run, so nothing is learnt from one.
            return Fare(request.variant, Cost(), 1, False, request.rows or 1)
        rows = request.rows if self.engine.batches(request.variant) else 0
        kind = request.kind
        if not rows:
            kind = kind, *[array.shape[:1] for array in request.feeds.values()]
        if (cost := self._costs.get(kind)) is None:
            if len(self._costs) >= _COSTS_REMEMBERED:
                self._costs.clear()
            cost = self._costs[kind] = Cost()
        return Fare(request.variant, cost, rows or 1, rows > 0, rows or request.rows or 1)

    def job_for(self, request: RunRequest) -> Job:
        fare, answer = self.fare_of(request), asyncio.get_running_loop().create_future()
        self.was_short = self.is_short(fare)
        is_quick = self.was_short and self.is_clear(_QUICK_BACKLOG_SECONDS)
        return Job(request, fare, is_quick, answer, time.perf_counter())

    def submit(self, job: Job) -> None:
        queue = self._queue()
        if not job.is_quick:
            job.answer.add_done_callback(partial(_drop_if_cancelled, queue, job))
            if not self.is_short(job.fare):
                queue.slow_jobs += 1
                job.answer.add_done_callback(partial(_end_slow_job, queue))
        queue.waiting.append(job)
        if not queue.busy:
            queue.busy = True
            # Requests that arrived in this turn of the loop get in first, and so share the batch.
            job.answer.get_loop().call_soon(self._start_next, queue)

    def is_clear(self, seconds: float) -> bool:
        """Whether all that waits is short, and will be done within this time."""
        return not self._queue().slow_jobs and self.admission.backlog_seconds < seconds

    def is_short(self, fare: Fare) -> bool:
        engine = self.engine
        return fare.cost.is_short(fare.rows) and engine.steady and engine.is_built(fare.variant)

    def most_rows(self, fare: Fare) -> float:
        """For a batch that starts with this request, which is taken in any case."""
        most = fare.cost.most_rows(fare.rows) if fare.batchable else 0
        return min(most, self.engine.card.max_batch_size)

    def count_runs(self, runs: list[tuple[int, float]]) -> None:
        """Those of the fast path, each as its rows and its seconds."""
        self._batch_rows.observe_all([rows for rows, _ in runs])
        self._run_seconds.observe_all([seconds for _, seconds in runs])
        for rows, seconds in runs:
            self.statistics.count_run(rows, seconds)

    def _queue(self) -> _Queue:
        loop = asyncio.get_running_loop()
        if loop not in self._queues:
            # Waiting jobs refer to their loop, so a weak key would never let a closed one go.
            for other in list(self._queues):
                if other.is_closed():
                    self._queues.pop(other, None)
            self._queues[loop] = _Queue()
        return self._queues[loop]

    def _start_next(self, queue: _Queue) -> None:
        while queue.waiting and queue.waiting[0].answer.cancelled():
            queue.waiting.popleft()
        if not queue.waiting:
            queue.busy = False
            return
        batch = self._take_batch(queue.waiting)
        now = time.perf_counter()
        for job in batch:
            job.started = now
        self.queue_seconds.observe_all([now - job.submitted for job in batch])
        self._batch_rows.observe(_rows_of(batch))
        if self.is_short(batch[0].fare):
            self._finish(queue, batch, self._run(batch, None))
            return
        stop = Stop()
        # A run can outlast the callers who wanted it.
        queue.slow_jobs += 1
        for job in batch:
            job.answer.add_done_callback(partial(_stop_if_unwanted, batch, stop))
        running = asyncio.get_running_loop().run_in_executor(POOL, self._run, batch, stop)
        running.add_done_callback(partial(self._finish_from_thread, queue, batch))

    def _take_batch(self, waiting: deque[Job]) -> list[Job]:
        """From the front of the queue only, so that no request overtakes another."""
        first = waiting.popleft()
        batch, rows, cost = [first], first.fare.rows, first.fare.cost
        limit = self.most_rows(first.fare)
        while waiting and waiting[0].fare.cost is cost and rows + waiting[0].fare.rows <= limit:
            batch.append(waiting.popleft())
            rows += batch[-1].fare.rows
        return batch

    def _run(self, batch: list[Job], stop: Stop | None) -> list[_Outcome]:
        began, started = time.perf_counter(), self.clock()
        try:
            outcomes: list[_Outcome] = [*self.engine.run([job.request for job in batch], stop)]
        except Exception as error:
            # Run one by one, so that only the request at fault gets the error.
            return [error] if len(batch) == 1 else [self._run([job], stop)[0] for job in batch]
        used, rows = self.clock() - started, sum([job.fare.rows for job in batch])
        batch[0].fare.cost.learn(used, rows, shared=len(batch) > 1)
        seconds = time.perf_counter() - began
        self._run_seconds.observe(seconds)
        self.statistics.count_run(_rows_of(batch), seconds)
        return outcomes

    def _finish_from_thread(
        self, queue: _Queue, batch: list[Job], done: asyncio.Future[list[_Outcome]]
    ) -> None:
        queue.slow_jobs -= 1
        self._finish(queue, batch, done.result())

    def _finish(self, queue: _Queue, batch: list[Job], outcomes: list[_Outcome]) -> None:
        now = time.perf_counter()
        for job, outcome in zip(batch, outcomes, strict=True):
            job.ended = now
            if job.answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            else:
                job.answer.set_result(outcome)
        queue.busy = bool(queue.waiting)
        if queue.busy:
            asyncio.get_running_loop().call_soon(self._start_next, queue)


def _rows_of(batch: list[Job]) -> int:
    return sum([job.fare.counted_rows for job in batch])


def _end_slow_job(queue: _Queue, _: object) -> None:
    queue.slow_jobs -= 1


def _drop_if_cancelled(queue: _Queue, job: Job, answer: asyncio.Future[Prediction]) -> None:
    if answer.cancelled() and not job.started:
        queue.waiting = deque(other for other in queue.waiting if other is not job)


def _stop_if_unwanted(batch: list[Job], stop: Stop, _: object) -> None:
    if all(job.answer.cancelled() for job in batch):
        stop.set()
