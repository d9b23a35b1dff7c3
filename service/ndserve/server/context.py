"""One request's stay with a model: its place in the queue, its deadline and its run."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from opentelemetry.trace import Tracer

from ndserve.core.errors import Abandoned, DeadlineMissed, NdserveError
from ndserve.runtime.engine import Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.server.scheduling.queue import Job, Scheduler
from ndserve.server.scheduling.threads import Share
from ndserve.server.tracing import record_stages

_T = TypeVar("_T")

# Beyond these sizes, decoding or encoding takes long enough to leave the event loop.
INLINE_TEXT, INLINE_BINARY = 1 << 16, 1 << 22


class Answer(NamedTuple):
    body: bytes
    media_type: str = ""
    headers: tuple[tuple[bytes, bytes], ...] = ()


@dataclass(slots=True)
class Plan:
    """What every protocol makes of a request."""

    request: RunRequest
    write: Callable[[Prediction], Answer]
    # The bytes of outputs that `write` gets through quickly. INLINE_BINARY says that it only
    # copies them.
    inline_bytes: int


def bytes_of(request: RunRequest) -> int:
    parts = request.feeds, request.state, request.optional_feeds
    return sum([array.nbytes for arrays in parts if arrays for array in arrays.values()])


class Exchange:
    """A context manager, which gives back whatever the request held.

    `departure` returns when the caller has gone.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        timeout: float | None,
        departure: Callable[[], Awaitable[object]],
        tracer: Tracer | None,
    ) -> None:
        self.engine = scheduler.engine
        self._scheduler, self._admission = scheduler, scheduler.admission
        longest = self.engine.limits.deadline_seconds
        self._timeout = min(timeout or longest, longest)
        self._departure, self._tracer = departure, tracer
        self._received = time.perf_counter()
        self._bytes = 0
        self._queued = self._answered = False
        self._watcher: asyncio.Task[None] | None = None
        self._awaited: asyncio.Future[Any] | None = None
        self._interruption: NdserveError | None = None
        self._job: Job | None = None
        # Of its first run: the rows, and when it was submitted and started.
        self._first: tuple[int, float, float] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._answered:
            self._scheduler.statistics.count_failure(time.perf_counter() - self._received)
        self.close()

    def close(self) -> None:
        """Give back its place and its bytes, and drop its run if that is still to come."""
        if not self._answered:
            self._leave()
            if self._job:
                self._job.answer.cancel()
        self._admission.bytes -= self._bytes
        self._awaited = self._interruption = self._watcher = self._job = None

    def hold(self, size: int) -> None:
        """Count at least this many bytes against the queue's, or be refused."""
        if size > self._bytes:
            self._admission.resize(self._bytes, size)
            self._bytes = size

    def hold_answer(self, size: int) -> None:
        """It exists already, so it cannot be refused."""
        self._admission.bytes += size
        self._bytes += size

    def join_queue(self) -> None:
        """Once the body is in, since a slow sender must not hold a place."""
        self._admission.enter(self._timeout)
        self._queued, self._received = True, time.perf_counter()

    def shorten(self, timeout: float) -> None:
        """For a deadline that came inside the body."""
        self._timeout = min(self._timeout, timeout)
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None

    async def decode(self, is_quick: bool, work: Callable[..., _T], *arguments: Any) -> _T:
        if is_quick:
            return work(*arguments)
        return await self._in_thread(self._scheduler.decoders, work, *arguments)

    async def fulfil(self, plan: Plan) -> Answer:
        prediction = await self.run(plan.request)
        if (size := sum([array.nbytes for array in prediction.values()])) < plan.inline_bytes:
            answer = plan.write(prediction)
        else:
            self.hold(size)
            answer = await self._in_thread(self._scheduler.encoder, plan.write, prediction)
        self.conclude()
        return answer

    async def run(self, request: RunRequest) -> Prediction:
        self.hold(bytes_of(request))
        job = self._job = self._scheduler.job_for(request)
        self._scheduler.submit(job)
        # Watching costs a task, which is much beside a run of microseconds.
        is_brief = job.is_quick and self._watcher is None
        prediction = await (job.answer if is_brief else self._watched(job.answer))
        self._first = self._first or (job.fare.counted_rows, job.submitted, job.started)
        return prediction

    def conclude(self) -> None:
        """Count it as answered. Several runs count as one, with the rows of the first."""
        assert self._first and self._job
        self._answered = True
        self._leave()
        rows, submitted, started = self._first
        moments = self._received, submitted, started, self._job.ended, time.perf_counter()
        self._scheduler.statistics.count_success(rows, moments)
        if self._tracer:
            record_stages(self._tracer, self.engine, moments)

    async def _in_thread(self, pool: Share, work: Callable[..., _T], *arguments: Any) -> _T:
        return await self._watched(asyncio.wrap_future(pool.submit(work, *arguments)))

    def _leave(self) -> None:
        if self._queued:
            self._queued = False
            self._admission.leave(answered=self._answered)
            if self._watcher:
                self._watcher.cancel()

    async def _watched(self, work: asyncio.Future[_T]) -> _T:
        """Wait for work, but cancel it if the caller goes or the deadline passes."""
        self._awaited = work
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())
        if self._interruption:
            work.cancel()
        try:
            return await work
        except asyncio.CancelledError:
            if self._interruption:
                raise self._interruption from None
            raise

    async def _watch(self) -> None:
        try:
            async with asyncio.timeout(self._received + self._timeout - time.perf_counter()):
                await self._departure()
            self._interruption = Abandoned("the caller left before the answer")
        except TimeoutError:
            self._interruption = DeadlineMissed(
                f"there was no answer within the deadline of {self._timeout:g} s"
            )
        if self._awaited:
            self._awaited.cancel()
