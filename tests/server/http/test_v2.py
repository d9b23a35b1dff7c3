"""The Open Inference Protocol where the stock clients of tests/clients do not go."""

import base64
import json
import re

import numpy as np
import pytest

from tests.support.checks import assert_refused
from tests.support.graphs import write_onnx, write_spinner
from tests.support.paths import MODELS
from tests.support.raw import FOR_EVER
from tests.support.server import wait_until
from tests.support.zips import write_affine

X = {"name": "input", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
BINARY = {"name": "input", "datatype": "FP32", "shape": [1, 2]}
INFER, LENGTH = "/v2/models/affine/infer", "inference-header-content-length"


@pytest.fixture(scope="module")
def server(tmp_path_factory, serving_each_way):
    folder = write_spinner(tmp_path_factory.mktemp("v2") / "spinner.onnx").parent
    write_affine(folder / "affine.zip")
    write_affine(folder / "counted.zip")
    write_onnx(folder / "fixed.onnx", "g (float[1, 3] x) => (float[1, 3] y) { y = Abs(x) }")
    write_onnx(folder / "half-free.onnx", "g (float[N, 3] x) => (float[1, 3] y) { y = Abs(x) }")
    (folder / "broken.zip").write_bytes(b"PK\3\4")
    with serving_each_way(folder, MODELS / "digits", MODELS / "shapes", "--workers", 2) as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        yield server
        assert "Traceback" not in server.logged


def with_bytes(server, body, data, length=None):
    text = json.dumps(body).encode()
    return server.post(INFER, content=text + data, headers={LENGTH: str(length or len(text))})


def test_json_is_flat_or_nested_and_the_id_comes_back(server):
    for data in [1, 2], [[1, 2]]:
        assert server.post(INFER, json={"inputs": [X | {"data": data}], "id": ""}).json() == {
            "model_name": "affine",
            "model_version": "1",
            "id": "",
            "outputs": [{"name": "output", "datatype": "FP32", "shape": [1, 2], "data": [12, 24]}],
        }


def test_an_outputs_own_choice_of_binary_overrides_the_requests(server):
    outputs = [{"name": "output", "parameters": {"binary_data": False}}, {"name": "layer0"}]
    body = {"inputs": [X], "outputs": outputs, "parameters": {"binary_data_output": True}}
    response = server.post(INFER, json=body)
    length = int(response.headers[LENGTH])
    listed, binary = json.loads(response.content[:length])["outputs"]
    assert (listed["data"], binary["parameters"]) == ([12, 24], {"binary_data_size": 8})
    assert np.frombuffer(response.content[length:], "<f4").tolist() == [12, 24]


def test_a_body_may_be_nothing_but_one_rows_bytes(server):
    response = server.post(INFER, content=np.array([1, 2], "<f4").tobytes(), headers={LENGTH: "0"})
    assert np.frombuffer(response.content[-8:], "<f4").tolist() == [12, 24]


def test_bytes_are_pictures(server):
    picture = base64.b64encode((MODELS / "digits/sample.png").read_bytes()).decode()
    body = {
        "inputs": [{"name": "input", "datatype": "BYTES", "shape": [2], "data": [picture] * 2}],
        "outputs": [{"name": "output", "parameters": {"classification": 1}}],
    }
    [answer] = server.post("/v2/models/digits/infer", json=body).json()["outputs"]
    assert answer["shape"] == [2, 1] and re.fullmatch(r"[\d.]+:3:3", answer["data"][1])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "missing required field `inputs`"),
        ({"inputs": [X, X]}, "named twice"),
        ({"inputs": [X | {"datatype": "float32"}]}, "expected FP32, FP64"),
        ({"inputs": [X | {"shape": [2]}]}, "the first axis is the batch"),
        ({"inputs": [X | {"data": [1]}]}, "needs 2 values"),
        ({"inputs": [X | {"datatype": "INT8", "data": [1, 200]}]}, "not int8"),
        ({"inputs": [X | {"datatype": "BYTES", "data": ["a b", "c"]}]}, "is text"),
        (
            {"inputs": [X, X | {"name": "state/h", "datatype": "BYTES", "data": ["a", ""]}]},
            "is BYTES",
        ),
        ({"inputs": [BINARY]}, "either data or binary_data_size"),
        ({"inputs": [X | {"parameters": {"shared_memory_region": "a"}}]}, "shared memory"),
        ({"inputs": [X], "parameters": {"sequence_id": 7}}, 'the parameter "state": true'),
        ({"inputs": [X], "parameters": {"timeout": -1}}, "expected a whole number"),
        ({"inputs": [X], "parameters": {"state": True}}, "no recurrent layer"),
        ({"inputs": [X], "outputs": [{"name": "y"}]}, "unknown output 'y'"),
    ],
)
def test_a_mistake_is_named(server, body, message):
    assert_refused(server.post(INFER, json=body), 400, message)


def test_binary_sizes_have_to_add_up(server):
    body = {"inputs": [BINARY | {"parameters": {"binary_data_size": 8}}]}
    assert with_bytes(server, body, bytes(8)).status_code == 200
    assert_refused(with_bytes(server, body, bytes(7)), 400, "7 bytes are left")
    assert_refused(with_bytes(server, body, bytes(9)), 400, "1 bytes follow")
    assert_refused(with_bytes(server, body, bytes(8), 9999), 400, "is 9999, but the body")
    assert_refused(with_bytes(server, body, bytes(8), "x"), 400, "expected a number")


def test_the_timeout_parameter_is_in_microseconds(server):
    tensor = {"name": "steps", "datatype": "INT64", "shape": [1], "data": [FOR_EVER]}
    body = {"inputs": [tensor], "parameters": {"timeout": 50_000, "sequence_id": 0, "priority": 1}}
    assert_refused(server.post("/v2/models/spinner/infer", json=body), 504, "0.05 s")


def test_a_model_is_ready_only_if_it_answers(server):
    paths = "affine", "affine/versions/1", "affine/versions/2", "broken", "none"
    got = [server.get(f"/v2/models/{path}/ready").status_code for path in paths]
    assert got == [200, 200, 404, 503, 404]


def test_statistics_count_every_protocol_in_every_worker(server):
    def counts():
        [found] = server.get("/v2/models/counted/stats").json()["model_stats"]
        stats = found["inference_stats"]
        assert stats["success"]["ns"] >= stats["compute_infer"]["ns"]
        batches = {x["batch_size"]: x["compute_infer"]["count"] for x in found["batch_stats"]}
        named = (stats[key]["count"] for key in ("success", "queue", "fail"))
        return found["inference_count"], found["execution_count"], *named, batches

    for _ in range(10):
        for path, body in (
            ("/v2/models/counted/infer", {"inputs": [X]}),
            ("/models/counted/predict", [[1, 2]] * 3),
            ("/models/counted/predict", [[1]]),
        ):
            server.post(path, json=body, headers={"connection": "close"})
    wait_until(lambda: counts() == (40, 20, 20, 20, 10, {1: 10, 3: 10}), 20)
    assert server.metric("requests_total", route="infer", model="counted") == 10
    assert len(server.get("/v2/models/stats").json()["model_stats"]) == 7


def test_mending_nan_leaves_text_alone(server):
    body = {"id": 'row NaN, "[NaN" \\', "inputs": [X | {"data": [1, float("nan")]}]}
    answer = server.post(INFER, content=json.dumps(body)).json()
    assert (answer["id"], answer["outputs"][0]["data"]) == (body["id"], [None, None])


def test_binary_tensors_without_their_header_are_told_of_it(server):
    text = json.dumps({"inputs": [BINARY | {"parameters": {"binary_data_size": 8}}]}).encode()
    assert_refused(
        server.post(INFER, content=text + bytes(8)), 400, "Inference-Header-Content-Length"
    )


def test_only_json_answers_are_compressed(server):
    for binary, encoding in (False, "gzip"), (True, None):
        body = {"inputs": [X], "parameters": {"binary_data_output": binary}}
        answer = server.post(INFER, json=body, headers={"accept-encoding": "gzip"})
        assert (answer.status_code, answer.headers.get("content-encoding")) == (200, encoding)


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: base64.encodebytes(x).decode(),
        lambda x: f"data:image/png;base64,{base64.b64encode(x).decode()}",
    ],
    ids=["lines", "data URL"],
)
def test_a_picture_in_base64_may_have_lines_or_be_a_data_url(server, spell):
    text = spell((MODELS / "digits/sample.png").read_bytes())
    body = {
        "inputs": [{"name": "input", "datatype": "BYTES", "shape": [1], "data": [text]}],
        "outputs": [{"name": "output", "parameters": {"classification": 1}}],
    }
    [output] = server.post("/v2/models/digits/infer", json=body).json()["outputs"]
    assert output["data"][0].endswith(":3:3")


def test_with_no_batch_axis_the_classes_have_none_and_a_picture_has_its_format(server):
    body = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [5, 9, 7]}],
        "outputs": [{"name": "y", "parameters": {"classification": 2}}],
    }
    [output] = server.post("/v2/models/fixed/infer", json=body).json()["outputs"]
    assert (output["shape"], output["data"]) == ([2], ["9.0:1", "7.0:2"])
    body["inputs"][0] |= {"shape": [2, 3], "data": [5, 9, 7, 3, 2, 1]}
    [output] = server.post("/v2/models/half-free/infer", json=body).json()["outputs"]
    assert (output["shape"], output["data"]) == ([2, 2], ["9.0:1", "7.0:2", "3.0:0", "2.0:1"])
    formats = [
        server.get(f"/v2/models/{x}/config").json()["input"][0]["format"]
        for x in ("fixed", "shapes")
    ]
    assert formats == ["FORMAT_NONE", "FORMAT_NCHW"]
