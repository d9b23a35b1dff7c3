"""Answers a small, quick request with no task, no ASGI messages and one write.

It uses the planners and the `Exchange` of the ordinary path, and writes nothing but a 200. At
anything else it hands the request's bytes, untouched, to the ordinary path, which starts afresh.
That is safe since a run changes nothing.
"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn
from weakref import WeakKeyDictionary

from ndserve.api.access import Access
from ndserve.api.envelopes import Envelope
from ndserve.api.exchange import Answer, Exchange, Plan
from ndserve.api.inference import LARGE_ANSWER
from ndserve.runtime.engine import Prediction
from ndserve.server.connections import IDLE_SECONDS, Connection
from ndserve.server.heads import LONGEST_HEAD, Head, read_head
from ndserve.serving.scheduler import Job, Scheduler

_ANSWER = (
    b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"
)
_LIKENESSES_REMEMBERED = 64

# By a head's likeness. None marks a large answer, which would be computed twice each time.
_Envelopes = dict[bytes, Envelope | None]
_envelopes: WeakKeyDictionary[Scheduler, _Envelopes] = WeakKeyDictionary()


@dataclass(slots=True)
class _Flight:
    """A request whose run has been submitted."""

    head: Head
    exchange: Exchange
    plan: Plan
    job: Job
    envelopes: _Envelopes
    began: float


class _NotQuick(Exception):
    pass


class _InlineExchange(Exchange):
    async def _in_thread(self, pool: Executor, work: Callable[..., Any], *_: Any) -> NoReturn:
        raise _NotQuick


class FastConnection(Connection):
    access: ClassVar[Access]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # What the ordinary path has not seen: a head that waits for its body, or a whole request.
        self._held = b""
        self._flight: _Flight | None = None
        self._longest_head = min(LONGEST_HEAD, self._limits.max_header_bytes)

    def data_received(self, data: bytes) -> None:
        if self._flight or not self._is_idle():
            self._hand_over()
            super().data_received(data)
            return
        is_first = not self._held
        self._held = data = self._held + data
        end = data.find(b"\r\n\r\n", 0, self._longest_head) + 4
        head = read_head(data[:end]) if end > 4 and data.startswith(b"POST /") else None
        if head and head.body_bytes <= self._limits.max_body_bytes:
            if self.timeout_keep_alive_task:
                self._unset_keepalive_if_required()
            # Many clients write the head and the body apart.
            if is_first and len(data) == end:
                return
            if len(data) == end + head.body_bytes and self._take_off(head, data[end:]):
                return
        self._hand_over()

    def connection_lost(self, exc: Exception | None) -> None:
        self._hand_over()
        super().connection_lost(exc)

    def check(self, elapsed: float) -> None:
        if not self._flight:
            self._hand_over()
            super().check(elapsed)

    def retire(self, within: float) -> None:
        self._hand_over()
        super().retire(within)

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def _is_idle(self) -> bool:
        return (
            not (self._mid_request or self._refusal or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
            and self.deadline == math.inf
        )

    def _take_off(self, head: Head, body: bytes) -> bool:
        began, exchange = time.perf_counter(), None
        try:
            if self.access.needs_key:
                self.access.check_caller(head.headers)
            scheduler = self.service.repository.scheduler(head.model, head.version)
            if not scheduler.was_quick:
                return False
            if (known := _envelopes.get(scheduler)) is None or len(known) > _LIKENESSES_REMEMBERED:
                known = _envelopes[scheduler] = {}
            envelope = known.get(head.likeness)
            if envelope is None and head.likeness in known:
                return False
            exchange = _InlineExchange(scheduler, head.query.timeout, asyncio.Future, None)
            exchange.hold(len(body))
            exchange.join_queue()
            plan = envelope and envelope.plan_for(body)
            if not plan:
                plan = _planned(head, exchange, body)
                if envelope := Envelope.of(body, plan):
                    known[head.likeness] = envelope
            job = exchange.job_for(plan.request)
            if not (job.is_quick and plan.inline_bytes):
                raise _NotQuick
        except Exception:
            if exchange:
                exchange.close()
            return False
        self._flight = _Flight(head, exchange, plan, job, known, began)
        scheduler.submit(job)
        job.answer.add_done_callback(self._land)
        return True

    def _land(self, ran: asyncio.Future[Prediction]) -> None:
        flight = self._flight
        if not flight or flight.job.answer is not ran:
            return
        head = flight.head
        try:
            body, media_type, more = _written(flight.plan, ran.result())
        except Exception as error:
            if isinstance(error, _NotQuick):
                flight.envelopes[head.likeness] = None
            self._hand_over()
            return
        self._held, self._flight, self._patience = b"", None, IDLE_SECONDS
        flight.exchange.conclude(flight.job)
        flight.exchange.close()
        request_id = self.ledger.request_id(head.headers.get(b"x-request-id"))
        if not self.transport.is_closing():
            lines = b""
            for header in *self.server_state.default_headers, *more:
                lines += b"%b: %b\r\n" % header
            self.transport.write(
                _ANSWER % (media_type.encode(), len(body), request_id, lines, body)
            )

        def details() -> dict[str, Any]:
            return {
                "request_id": request_id.decode(),
                "client": self.client and self.client[0],
                "method": "POST",
                "path": head.path[:200],
            }

        seconds = time.perf_counter() - flight.began
        self.ledger.record(head.route, head.model, 200, seconds, None, details)

    def _hand_over(self) -> None:
        if self._flight:
            self._flight.exchange.close()
        held, self._held, self._flight = self._held, b"", None
        if held:
            super().data_received(held)


def _planned(head: Head, exchange: _InlineExchange, body: bytes) -> Plan:
    """With no thread to wait for, a planner ends in its first step."""
    planning = head.planner(exchange, body, head.headers, head.query)
    try:
        planning.send(None)
    except StopIteration as end:
        plan: Plan = end.value
        return plan
    planning.close()
    raise _NotQuick


def _written(plan: Plan, prediction: Prediction) -> Answer:
    if sum([array.nbytes for array in prediction.values()]) < plan.inline_bytes:
        answer = plan.write(prediction)
        if len(answer.body) < LARGE_ANSWER:
            return answer
    raise _NotQuick
