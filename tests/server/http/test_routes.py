"""The HTTP contract, against a real server."""

import base64
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

import ndserve
from tests.support.checks import assert_refused
from tests.support.graphs import recurrent_network, write_onnx
from tests.support.paths import MODELS
from tests.support.server import pack, unpack
from tests.support.zips import write_affine

X = {"dtype": "float32", "shape": [1, 2], "data": [[1, 2]]}
PICTURE = (MODELS / "shapes/sample.png").read_bytes()


@pytest.fixture(scope="module")
def server(tmp_path_factory, serving_each_way):
    folder = tmp_path_factory.mktemp("repository")
    write_affine(folder / "affine.zip")
    for version in (1, 2):
        write_affine(folder / f"versioned/{version}/model.zip", scale=version)
    for broken in ("broken.zip", "versioned/3/model.zip"):
        write_affine(folder / broken).write_bytes(b"PK\3\4 half a file")
    recurrent_network().export(folder / "recurrent.onnx")
    write_onnx(folder / "sum.onnx", "g (int64[N] a, int64[N] b) => (int64[N] c) { c = Add(a, b) }")
    with serving_each_way(folder, MODELS / "shapes", "--max-body-bytes", 1_000_000) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def test_a_broken_model_does_not_stop_the_others(server):
    states = server.states()
    assert {name for name, model in states.items() if model["state"] != "ready"} == {"broken"}
    assert states["broken"]["error"].startswith("broken.zip is a damaged or truncated zip")
    assert_refused(server.post("/models/broken/predict", json=X), 503, "failed to load")
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert server.get("/v2/health/live").json() == {"live": True}


def test_metadata_lists_inputs_masks_and_outputs(server):
    metadata = server.get("/models/recurrent").json()
    assert (metadata["name"], metadata["version"]) == ("recurrent", "1")
    assert f"device: {metadata['device']}" in server.log.read_text()
    assert [(x["name"], x["dtype"], x["shape"], x["optional"]) for x in metadata["inputs"]] == [
        ("input", "float32", [-1, 3, -1], False),
        ("input_mask", "float32", [-1, -1], True),
    ]
    got = server.predict(
        "recurrent", {x["name"]: np.ones(x["example_shape"]) for x in metadata["inputs"]}
    )
    assert list(got["output"].shape) == metadata["outputs"][0]["example_shape"]


@pytest.mark.parametrize("body", [X, {"inputs": {"input": X}}])
def test_json_in_and_out(server, body):
    output = {"dtype": "float32", "shape": [1, 2], "data": [[12, 24]]}
    response = server.post("/models/affine/predict", json=body)
    assert response.json() == {"model": "affine", "version": "1", "outputs": {"output": output}}


def test_the_answer_follows_accept_and_encoding(server):
    want = np.array([[12, 24]], "<f4").tobytes()
    response = server.post(
        "/models/affine/predict", json=X, headers={"accept": "application/msgpack"}
    )
    assert response.headers["content-type"] == "application/msgpack"
    assert msgpack.unpackb(response.content)["outputs"]["output"]["data"] == want
    response = server.post("/models/affine/predict?encoding=base64", json=X)
    assert base64.b64decode(response.json()["outputs"]["output"]["data"]) == want


def test_json_saved_with_a_byte_order_mark_is_read(server):
    headers = {"content-type": "application/json; charset=utf-8"}
    body = json.dumps(X).encode("utf-8-sig")
    assert server.post("/models/affine/predict", content=body, headers=headers).status_code == 200


def test_versions(server):
    for query, version in (("", 2), ("?version=1", 1)):
        answer = server.post(f"/models/versioned/predict{query}", json=X).json()
        assert answer["version"] == server.get(f"/models/versioned{query}").json()["version"]
        assert answer["outputs"]["output"]["data"] == [[10 + version, 20 + 2 * version]]
    assert_refused(server.get("/models/versioned?version=3"), 503, "damaged")
    assert_refused(server.get("/models/versioned?version=4"), 404, "unknown version")


def test_masks_and_inner_layers(server):
    inputs = {
        "input": np.ones((2, 3, 4)),
        "input_mask": np.array([[1, 1, 0, 0], [1, 1, 1, 1]], bool),
    }
    got = server.predict("recurrent", inputs, outputs=["memory"])
    assert list(got) == ["memory"]
    assert got["memory"].any(axis=1).tolist() == inputs["input_mask"].tolist()


@pytest.mark.parametrize("codec", ["json", "msgpack"])
def test_state_travels_with_the_request(server, codec):
    x, state = np.random.default_rng(0).normal(size=(2, 3, 3)), {}
    want = server.predict("recurrent", {"input": x})["output"]
    for step in range(3):
        tensor = pack(x[..., step])
        if codec == "json":
            body = tensor | {"data": x[..., step].tolist(), "state": state}
            answer = server.post("/models/recurrent/predict", json=body).json()
            got = answer["outputs"]["output"]["data"]
        else:
            body = {"inputs": {"input": tensor}, "state": state}
            answer = msgpack.unpackb(server.send_msgpack("/models/recurrent/predict", body).content)
            got = unpack(answer["outputs"]["output"])
        np.testing.assert_allclose(got, want[..., step], atol=1e-6)
        state = answer["state"]
    stale = body | {"state": state | {"version": "7"}}
    assert_refused(server.send_msgpack("/models/recurrent/predict", stale), 409, "version '7'")


SEQUENCE, INTEGERS = pack(np.ones((1, 3, 4))), pack(np.ones(2, "int64"))


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("afine/predict", X, 404, "did you mean 'affine'"),
        ("affine/predict", {"inputs": {"x": X}}, 400, "unknown input 'x'.*'input'"),
        ("affine/predict", {"inputs": {}}, 400, "missing the input 'input'"),
        ("affine/predict", {"input": X}, 400, "unknown field `input`"),
        (
            "affine/predict",
            {"inputs": {"input": "1, 2"}},
            400,
            "input 'input' is text.*expected numb",
        ),
        ("affine/predict", pack(np.ones((1, 3))), 400, r"\[1, 3\]; expected \[-1, 2\]"),
        ("affine/predict", pack(np.ones(3)), 400, r"\[3\]; expected \[-1, 2\]"),
        ("recurrent/predict", pack(np.ones((3, 3))), 400, "the first axis is the batch"),
        ("affine/predict", pack(np.ones((0, 2))), 400, r"shape \[0, 2\]"),
        ("affine/predict", X | {"data": bytes(7)}, 400, "needs 8 bytes, got 7"),
        ("affine/predict", X | {"dtype": "complex64"}, 400, "'complex64'; expected"),
        ("affine/predict", X | {"outputs": ["nope"]}, 400, "unknown output 'nope'"),
        ("affine/predict", X | {"state": {}}, 400, "no recurrent layer"),
        ("affine/predict?encoding=hex", X, 400, "expected list or base64"),
        ("affine/predict?verison=1", X, 400, "did you mean 'version'"),
        ("affine/predict", pack(np.ones((200_000, 2))), 413, "the limit is 1000000"),
        ("affine/detect", X, 400, "(?s)gives no boxes.*kind = <"),
        ("affine/nothing", X, 404, "Not Found"),
        ("sum/predict", INTEGERS, 400, "the inputs are 'a', 'b'"),
        ("sum/predict", {"inputs": {"a": INTEGERS, "b": pack([0.5, 1])}}, 400, "holds 0.5"),
        ("sum/predict", {"inputs": {"a": INTEGERS, "b": pack([1, 2, 3])}}, 400, "cannot run"),
        ("recurrent/predict", {"inputs": {"input": SEQUENCE, "input_mask": X}}, 400, "0 and 1"),
        (
            "recurrent/predict",
            {"inputs": {"input": SEQUENCE, "input_mask": pack([[1, 1]])}},
            400,
            r"\[1, 2\]; expected \[1, 4\]",
        ),
        ("shapes/detect?threshold=2", X, 400, "from 0 to 1"),
        ("shapes/detect?iou=nan", X, 400, "from 0 to 1"),
        ("shapes/detect?iou=much", X, 400, "'much'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_what_came_and_what_was_expected(server, path, body, status, message):
    assert_refused(server.send_msgpack(f"/models/{path}", body), status, message)


def test_other_bodies_and_methods(server):
    path = "/models/affine/predict"
    assert_refused(server.post(path, data={"a": "b"}), 415, "expected JSON.*--data-binary")
    assert_refused(server.post(path, json=X, headers={"content-encoding": "br"}), 415, "br")
    assert_refused(server.post(path, content=iter([bytes(600_000)] * 2)), 413, "limit")
    assert_refused(server.post(path, content=PICTURE), 400, "pictures are refused")
    assert_refused(server.get(path), 405, "Method Not Allowed")


def test_a_caller_that_leaves_mid_body_does_no_harm(server):
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as connection:
        connection.sendall(b"POST /models/affine/predict HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
    assert server.post("/models/affine/predict", json=X).status_code == 200


def test_good_and_bad_requests_at_once_each_get_their_own_answer(server):
    def ask(number):
        x = np.full((1 + number % 3, 2 + (number % 5 == 0)), number, "float32")
        return x, server.send_msgpack("/models/affine/predict", pack(x))

    with ThreadPoolExecutor(16) as pool:
        for x, response in pool.map(ask, range(400)):
            if x.shape[1] == 3:
                assert response.status_code == 400
            else:
                got = unpack(msgpack.unpackb(response.content)["outputs"]["output"])
                np.testing.assert_array_equal(got, 2 * x + [10, 20])


def test_detect_takes_pictures_and_arrays(server):
    model = ndserve.load(MODELS / "shapes")
    response = server.post(
        "/models/shapes/detect", content=PICTURE, headers={"content-type": "image/png"}
    )
    [boxes], [want] = response.json()["detections"], model.detect(PICTURE)
    assert [(box["label"], box["class"]) for box in boxes] == [
        (d.label, d.class_index) for d in want
    ]
    np.testing.assert_allclose([box["box"] for box in boxes], [d.box for d in want], atol=1e-3)

    response = server.send_msgpack(
        "/models/shapes/detect?threshold=0&iou=0", pack(np.zeros((2, 3, 32, 48)))
    )
    assert [len(boxes) for boxes in msgpack.unpackb(response.content)["detections"]] == [12, 12]


def test_the_docs_page_needs_nothing_from_outside(server):
    page = server.get("/docs").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert assets and all("//" not in asset and server.get(asset).is_success for asset in assets)
    assert "/models/{name}/detect" in server.get("/openapi.json").json()["paths"]
