"""Triton's further calls and gRPC's health check. tests/stock_clients checks the field numbers."""

from contextlib import contextmanager

import pytest

from tests.support.server import serving
from tests.support.zips import write_affine

grpc = pytest.importorskip("grpc", reason="needs the grpc extra")
messages = pytest.importorskip("ndserve.wire.grpc_messages", reason="needs the grpc extra")

ADMIN = "RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload"


@contextmanager
def serving_grpc(folder, *flags, **options):
    write_affine(folder / "affine.zip")
    with (
        serving(folder, "--grpc-port", 0, *flags, **options) as server,
        grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        server.channel = channel
        yield server
        assert "Traceback" not in server.logged


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with serving_grpc(tmp_path_factory.mktemp("keyless")) as server:
        yield server


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "broken.onnx").write_bytes(b"no model")
    flags = "--api-key a-key --admin-key the-admin --strict-ready --workers 2".split()
    with serving_grpc(folder, *flags, headers={"x-api-key": "the-admin"}) as server:
        yield server


def call(server, method, headers=(), **fields):
    request = messages.find_class(f"{method}Request")(**fields)
    path = f"/inference.GRPCInferenceService/{method}"
    answer = server.channel.unary_unary(path)(
        request.SerializeToString(), metadata=tuple(dict(headers).items()), timeout=60
    )
    return messages.find_class(f"{method}Response").FromString(answer)


def refusal(*arguments, **fields):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **fields)
    return raised.value.code().name, raised.value.details()


def index(server, headers=(), **fields):
    rows = call(server, "RepositoryIndex", headers, **fields).models
    return [
        {field.name: getattr(row, field.name) for field in row.DESCRIPTOR.fields} for row in rows
    ]


def check_health(server, service):
    """The bytes are written out, so that they do not depend on our own declarations."""
    request = bytes([0x0A, len(service)]) + service.encode()
    answer = server.channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=60)
    return {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING"}[answer]


def test_health_is_readiness_and_needs_no_key(keyless, keyed):
    for service in "", "readiness", "inference.GRPCInferenceService":
        assert check_health(keyless, service) == "SERVING"
        assert check_health(keyed, service) == "NOT_SERVING"
    assert check_health(keyed, "liveness") == "SERVING"
    with pytest.raises(grpc.RpcError, match=r"(?s)NOT_FOUND.*did you mean 'liveness'"):
        check_health(keyed, "livenes")


@pytest.mark.parametrize("method", ["ModelConfig", "ModelStatistics"])
def test_a_description_needs_a_key_and_a_model_that_serves(keyed, method):
    key = {"x-api-key": "a-key"}
    assert call(keyed, method, key, name="affine", version="1").ListFields()
    assert refusal(keyed, method, name="affine")[0] == "UNAUTHENTICATED"
    assert refusal(keyed, method, key, name="affine", version="2")[0] == "NOT_FOUND"
    assert refusal(keyed, method, key, name="broken")[0] == "UNAVAILABLE"


@pytest.mark.parametrize("method", ADMIN)
def test_the_repository_needs_the_admin_key(keyed, method):
    assert refusal(keyed, method)[0] == "UNAUTHENTICATED"
    assert refusal(keyed, method, {"x-api-key": "another"})[0] == "UNAUTHENTICATED"
    assert refusal(keyed, method, {"x-api-key": "a-key"})[0] == "PERMISSION_DENIED"


def test_an_api_key_alone_turns_the_repository_off(tmp_path):
    key = {"x-api-key": "a-key"}
    with serving_grpc(tmp_path, "--api-key", "a-key", headers=key) as server:
        for method in ADMIN:
            code, text = refusal(server, method, key)
            assert code == "PERMISSION_DENIED" and "--admin-key" in text


@pytest.mark.parametrize(
    "headers",
    [
        {"x-forwarded-for": "192.0.2.1"},
        {"x-forwarded-proto": "http"},
        {"via": "2 proxy"},
        {"host": "models.example"},
        {"origin": "https://page.example"},
        # A page sends this once its own name has been pointed at this machine.
        {"origin": "https://page.example", "sec-fetch-site": "same-origin"},
    ],
    ids=" ".join,
)
def test_with_no_key_a_proxy_or_a_page_is_refused(keyless, headers):
    assert refusal(keyless, "RepositoryIndex", headers)[0] == "PERMISSION_DENIED"
    for method in ADMIN[1:]:
        assert refusal(keyless, method, headers, model_name="affine")[0] == "PERMISSION_DENIED"
    assert call(keyless, "ModelReady", headers, name="affine").ready


@pytest.mark.parametrize("which", ["keyless", "keyed"])
def test_unloading_and_loading_show_over_http_too(request, which):
    server, key = request.getfixturevalue(which), {"authorization": "Bearer the-admin"}
    call(server, "RepositoryModelUnload", key, model_name="affine")
    assert server.get("/v2/models/affine/ready").is_error
    assert index(server, key) == server.post("/v2/repository/index").json() != []
    assert index(server, key, ready=True) == []
    call(server, "RepositoryModelLoad", key, model_name="affine")
    assert server.get("/v2/models/affine/ready").is_success
    assert [row["name"] for row in index(server, key, ready=True)] == ["affine"]


@pytest.mark.parametrize(
    ("name", "parameters", "code"),
    [
        ("afine", [], "NOT_FOUND"),
        ("broken", [], "INVALID_ARGUMENT"),
        ("affine", ["config", "file:1/model.onnx"], "INVALID_ARGUMENT"),
    ],
)
def test_a_load_is_refused_in_the_words_of_http(keyed, name, parameters, code):
    body = {"parameters": dict.fromkeys(parameters, "")}
    said = keyed.post(f"/v2/repository/models/{name}/load", json=body).json()["error"]
    fields = {"model_name": name, "parameters": [{"key": key} for key in parameters]}
    key = {"x-api-key": "the-admin"}
    assert refusal(keyed, "RepositoryModelLoad", key, **fields) == (code, said)


@pytest.mark.parametrize("method", ADMIN)
def test_another_repository_and_a_large_message_are_refused(keyless, method):
    assert refusal(keyless, method, repository_name="other")[0] == "INVALID_ARGUMENT"
    assert refusal(keyless, method, repository_name="x" * 70_000)[0] == "RESOURCE_EXHAUSTED"
