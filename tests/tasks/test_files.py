"""Pictures beside other inputs, and pictures that run in turn."""

import base64
import io
import json

import msgpack
import numpy as np
import pytest
from PIL import Image

import ndserve
from ndserve import InputError
from tests.support.checks import assert_refused
from tests.support.commands import run_command
from tests.support.graphs import write_onnx
from tests.support.server import pack, serving, unpack
from tests.support.zips import write_affine

MEAN = "<int64[2] axes = {2, 3}> { mean = ReduceMean<keepdims = 0>(image, axes)"
GRAPHS = {
    "scaled": f"g (float[N,1] scale, float[N,1,2,2] image) => (float[N,1] y) {MEAN}"
    " y = Mul(mean, scale) }",
    "single": f"g (float[1,1,2,2] image) => (float[1,1] y) {MEAN} y = Identity(mean) }}",
    # It counts the ones of its mask.
    "varying": """g (float[N,1,H,W] image, int64[N,H,W] pixel_mask) => (int64[N] y)
        <int64[2] axes = {1, 2}> { y = ReduceSum<keepdims = 0>(pixel_mask, axes) }""",
}


def gray(level, size=(5, 3)):
    Image.new("L", size, level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def to_text(data):
    return base64.b64encode(data).decode()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, graph in GRAPHS.items():
        write_onnx(folder / name / "model.onnx", graph)
        more = 'resize = "shorter"\nresize_to = 4' * (name == "varying")
        (folder / name / "model.toml").write_text(f"[image]\nrange = [0, 255]\n{more}")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with serving(models) as server:
        yield server


def read(response):
    assert response.status_code == 200, response.text
    return response.json()["outputs"]["y"]["data"]


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_json_takes_a_picture_as_text_beside_an_array(server, prefix):
    inputs = {"image": prefix + to_text(gray(255)), "scale": [[2]]}
    assert read(server.post("/models/scaled/predict", json={"inputs": inputs})) == [[510]]


def test_msgpack_a_form_and_v2_take_a_picture_beside_an_array(server):
    inputs = {"image": [gray(1), gray(10)], "scale": pack(np.float32([[2], [3]]))}
    answer = server.send_msgpack("/models/scaled/predict", {"inputs": inputs})
    assert unpack(msgpack.unpackb(answer.content)["outputs"]["y"]).tolist() == [[2], [30]]
    np.save(scale := io.BytesIO(), [[2]])
    files = {"image": ("a.png", gray(7)), "scale": ("scale.npy", scale.getvalue())}
    assert read(server.post("/models/scaled/predict", files=files)) == [[14]]
    tensors = [
        {"name": "scale", "datatype": "FP32", "shape": [1, 1], "data": [2]},
        {"name": "image", "datatype": "BYTES", "shape": [1], "data": [to_text(gray(7))]},
    ]
    answer = server.post("/v2/models/scaled/infer", json={"inputs": tensors})
    assert answer.json()["outputs"][0]["data"] == [14]


def test_python_and_the_client_give_one_row_to_every_picture(server, models, monkeypatch):
    inputs = {"image": [gray(1), gray(10)], "scale": [2]}
    assert ndserve.load(models / "scaled").predict(inputs)["y"].tolist() == [[2], [20]]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ndserve.Client(str(server.base_url)) as client:
        assert client.predict("scaled", inputs)["y"].tolist() == [[2], [20]]


def test_run_takes_a_folder_beside_an_array(models, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for level in 1, 10:
        (photos / f"{level:02}.png").write_bytes(gray(level))
    np.save(scale := tmp_path / "scale.npy", [[2]])
    out = tmp_path / "y.jsonl"
    run_command("run", models / "scaled", photos, f"scale={scale}", "-o", out)
    assert [json.loads(x)["outputs"]["y"] for x in out.read_text().splitlines()] == [[2], [20]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image": "photo.jpg", "scale": [[2]]}, "the text 'photo.jpg'; expected the picture's"),
        ({"image": to_text(gray(1))}, "'scale'"),
        ({"image": to_text(gray(1)), "scale": "2"}, "'scale' is text.*only 'image'"),
        (
            {"image": [to_text(gray(1))] * 2, "scale": [[1]] * 3},
            "one row, or one for each of the 2",
        ),
        ({"image": [to_text(gray(1)), "?"], "scale": [[1]]}, "picture 2 of 2"),
    ],
)
def test_a_mistake_is_named(server, inputs, message):
    assert_refused(server.post("/models/scaled/predict", json={"inputs": inputs}), 400, message)


def test_pictures_run_in_turn_on_a_fixed_batch_of_one(server, models):
    pictures, before = [gray(3), gray(1), gray(2)], server.metric("run_seconds_count")
    answer = server.post("/models/single/predict", files=[("f", ("f", x)) for x in pictures])
    assert read(answer) == [[3], [1], [2]]
    assert server.metric("run_seconds_count") == before + 3
    model = ndserve.load(models / "single")
    assert model.predict(pictures)["y"].tolist() == [[3], [1], [2]]
    with pytest.raises(InputError, match=r"expected \[1, 1, 2, 2\]"):
        model.predict(np.zeros((2, 1, 2, 2)))


def test_pictures_of_several_sizes_get_their_own_masks(server):
    pictures = [to_text(gray(0, size)) for size in [(16, 8), (2, 2), (2, 6)]]
    assert read(server.post("/models/varying/predict", json={"inputs": pictures})) == [32, 16, 48]


def test_the_limits_are_for_all_of_a_requests_turns(tmp_path):
    # Each picture gives 30,000 classes in 120 kB, or 5,000 boxes.
    for name, shape, settings in [
        ("wide", [1, 30_000], '[outputs.y]\nactivation = "none"'),
        ("boxes", [1, 5000, 6], '[detector]\nkind = "boxes"'),
    ]:
        graph = f"""g (float[1,1,1,1] x) => (float{shape} y) {{
            shape = Constant<value_ints = {shape}>() one = Squeeze(x) y = Expand(one, shape) }}"""
        write_onnx(tmp_path / name / "model.onnx", graph)
        image = '[image]\nchannels = "gray"\nrange = [0, 1]\n'
        (tmp_path / name / "model.toml").write_text(image + settings)
    limits = "--max-rows", 30, "--max-queue-bytes", 2_000_000, "--max-boxes", 5000
    with serving(tmp_path, *limits) as server:
        for path, count, message in [
            ("wide/classify", 31, "--max-rows"),
            ("wide/predict", 20, "needs 2400000 bytes"),
            ("wide/classify?top=30000", 20, "600000 classes"),
            ("boxes/detect", 11, "55000 boxes of the batch"),
        ]:
            url, many = f"/models/{path}", [to_text(gray(255))] * count
            assert_refused(server.post(url, json={"inputs": many}), 413, message)
            assert server.post(url, json={"inputs": many[:2]}).status_code == 200


def test_a_larger_fixed_batch_is_named(tmp_path):
    path = write_onnx(tmp_path / "model.onnx", GRAPHS["single"].replace("[1,1", "[2,1"))
    model = ndserve.load(path, settings={"image": {"range": [0, 255]}})
    assert model.predict([gray(1), gray(2)])["y"].tolist() == [[1], [2]]
    with pytest.raises(InputError, match="fixed batch of 2; send that many, or export"):
        model.predict(gray(1))


def test_a_graph_that_suppresses_for_one_image_never_gets_several(tmp_path):
    # As in a traced export, it gives the boxes of the first image whatever it is sent.
    graph = """g (float[N,1,2,3] x) => (float[1,B,6] y)
        <int64[3] rows = {-1, 1, 6}, int64[1] zero = {0}, int64 first = {0}> {
        flat = Reshape(x, rows) image = Gather(flat, first)
        peak = ReduceMax<keepdims = 0>(image) row = Unsqueeze(peak, zero) some = Cast<to = 9>(row)
        found = Compress<axis = 0>(image, some) y = Unsqueeze(found, zero) }"""
    settings = {"detector": {"kind": "boxes"}, "image": {"channels": "gray", "resize": "stretch"}}
    model = ndserve.load(write_onnx(tmp_path / "model.onnx", graph), settings=settings)
    assert list(map(len, model.detect([gray(0), gray(255)]))) == [0, 1]
    with pytest.raises(InputError, match="got 2 images for one run"):
        model.detect(np.ones((2, 1, 2, 3)))


def test_a_sentence_for_a_dl4j_network_leads_to_its_word_vectors(tmp_path):
    with pytest.raises(InputError, match=r"is text; expected numbers.*\n\[text\]\nvectors = <"):
        ndserve.load(write_affine(tmp_path / "model.zip")).predict("a good film")
