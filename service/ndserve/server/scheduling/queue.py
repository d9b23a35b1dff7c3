"""Runs one model's requests. It batches what is waiting, and never waits for more."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from ndserve.core.source import Variant
from ndserve.core.text import IDS
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.runtime.session import Stop
from ndserve.server.scheduling.admission import DEADLINE_SHARE, Admission, refuse_late
from ndserve.server.scheduling.bulk import BulkOrder
from ndserve.server.scheduling.metrics import Metrics, Statistics
from ndserve.server.scheduling.run_cost import INLINE_SECONDS, RunCost
from ndserve.server.scheduling.text_batching import choose_companions
from ndserve.server.scheduling.threads import POOL, ThreadQuota

_COSTS_REMEMBERED = 4096
# Each of these threads may hold a whole picture in memory.
_INPUT_THREADS = 2
# Short batches follow each other for this long before the event loop gets its next turn.
_TURN_SECONDS = 0.002
# The jobs behind a long run are looked over at most this often, for those that will be too late.
_REVIEW_SECONDS = 0.02


class BatchInfo(NamedTuple):
    """All that batching needs to know of a request."""

    variant: Variant
    # Requests that differ only in their rows have the same cost object.
    cost: RunCost
    # A request that may not share a run counts as one row here, but not in `counted_rows`.
    # For texts it is their tokens.
    rows: int
    batchable: bool
    counted_rows: int
    is_text: bool = False


@dataclass(slots=True)
class LoopState:
    """The jobs of one event loop."""

    loop: asyncio.AbstractEventLoop
    waiting: deque["Job"] = field(default_factory=deque)
    # How many of the waiting jobs are not known to be short.
    long_jobs: int = 0
    is_busy: bool = False
    # The batch that is running in a thread, and what stops it.
    running: tuple[list["Job"], Stop] | None = None
    has_review: bool = False
    # The runs of requests that take many wait here, and go on beside the others.
    bulk: "LoopState | None" = None
    # Only that state has this. In the other, jobs go in the order of their coming.
    order: BulkOrder | None = None


class Job(ABC):
    """One run that a request waits for. The queue sets its times."""

    loop_state: LoopState
    request: RunRequest
    info: BatchInfo
    # Only jobs with the same key share a run. It is `info.cost`, or the fast path's template.
    key: object
    # Whether its run is known to take under INLINE_SECONDS, and so may stay on the event loop.
    is_short: bool
    submitted = started = ended = 0.0
    timeout = deadline = math.inf
    # The processor time that its request has taken so far.
    work = 0.0
    is_cancelled = False

    def run_batch(self, engine: Engine, batch: Sequence[Any], stop: Stop | None) -> Sequence[Any]:
        """Run the batch that starts with this job, and give a result for each job in it.

        The fast path overrides this, and `complete_batch`, for the jobs of a template.
        """
        return engine.run([job.request for job in batch], stop)

    def complete_batch(self, batch: Sequence[Any], outcomes: Sequence[Any]) -> None:
        """Hand out the outcomes of the batch that starts with this job, on the event loop."""
        for job, outcome in zip(batch, outcomes, strict=True):
            if not job.is_cancelled:
                job.complete(outcome)

    @abstractmethod
    def complete(self, outcome: Any) -> None:
        """Take this job's result, or an exception. It must not raise."""


# The jobs of a run, their outcomes, its processor seconds if it was timed, and its wall seconds
# unless it failed.
_Run = tuple[list[Job], Sequence[Any], float | None, float | None]


class ModelQueue:
    def __init__(
        self, engine: Engine, metrics: Metrics, admission: Admission, statistics: Statistics
    ) -> None:
        self.engine, self.admission, self._statistics = engine, admission, statistics
        # Whether the latest job was short, which is a guess at the next.
        self.was_short = False
        self._latest: int | None = None
        self.input_threads, self.output_thread = ThreadQuota(_INPUT_THREADS), ThreadQuota(1)
        self.build_thread = ThreadQuota(1)
        # Wall time would count waits for the GIL or for a core. On a GPU, waiting is the cost.
        self.clock = time.thread_time if engine.device == "cpu" else perf_counter
        # An embedded app may be called from several loops, as by TestClient. One that closes
        # during a run never hears of its end, so its jobs must not hold up the others.
        self._states: dict[asyncio.AbstractEventLoop, LoopState] = {}
        self._costs: dict[Hashable, RunCost] = {}
        self._waits, self._run_seconds, self._batch_rows = metrics.get_batch_series(engine.name)

    def describe(self, request: RunRequest) -> BatchInfo:
        rows, kind = request.rows, request.kind
        if request.optional_feeds:
            # Their values may set the work of a run, so nothing is learnt from one.
            return BatchInfo(request.variant, RunCost(), 1, False, rows or 1)
        batchable = rows > 0 and self.engine.can_batch(request.variant)
        if not (batchable or request.tokens):
            kind = kind, *[array.shape[:1] for array in request.feeds.values()]
        if (cost := self._costs.get(kind)) is None:
            if len(self._costs) >= _COSTS_REMEMBERED:
                self._costs.clear()
            cost = self._costs[kind] = RunCost()
        if request.tokens:
            return BatchInfo(request.variant, cost, request.feeds[IDS].size, batchable, rows, True)
        if request.part:
            return BatchInfo(request.variant, cost, rows, False, rows)
        return BatchInfo(request.variant, cost, rows if batchable else 1, batchable, rows or 1)

    def is_short(self, info: BatchInfo) -> bool:
        """Tell whether such a request is known to be short enough to run on the event loop."""
        engine, is_short = self.engine, info.cost.is_short(info.rows) and not info.is_text
        return is_short and engine.steady and engine.is_built(info.variant)

    def is_clear(self, state: LoopState, seconds: float) -> bool:
        """Tell whether every job here is short, and all will be done within this time."""
        return not (state.long_jobs or state.running) and self.admission.backlog_seconds < seconds

    def submit(self, job: Job, connection: int | None = None) -> None:
        """Queue a job. It starts after this turn of the loop, so that others can share its run.

        If nobody has come since the same `connection`'s last job, nobody is worth waiting for. The
        job, which has to be short, then runs and completes before this returns.
        """
        state, job.submitted, job.started = job.loop_state, perf_counter(), 0.0
        is_alone = connection and connection == self._latest and self.admission.requests == 1
        self.was_short, self._latest = job.is_short, connection
        if is_alone:
            # Reading the processor's clock is a system call, so such a run teaches no cost.
            job.started = job.submitted
            self._finish(self._run([job], None, is_timed=False))
            if job.ended - job.started > INLINE_SECONDS:
                self._latest = None
            return
        state.waiting.append(job)
        state.long_jobs += not job.is_short
        if not state.is_busy:
            state.is_busy = True
            state.loop.call_soon(self._run_waiting, state)
        elif state.long_jobs or state.running:
            self._review_soon(state)

    def move_to_bulk(self, job: Job) -> None:
        """Have a request's runs wait apart, so that a short query waits for none of them."""
        state = job.loop_state
        bulk = state.bulk = state.bulk or LoopState(state.loop, order=BulkOrder())
        assert bulk.order
        running = [x for x in bulk.running[0] if not x.is_cancelled] if bulk.running else []
        bulk.order.check(job, [*bulk.waiting, *running])
        job.loop_state = bulk

    def cancel(self, job: Job) -> None:
        """Drop a job, and stop its run unless another caller still shares that."""
        state, job.is_cancelled = job.loop_state, True
        if not job.started:
            state.waiting.remove(job)
            state.long_jobs -= not job.is_short
        elif state.running and all(other.is_cancelled for other in state.running[0]):
            state.running[1].set()

    def get_loop_state(self) -> LoopState:
        if (state := self._states.get(loop := asyncio.get_running_loop())) is None:
            # Waiting jobs refer to their loop, so a weak key would never let a closed one go.
            for other in list(self._states):
                if other.is_closed():
                    self._states.pop(other, None)
            state = self._states[loop] = LoopState(loop)
        return state

    def _review_soon(self, state: LoopState) -> None:
        if state.waiting and not state.has_review:
            state.has_review = True
            state.loop.call_later(_REVIEW_SECONDS, self._refuse_late_jobs, state)

    def _refuse_late_jobs(self, state: LoopState) -> None:
        """Admission knew only their bodies' sizes. Now their shapes are known, or more costs."""
        state.has_review, now = False, perf_counter()
        running = [job for job in state.running[0] if not job.is_cancelled] if state.running else []
        if state.order:
            late = state.order.list_late([*running, *state.waiting], now)
        else:
            # The cost of a graph that is not steady depends on its input's values.
            late = _list_late(running, state.waiting, now) if self.engine.steady else []
        for job, seconds in late:
            if not job.started:
                self.cancel(job)
                job.complete(refuse_late(seconds, job.timeout))

    def _run_waiting(self, state: LoopState) -> None:
        end = perf_counter() + _TURN_SECONDS
        while state.waiting:
            if (now := perf_counter()) > end:
                state.loop.call_soon(self._run_waiting, state)
                return
            batch = self._take_batch(state)
            for job in batch:
                job.started = now
            if not self.is_short(batch[0].info):
                state.running, self.was_short = (batch, Stop()), False
                running = state.loop.run_in_executor(POOL, self._run, *state.running)
                running.add_done_callback(partial(self._finish_from_thread, state))
                return
            self._finish(self._run(batch, None))
        state.is_busy = False

    def _take_batch(self, state: LoopState) -> list[Job]:
        """A job may pass others to join the batch only while every job is short."""
        waiting, passed = state.waiting, list[Job]()
        first, may_pass = (
            state.order.choose(waiting) if state.order else waiting[0],
            not state.long_jobs,
        )
        waiting.remove(first)
        batch, info, room = [first], first.info, 0.0
        if waiting and info.batchable and info.is_text:
            batch += choose_companions(first, waiting, self.engine.token_budget)
            for job in batch[1:]:
                waiting.remove(job)
        elif waiting and info.batchable:
            most_rows = info.cost.choose_most_rows(info.rows)
            room = min(most_rows, self.engine.card.max_batch_size) - info.rows
        while waiting and waiting[0].info.rows <= room:
            if waiting[0].key is first.key:
                batch.append(waiting.popleft())
                room -= batch[-1].info.rows
            elif may_pass and len(passed) < self.engine.card.max_batch_size:
                passed.append(waiting.popleft())
            else:
                break
        waiting.extendleft(reversed(passed))
        if not may_pass:
            state.long_jobs -= sum([not job.is_short for job in batch])
        return batch

    def _run(self, batch: list[Job], stop: Stop | None, is_timed: bool = True) -> list[_Run]:
        began, used = perf_counter(), self.clock() if is_timed else None
        try:
            outcomes = batch[0].run_batch(self.engine, batch, stop)
        except Exception as error:
            if len(batch) == 1:
                return [(batch, [error], None if used is None else self.clock() - used, None)]
            # The jobs run again one by one, so that only the one at fault gets the error.
            return [run for job in batch for run in self._run([job], stop)]
        used = None if used is None else self.clock() - used
        return [(batch, outcomes, used, perf_counter() - began)]

    def _finish_from_thread(self, state: LoopState, done: asyncio.Future[list[_Run]]) -> None:
        state.running = None
        self._finish(done.result())
        self._review_soon(state)
        state.loop.call_soon(self._run_waiting, state)

    def _finish(self, runs: list[_Run]) -> None:
        """Complete the jobs first, since their callers need not wait for the counting."""
        now = perf_counter()
        for batch, outcomes, used, seconds in runs:
            rows, counted_rows, waits = 0, 0, []
            work, order = (seconds or 0.0) if used is None else used, batch[0].loop_state.order
            self.admission.work_done += 0.0 if order else work
            values = sum([job.request.values for job in batch]) if order else 0
            for job in batch:
                job.ended = now
                job.work += work / len(batch)
                rows += job.info.rows
                counted_rows += job.info.counted_rows
                waits.append(job.started - job.submitted)
            batch[0].complete_batch(batch, outcomes)
            self._waits.observe(waits)
            self._batch_rows.observe([counted_rows])
            if seconds is None:
                continue
            if used is not None:
                job.info.cost.learn(used, rows, shared=len(batch) > 1)
            self._run_seconds.observe([seconds])
            self._statistics.count_run(counted_rows, seconds)
            if order:
                order.learn(seconds, values)


def _list_late(running: list[Job], waiting: deque[Job], now: float) -> list[tuple[Job, float]]:
    """Find the jobs that those ahead would make too late, and what each would take."""
    ahead = sum([job.info.cost.estimate_seconds(job.info.rows) for job in running])
    ahead, late = max(0.0, ahead - (now - running[0].started)) if running else 0.0, []
    for job in waiting:
        seconds = ahead + job.info.cost.estimate_seconds(job.info.rows)
        if ahead and seconds > (job.deadline - now) * DEADLINE_SHARE:
            late.append((job, seconds))
        else:
            ahead = seconds
    return late
