"""What one request holds while a model serves it: a deadline, a place in the queue, and bytes."""

import asyncio
from abc import ABC
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import Any, Self, TypeVar

from ndserve.core.errors import Abandoned, DeadlineMissed, NdserveError
from ndserve.core.results import Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.server.scheduling.queue import Job, ModelQueue
from ndserve.server.scheduling.threads import ThreadQuota

_T = TypeVar("_T")

# Behind no more work than this, a short run needs nobody to watch its deadline.
_UNWATCHED_SECONDS = 0.02


class RequestContext(Job, ABC):
    """Does a request's accounting, and never waits. It is also the job for the request's run."""

    def __init__(self, queue: ModelQueue, timeout: float | None) -> None:
        self.queue, self.loop_state = queue, queue.get_loop_state()
        longest = queue.engine.limits.deadline_seconds
        # The deadline is this long after `received`.
        self.timeout = timeout if timeout and timeout < longest else longest
        self.received = perf_counter()
        self.is_admitted = self.is_queued = self._is_bulk = False
        self.reserved_bytes = 0

    def reserve(self, size: int) -> None:
        """Count at least this many bytes against the model's limit, or be refused."""
        if size > self.reserved_bytes:
            self.queue.admission.resize(self.reserved_bytes, size)
            self.reserved_bytes = size

    def reserve_response(self, size: int) -> None:
        """The response exists already, so its bytes cannot be refused."""
        self.queue.admission.resize(0, size, may_refuse=False)
        self.reserved_bytes += size

    def admit(self) -> None:
        """Take a place and start the deadline. The body is in, so no slow sender holds a place."""
        self.queue.admission.enter(self.timeout)
        self.is_admitted, self.received = True, perf_counter()

    def set_request(self, request: RunRequest) -> None:
        self.reserve(request.nbytes)
        self.request, self.info = request, self.queue.describe(request)
        self.key, self.is_short = self.info.cost, self.queue.is_short(self.info)

    def count_successes(
        self, batch: Sequence["RequestContext"], rows: int, submitted: float, started: float
    ) -> tuple[float, ...]:
        """Free and count the requests of one run together. The result is their stages' times."""
        size, received, count = 0, 0.0, len(batch)
        for context in batch:
            size += context.reserved_bytes
            received += context.received
            context.is_admitted, context.reserved_bytes = False, 0
        self.queue.admission.leave(answered=True, requests=count, is_bulk=self._is_bulk)
        self.queue.admission.resize(size, 0, may_refuse=False)
        moments = received / count, submitted, started, self.ended, perf_counter()
        self.queue.statistics.count_success(rows, moments, count)
        return moments

    def release(self) -> None:
        """Give back all that it holds, and drop its run if that is still to come."""
        if self.is_queued:
            self.queue.cancel(self)
        if self.is_admitted:
            self.queue.admission.leave(answered=False, is_bulk=self._is_bulk)
        if self.reserved_bytes:
            self.queue.admission.resize(self.reserved_bytes, 0, may_refuse=False)
        self.is_admitted, self.is_queued, self.reserved_bytes = False, False, 0


class AsyncContext(RequestContext):
    """Also waits for threads and runs, until the deadline passes or the caller disconnects."""

    def __init__(
        self, queue: ModelQueue, timeout: float | None, disconnect: Callable[[], Awaitable[object]]
    ) -> None:
        super().__init__(queue, timeout)
        self._disconnect = disconnect
        # Slow work always leaves the event loop, and leaves the output thread to other requests.
        self.is_slow = False
        self._watcher: asyncio.Task[None] | None = None
        self._awaited: asyncio.Future[Any] | None = None
        self._interruption: NdserveError | None = None
        self._first_run: tuple[int, float, float] | None = None
        self._output_bytes = 0
        self._has_succeeded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._has_succeeded:
            self.queue.statistics.count_failure(perf_counter() - self.received)
        self._stop_watching()
        self.release()
        # An error's traceback refers to this object, and the cycle would keep the arrays alive.
        self._awaited = self._interruption = None

    def shorten(self, timeout: float) -> None:
        """Apply a deadline that came inside the body."""
        self.timeout = min(self.timeout, timeout)
        self._stop_watching()

    async def before_run(
        self, work: Callable[..., _T], *arguments: Any, inline: bool = False
    ) -> _T:
        """Call `work` in one of the model's input threads, or with `inline` on the event loop."""
        if inline and not self.is_slow:
            return work(*arguments)
        return await self._call_in(self.queue.input_threads, work, *arguments)

    async def after_run(self, work: Callable[..., _T], *arguments: Any, inline: bool) -> _T:
        """Do as `before_run` does, in the output thread, which new requests cannot hold up."""
        if inline and not self.is_slow:
            return work(*arguments)
        self.reserve(self._output_bytes)
        threads = self.queue.input_threads if self.is_slow else self.queue.output_thread
        return await self._call_in(threads, work, *arguments)

    async def run(self, request: RunRequest) -> Prediction:
        self.set_request(request)
        if request.tokens and request.tokens.is_bulk and not self._is_bulk:
            self.queue.move_to_bulk(self, self.timeout)
            self._is_bulk = True
        # Watching takes an asyncio task, which costs more than a short run does.
        is_clear = self.queue.is_clear(self.loop_state, _UNWATCHED_SECONDS)
        is_watched = self._watcher or not (self.is_short and is_clear)
        done = self._awaited = self.loop_state.loop.create_future()
        self.is_queued = True
        self.queue.submit(self)
        prediction: Prediction = await (self._wait(done) if is_watched else done)
        rows, *times = self._first_run or (0, self.submitted, self.started)
        if request.tokens or request.is_part or not rows:
            self._first_run = rows + self.info.counted_rows, times[0], times[1]
        self._output_bytes = sum([array.nbytes for array in prediction.values()])
        return prediction

    def complete(self, outcome: Any) -> None:
        self.is_queued = False
        if (done := self._awaited) and not done.cancelled():
            (done.set_exception if isinstance(outcome, Exception) else done.set_result)(outcome)

    def succeed(self) -> tuple[float, ...]:
        """Several runs count as one, with the rows of the first, or with all of their texts."""
        assert self._first_run
        self._has_succeeded, self._awaited = True, None
        # Its bytes are about to be given back, so its arrays have to go too.
        del self.request
        self._stop_watching()
        return self.count_successes([self], *self._first_run)

    async def _call_in(self, quota: ThreadQuota, work: Callable[..., _T], *arguments: Any) -> _T:
        return await self._wait(asyncio.wrap_future(quota.submit(work, *arguments)))

    async def _wait(self, work: asyncio.Future[_T]) -> _T:
        self._awaited = work
        self._watcher = self._watcher or asyncio.create_task(self._watch())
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
            async with asyncio.timeout(self.received + self.timeout - perf_counter()):
                await self._disconnect()
            self._interruption = Abandoned("the caller left before the answer")
        except TimeoutError:
            self._interruption = DeadlineMissed(
                f"there was no answer within the deadline of {self.timeout:g} s"
            )
        if self._awaited:
            self._awaited.cancel()

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
