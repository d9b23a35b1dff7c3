"""Runs the load generator against this server, as a process of its own."""

import asyncio
import ipaddress
import os
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, cast

import msgspec

from ndserve.core.errors import (
    Abandoned,
    DeadlineMissed,
    InputError,
    NdserveError,
    StateConflict,
    Unavailable,
)
from ndserve.server.shared_folder import SharedFolder

_REQUEST_SECONDS = 10
# The generator gets this long for its start, its trial request and its warm-up.
_SPARE_SECONDS = 40
_CHECK_SECONDS = 0.1


class _Outcome(msgspec.Struct):
    error: str | None = None


class LoadGenerator:
    """`address` is the one that the server's socket is bound to. No request has a say in it."""

    def __init__(
        self,
        address: tuple[str, int],
        key: str | None,
        stopping: threading.Event,
        shared: SharedFolder | None,
        *,
        tls: bool,
    ) -> None:
        host = ipaddress.ip_address(address[0])
        if host.is_unspecified:
            host = ipaddress.ip_address("127.0.0.1" if host.version == 4 else "::1")
        shown = host if host.version == 4 else f"[{host}]"
        url = f"http{'s' if tls else ''}://{shown}:{address[1]}"
        # The certificate is for the name that callers use, and the port is known to be ours.
        self._target = {"url": url, "api_key": key, "insecure": True, "timeout": _REQUEST_SECONDS}
        self._stopping, self._shared = stopping, shared
        self._is_running = False

    async def run(
        self,
        model: str,
        version: str,
        duration: float,
        concurrency: Sequence[int],
        disconnect: Callable[[], Awaitable[object]],
    ) -> bytes:
        """The answer, in JSON. `disconnect` returns when the caller has gone."""
        target = self._target | {"model": model, "version": version}
        plan = msgspec.json.encode(
            {"target": target, "duration": duration, "concurrency": concurrency}
        )
        seconds = len(concurrency) * (duration + _REQUEST_SECONDS) + _SPARE_SECONDS
        with self._claim(), _start_child(plan) as output:
            reading = asyncio.ensure_future(asyncio.to_thread(output.read))
            answer = await self._wait(reading, asyncio.ensure_future(disconnect()), seconds)
        try:
            error = msgspec.json.decode(answer, type=_Outcome).error
        except ValueError:
            raise NdserveError("the load generator ended with no result") from None
        if error:
            raise InputError(f"the load test failed: {error}")
        return answer

    @contextmanager
    def _claim(self) -> Iterator[None]:
        with self._shared.claim("load-test") if self._shared else nullcontext(True) as is_ours:
            if self._is_running or not is_ours:
                raise StateConflict("a load test is running already; try again when it has ended")
            self._is_running = True
            try:
                yield
            finally:
                self._is_running = False

    async def _wait(
        self, reading: asyncio.Future[bytes], leaving: asyncio.Future[object], seconds: float
    ) -> bytes:
        deadline = time.monotonic() + seconds
        try:
            while not self._stopping.is_set():
                if reading.done():
                    return reading.result()
                if leaving.done():
                    raise Abandoned("the caller left before the answer")
                if time.monotonic() > deadline:
                    raise DeadlineMissed(f"the load test did not end within {seconds:g} s")
                await asyncio.wait([reading], timeout=_CHECK_SECONDS)
            raise Unavailable("the server is stopping, and so has ended the load test")
        finally:
            leaving.cancel()
            reading.cancel()


@contextmanager
def _start_child(plan: bytes) -> Iterator[IO[bytes]]:
    """The plan holds the key, so it goes through a pipe and not the command line."""
    with subprocess.Popen(
        # It finds the modules that this process does, and none in the working folder.
        [sys.executable, "-P", "-m", "ndserve.cli.load"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        # Ctrl-C at the server's terminal is for the server to act on.
        start_new_session=True,
    ) as child:
        try:
            with suppress(BrokenPipeError):
                cast(IO[bytes], child.stdin).write(plan + b"\n")
            yield cast(IO[bytes], child.stdout)
        finally:
            child.kill()
