"""gRPC's guards and typed contents. Triton's own client is in tests/stock_clients."""

import re
import ssl
import threading

import numpy as np
import pytest

from ndserve import layers
from tests.deploy.support import write_certificate
from tests.support.graphs import random_stack, write_spinner
from tests.support.raw import FOR_EVER
from tests.support.server import CAPPED, serving, wait_until
from tests.support.zips import write_affine

grpc = pytest.importorskip("grpc", reason="needs the grpc extra")
protocol = pytest.importorskip("open_inference.grpc.protocol", reason="needs the grpc extra")
Stub = pytest.importorskip("open_inference.grpc.service").GRPCInferenceServiceStub

KEY = (("x-api-key", "a-key"),)
DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_spinner(tmp_path_factory.mktemp("grpc") / "spinner.onnx").parent
    return write_affine(folder / "affine.zip").parent


@pytest.fixture(scope="module")
def server(folder):
    flags = """--grpc-port 0 --api-key a-key --max-body-bytes 1M --max-list-values 50k
        --max-queue 2 --client-seconds 1""".split()
    with (
        serving(folder, *flags, headers=dict(KEY), prefix=CAPPED) as server,
        grpc.insecure_channel(server.grpc_address, DIRECT) as server.channel,
    ):
        server.stub = Stub(server.channel)
        yield server
        assert "Traceback" not in server.logged


def affine(datatype="FP32", shape=(1, 2), raw=(), **contents):
    tensor = {"name": "input", "datatype": datatype, "shape": shape, "contents": contents}
    return protocol.ModelInferRequest(model_name="affine", inputs=[tensor], raw_input_contents=raw)


def spin(steps):
    tensor = {"name": "steps", "datatype": "INT64", "shape": [1]}
    tensor["contents"] = {"int64_contents": [steps]}
    return protocol.ModelInferRequest(model_name="spinner", inputs=[tensor])


def values(answer):
    return np.frombuffer(answer.raw_output_contents[0], "<f4").tolist()


def refusal(call, request, metadata=KEY, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(request, metadata=metadata, **options)
    return f"{raised.value.code().name}: {raised.value.details()}"


@pytest.mark.parametrize(
    ("datatype", "field"),
    [("FP32", "fp32"), ("FP64", "fp64"), ("INT8", "int"), ("UINT16", "uint"), ("UINT64", "uint64")],
)
def test_typed_contents(server, datatype, field):
    request = affine(datatype, **{f"{field}_contents": [1, 2]})
    assert values(server.stub.ModelInfer(request, metadata=KEY)) == [12, 24]


@pytest.mark.parametrize(
    ("request_", "says"),
    [
        (affine(int_contents=[1, 2]), "INVALID_ARGUMENT.*expected only fp32_contents"),
        (affine(raw=[bytes(8)], fp32_contents=[1, 2]), "INVALID_ARGUMENT.*expected only its raw"),
        (affine(raw=[bytes(8)] * 2), "INVALID_ARGUMENT: got 2 raw_input_contents"),
        (affine("INT8", int_contents=[1, 200]), "INVALID_ARGUMENT.*not int8"),
        (affine("\N{SNOWMAN}" * 9000, raw=[b""]), "INVALID_ARGUMENT.*datatype"),
        (affine(shape=(70_000, 2), raw=[bytes(560_000)]), "RESOURCE_EXHAUSTED.*--max-rows"),
        (affine(fp32_contents=[0] * 60_000), "RESOURCE_EXHAUSTED.*--max-list-values"),
        (affine(raw=[bytes(2_000_000)]), "RESOURCE_EXHAUSTED"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_or_an_excess_is_named(server, request_, says):
    for compression in None, grpc.Compression.Gzip:
        assert re.match(says, refusal(server.stub.ModelInfer, request_, compression=compression))


def test_only_the_probes_need_no_key(server):
    stub = server.stub
    assert stub.ServerLive(protocol.ServerLiveRequest()).live
    assert stub.ServerReady(protocol.ServerReadyRequest()).ready
    for name in "ServerMetadata", "ModelReady", "ModelMetadata", "ModelInfer":
        request = getattr(protocol, f"{name}Request")()
        for metadata in (), (("authorization", "Bearer another"),):
            assert refusal(getattr(stub, name), request, metadata).startswith("UNAUTHENTICATED")


def test_damage_and_silence(server):
    method, ending = "/inference.GRPCInferenceService/ModelInfer", threading.Event()
    assert "not a valid ModelInferRequest" in refusal(server.channel.unary_unary(method), b"\xff")
    padded = b"\x78\x00" + b"\x32\x00" * 20_000
    assert "10000 fields" in refusal(server.channel.unary_unary(method), padded)
    silence = (b"" for _ in range(1) if not ending.wait(30))
    assert "--client-seconds" in refusal(server.channel.stream_unary(method), silence)
    ending.set()


def test_the_queue_and_the_metrics_are_those_of_http(server):
    infer = server.stub.ModelInfer
    held = [infer.future(spin(FOR_EVER), metadata=KEY) for _ in range(2)]
    wait_until(lambda: server.metric("queue_requests", model="spinner") == 2)
    assert refusal(infer, spin(1)).startswith("UNAVAILABLE")
    assert server.post("/models/spinner/predict", json=[1]).status_code == 503
    for call in held:
        call.cancel()
    wait_until(lambda: server.metric("queue_requests") == server.metric("queue_bytes") == 0)
    assert refusal(infer, spin(FOR_EVER), timeout=0.2).startswith("DEADLINE_EXCEEDED")
    answer, call = infer.with_call(spin(7), metadata=(*KEY, ("x-request-id", "mine")))
    assert (values(answer), dict(call.trailing_metadata())) == ([7], {"x-request-id": "mine"})
    assert server.metric("requests_total", route="grpc", model="spinner", code="200") == 1


def test_a_caller_who_does_not_read_holds_up_only_other_large_answers_over_grpc(tmp_path):
    random_stack([layers.RepeatVector(1000)], (2,)).export(tmp_path / "affine.onnx")
    large = affine(shape=(5000, 2), raw=[bytes(40_000)])
    with serving(tmp_path, "--grpc-port", 0, "--max-queue-bytes", "60M") as server:
        options = [*DIRECT, ("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(server.grpc_address, options) as channel:
            # Taken as a stream, the answer is read only when it is asked for.
            call = channel.unary_stream("/inference.GRPCInferenceService/ModelInfer")
            unread, infer = call(large.SerializeToString(), timeout=60), Stub(channel).ModelInfer
            wait_until(lambda: server.metric("requests_total", code="200", route="grpc"))
            assert re.match("UNAVAILABLE.*--max-queue-bytes", refusal(infer, large))
            assert infer(affine(fp32_contents=[1, 2])).outputs[0].shape == [1, 2, 1000]
            assert len(server.predict("affine", {"input": np.ones((5000, 2))})["output"]) == 5000
            assert len(list(unread)) == 1
            assert infer(large).outputs[0].shape == [5000, 2, 1000]


@pytest.mark.slow
def test_two_workers_serve_it_with_tls_and_drain(folder, tmp_path):
    write_certificate(tmp_path, "127.0.0.1")
    flags = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    flags += "--grpc-port 0 --workers 2 --drain-seconds 3".split()
    trust = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
    with (
        serving(
            folder, *flags, verify=ssl.create_default_context(cafile=tmp_path / "ca.pem")
        ) as server,
        grpc.secure_channel(server.grpc_address, trust, DIRECT) as channel,
    ):
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        assert values(Stub(channel).ModelInfer(affine(fp32_contents=[1, 2]))) == [12, 24]
        endless = Stub(channel).ModelInfer.future(spin(FOR_EVER))
        wait_until(lambda: server.metric("queue_requests") == 1)
        server.process.terminate()
        assert endless.exception(30).code() == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(30) == 0
