"""One request's stay with a model: its body, its place in the queue, its deadline, its answer."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Self, TypeVar

from starlette.types import Receive, Send

from ndserve.errors import Abandoned, DeadlineMissed, InputError, NdserveError, quoted
from ndserve.limits import Limits
from ndserve.runtime.engine import Prediction
from ndserve.runtime.requests import Request
from ndserve.serving.scheduler import Job, Scheduler

_T = TypeVar("_T")

# An answer of this size may sit in a buffer for as long as its caller takes to read it.
_LARGE_ANSWER = 1 << 18


class Exchange:
    """A context manager, which gives back whatever the request held."""

    def __init__(self, scheduler: Scheduler, timeout: float, receive: Receive) -> None:
        self.scheduler, self.engine = scheduler, scheduler.engine
        self.job: Job | None = None
        self.received = 0.0
        self._admission = scheduler.admission
        self._timeout = timeout
        self._receive = receive
        self._bytes = 0
        self._queued = False
        self._watcher: asyncio.Task[None] | None = None
        self._awaited: asyncio.Future[Any] | None = None
        self._interruption: NdserveError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leave(answered=False)
        self._admission.bytes -= self._bytes
        self._awaited = self._interruption = self._watcher = None

    async def body(self, declared: bytes) -> bytes:
        """Read the body, and then take a place in the queue, which a slow sender must not hold."""
        body = await read_body(self._receive, declared, self.engine.limits, self.hold)
        self._admission.enter(self._timeout)
        self._queued, self.received = True, time.perf_counter()
        return body

    def hold(self, size: int) -> None:
        self._admission.resize(self._bytes, size)
        self._bytes = size

    async def in_thread(self, pool: Executor, work: Callable[..., _T], *arguments: Any) -> _T:
        return await self._watched(asyncio.wrap_future(pool.submit(work, *arguments)))

    async def run(self, request: Request) -> Prediction:
        arrays = (request.feeds | request.state if request.state else request.feeds).values()
        if (size := sum([array.nbytes for array in arrays])) > self._bytes:
            self.hold(size)
        self.job = job = self.scheduler.submit(request)
        # Watching costs a task, which is much beside a run of microseconds.
        return await (job.answer if job.is_quick else self._watched(job.answer))

    async def answer(self, body: bytes, media_type: str, send: Send) -> None:
        self._leave(answered=True)
        headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if len(body) >= _LARGE_ANSWER:
            self._admission.bytes += len(body)
            self._bytes += len(body)
            await send({"type": "http.response.body", "body": body, "more_body": True})
            # The server holds this last part back until its buffer has drained.
            body = b""
        await send({"type": "http.response.body", "body": body})

    def _leave(self, *, answered: bool) -> None:
        if self._queued:
            self._queued = False
            self._admission.leave(answered=answered)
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
            async with asyncio.timeout(self.received + self._timeout - time.perf_counter()):
                while (await self._receive())["type"] != "http.disconnect":
                    pass
            self._interruption = Abandoned("the caller left before the answer")
        except TimeoutError:
            self._interruption = DeadlineMissed(
                f"there was no answer within the deadline of {self._timeout:g} s"
            )
        if self._awaited:
            self._awaited.cancel()


async def read_body(
    receive: Receive, declared: bytes, limits: Limits, hold: Callable[[int], object] = int
) -> bytes:
    """`declared` is the Content-Length. `hold` is told the size so far, and may refuse it."""
    if not declared.isdigit():
        raise InputError(f"Content-Length is {quoted(declared)}; expected a number")
    chunks, size, known = [], 0, int(declared[:30])
    while known <= limits.max_body_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Abandoned("the connection closed before the body ended")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        known = max(known, size)
        if known <= limits.max_body_bytes:
            hold(size)
            if not message.get("more_body", False):
                return b"".join(chunks)
    raise limits.exceeded("max_body_bytes", f"the body has at least {known} bytes")
