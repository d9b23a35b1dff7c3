"""A small HTTP client that is quick enough to load a server, and never repeats a request."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

_LENGTH = re.compile(rb"(?i)content-length: (\d+)")


class Answer(NamedTuple):
    status: int
    head: bytes
    body: bytes

    def json(self):
        return json.loads(self.body)


class Connection:
    def __init__(self, port):
        self._port = port
        self._reader = self._writer = None

    async def send(self, data):
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writer.write(data)

    async def ask(self, request):
        await self.send(request)
        async with asyncio.timeout(120):
            head = await self._reader.readuntil(b"\r\n\r\n")
            body = await self._reader.readexactly(int(_LENGTH.search(head)[1]))
        if b"connection: close" in head.lower():
            self.close()
        return Answer(int(head[9:12]), head, body)

    def close(self):
        if self._writer:
            self._writer.close()
        self._writer = None


async def together(port, count, caller):
    """Run `caller(connection, number)` on each of `count` connections."""
    connections = [Connection(port) for _ in range(count)]
    try:
        await asyncio.gather(*map(caller, connections, range(count)))
    finally:
        for connection in connections:
            connection.close()


@contextmanager
def traffic(port, count, step):
    """Repeat `step(connection, number)` on each connection, in the background, until the end."""
    ending = threading.Event()

    async def caller(connection, number):
        while not ending.is_set():
            await step(connection, number)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, together(port, count, caller))
        try:
            yield running
        finally:
            ending.set()
            running.result()
