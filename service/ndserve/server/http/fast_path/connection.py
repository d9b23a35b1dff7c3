"""Answers a quick request with no asyncio task, no ASGI messages and one write.

It takes the stages of `Pipeline.handle` in the same order, and writes nothing but a 200. At
anything else it hands the request's bytes, untouched, to `Connection`, which starts afresh.
That is safe since a run changes nothing.
"""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from ndserve.core.errors import NdserveError
from ndserve.server.http.connection import Connection
from ndserve.server.http.fast_path.heads import LONGEST_HEAD, parse_head
from ndserve.server.http.fast_path.request import FastRequest
from ndserve.server.http.fast_path.templates import Buffer
from ndserve.server.pipeline import Pipeline, Reserve

_LARGE_BODY = 1 << 15
# A body that takes longer than this to arrive is left to the ordinary path's timeouts.
_ARRIVAL_SECONDS = 0.5


class FastConnection(Connection):
    def __init__(self, pipeline: Pipeline, *arguments: Any, **options: Any) -> None:
        super().__init__(pipeline, *arguments, **options)
        # uvicorn's own `pipeline` attribute holds HTTP's pipelined requests.
        self._pipeline = pipeline
        # The ordinary path has not seen these: the first bytes of a request, and then its body.
        self._held = b""
        self._body: Buffer = b""
        self._arriving: LargeBody | None = None
        # The request in progress, or else the last one, which the next may use again.
        self._request: FastRequest | None = None
        self._longest_head = min(LONGEST_HEAD, self._limits.max_header_bytes)

    def data_received(self, data: bytes) -> None:
        if not self._is_idle():
            self.hand_over()
            super().data_received(data)
            return
        is_first, request = not self._held, self._request
        self._held = data = self._held + data
        if not (
            request
            and data.startswith(request.head.text)
            and request.models is self._pipeline.repository.models
        ):
            request = self._request = self._open(data)
        elif is_first:
            request.began = perf_counter()
        if not (request and request.is_likely_quick()):
            self.hand_over()
            return
        end, size = len(request.head.text), request.head.body_bytes
        missing = end + size - len(data)
        if missing == 0:
            self._submit(request, data[end:])
        elif missing > 0 and size >= _LARGE_BODY:
            self._held = request.head.text
            self._arriving = LargeBody(self.transport, size, request.reserve, self._take_body)
            self._arriving.start(memoryview(data)[end:])
        # Many clients write the head and the body apart, so one more piece is waited for.
        elif missing < 0 or not is_first:
            self.hand_over()

    def respond(self, data: bytes) -> None:
        self._held = self._body = b""
        self._seconds_left = self._limits.idle_seconds
        if not self.transport.is_closing():
            self.transport.write(data)

    def hand_over(self) -> None:
        if self._request:
            self._request.release()
        body = self._arriving.stop() if self._arriving else self._body
        held, self._held, self._body = self._held + body, b"", b""
        self._request = self._arriving = None
        if held:
            super().data_received(held)

    def connection_lost(self, exc: Exception | None) -> None:
        self.hand_over()
        super().connection_lost(exc)

    def check(self, elapsed: float) -> None:
        request = self._request if self._held else None
        is_arriving = request and perf_counter() - request.began < _ARRIVAL_SECONDS
        if not (is_arriving or (request and request.is_queued)):
            # This also lets go of an idle connection's last request, and so of its model.
            self.hand_over()
            super().check(elapsed)

    def retire(self, within: float) -> None:
        """uvicorn calls this, and later `shutdown`, when the server stops."""
        self.hand_over()
        super().retire(within)

    def shutdown(self) -> None:
        self.hand_over()
        super().shutdown()

    def _is_idle(self) -> bool:
        return (
            not (self._mid_request or self._refusal or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
            # uvicorn gives a connection this deadline when it retires it.
            and self.deadline == math.inf
            and not (self._request and self._request.is_queued)
        )

    def _open(self, data: bytes) -> FastRequest | None:
        end = data.find(b"\r\n\r\n", 0, self._longest_head) + 4
        head = parse_head(data[:end]) if end > 4 else None
        try:
            return FastRequest(self._pipeline, self, head) if head else None
        except NdserveError:
            return None

    def _take_body(self) -> None:
        assert self._arriving and self._request
        request, self._body, self._arriving = self._request, self._arriving.stop(), None
        if len(self._body) == request.head.body_bytes and request.is_likely_quick():
            self._submit(request, self._body)
        else:
            self.hand_over()

    def _submit(self, request: FastRequest, body: Buffer) -> None:
        try:
            request.is_queued = request.prepare(body)
        except Exception:
            # The ordinary path meets the same error, and reports it.
            request.is_queued = False
        if request.is_queued:
            request.queue.submit(request, id(self))
        else:
            self.hand_over()


class LargeBody(asyncio.BufferedProtocol):
    """Reads a body from the socket straight into the memory that its arrays will use.

    It stands in for the connection's protocol, and calls `ended` when it is full or cannot go on.
    """

    def __init__(
        self, transport: asyncio.Transport, size: int, reserve: Reserve, ended: Callable[[], None]
    ) -> None:
        self._transport, self._owner = transport, transport.get_protocol()
        self._reserve, self._ended = reserve, ended
        # The allocator reuses freed memory, so only the part that has been filled ever leaves here.
        # Its end is aligned, since most bodies end with an array.
        self._buffer = np.empty(-(-size // 8), np.uint64).view(np.uint8)[-size:].data
        self._filled = 0

    def start(self, first: memoryview) -> None:
        self._buffer[: len(first)] = first
        self._switch_to(self)
        self.buffer_updated(len(first))

    def stop(self) -> memoryview:
        """Give the transport back. Returns what has arrived."""
        self._switch_to(self._owner)
        # uvloop goes on holding this object for as long as the connection is open.
        arrived, self._buffer, self._reserve = self._buffer[: self._filled], memoryview(b""), int
        return arrived

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        try:
            self._reserve(self._filled)
        except NdserveError:
            self._ended()
        else:
            if self._filled == len(self._buffer):
                self._ended()

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._owner.pause_writing()

    def resume_writing(self) -> None:
        self._owner.resume_writing()

    def _switch_to(self, protocol: asyncio.BaseProtocol) -> None:
        # uvloop looks at the kind of a protocol only when it starts to read.
        if not self._transport.is_closing():
            self._transport.pause_reading()
            self._transport.set_protocol(protocol)
            self._transport.resume_reading()
