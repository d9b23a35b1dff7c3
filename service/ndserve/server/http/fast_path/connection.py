"""Answers a quick request with no task, no ASGI messages and one write.

It uses the planners of the ordinary path, and writes nothing but a 200. At anything else it hands
the request's bytes, untouched, to the ordinary path, which starts afresh. That is safe since a run
changes nothing.
"""

import asyncio
import math
from time import perf_counter
from typing import ClassVar

from ndserve.core.errors import NdserveError
from ndserve.server.access import Access
from ndserve.server.context import Answer
from ndserve.server.http.connection import Connection
from ndserve.server.http.fast_path.convoys import Convoy, board
from ndserve.server.http.fast_path.heads import LONGEST_HEAD, Head, read_head
from ndserve.server.http.fast_path.large_bodies import LargeBody
from ndserve.server.http.fast_path.tallies import Tallies
from ndserve.server.http.fast_path.templates import Body
from ndserve.server.scheduling.queue import Scheduler

_ANSWER = (
    b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"
)
_LARGE_BODY = 1 << 15
# A body that takes longer than this to arrive is left to the ordinary path's timeouts.
_ARRIVAL_SECONDS = 0.5
# Nothing watches a deadline here, so the expected wait may be only this much of it.
_DEADLINE_SHARE = 0.1


class FastConnection(Connection):
    access: ClassVar[Access]
    tallies: ClassVar[Tallies]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # What the ordinary path has not seen: the first bytes of a request, and then its body.
        self._held = b""
        self._body: Body = b""
        self._arriving: LargeBody | None = None
        self._convoy: Convoy | None = None
        self._began = 0.0
        self._longest_head = min(LONGEST_HEAD, self._limits.max_header_bytes)

    def data_received(self, data: bytes) -> None:
        if self._convoy or not self._is_idle():
            self.hand_over()
            super().data_received(data)
            return
        is_first = not self._held
        self._held = data = self._held + data
        end = data.find(b"\r\n\r\n", 0, self._longest_head) + 4
        head = read_head(data[:end]) if end > 4 else None
        if head and (scheduler := self._scheduler_for(head)):
            missing = end + head.body_bytes - len(data)
            if is_first:
                self._began = perf_counter()
            if missing > 0 and head.body_bytes >= _LARGE_BODY:
                self._held = data[:end]
                self._arriving = LargeBody(
                    self.transport, head.body_bytes, scheduler.admission, self._arrived
                )
                self._arriving.start(memoryview(data)[end:])
                return
            # Many clients write the head and the body apart.
            if missing > 0 and is_first:
                return
            if missing == 0 and self._board(scheduler, head, data[end:]):
                return
        self.hand_over()

    def answer(self, head: Head, form: Answer, body: bytes) -> None:
        self._held = self._body = b""
        self._convoy, self._patience = None, self._limits.idle_seconds
        request_id = self.ledger.request_id(head.headers.get(b"x-request-id"))
        if not self.transport.is_closing():
            lines = b""
            for header in *self.server_state.default_headers, *form.headers:
                lines += b"%b: %b\r\n" % header
            media_type = form.media_type.encode()
            self.transport.write(_ANSWER % (media_type, len(body), request_id, lines, body))
        if self.ledger.logs_all:
            details = {
                "request_id": request_id.decode(),
                "client": self.client and self.client[0],
                "method": "POST",
                "path": head.path[:200],
            }
            self.ledger.log(head.model, 200, perf_counter() - self._began, None, details)

    def hand_over(self) -> None:
        if self._convoy:
            self._convoy.leave(self)
        body = self._arriving.stop() if self._arriving else self._body
        held, self._held, self._body = self._held + body, b"", b""
        self._convoy = self._arriving = None
        if held:
            super().data_received(held)

    def on_message_complete(self) -> None:
        # This request, on the ordinary path, may be about to read the metrics.
        self.tallies.flush()
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.hand_over()
        super().connection_lost(exc)

    def check(self, elapsed: float) -> None:
        if not (self._convoy or (self._held and perf_counter() - self._began < _ARRIVAL_SECONDS)):
            self.hand_over()
            super().check(elapsed)

    def retire(self, within: float) -> None:
        self.hand_over()
        super().retire(within)

    def shutdown(self) -> None:
        self.hand_over()
        super().shutdown()

    def _is_idle(self) -> bool:
        return (
            not (self._mid_request or self._refusal or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
            and self.deadline == math.inf
        )

    def _scheduler_for(self, head: Head) -> Scheduler | None:
        try:
            if self.access.needs_key:
                self.access.check_caller(head.headers)
            scheduler = self.service.repository.scheduler(head.model, head.version)
        except NdserveError:
            return None
        timeout = min(head.query.timeout or math.inf, self._limits.deadline_seconds)
        is_quick = scheduler.was_short and scheduler.is_clear(timeout * _DEADLINE_SHARE)
        return scheduler if is_quick and head.body_bytes <= self._limits.max_body_bytes else None

    def _arrived(self) -> None:
        assert self._arriving is not None
        self._body, self._arriving = self._arriving.stop(), None
        head = read_head(self._held)
        scheduler = self._scheduler_for(head) if head else None
        is_whole = head and len(self._body) == head.body_bytes
        if not (head and scheduler and is_whole and self._board(scheduler, head, self._body)):
            self.hand_over()

    def _board(self, scheduler: Scheduler, head: Head, body: Body) -> bool:
        try:
            self._convoy = board(self, scheduler, head, body, self._began)
        except Exception:
            return False
        return True
