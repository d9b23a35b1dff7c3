import asyncio
import socket
import ssl

import pytest
import trustme

from ndserve.server.http.acceptor import ConnectionAcceptor


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.transport.write(data)
        self.transport.close()


@pytest.mark.parametrize("tls", [False, True])
def test_one_drain_takes_every_connection_that_waits(tls):
    ours = theirs = None
    if tls:
        ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
        authority = trustme.CA()
        authority.issue_cert("localhost").configure_cert(ours)
        authority.configure_trust(theirs)

    async def call(connected):
        name = "localhost" if tls else None
        reader, writer = await asyncio.open_connection(
            sock=connected, ssl=theirs, server_hostname=name
        )
        writer.write(b"ping")
        answer = await reader.readexactly(4)
        writer.close()
        await writer.wait_closed()
        return answer

    async def main(listener):
        listener.setblocking(False)
        waiting = [socket.create_connection(listener.getsockname()) for _ in range(20)]
        backlog = ConnectionAcceptor(listener, Echo, ours)
        backlog.drain()
        return await asyncio.wait_for(asyncio.gather(*map(call, waiting)), 30)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert asyncio.run(main(listener)) == [b"ping"] * 20
