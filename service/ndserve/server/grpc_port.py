"""The gRPC listener of one worker, on the same event loop as HTTP. It needs the `grpc` extra."""

import logging
from argparse import Namespace

import grpc

from ndserve.api.v2_grpc import GrpcApi
from ndserve.errors import NdserveError
from ndserve.limits import Limits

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
