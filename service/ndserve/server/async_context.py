"""How a request waits for a load, for threads and for its runs, under one deadline."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from time import perf_counter, thread_time
from typing import Any, Self, TypeVar

from ndserve.core.errors import Abandoned, DeadlineMissed, NdserveError, SlowClient, TooLarge
from ndserve.core.limits import to_flag
from ndserve.core.results import Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.server.context import RequestContext
from ndserve.server.repository.budget import NoRoom
from ndserve.server.repository.slot import VersionSlot
from ndserve.server.scheduling.parts import CutRequest, can_cut, check_possible, is_large
from ndserve.server.scheduling.queue import ModelQueue
from ndserve.server.scheduling.threads import ThreadQuota
from ndserve.server.scheduling.unread import UnreadAnswer

_T = TypeVar("_T")
# This waits until a model is loaded, and takes a lease on it for a holder.
Lease = Callable[[object], Coroutine[Any, Any, tuple[VersionSlot, ModelQueue]]]

# Behind no more work than this, a short run needs nobody to watch its deadline.
_UNWATCHED_SECONDS = 0.02
_INLINE_COPY_BYTES = 1 << 20


class AsyncContext(RequestContext):
    """Also waits for threads and runs, until the deadline passes or the caller disconnects."""

    def __init__(
        self, slot: VersionSlot, timeout: float | None, disconnect: Callable[[], Awaitable[object]]
    ) -> None:
        super().__init__(slot, timeout)
        self._disconnect = disconnect
        # Slow work always leaves the event loop, and leaves the output thread to other requests.
        self.is_slow = False
        self._watcher: asyncio.Task[None] | None = None
        self._awaited: asyncio.Future[Any] | None = None
        self._interruption: NdserveError | None = None
        # These are its rows, and when its first run was submitted and started.
        self._first_run = 0, 0.0, 0.0
        self._output_bytes = 0
        self._has_succeeded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._has_succeeded:
            self.slot.statistics.count_failure(perf_counter() - self.received)
        self._stop_watching()
        self.release()
        # An error's traceback refers to this object, and the cycle would keep the arrays alive.
        self._awaited = self._interruption = None

    def shorten(self, timeout: float) -> None:
        """Apply a deadline that came inside the body."""
        self.timeout = min(self.timeout, timeout)
        self._stop_watching()

    async def wait_for_load(self, lease: Lease) -> ModelQueue:
        async def take() -> ModelQueue:
            # The slot is noted as it is leased, so that it is released however the request ends.
            self.slot, queue = await lease(self)
            return queue

        self._set_aside()
        try:
            return await self._wait(asyncio.create_task(take()))
        except DeadlineMissed:
            if self.slot.is_loading:
                raise self._miss_deadline(", as the model was loading") from None
            raise NoRoom from None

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
        if not (self.is_short or self.queue.engine.is_built(request.variant)):
            self._set_aside()
            await self._call_in(self.queue.build_thread, self.queue.engine.build, request.variant)
            self.set_request(request)
        info = self.info
        if info.rows > 1 and info.batchable and can_cut(request):
            prediction = await self._run_whole_or_in_parts(request)
        else:
            prediction = await self._run_once()
        rows, submitted, started = self._first_run
        if request.tokens or request.has_other_runs or not rows:
            self._first_run = rows + info.counted_rows, submitted, started
        self._output_bytes = sum([array.nbytes for array in prediction.values()])
        return prediction

    async def _run_whole_or_in_parts(self, request: RunRequest) -> Prediction:
        if not is_large(request, self.info.cost):
            # Few rows may still need too much memory together.
            with suppress(TooLarge):
                return await self._run_once()
        parts = CutRequest(request, self.info.cost)
        while parts.rows_left:
            parts.check_pace(perf_counter() - self.received, self.timeout)
            self.set_request(parts.make_request())
            try:
                outputs = await self._run_once()
            except TooLarge:
                if parts.shrink():
                    continue
                raise
            if not parts.fits(outputs):
                self.set_request(request)
                return await self._run_once()
            self.reserve(request.nbytes + parts.count_output_bytes(outputs))
            inline = sum([array.nbytes for array in outputs.values()]) < _INLINE_COPY_BYTES
            await self.after_run(parts.take, outputs, self.ended - self.started, inline=inline)
        return parts.outputs

    async def _run_once(self) -> Prediction:
        queue, request, self.deadline = self.queue, self.request, self.received + self.timeout
        is_bulk = request.part or (request.tokens and request.tokens.is_bulk)
        if is_bulk and not self.loop_state.order:
            queue.move_to_bulk(self)
            self._set_aside()
        if not self.is_short and queue.engine.steady:
            check_possible(self.info.cost.estimate_least_seconds(self.info.rows), self.timeout)
        # Watching takes an asyncio task, which costs more than a short run does.
        is_clear = queue.is_clear(self.loop_state, _UNWATCHED_SECONDS)
        is_watched = self._watcher or not (self.is_short and is_clear)
        done = self._awaited = self.loop_state.loop.create_future()
        self.is_queued = True
        queue.submit(self)
        prediction: Prediction = await (self._wait(done) if is_watched else done)
        if not self._first_run[1]:
            self._first_run = 0, self.submitted, self.started
        return prediction

    def _set_aside(self) -> None:
        """Other requests do not wait behind this one, so it has no part in their backlog."""
        if self._size_class:
            self.admission.set_aside(self._size_class)
            self._size_class = None

    def complete(self, outcome: Any) -> None:
        self.is_queued = False
        if (done := self._awaited) and not done.cancelled():
            (done.set_exception if isinstance(outcome, Exception) else done.set_result)(outcome)

    def succeed(self) -> tuple[float, ...]:
        """Several runs count as one, with the rows of the first, or with all of their texts."""
        self._has_succeeded, self._awaited = True, None
        # Its bytes are about to be given back, so its arrays have to go too.
        del self.request, self.queue
        self._stop_watching()
        return self.count_successes([self], *self._first_run)

    @asynccontextmanager
    async def hold_response(self, size: int) -> AsyncIterator[UnreadAnswer]:
        """Count a response while it is sent. A slow caller loses it if others need the room."""
        loop, sending = asyncio.get_running_loop(), asyncio.timeout(None)

        def end() -> None:
            # The sending may have ended by itself meanwhile.
            with suppress(RuntimeError):
                sending.reschedule(loop.time())

        answer = UnreadAnswer(size, lambda: loop.call_soon_threadsafe(end))
        self.admission.hold_answer(answer)
        try:
            async with sending:
                yield answer
        except TimeoutError:
            raise SlowClient(
                "too slow to read the answer, while other requests needed its memory "
                f"({to_flag('max_queue_bytes')})"
            ) from None
        finally:
            self.admission.forget_answer(answer)

    async def _call_in(self, quota: ThreadQuota, work: Callable[..., _T], *arguments: Any) -> _T:
        return await self._wait(asyncio.wrap_future(quota.submit(self._time, work, *arguments)))

    def _time(self, work: Callable[..., _T], *arguments: Any) -> _T:
        started = thread_time()
        try:
            return work(*arguments)
        finally:
            self.work += (used := thread_time() - started)
            self.admission.work_done += used if self._size_class else 0.0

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
            self._interruption = self._miss_deadline()
        if self._awaited:
            self._awaited.cancel()

    def _miss_deadline(self, why: str = "") -> DeadlineMissed:
        return DeadlineMissed(f"there was no answer within the deadline of {self.timeout:g} s{why}")

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
