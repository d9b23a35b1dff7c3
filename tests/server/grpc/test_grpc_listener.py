import asyncio
import logging
from argparse import Namespace
from types import SimpleNamespace

import pytest

from ndserve import Limits
from tests.deploy.support import free_ports

grpc = pytest.importorskip("grpc", reason="needs the grpc extra")
listener = pytest.importorskip("ndserve.server.grpc.service", reason="needs the grpc extra")


@pytest.mark.parametrize("is_fault", [False, True])
def test_a_fault_is_logged_and_a_call_that_has_ended_is_not(caplog, monkeypatch, is_fault):
    async def failing(*_):
        # The second is what grpcio raises in a race that a test cannot force.
        raise ValueError if is_fault else grpc._cython.cygrpc.ExecuteBatchError

    def call(port):
        with (
            grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
            pytest.raises(grpc.RpcError),
        ):
            channel.unary_unary("/a/b")(b"", timeout=2)

    async def serve(port):
        methods = {"b": grpc.unary_unary_rpc_method_handler(failing)}
        handler = grpc.method_handlers_generic_handler("a", methods)
        monkeypatch.setattr(listener, "_make_handlers", lambda _: [handler])
        options = Namespace(workers=1, grpc_port=port, tls_cert=None)
        server = await listener.start_grpc(SimpleNamespace(limits=Limits()), "127.0.0.1", options)
        await asyncio.to_thread(call, port)
        await server.stop(1)

    asyncio.run(serve(*free_ports(1)))
    assert any(record.levelno >= logging.ERROR for record in caplog.records) == is_fault
