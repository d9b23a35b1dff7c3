"""The Open Inference Protocol over gRPC, on the same event loop and pipeline as HTTP."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import grpc
from opentelemetry.propagate import extract
from opentelemetry.trace import Span, SpanKind, StatusCode

from ndserve.core.errors import NdserveError, SlowClient, make_printable
from ndserve.core.limits import to_flag
from ndserve.core.results import Prediction
from ndserve.server.endpoints import v2_repository
from ndserve.server.endpoints.endpoint import (
    INLINE_BINARY,
    INLINE_TEXT,
    LARGE_RESPONSE,
    Decoded,
    Response,
)
from ndserve.server.endpoints.infer import InferEndpoint
from ndserve.server.endpoints.queries import Query
from ndserve.server.grpc.methods import METHODS, Answer, Method
from ndserve.server.pipeline import Hold, Pipeline, Reserve, Transport
from ndserve.server.scheduling.admission import Admission
from ndserve.wire import v2_grpc
from ndserve.wire.grpc_messages import find_class

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    409: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    415: grpc.StatusCode.INVALID_ARGUMENT,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
# A status travels in a header, and clients limit those to 8 kB, after escaping.
_LONGEST_STATUS = 600

_Context = grpc.aio.ServicerContext[bytes, bytes]
_LARGEST_OPTION = 2**31 - 1
_CALLS_PER_CONNECTION = 128


class _GrpcInferEndpoint(InferEndpoint):
    """Its body is the parsed message, and whether that is small."""

    def decodes_quickly(self, body: tuple[Any, bool]) -> bool:
        return body[1]

    def decode(self, body: tuple[Any, bool]) -> Decoded:
        self._id = body[0].id
        return self.make_task(v2_grpc.decode(body[0], self.engine.card), is_binary=True)

    def encode(self, result: Prediction) -> Response:
        engine, outputs = self.engine, self.list_outputs(result)
        return Response(
            v2_grpc.encode(engine.name, engine.version, self._id, outputs, self.marked_rows)
        )


class _GrpcTransport(Transport):
    def __init__(
        self, pipeline: Pipeline, method: Method, context: _Context, unread: Admission
    ) -> None:
        self._unread = unread
        self._pipeline, self._method, self._context = pipeline, method, context
        self._texts = {k: v for k, v in context.invocation_metadata() or () if isinstance(v, str)}
        self.headers = {k.encode(): v.encode(errors="replace") for k, v in self._texts.items()}
        # grpcio hides the authority, which is what gives away a page whose name points at this
        # machine. Without the browser's word that the origin is ours, every page is a foreign one.
        self.headers.pop(b"sec-fetch-site", None)
        self.request_id, self.route = pipeline.log.choose_id(self.headers), method.route
        self._message: Any = None
        self._answer = b""

    async def serve(self) -> bytes:
        trailers = (("x-request-id", self.request_id.decode()),)
        with self._start_span() as span:
            if self._method.answer:
                await self._answer_without_model(self._method.answer)
            else:
                await self._pipeline.handle(self, _GrpcInferEndpoint)
            if span and self.error:
                span.record_exception(self.error)
                span.set_status(StatusCode.ERROR, f"{type(self.error).__name__}: {self.error}")
        self._message = None
        if (error := self.error) is None:
            self._context.set_trailing_metadata(trailers)
            return self._answer
        text = make_printable(str(error)[:_LONGEST_STATUS])
        code = _CODES.get(error.status, grpc.StatusCode.INTERNAL)
        return await self._context.abort(code, text, trailers)

    async def read_query(self, query_type: type[Query]) -> Query:
        """The message names the model, so here it is read before the model is found."""
        message = await self._read_message()
        self._message, self.model = message, message.model_name
        return query_type(message.model_version or None, self._context.time_remaining())

    async def receive(self, reserve: Reserve) -> tuple[Any, bool]:
        reserve(self._size)
        message, self._message = self._message, None
        return message, self._size <= INLINE_BINARY and self._parsed_bytes <= INLINE_TEXT

    async def wait_for_disconnect(self) -> None:
        """gRPC cancels the call's task when the caller goes, so there is nothing to wait for."""
        await asyncio.Event().wait()

    async def send(self, response: Response, hold: Hold) -> None:
        """grpcio cannot take an answer back from a slow caller, so these are counted apart."""
        if (size := len(response.body)) >= LARGE_RESPONSE and (call := asyncio.current_task()):
            unread = self._unread
            # One answer may always be sent, since it exists already.
            unread.resize(0, size, may_refuse=unread.bytes > 0)
            # The call's task sends the answer after the handler has returned it.
            call.add_done_callback(lambda _: unread.resize(size, 0))
        self._answer, self.status = response.body, 200

    def describe(self) -> dict[str, Any]:
        request_id = self.request_id.decode()
        return {"request_id": request_id, "client": self._context.peer(), "rpc": self._method.name}

    async def _answer_without_model(self, answer: Answer) -> None:
        with self._pipeline.track(self):
            self._pipeline.access.check(self._method.permission, self.headers)
            message = await self._read_message()
            self.model = getattr(message, "name", "") or getattr(message, "model_name", "")
            fields = await answer(self._pipeline.host, message)
            response = find_class(self._method.name_message("Response"))(**fields)
            self._answer, self.status = response.SerializeToString(), 200

    async def _read_message(self) -> Any:
        limits = self._pipeline.limits
        if self._method.permission == "admin":
            limits = v2_repository.narrow_limits(limits)
        try:
            async with asyncio.timeout(limits.client_seconds):
                data = await self._context.read()
        except TimeoutError:
            raise SlowClient(f"too slow to send ({to_flag('client_seconds')})") from None
        # gRPC itself refuses a message that is over the server's limit, and does not say so.
        if not isinstance(data, bytes) or len(data) > limits.max_body_bytes:
            raise limits.refuse("max_body_bytes", "the message is too large, or absent")
        kind, self._size = find_class(self._method.name_message("Request")), len(data)
        message, self._parsed_bytes = v2_grpc.parse(kind, data, limits)
        return message

    def _start_span(self) -> AbstractContextManager[Span | None]:
        if (tracer := self._pipeline.tracer) is None or self.route == "health":
            return nullcontext()
        title, parent = f"{self._method.service}/{self._method.name}", extract(self._texts)
        return tracer.start_as_current_span(title, parent, SpanKind.SERVER)


def _make_handlers(pipeline: Pipeline) -> list[grpc.GenericRpcHandler]:
    unread = Admission(pipeline.limits)

    async def call(method: Method, _: AsyncIterator[bytes], context: _Context) -> bytes:
        return await _GrpcTransport(pipeline, method, context, unread).serve()

    services: dict[str, dict[str, grpc.RpcMethodHandler[bytes, bytes]]] = {}
    for method in METHODS:
        # On the wire a stream of one message is a unary call. Taken as a stream, it is not read
        # until its key has been checked.
        handlers = services.setdefault(method.service, {})
        handlers[method.name] = grpc.stream_unary_rpc_method_handler(partial(call, method))
    return [grpc.method_handlers_generic_handler(*service) for service in services.items()]


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback if a call ends, as at its deadline, while its answer is sent."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


async def start_grpc(pipeline: Pipeline, host: str, options: Namespace) -> grpc.aio.Server:
    limits = pipeline.limits
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    settings = {
        # Only workers may share the port, and never a second server.
        "grpc.so_reuseport": options.workers > 1,
        "grpc.max_receive_message_length": limits.max_body_bytes,
        "grpc.absolute_max_metadata_size": limits.max_header_bytes,
        "grpc.max_metadata_size": limits.max_header_bytes,
        "grpc.max_allowed_incoming_connections": limits.max_connections,
        "grpc.max_concurrent_streams": _CALLS_PER_CONNECTION,
        "grpc.server_handshake_timeout_ms": limits.client_seconds * 1000,
        "grpc.max_connection_idle_ms": limits.idle_seconds * 1000,
    }
    server = grpc.aio.server(
        handlers=_make_handlers(pipeline),
        options=[(name, min(int(value), _LARGEST_OPTION)) for name, value in settings.items()],
        maximum_concurrent_rpcs=limits.max_connections,
    )
    address = f"[{host}]:{options.grpc_port}" if ":" in host else f"{host}:{options.grpc_port}"
    try:
        if options.tls_cert:
            pair = (options.tls_key or options.tls_cert).read_bytes(), options.tls_cert.read_bytes()
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise NdserveError(f"cannot listen for gRPC on {address}") from None
    await server.start()
    return server
