"""One process that serves: it builds the app, runs uvicorn, and drains on a signal."""

import asyncio
import gc
import logging
import os
import socket
import ssl
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import uvicorn

from ndserve.core.errors import NdserveError
from ndserve.core.limits import Limits
from ndserve.core.settings import parse_overrides
from ndserve.loading.plugins import import_plugins
from ndserve.runtime.cores import share_cores
from ndserve.server.access import Access, is_loopback
from ndserve.server.http.acceptor import BACKLOG, ConnectionAcceptor
from ndserve.server.http.app import build_app, make_loader
from ndserve.server.http.connection import Connection
from ndserve.server.http.fast_path.connection import FastConnection
from ndserve.server.http.load_generator import LoadGenerator
from ndserve.server.http.middleware import bypass_fastapi
from ndserve.server.pipeline import Pipeline
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.memory import IdleTrim, keep_freed_memory
from ndserve.server.shared_folder import SharedFolder
from ndserve.server.workers import logs
from ndserve.server.workers.traces import make_tracer_provider
from ndserve.server.workers.worker_sync import WorkerSync

if TYPE_CHECKING:
    import grpc

_CHECK_SECONDS = 0.5
# How long an open connection may still bring a request after SIGTERM.
_LAME_DUCK_SECONDS = 1.0
_FLUSH_SECONDS = 1.0
_YOUNG_OBJECTS = 10_000
# A request takes the GIL several times, and beside a load would wait 5 ms for it each time.
_SWITCH_SECONDS = 0.0005

log = logging.getLogger("ndserve")


class Worker(uvicorn.Server):
    """Making one checks every option. With a shared folder, it is one of several."""

    def __init__(
        self,
        options: Namespace,
        limits: Limits,
        listener: socket.socket,
        shared: SharedFolder | None = None,
        index: int = 0,
    ) -> None:
        on_loopback = is_loopback(listener.getsockname()[0])
        keys = options.api_key, options.admin_key
        access = Access(*keys, on_loopback=on_loopback, explains=not options.no_explain)
        share_cores(options.workers)
        import_plugins(options.plugin)
        settings = parse_overrides(options.set)
        loader = make_loader(
            options.paths, options.name, options.device, settings, limits, options.model_memory
        )
        watch, strict = options.watch_seconds if options.watch else None, options.strict_ready
        self._host = (
            WorkerSync(loader, shared, index, watch_seconds=watch, strict_ready=strict)
            if shared
            else ModelHost(loader, watch_seconds=watch, strict_ready=strict)
        )
        keep_freed_memory(has_budget=loader.budget is not None)
        self._listener = listener
        self._checked = time.monotonic()
        self._idle_trim = IdleTrim()
        self._flushes: list[Callable[[], object]] = []
        traces = None
        if options.otlp_endpoint:
            traces = make_tracer_provider(options.otlp_endpoint)
            self._flushes.append(traces.shutdown)
        pipeline = Pipeline(self._host, access, options.access_log, traces)
        generator = None
        if options.load_test:
            key, tls = next(iter(options.api_key), None), bool(options.tls_cert)
            address, stopping = listener.getsockname()[:2], self._host.stopping
            generator = LoadGenerator(address, key, stopping, shared, tls=tls)
        app = build_app(pipeline, options.cors_origin, generator)
        # CORS and tracing are middleware, which has to see every request.
        is_bare = not (options.cors_origin or traces)
        connection_type = FastConnection if is_bare and not options.no_fast_path else Connection
        protocol: Any = partial(connection_type, pipeline)
        self._grpc: grpc.aio.Server | None = None
        self._start_grpc: Callable[[], Awaitable[grpc.aio.Server]] | None = None
        if options.grpc_port is not None:
            from ndserve.server.grpc.service import start_grpc

            self._start_grpc = partial(start_grpc, pipeline, listener.getsockname()[0], options)
        config = uvicorn.Config(
            bypass_fastapi(app, pipeline) if is_bare else app,
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=BACKLOG,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
            # OpenSSL would otherwise ask at the terminal.
            ssl_keyfile_password="-",
        )
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise NdserveError(
                f"cannot use --tls-cert and --tls-key: {error.strerror}; expected a PEM "
                "certificate chain and its key, not encrypted"
            ) from None
        super().__init__(config)
        connection = partial(protocol, config, self.server_state, {})
        self._acceptor = ConnectionAcceptor(listener, connection, config.ssl)

    def serve_forever(self) -> None:
        self._flushes.append(logs.write_from_a_thread().stop)
        # The modules stay for good, and leaving them out keeps each collection short.
        gc.freeze()
        # The objects of requests in flight would otherwise set off a collection in every batch.
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.enable()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._host.start()
        if isinstance(self._host, WorkerSync):
            self._host.accepting.wait()
        self.run([self._listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Start gRPC first, so that it listens by the time that a probe over HTTP is answered."""
        if self._start_grpc:
            self._grpc = await self._start_grpc()
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        self._acceptor.drain()
        now = time.monotonic()
        if now - self._checked >= _CHECK_SECONDS:
            # A pause of our own is not the clients' fault.
            elapsed, self._checked = min(now - self._checked, 2 * _CHECK_SECONDS), now
            for connection in list(self.server_state.connections):
                if isinstance(connection, Connection):
                    connection.check(elapsed)
            self._idle_trim.look()
        if not self._host.is_live():
            log.error("the GPU has stopped working, and only a new process can use it again")
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> NoReturn:
        """The listener closes first, so that a proxy can safely take new requests elsewhere."""
        self._host.stopping.set()
        for server in self.servers:
            server.close()
        seconds, connections = self._host.limits.drain_seconds, self.server_state.connections
        log.info("stopping: %d connection(s) have up to %g s", len(connections), seconds)
        lame_duck = min(_LAME_DUCK_SECONDS, seconds / 2) if connections else 0
        self.config.timeout_lame_duck = lame_duck  # type: ignore[assignment]
        self.config.timeout_graceful_shutdown = seconds - lame_duck  # type: ignore[assignment]
        await asyncio.gather(
            super().shutdown(sockets), *([self._grpc.stop(seconds)] if self._grpc else [])
        )
        if self.server_state.tasks:
            # They have been cancelled, and now tell their callers.
            await asyncio.wait(self.server_state.tasks, timeout=0.2)
        flushing = threading.Thread(target=self._flush)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
        # An ordinary exit would wait for a load or an operator that cannot be interrupted.
        os._exit(0 if self._host.is_live() else 1)

    def _flush(self) -> None:
        for flush in self._flushes:
            with suppress(Exception):
                flush()
