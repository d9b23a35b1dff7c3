"""Reads a large body from the socket straight into the memory that its arrays will use."""

import asyncio
from collections.abc import Callable

import numpy as np

from ndserve.core.errors import NdserveError
from ndserve.server.transport import Reserve


class LargeBody(asyncio.BufferedProtocol):
    """Stands in for a transport's protocol, and calls `ended` when it is full or cannot go on."""

    def __init__(
        self, transport: asyncio.Transport, size: int, reserve: Reserve, ended: Callable[[], None]
    ) -> None:
        self._transport, self._owner = transport, transport.get_protocol()
        self._reserve, self._ended = reserve, ended
        # The allocator reuses freed memory, so only the part that has been filled ever leaves here.
        # Its end is aligned, since most bodies end with an array.
        self._buffer = np.empty(-(-size // 8), np.uint64).view(np.uint8)[-size:].data
        self._filled = 0

    def start(self, first: memoryview) -> None:
        self._buffer[: len(first)] = first
        self._switch_to(self)
        self.buffer_updated(len(first))

    def stop(self) -> memoryview:
        """Give the transport back. Returns what has arrived."""
        self._switch_to(self._owner)
        # uvloop goes on holding this object for as long as the connection is open.
        arrived, self._buffer, self._reserve = self._buffer[: self._filled], memoryview(b""), int
        return arrived

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        try:
            self._reserve(self._filled)
        except NdserveError:
            self._ended()
        else:
            if self._filled == len(self._buffer):
                self._ended()

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._owner.pause_writing()

    def resume_writing(self) -> None:
        self._owner.resume_writing()

    def _switch_to(self, protocol: asyncio.BaseProtocol) -> None:
        # uvloop looks at the kind of a protocol only when it starts to read.
        if not self._transport.is_closing():
            self._transport.pause_reading()
            self._transport.set_protocol(protocol)
            self._transport.resume_reading()
