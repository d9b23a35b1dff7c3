"""The bodies that people already have, on our own routes."""

import gzip
import io
import json
import re
import shlex
import shutil
import subprocess

import msgpack
import msgpack_numpy
import numpy as np
import pytest
from PIL import Image

from ndserve import Network, layers
from tests.support.checks import assert_refused
from tests.support.encoders import write_encoder
from tests.support.graphs import write_onnx
from tests.support.paths import MODELS
from tests.support.server import MSGPACK, pack
from tests.support.zips import write_affine

AFFINE, DETECT = "/models/affine/predict", "/models/shapes/detect"
X = np.array([[1, 2], [3, 4], [5, 6]])
PICTURE = (MODELS / "shapes/sample.png").read_bytes()


@pytest.fixture(scope="module")
def server(tmp_path_factory, serving_each_way):
    folder = write_affine(tmp_path_factory.mktemp("bodies") / "affine.zip").parent
    write_onnx(
        folder / "minus.onnx", "g (int64[N] a, int64[N] b) => (int64[N] c) { c = Sub(a, b) }"
    )
    graph = "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] c) { c = Sub(a, b) }"
    write_onnx(folder / "pairs.onnx", graph)
    for name, labels in ("animals", "cat\ndog\nemu"), ("spam", "ham\nspam"):
        size = 3 if name == "animals" else 1
        graph = f"g (float[N, {size}] x) => (float[N, {size}] y) {{ y = Identity(x) }}"
        write_onnx(folder / name / "model.onnx", graph).with_name("labels.txt").write_text(labels)
    (folder / "spam/model.toml").write_text('outputs.y.activation = "none"')
    write_encoder(folder / "all-MiniLM-L6-v2")
    write_encoder(folder / "ms-marco-MiniLM-L6-v2", "rerank")
    summing = Network.stack([layers.SimpleRnn(2, activation="identity", name="s")], (2, None))
    summing.set_weights({"s/W": np.eye(2), "s/RW": np.eye(2), "s/b": [0, 0]})
    summing.export(folder / "summing.onnx")
    with serving_each_way(folder, MODELS / "shapes", MODELS / "digits") as server:
        yield server
        assert "Traceback" not in server.logged


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def output(response):
    assert response.status_code == 200, response.text
    [tensor] = response.json()["outputs"].values()
    return tensor["data"]


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<f2", "|u1", ">i2", "<u8"])
@pytest.mark.parametrize("order", "CF")
def test_numpys_own_formats(server, dtype, order):
    x, want = np.asarray(X, dtype, order), (2 * X + [10, 20]).tolist()
    assert output(server.post(AFFINE, content=npy(x))) == want
    for body in x, {"inputs": x}, {"inputs": {"input": x}}:
        content = msgpack.packb(body, default=msgpack_numpy.encode)
        headers = MSGPACK | {"accept": "application/json"}
        assert output(server.post(AFFINE, content=content, headers=headers)) == want


def test_numpys_formats_are_never_unpickled_or_believed(server):
    objects = np.array([[{}, 1]], object)
    assert_refused(server.post(AFFINE, content=npy(objects)), 400, "dtype '|O'")
    body = msgpack.packb(objects, default=msgpack_numpy.encode)
    assert_refused(server.post(AFFINE, content=body, headers=MSGPACK), 400, "a real array")
    huge = npy(X).replace(b"(3, 2), }" + b" " * 11, b"(999999999999, 2), }")
    assert_refused(server.post(AFFINE, content=huge), 400, "needs 15999999999984 bytes, got 48")
    assert_refused(
        server.post(AFFINE, content=npy(X).replace(b"(3, 2), }   ", b"(True, 6), }")), 400, "shape"
    )
    for length in range(7, len(npy(X))):
        assert server.post(AFFINE, content=npy(X)[:length]).status_code == 400


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": [[1, 2.0]]},
        {"inputs": {"input": [[1, 2]]}},
        {"inputs": [1, 2]},
        {"inputs": {"dtype": "int8", "shape": [2], "data": [1, 2]}},
        [[1, 2]],
        [True, 2],
    ],
)
@pytest.mark.parametrize("kind", ["application/json", "text/plain", None])
def test_plain_json_under_any_content_type(server, body, kind):
    headers = {"content-type": kind} if kind else {}
    assert output(server.post(AFFINE, content=json.dumps(body), headers=headers)) == [[12, 24]]
    content, headers = gzip.compress(json.dumps(body).encode()), {"content-encoding": "gzip"}
    assert output(server.post(AFFINE, content=content, headers=headers)) == [[12, 24]]


def test_plain_lists_keep_whole_numbers_exact_and_refuse_what_is_no_array(server):
    body = {"inputs": {"a": [2**60 + 3], "b": [2**60]}}
    assert output(server.post("/models/minus/predict", json=body)) == [3]
    body = {"inputs": {"a": [2**60 + 3, 1.0], "b": [2**60, 0]}}
    assert output(server.post("/models/minus/predict", json=body)) == [3, 1]
    mixed = [["1", 2]], r'row 0 of `inputs` is \["1",2\]'
    for inputs, says in ([[1, 2], [3]], "ragged"), ([], "zero"), mixed:
        assert_refused(server.post(AFFINE, json={"inputs": inputs}), 400, says)
    assert_refused(server.post(AFFINE, json=[[10**310, 1]]), 400, "too large")
    body, headers = "[[1, 2]]".encode("utf-16"), {"content-type": "application/json"}
    assert_refused(server.post(AFFINE, content=body, headers=headers), 400, "UTF-8")


def test_a_lone_sample_brings_its_mask_and_may_be_one_step(server):
    path = "/models/summing/predict"
    inputs = {"input": [[1, 2, 3], [4, 5, 6]], "input_mask": [1, 1, 0]}
    assert output(server.post(path, json={"inputs": inputs})) == [[[1, 3, 0], [4, 9, 0]]]
    state = server.post(path, json={"inputs": [1, 2], "state": {}}).json()["state"]
    assert output(server.post(path, json={"inputs": [10, 20], "state": state})) == [[11, 22]]
    # One sequence of two steps, or two of one step.
    assert_refused(server.post(path, json=[[1, 2], [3, 4]]), 400, "the first axis is the batch")
    for shape in (784,), (1, 28, 28):
        assert np.shape(
            output(server.post("/models/digits/predict", content=npy(np.ones(shape))))
        ) == (1, 10)


def test_values_that_are_not_finite_give_strict_json(server):
    x = np.array([[np.nan, np.inf, -np.inf]], "float32")
    v2 = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [None] * 3}]}
    for response in (
        server.post("/models/animals/predict?top=3", content=npy(x)),
        server.post("/v2/models/animals/infer", json=v2),
    ):
        assert "[null,null,null]" in response.text
        json.loads(response.text, parse_constant=pytest.fail)


def test_a_finite_number_never_becomes_infinite(server):
    def send(body):
        return server.post("/models/animals/predict", json=body)

    plain = send({"inputs": [[None, 1, -1e39]]})
    assert (plain.status_code, "-1e+39, which is too large for float32" in plain.text) == (
        400,
        True,
    )
    assert send({"dtype": "float32", "shape": [1, 3], "data": [0, 1, 1e39]}).status_code == 400
    assert send({"inputs": [[0, 1, 3.4e38]]}).status_code == 200
    infinite = server.post("/models/animals/predict", content=npy(np.full((1, 3), np.inf)))
    assert infinite.status_code == 200
    # The fast path reuses its reading of a body that differs from the last only in its values.
    for value, status in [(1.0, 200)] * 40 + [(1e39, 400)]:
        body = pack(np.full((1, 3), value))
        assert server.send_msgpack("/models/animals/predict", body).status_code == status


def test_top_names_the_best_classes(server):
    def top(model, rows, count):
        [found] = (
            server.post(f"/models/{model}/predict?top={count}", json=rows).json()["top"].values()
        )
        return [[(x["label"], x["class"], x["score"]) for x in row] for row in found]

    assert top("animals", [[1, 3, 2], [None, 0, 0]], 2) == [
        [("dog", 1, 3), ("emu", 2, 2)],
        [("dog", 1, 0), ("emu", 2, 0)],
    ]
    assert top("animals", [[None] * 3], 1) == [[("", -1, None)]]
    assert top("spam", [[0.25]], 9) == [[("ham", 0, 0.75), ("spam", 1, 0.25)]]
    assert top("affine", [[1, 2]], 1) == [[("1", 1, 24)]]
    assert_refused(server.post(f"{AFFINE}?top=0", json=[1, 2]), 400, "positive whole number")
    sequence = np.ones((1, 2, 1)).tolist()
    assert_refused(server.post("/models/summing/predict?top=1", json=sequence), 400, "classes")


def test_a_form_holds_pictures_of_different_sizes(server):
    with Image.open(io.BytesIO(PICTURE)) as picture:
        picture.resize((picture.width * 2, picture.height * 3), 0).save(
            large := io.BytesIO(), "BMP"
        )
    files = [PICTURE, large.getvalue()]
    together = server.post(DETECT, files=[("any", ("a", data)) for data in files]).json()
    alone = [server.post(DETECT, content=data).json()["detections"][0] for data in files]
    for got, want in zip(together["detections"], alone, strict=True):
        np.testing.assert_allclose([x["box"] for x in got], [x["box"] for x in want], atol=0.01)
    small, scaled = (sorted(x["box"] for x in boxes) for boxes in alone)
    np.testing.assert_allclose(np.divide(scaled, [2, 3, 2, 3]), small, atol=8)


def test_a_form_holds_arrays_by_name_and_nothing_else(server):
    files = {"b": npy(np.array([1, 2])), "a": npy(np.array([10, 20]))}
    assert output(server.post("/models/minus/predict", files=files)) == [9, 18]
    lone = {"input_mask": npy(np.ones((1, 2, 3)))}
    assert_refused(server.post("/models/summing/predict", files=lone), 400, "missing the input")
    assert_refused(server.post(DETECT, files={"a": PICTURE}, data={"iou": "0"}), 400, "the query")
    assert_refused(
        server.post(DETECT, files={"a": PICTURE, "b": b"qoif\0" * 9}), 415, "2 of 2.*QOI"
    )
    whole = server.build_request("POST", DETECT, files={"a": PICTURE, "b": PICTURE})
    headers = {"content-type": whole.headers["content-type"]}
    assert_refused(server.post(DETECT, content=whole.read()[:-200], headers=headers), 400, "early")
    headers = {"content-type": "multipart/form-data"}
    assert_refused(server.post(DETECT, content=whole.read(), headers=headers), 400, "boundary")


def test_detect_draws_its_boxes(server):
    png = {"accept": "image/png"}
    response = server.post(DETECT, content=PICTURE, headers=png)
    assert response.headers["content-type"] == "image/png"
    drawn, plain = (
        np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
        for data in (response.content, PICTURE)
    )
    changed = (drawn != plain).any(axis=2)
    for found in server.post(DETECT, content=PICTURE).json()["detections"][0]:
        x1, _, x2, y2 = map(round, found["box"])
        assert changed[y2 - 2 : y2 + 2, x1:x2].any(axis=0).mean() > 0.9
    assert changed.mean() < 0.2
    array = server.send_msgpack(DETECT, pack(np.zeros((3, 32, 48))))
    assert array.status_code == 200
    array = server.post(DETECT, content=npy(np.zeros((3, 32, 48))), headers=png)
    assert Image.open(io.BytesIO(array.content)).size == (48, 32)
    assert_refused(server.post(DETECT, files={"a": PICTURE, "b": PICTURE}, headers=png), 400, "one")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curls_default_content_type_works_or_says_what_to_change(server):
    def curl(path, *arguments):
        command = [
            "curl",
            "--silent",
            "--noproxy",
            "*",
            *arguments,
            f"{server.base_url.join(path)}",
        ]
        return json.loads(subprocess.check_output(command, cwd=MODELS / "shapes"))

    assert curl(AFFINE, "-d", '{"inputs": [[1, 2]]}')["outputs"]["output"]["data"] == [[12, 24]]
    assert len(curl(DETECT, "--data-binary", "@sample.png")["detections"][0]) == 3
    assert len(curl(DETECT, "-F", "a=@sample.png", "-F", "a=@sample.png")["detections"]) == 2
    assert "--data-binary" in curl(DETECT, "-d", "@sample.png")["error"]
    rows = "--data-binary", "1,2\n3,4\n"
    advice = shlex.split(re.search("give curl (-H '.*?')", curl(AFFINE, *rows)["error"])[1])
    assert curl(AFFINE, *rows, *advice)["outputs"]["output"]["data"] == [[12, 24], [16, 28]]


def test_every_example_in_the_openapi_page_runs(server):
    ran = 0
    for path, operations in server.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            if "admin" in operation["tags"]:
                continue
            values = {
                x["name"]: x.get("example") or next(iter(x["examples"].values()))["value"]
                for x in operation.get("parameters", ())
                if x["in"] == "path"
            }
            content = operation.get("requestBody", {}).get("content", {})
            body = content["application/json"]["example"] if content else None
            assert server.request(method, path.format(**values), json=body).status_code == 200, path
            ran += body is not None
    assert ran == 12


def test_each_file_of_a_form_is_read_by_its_own_type(server):
    def subtract(a, b):
        return server.post("/models/pairs/predict", files={"a": ("a", *a), "b": ("b", *b)})

    table = "x;y\n5,5;7\n1;2", "text/csv"
    for other in [
        (npy([[1, 2], [0, 1]]), "text/csv"),
        ("[[1, 2], [0, 1]]", "application/json"),
        ("1 2\n0 1", "text/csv; delimiter=space; header=absent"),
    ]:
        assert output(subtract(table, other)) == [[4.5, 5], [1, 1]]
    for other, cause in [
        (("4,3\n5,x", "text/csv"), "the file for 'b': line 2"),
        (('["x"]', "application/json"), "the file for 'b' holds no array"),
        (("4,3", "text/csv; decimal=dot"), "expected point or comma"),
        (("4,3", "text/csv; steps=down"), "only for a model of sequences"),
    ]:
        assert cause in subtract(table, other).json()["error"]


def test_a_lone_csv_in_a_form_is_read_under_any_name(server):
    form = {"file": ("rows.csv", "a,b\n1,2\n3,4\n5,6", "text/csv")}
    assert output(server.post(AFFINE, files=form)) == output(server.post(AFFINE, json=X.tolist()))


@pytest.mark.parametrize("count", [2, 5])
def test_a_csv_holds_a_sequence_in_the_way_that_its_type_states(server, count):
    features = np.random.default_rng(0).normal(size=(2, count)).round(3)
    for way, lines in ("down", features.T), ("across", features):
        body = "\n".join(",".join(map(str, line)) for line in lines)
        headers = {"content-type": f"text/csv; steps={way}"}
        got = output(server.post("/models/summing/predict", content=body, headers=headers))
        np.testing.assert_allclose(got, [features.cumsum(axis=1)], atol=1e-5)


def test_a_gray_picture_may_come_as_height_by_width(server):
    picture = np.random.default_rng(0).random((28, 28))
    alone, whole = (
        server.post("/models/digits/predict", content=npy(x))
        for x in (picture, picture[None, None])
    )
    assert output(alone) == output(whole)
    explained = server.post("/models/digits/explain?method=saliency", content=npy(picture))
    assert explained.json()["attributions"]["input"]["shape"] == [28, 28]
    assert server.post("/models/digits/predict", content=npy(picture[1:])).status_code == 400
