"""The Open Inference Protocol over gRPC, under the same keys, limits and metrics as HTTP."""

import asyncio
import logging
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message
from open_inference.grpc import protocol
from opentelemetry.propagate import extract
from opentelemetry.trace import SpanKind, Tracer

from ndserve.core.errors import Abandoned, InputError, NdserveError, SlowClient, Unavailable
from ndserve.core.limits import Limits, flag_of
from ndserve.runtime.engine import Engine, Prediction
from ndserve.server.access import Access
from ndserve.server.context import INLINE_BINARY, INLINE_TEXT, Answer, Exchange, Plan
from ndserve.server.endpoints import infer, v2_descriptions
from ndserve.server.repository.host import Service
from ndserve.server.request_log import Ledger
from ndserve.wire import v2, v2_grpc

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


@dataclass(slots=True)
class _Rpc:
    context: _Context
    message: Any = field(init=False)
    size: int = 0
    is_small: bool = False
    model: str = ""


_Method = Callable[[_Rpc], Awaitable[bytes]]


class GrpcApi:
    def __init__(
        self, service: Service, access: Access, ledger: Ledger, tracer: Tracer | None
    ) -> None:
        self._service, self._access, self._ledger, self._tracer = service, access, ledger, tracer
        self._repository, self._limits = service.repository, service.limits

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, tuple[str, _Method]] = {
            "ServerLive": ("health", self._live),
            "ServerReady": ("health", self._ready),
            "ServerMetadata": ("metadata", self._server_metadata),
            "ModelReady": ("metadata", self._model_ready),
            "ModelMetadata": ("metadata", self._model_metadata),
            "ModelInfer": ("grpc", self._infer),
        }
        # On the wire a stream of one message is a unary call. Taken as a stream, it is not read
        # until its key has been checked.
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            name: grpc.stream_unary_rpc_method_handler(partial(self._call, name, *method))
            for name, method in methods.items()
        }
        return grpc.method_handlers_generic_handler(_SERVICE, handlers)

    async def _call(
        self, name: str, route: str, method: _Method, _: AsyncIterator[bytes], context: _Context
    ) -> bytes:
        began, rpc = time.perf_counter(), _Rpc(context)
        texts = {k: v for k, v in context.invocation_metadata() or () if isinstance(v, str)}
        headers = {key.encode(): value.encode(errors="replace") for key, value in texts.items()}
        request_id = self._ledger.request_id(headers.get(b"x-request-id"))
        trailers = (("x-request-id", request_id.decode()),)
        error: NdserveError | None = None
        try:
            if self._access.needs_key and route != "health":
                self._access.check_caller(headers)
            with self._span(name, route, texts):
                await self._read(rpc, getattr(protocol, f"{name}Request"))
                answer = await method(rpc)
            context.set_trailing_metadata(trailers)
            return answer
        except asyncio.CancelledError:
            error = Abandoned("the caller left, or its own deadline passed")
            if self._service.stopping.is_set():
                error = Unavailable("the server stopped before this request was answered")
            raise
        except Exception as raised:
            error = self._ledger.explained(raised, request_id)
        finally:
            details = {"request_id": request_id.decode(), "client": context.peer(), "rpc": name}
            status, seconds = error.status if error else 200, time.perf_counter() - began
            self._ledger.record(route, rpc.model, status, seconds, error, details.copy)
        text = str(error)[:_LONGEST_STATUS].encode(errors="backslashreplace").decode()
        code = _CODES.get(error.status, grpc.StatusCode.INTERNAL)
        return await context.abort(code, text, trailers)

    def _span(self, name: str, route: str, texts: dict[str, str]) -> AbstractContextManager[object]:
        if self._tracer is None or route == "health":
            return nullcontext()
        title, parent = f"{_SERVICE}/{name}", extract(texts)
        return self._tracer.start_as_current_span(title, parent, SpanKind.SERVER)

    async def _read(self, rpc: _Rpc, kind: type[Message]) -> None:
        try:
            async with asyncio.timeout(self._limits.client_seconds):
                data = await rpc.context.read()
        except TimeoutError:
            raise SlowClient(f"too slow to send ({flag_of('client_seconds')})") from None
        if not isinstance(data, bytes):
            # gRPC has refused it already, and does not say so.
            raise self._limits.exceeded("max_body_bytes", "the message is too large, or absent")
        rpc.message, parsed = v2_grpc.parse(kind, data, self._limits)
        rpc.size, rpc.is_small = len(data), len(data) <= INLINE_BINARY and parsed <= INLINE_TEXT

    async def _live(self, _: _Rpc) -> bytes:
        return protocol.ServerLiveResponse(live=self._service.is_live()).SerializeToString()

    async def _ready(self, _: _Rpc) -> bytes:
        return protocol.ServerReadyResponse(ready=self._service.is_ready()).SerializeToString()

    async def _server_metadata(self, _: _Rpc) -> bytes:
        described = v2_descriptions.server("classification")
        return protocol.ServerMetadataResponse(**described).SerializeToString()

    async def _model_ready(self, rpc: _Rpc) -> bytes:
        ready = True
        try:
            self._repository.scheduler(rpc.message.name, rpc.message.version or None)
        except (InputError, Unavailable):
            ready = False
        return protocol.ModelReadyResponse(ready=ready).SerializeToString()

    async def _model_metadata(self, rpc: _Rpc) -> bytes:
        rpc.model, version = rpc.message.name, rpc.message.version or None
        described = v2_descriptions.metadata(self._repository, rpc.model, version)
        return protocol.ModelMetadataResponse(**described).SerializeToString()

    async def _infer(self, rpc: _Rpc) -> bytes:
        message = rpc.message
        rpc.model = message.model_name
        scheduler = self._repository.scheduler(rpc.model, message.model_version or None)
        # gRPC cancels this task when the caller goes, so there is nothing else to wait for.
        never = asyncio.Event().wait
        with Exchange(scheduler, rpc.context.time_remaining(), never, self._tracer) as exchange:
            exchange.hold(rpc.size)
            exchange.join_queue()
            engine, is_quick = exchange.engine, rpc.is_small
            question = await exchange.decode(is_quick, v2_grpc.decode, message, engine.card)
            request = await infer.request_of(exchange, question, is_quick)
            write = partial(_answer, engine, question, message.id)
            plan = Plan(request, write, infer.inline_bytes(question, binary=True))
            rpc.message = message = None
            return (await exchange.fulfil(plan)).body


def _answer(engine: Engine, asked: v2.Question, request_id: str, prediction: Prediction) -> Answer:
    outputs = v2.outputs_of(asked, prediction, prediction.state, engine.card)
    return Answer(v2_grpc.encode(engine.name, engine.version, request_id, outputs))


_LARGEST_OPTION = 2**31 - 1
_CALLS_PER_CONNECTION = 128


def _is_news(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback if a call ends, as at its deadline, while its answer is sent."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


async def start(api: GrpcApi, host: str, options: Namespace, limits: Limits) -> grpc.aio.Server:
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_news)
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
        handlers=[api.handler()],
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
