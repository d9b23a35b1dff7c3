"""uvicorn's HTTP protocol, with the limits on a connection that it lacks."""

import asyncio
from collections import deque
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from ndserve.core.errors import InputError, NdserveError, Overloaded, SlowClient
from ndserve.core.limits import to_flag
from ndserve.server.http.transport import ABORT, REFUSAL, REQUEST_ID, make_error_response
from ndserve.server.pipeline import Pipeline

_LIVENESS_PROBE = b"/v2/health/live"
# A client that moves fewer bytes a second than this runs out of time in the end.
_SLOWEST_RATE = 4096
_HEADERS_TOO_LARGE = 431


class _Flow(FlowControl):
    """Reads no more while pipelined requests wait, or a client could pile them up without end."""

    def __init__(self, transport: asyncio.Transport, pipeline: deque[Any]) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    def __init__(self, pipeline: Pipeline, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._limits, self._log = pipeline.limits, pipeline.log

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self._running: RequestResponseCycle | None = None
        self._refusal: NdserveError | None = None
        self._mid_request = False
        # Bytes since the last piece of a body: headers, trailers and chunk sizes.
        self._framing = 0
        # The seconds that the client has left, and its progress since the last check.
        self._seconds_left: float = self._limits.client_seconds
        self._moved, self._unsent = 0, 0
        if len(self.connections) > self._limits.max_connections:
            # The refusal waits for a request, since closing on unread data would discard it.
            self._refusal = Overloaded(f"too many connections ({to_flag('max_connections')})")
            self._seconds_left = 1

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells only the last of several pipelined requests.
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)
        self._running = None
        self.pipeline.clear()

    def check(self, elapsed: float) -> None:
        """Called now and then. Closes the connection if its client has stalled for too long."""
        unsent, running = self.transport.get_write_buffer_size(), self._running
        moved = self._moved + abs(self._unsent - unsent)
        self._moved, self._unsent = 0, unsent
        if running and not running.response_complete and not unsent:
            is_our_turn = self.flow.read_paused or not running.more_body
            if is_our_turn:
                return
        allowed = self._limits.client_seconds
        if unsent or self._mid_request:
            self._seconds_left = min(self._seconds_left + moved / _SLOWEST_RATE, allowed + elapsed)
        self._seconds_left -= elapsed
        if self._seconds_left >= 0:
            return
        if unsent or self._mid_request:
            what = "read the answer" if unsent else "send the request"
            self._refuse(SlowClient(f"too slow to {what} ({to_flag('client_seconds')})"))
        # Closing would wait for the buffer to drain.
        (self.transport.abort if unsent else self.transport.close)()

    def data_received(self, data: bytes) -> None:
        self._moved += len(data)
        self._framing += len(data)
        try:
            while data:
                data = self._feed(data)
            if self._framing > self._limits.max_header_bytes:
                self._refuse(self._refuse_headers())
        except httptools.HttpParserError as error:
            self._refuse(self._refusal or InputError(f"the request is not valid HTTP: {error}"))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._mid_request, self._seconds_left = True, self._limits.client_seconds

    def on_headers_complete(self) -> None:
        limit = self._limits.max_header_bytes
        if self._framing > limit:
            size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
            self._refusal = self._refuse_headers() if size > limit else self._refusal
        # A full server is still alive, and a refused probe would have it restarted.
        is_spared = isinstance(self._refusal, Overloaded) and self._is_liveness_probe()
        if not is_spared:
            self._refusal = self._refusal or self._check_host()
            if self._refusal:
                raise self._refusal
        self._framing = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.cycle.keep_alive &= not is_spared

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._mid_request, self._framing, self._seconds_left = False, 0, self._limits.idle_seconds
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        # uvicorn's own sets a timer for each answer, but here `check` closes idle connections.
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        # A method of this object would make a cycle, which keeps a closed connection's buffers.
        cycle.scope[ABORT] = self.transport.abort  # type: ignore[literal-required]
        super()._start_asgi_task(cycle, app)

    def _feed(self, data: bytes) -> bytes:
        """Parse, and give what has to be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's HttpClient offers h2c with each request, and the parser then skips the body.
            method, version = self.parser.get_method(), self.parser.get_http_version()
            if method == b"CONNECT":
                raise httptools.HttpParserError("this is no proxy") from None
            lines = [b"%s %s HTTP/%s" % (method, self.url, version.encode())]
            lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            return b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
        return b""

    def _is_liveness_probe(self) -> bool:
        is_read = self.parser.get_method() in (b"GET", b"HEAD")
        return is_read and self.url.partition(b"?")[0] == _LIVENESS_PROBE

    def _check_host(self) -> InputError | None:
        """RFC 9112, section 3.2. Only HTTP/1.0 may leave the header out."""
        count = [name for name, _ in self.headers].count(b"host")
        is_old = self.parser.get_http_version() == "1.0"
        # CONNECT has a refusal of its own.
        if count == 1 or (count == 0 and is_old) or self.parser.get_method() == b"CONNECT":
            return None
        return InputError(f"the request has {count} Host headers; expected one")

    def _refuse_headers(self) -> NdserveError:
        error = self._limits.refuse("max_header_bytes", "the headers are too large")
        error.status = _HEADERS_TOO_LARGE
        return error

    def _refuse(self, error: NdserveError) -> None:
        """Say why, unless that would garble or stand for another answer, and close."""
        if self.transport.is_closing():
            return
        running, request_id = self._running, self._log.choose_id({})
        if running and not running.response_complete:
            running.scope[REFUSAL] = error  # type: ignore[literal-required]
            running.disconnected = True
            running.message_event.set()
            request_id = cast(bytes, running.scope.get(REQUEST_ID, request_id))
        else:
            details = {"request_id": request_id.decode(), "client": self.client and self.client[0]}
            self._log.record("other", "", error.status, 0.0, error, details.copy)
        if running is None or (
            not running.response_started
            if running.scope is self.scope and running.more_body
            else running.response_complete
        ):
            answer = make_error_response(error)
            answer.raw_headers.append((b"x-request-id", request_id))
            answer.raw_headers += self.server_state.default_headers
            headers = [b"%s: %s\r\n" % header for header in answer.raw_headers]
            head = [STATUS_LINE[error.status], *headers, b"connection: close\r\n\r\n"]
            self.transport.write(b"".join([*head, answer.body]))
        self.transport.close()
