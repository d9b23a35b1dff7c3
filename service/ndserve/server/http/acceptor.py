"""Accepts the connections that a busy event loop has left waiting.

libuv accepts one in each turn of the loop. Under load a turn is long, so a burst of callers, or a
probe behind them, would wait for seconds where no deadline can see it.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

BACKLOG = 2048


class ConnectionAcceptor:
    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._listener, self._protocol, self._tls = listener, protocol, tls
        self._opening: set[asyncio.Task[None]] = set()

    def drain(self) -> None:
        # `accept` fails once no connection waits, or no file descriptor is left.
        with suppress(OSError):
            for _ in range(BACKLOG):
                task = asyncio.create_task(self._open(self._listener.accept()[0]))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket) -> None:
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(self._protocol, accepted, ssl=self._tls)
        except OSError:
            accepted.close()
