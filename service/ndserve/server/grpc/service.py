"""The Open Inference Protocol over gRPC, on the same event loop and pipeline as HTTP."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import grpc
from open_inference.grpc import protocol
from opentelemetry.propagate import extract
from opentelemetry.trace import Span, SpanKind, StatusCode

from ndserve.core.errors import InputError, NdserveError, SlowClient, Unavailable
from ndserve.core.limits import to_flag
from ndserve.core.results import Prediction
from ndserve.server.endpoints import v2_descriptions
from ndserve.server.endpoints.endpoint import INLINE_BINARY, INLINE_TEXT, Decoded, Response
from ndserve.server.endpoints.infer import InferEndpoint
from ndserve.server.endpoints.queries import Query
from ndserve.server.pipeline import Pipeline, Reserve, Transport
from ndserve.tasks.task import Permission
from ndserve.wire import v2_grpc

_SERVICE = "inference.GRPCInferenceService"
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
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
# Each method's label in the metrics.
_ROUTES = dict.fromkeys(["ServerLive", "ServerReady"], "health") | {"ModelInfer": "grpc"}
_ROUTES |= dict.fromkeys(["ServerMetadata", "ModelReady", "ModelMetadata"], "metadata")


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
    def __init__(self, pipeline: Pipeline, method: str, context: _Context) -> None:
        self._pipeline, self._method, self._context = pipeline, method, context
        self._texts = {k: v for k, v in context.invocation_metadata() or () if isinstance(v, str)}
        self.headers = {k.encode(): v.encode(errors="replace") for k, v in self._texts.items()}
        self.request_id, self.route = pipeline.log.choose_id(self.headers), _ROUTES[method]
        self._message: Any = None
        self._answer = b""

    async def serve(self) -> bytes:
        trailers = (("x-request-id", self.request_id.decode()),)
        with self._start_span() as span:
            if self._method == "ModelInfer":
                await self._pipeline.handle(self, _GrpcInferEndpoint)
            else:
                await self._answer_without_model()
            if span and self.error:
                span.record_exception(self.error)
                span.set_status(StatusCode.ERROR, f"{type(self.error).__name__}: {self.error}")
        self._message = None
        if (error := self.error) is None:
            self._context.set_trailing_metadata(trailers)
            return self._answer
        text = str(error)[:_LONGEST_STATUS].encode(errors="backslashreplace").decode()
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

    async def send(self, response: Response, reserve: Reserve) -> None:
        self._answer, self.status = response.body, 200

    def describe(self) -> dict[str, Any]:
        request_id = self.request_id.decode()
        return {"request_id": request_id, "client": self._context.peer(), "rpc": self._method}

    async def _answer_without_model(self) -> None:
        with self._pipeline.track(self):
            permission: Permission = "public" if self.route == "health" else "caller"
            self._pipeline.access.check(permission, self.headers)
            fields = self._describe(await self._read_message())
            message = getattr(protocol, f"{self._method}Response")(**fields)
            self._answer, self.status = message.SerializeToString(), 200

    def _describe(self, message: Any) -> dict[str, Any]:
        host = self._pipeline.host
        match self._method:
            case "ServerLive":
                return {"live": host.is_live()}
            case "ServerReady":
                return {"ready": host.is_ready()}
            case "ServerMetadata":
                return v2_descriptions.describe_server("classification")
            case "ModelMetadata":
                self.model, version = message.name, message.version or None
                return v2_descriptions.describe_model(host.repository, self.model, version)
        try:
            host.repository.find_queue(message.name, message.version or None)
        except (InputError, Unavailable):
            return {"ready": False}
        return {"ready": True}

    async def _read_message(self) -> Any:
        limits = self._pipeline.limits
        try:
            async with asyncio.timeout(limits.client_seconds):
                data = await self._context.read()
        except TimeoutError:
            raise SlowClient(f"too slow to send ({to_flag('client_seconds')})") from None
        if not isinstance(data, bytes):
            # gRPC has refused it already, and does not say so.
            raise limits.refuse("max_body_bytes", "the message is too large, or absent")
        kind, self._size = getattr(protocol, f"{self._method}Request"), len(data)
        message, self._parsed_bytes = v2_grpc.parse(kind, data, limits)
        return message

    def _start_span(self) -> AbstractContextManager[Span | None]:
        if (tracer := self._pipeline.tracer) is None or self.route == "health":
            return nullcontext()
        title, parent = f"{_SERVICE}/{self._method}", extract(self._texts)
        return tracer.start_as_current_span(title, parent, SpanKind.SERVER)


def _make_handler(pipeline: Pipeline) -> grpc.GenericRpcHandler:
    async def call(method: str, _: AsyncIterator[bytes], context: _Context) -> bytes:
        return await _GrpcTransport(pipeline, method, context).serve()

    # On the wire a stream of one message is a unary call. Taken as a stream, it is not read
    # until its key has been checked.
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        method: grpc.stream_unary_rpc_method_handler(partial(call, method)) for method in _ROUTES
    }
    return grpc.method_handlers_generic_handler(_SERVICE, handlers)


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
        handlers=[_make_handler(pipeline)],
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
