"""The one way from a request's bytes to its response, for every task, protocol and transport."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from typing import Any

from opentelemetry.trace import Tracer, TracerProvider, get_current_span

from ndserve.core import __version__
from ndserve.core.errors import Abandoned, NdserveError, Unavailable
from ndserve.runtime.engine import Engine
from ndserve.runtime.requests import RunRequest
from ndserve.server.access import Access, Headers
from ndserve.server.async_context import AsyncContext
from ndserve.server.endpoints.endpoint import INLINE_TEXT, Endpoint, Response
from ndserve.server.endpoints.foreign import read_model_name
from ndserve.server.endpoints.queries import Query
from ndserve.server.repository.host import ModelHost
from ndserve.server.request_log import RequestLog
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.threads import ThreadQuota
from ndserve.server.scheduling.unread import UnreadAnswer
from ndserve.tasks.files import Files
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.tables import Table
from ndserve.tasks.task import FEW_TEXTS
from ndserve.tasks.texts import Texts
from ndserve.wire.compression import decompress

Reserve = Callable[[int], object]
Hold = Callable[[int], AbstractAsyncContextManager[UnreadAnswer]]
# The word vectors of these many tokens are gathered in about a millisecond.
_FEW_TOKENS = 4096


class Transport(ABC):
    """Moves one request's bytes in and its response's bytes out."""

    headers: Headers
    request_id: bytes
    # The request's labels in the metrics. `read_query` has set the model by the time it returns.
    route: str
    model = ""
    # Its HTTP status, once the response has started.
    status = 0
    # The pipeline leaves any failure here, for the transport to send.
    error: NdserveError | None = None
    content_encoding = ""

    @abstractmethod
    async def read_query(self, query_type: type[Query]) -> Query:
        """Find out which model and version are wanted, and the request's options."""

    @abstractmethod
    async def receive(self, reserve: Reserve) -> Any:
        """Give the body. `reserve` is told its size so far, and may refuse it."""

    @abstractmethod
    async def wait_for_disconnect(self) -> None: ...

    @abstractmethod
    async def send(self, response: Response, hold: Hold) -> None:
        """A large response is sent inside `hold`, which raises SlowClient to have it dropped."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Give the fields of its log line."""

    def annotate(self, error: Exception) -> Exception:
        """Add what only the transport knows of an error's cause."""
        return error


class Pipeline:
    def __init__(
        self, host: ModelHost, access: Access, access_log: bool, traces: TracerProvider | None
    ) -> None:
        self.host, self.repository, self.limits = host, host.repository, host.limits
        self.access, self.log, self.traces = access, RequestLog(host, access_log), traces
        self.tracer = traces.get_tracer("ndserve", __version__) if traces else None
        # These are for the bodies whose model is not known yet, which are limited as one model's.
        self._unnamed, self._threads = Admission(self.limits), ThreadQuota(2)

    async def handle(self, transport: Transport, endpoint_type: type[Endpoint[Any]]) -> None:
        """Answer one request. Each stage replaces `data`, which frees what the last one made."""
        with self.track(transport):
            # 1. Authorise the caller for this task.
            self.access.check(endpoint_type.task_type.permission, transport.headers)
            # 2. Find the model.
            query = await transport.read_query(endpoint_type.query_type)
            slot = self.repository.find(transport.model, query.version)
            with AsyncContext(slot, query.timeout, transport.wait_for_disconnect) as context:
                # 3. Receive the body.
                data = await transport.receive(context.reserve)
                # 4. Admit the request, which starts its deadline, and have the model loaded. The
                # request keeps this version, even if another replaces it.
                if (queue := context.admit(transport.route)) is None:
                    lease = partial(self.host.lease, transport.model, query.version)
                    queue = await context.wait_for_load(lease)
                context.use(queue)
                endpoint = endpoint_type(queue.engine, transport.headers, query)
                # 5. Decode the body into a task, and `Inputs` or unread files, texts or rows.
                if encoding := transport.content_encoding:
                    data = await context.before_run(decompress, data, encoding, self.limits)
                    context.reserve(len(data))
                inline = endpoint.decodes_quickly(data)
                task, data = await context.before_run(endpoint.decode, data, inline=inline)
                if endpoint.timeout:
                    context.shorten(endpoint.timeout)
                # 6. Prepare a `RunRequest`. A plug-in's step may take any time.
                context.is_slow = task.is_slow or bool(queue.engine.card.array_steps)
                if isinstance(data, Files):
                    # One file's row is quick to check, and many may not be.
                    inline = len(data.items) == 1
                    data = await _read_files(context, data)
                    task, data = await context.before_run(task.take_rows, data, inline=inline)
                elif isinstance(data, Texts):
                    await _tokenize(context, data)
                    inline = len(data.rows) <= FEW_TEXTS and data.count_tokens() <= _FEW_TOKENS
                    task, data = await context.before_run(task.take_texts, data, inline=inline)
                elif isinstance(data, Table):
                    context.reserve(context.reserved_bytes + data.nbytes)
                    inline = inline and data.is_small
                    task, data = await context.before_run(task.take_table, data, inline=inline)
                context.reserve(endpoint.estimate_bytes(data))
                data = await context.before_run(task.prepare, data, inline=inline)
                while isinstance(data, RunRequest):
                    # 7. Run it to a `Prediction`, in a batch with whatever else is waiting.
                    context.reserve(task.held_bytes)
                    data = await context.run(data)
                    # 8. Finish that into the task's result, or into a request for a further run.
                    data = await context.after_run(task.finish, data, inline=task.finishes_quickly)
                # 9. Encode the result as a `Response`.
                inline = endpoint.encodes_quickly(data)
                data = await context.after_run(endpoint.encode, data, inline=inline)
                # 10. Record and send it. `track` then adds the metrics and the log line.
                moments = context.succeed()
                if self.tracer:
                    _record_spans(self.tracer, queue.engine, moments)
                # A slow caller must not keep the inputs in memory, or the model.
                del task, endpoint, queue
                await transport.send(data, context.hold_response)

    async def receive_with_name(self, transport: Transport) -> tuple[str, bytes]:
        """Do stage 3 ahead of stage 2, for a body that names its model."""
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            self._unnamed.resize(held, size)
            held = size

        try:
            body = await transport.receive(reserve)
            if encoding := transport.content_encoding:
                unpacking = self._threads.submit(decompress, body, encoding, self.limits)
                body, transport.content_encoding = await asyncio.wrap_future(unpacking), ""
                reserve(len(body))
            if len(body) <= INLINE_TEXT:
                return read_model_name(body, self.limits), body
            work = self._threads.submit(read_model_name, body, self.limits)
            return await asyncio.wrap_future(work), body
        finally:
            self._unnamed.resize(held, 0)

    @contextmanager
    def track(self, transport: Transport) -> Iterator[None]:
        """Record any request, also one that runs no model. A failure goes to `transport.error`."""
        began = time.perf_counter()
        error: NdserveError | None = None
        try:
            yield
        except asyncio.CancelledError:
            if not self.host.stopping.is_set():
                error = Abandoned("the caller left, or its own deadline passed")
                raise
            error = Unavailable("the server stopped before this request was answered")
        except Exception as raised:
            error = self.log.make_public(transport.annotate(raised), transport.request_id)
        finally:
            transport.error = error
            if status := transport.status or (error and error.status):
                labels = transport.route, transport.model, status
                self.log.record(*labels, time.perf_counter() - began, error, transport.describe)


async def _read_files(context: AsyncContext, files: Files) -> list[Inputs]:
    """Read one at a time, so that a deadline or a caller who leaves ends the work."""
    count, size, largest, rows = len(files.items), sum(map(len, files.items)), 0, []
    for index in range(count):
        rows.append(await context.before_run(files.read, index))
        largest = max(largest, sum(array.nbytes for array in rows[-1].list_arrays()))
        context.reserve(size + count * largest)
    return rows


async def _tokenize(context: AsyncContext, texts: Texts) -> None:
    """Take a share at a time, for the same reason."""
    size = context.reserved_bytes
    for share in texts.list_shares():
        size += await context.before_run(texts.tokenize, share)
        context.reserve(size)


def _record_spans(tracer: Tracer, engine: Engine, moments: Sequence[float]) -> None:
    """Spans are made afterwards, from times that are kept anyway, so no stage knows of tracing."""
    attributes = {"ndserve.model": engine.name, "ndserve.version": engine.version}
    get_current_span().set_attributes(attributes)
    offset = time.time() - time.perf_counter()
    stamps = [int((moment + offset) * 1e9) for moment in moments]
    for n, stage in enumerate(["decode", "queue", "run", "encode"]):
        tracer.start_span(stage, attributes=attributes, start_time=stamps[n]).end(stamps[n + 1])
