"""Keys, the admin routes, CORS and TLS."""

import ssl

import httpx
import pytest
import trustme
from fastapi import FastAPI
from fastapi.testclient import TestClient

import ndserve
from ndserve.core.errors import Forbidden
from ndserve.server.access import Access, is_loopback
from tests.support import raw
from tests.support.server import serving
from tests.support.zips import write_affine

X = {"dtype": "float32", "shape": [1, 2], "data": [1, 2]}
PREDICT, INDEX = "/models/affine/predict", "/v2/repository/index"
UNLOAD, LOAD = (f"/v2/repository/models/affine/{action}" for action in ("unload", "load"))


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("access")
    write_affine(root / "outside.zip")
    return write_affine(root / "models/affine.zip").parent


@pytest.fixture(scope="module")
def keyed(folder):
    return ndserve.create_app(folder, api_keys=["old-key", "new-key"], admin_keys=["root-key"])


@pytest.fixture(scope="module")
def local(folder):
    with serving(folder) as server:
        yield server


@pytest.mark.parametrize("prefix", ["", "/ml"])
def test_every_route_but_the_probes_and_docs_needs_a_key(keyed, prefix):
    outer = FastAPI()
    outer.mount("/ml", keyed)
    client = TestClient(outer if prefix else keyed)
    statuses = {
        path: client.request(method, prefix + path.format(name="affine", version=1)).status_code
        for path, methods in client.get(f"{prefix}/openapi.json").json()["paths"].items()
        for method in methods
    }
    assert len(statuses) >= 10
    opened = [path for path, status in statuses.items() if status != 401]
    assert opened == ["/v2/health/live", "/v2/health/ready"]
    assert client.get(f"{prefix}/docs").is_success


@pytest.mark.parametrize(
    ("headers", "predict", "index"),
    [
        (bearer("old-key"), 200, 403),
        ({"authorization": "bearer  new-key"}, 200, 403),
        ({"x-api-key": "new-key"}, 200, 403),
        (bearer("root-key"), 200, 200),
        (bearer("root-key") | {"origin": "https://elsewhere.example"}, 200, 403),
        (bearer("new-ke"), 401, 401),
        ({"x-api-key": b"cl\xe9"}, 401, 401),
        ({"authorization": "Basic new-key"}, 401, 401),
    ],
)
def test_what_each_key_opens(keyed, headers, predict, index):
    client = TestClient(keyed, headers=headers)
    responses = client.post(PREDICT, json=X), client.post(INDEX)
    assert [response.status_code for response in responses] == [predict, index]
    assert not any(key in r.text for r in responses for key in ("new-ke", "old-key", "root-key"))


@pytest.mark.parametrize("keys", [{"api_keys": [""]}, {"api_keys": ["k"], "admin_keys": ["k"]}])
def test_a_key_that_protects_nothing_is_refused(folder, keys):
    with pytest.raises(ndserve.NdserveError, match="key"):
        ndserve.create_app(folder, **keys)


def test_admin_routes_need_a_key_except_on_loopback_with_no_keys_at_all(folder):
    assert [is_loopback(host) for host in ("127.0.0.1", "::1", "0.0.0.0", "::")] == [1, 1, 0, 0]
    Access((), (), on_loopback=True).check("admin", {b"host": b"[::1]:8080"})
    for access in Access((), (), on_loopback=False), Access(["k"], (), on_loopback=True):
        with pytest.raises(Forbidden, match="--admin-key"):
            access.check("admin", {b"host": b"localhost", b"x-api-key": b"k"})
    assert TestClient(ndserve.create_app(folder)).post(INDEX).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"x-forwarded-for": "192.0.2.1"},
    ],
)
def test_no_other_page_or_proxied_caller_drives_the_open_admin_routes(local, headers):
    assert local.post(UNLOAD, headers=headers).status_code == 403
    assert local.post(PREDICT, json=X).is_success


def test_unload_and_load(local, folder):
    own_page = {"origin": str(local.base_url).rstrip("/")}
    body = {"parameters": {"unload_dependents": False}}
    assert local.post(UNLOAD, json=body, headers=own_page).is_success
    assert local.post(PREDICT, json=X).status_code == 404
    assert local.get("/v2/health/ready").status_code == 503
    row = {"name": "affine", "version": "1"}
    assert local.post(INDEX).json() == [row | {"state": "UNAVAILABLE", "reason": "unloaded"}]
    assert local.post(INDEX, json={"ready": True}).json() == []
    assert local.post(LOAD).is_success
    assert local.post(INDEX).json() == [row | {"state": "READY", "reason": ""}]
    assert local.post(PREDICT, json=X).is_success


def test_a_failed_load_says_why_and_names_no_path(local, folder):
    (folder / "late.zip").write_bytes(b"PK\3\4")
    assert {"name": "late", "version": "1", "state": "UNAVAILABLE", "reason": "not loaded"} in (
        local.post(INDEX).json()
    )
    failed = local.post("/v2/repository/models/late/load")
    assert failed.status_code == 400 and "truncated" in failed.json()["error"]
    assert local.post("/v2/repository/models/late/unload").is_success
    (folder / "late.zip").unlink()
    folder.rename(folder.with_name("away"))
    missing = local.post(LOAD)
    folder.with_name("away").rename(folder)
    assert missing.json()["error"] == "cannot load 'affine': models does not exist"


@pytest.mark.parametrize("name", ["..", "..%2Foutside", "%2e%2e%2Foutside.zip", "outside", "%00"])
def test_a_name_cannot_leave_the_repository(local, name):
    with raw.connect(local) as connection:
        connection.sendall(raw.post(f"/v2/repository/models/{name}/load", b""))
        assert raw.answer(connection)[0] == 404


@pytest.mark.parametrize("parameters", [{"config": "{}"}, {"file:1/model.onnx": "AAAA"}])
def test_nothing_can_be_uploaded(local, parameters):
    response = local.post(LOAD, json={"parameters": parameters})
    assert response.status_code == 400 and "cannot be uploaded" in response.text


def test_cors_is_off_unless_an_origin_is_named(folder, local):
    page, allowed = {"origin": "https://app.example"}, "access-control-allow-origin"
    preflight = page | {"access-control-request-method": "POST"}
    assert allowed not in local.options(PREDICT, headers=preflight).headers
    assert allowed not in local.post(PREDICT, json=X, headers=page).headers
    app = ndserve.create_app(folder, api_keys=["k"], cors_origins=["https://App.example/"])
    client = TestClient(app)
    assert client.options(PREDICT, headers=preflight).is_success
    assert client.post(PREDICT, json=X, headers=page).headers[allowed] == page["origin"]
    assert allowed not in client.get("/models", headers={"origin": "https://b.example"}).headers


def test_tls_and_keys_from_the_environment(folder, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    flags = "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"
    env = {"NDSERVE_API_KEY": "it's-one second\n"}
    with serving(folder, *flags, env=env, verify=context, headers=bearer("it's-one")) as server:
        assert server.base_url.scheme == "https" and server.post(PREDICT, json=X).is_success
        assert server.post(PREDICT, json=X, headers=bearer("third")).status_code == 401
        with pytest.raises(httpx.TransportError):
            server.get(server.base_url.copy_with(scheme="http"))
        assert "it's-one" not in server.logged and "third" not in server.logged
