"""A picture as it was decoded, and as the model gets it."""

import io
from urllib.request import urlopen

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import ndserve
from tests.support.graphs import write_onnx
from tests.support.paths import MODELS

SETTINGS = """[image]
channels = "bgr"
resize = "crop"
range = [0, 1]
mean = [0.4, 0.5, 0.6]
std = [0.2, 0.25, 0.3]
"""
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 16, 3), "uint8")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = tmp_path_factory.mktemp("preview") / "cropping/model.onnx"
    write_onnx(path, "g (float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { y = Identity(x) }")
    path.with_suffix(".toml").write_text(SETTINGS)
    with TestClient(ndserve.create_app([path.parent, MODELS / "iris"])) as client:
        yield client


def encode(picture):
    picture.save(file := io.BytesIO(), "png")
    return file.getvalue()


def decode(thumbnail):
    return Image.open(urlopen(thumbnail["url"]))


def test_the_input_is_the_crop_that_the_model_gets_in_its_own_colours(client):
    body = encode(Image.fromarray(PIXELS))
    answer = client.post("/models/cropping/preview", content=body).json()
    np.testing.assert_array_equal(decode(answer["input"]), PIXELS[:, 4:12])
    np.testing.assert_array_equal(decode(answer["picture"]), PIXELS)

    array = client.post("/models/cropping/predict", content=body).json()["outputs"]["y"]
    of_array = client.post("/models/cropping/preview", json=array).json()
    assert of_array["picture"] == of_array["input"] == answer["input"]


def test_a_large_picture_is_reduced_and_keeps_its_own_size(client):
    body = encode(Image.new("RGB", (4096, 64), "teal"))
    picture = client.post("/models/cropping/preview", content=body).json()["picture"]
    assert (picture["width"], picture["height"], decode(picture).size) == (4096, 64, (2048, 32))


def test_what_is_not_one_picture_is_refused(client):
    several = client.post("/models/cropping/preview", json=np.zeros((2, 3, 8, 8)).tolist())
    assert "a preview shows one" in several.json()["error"]
    assert "takes no pictures" in client.post("/models/iris/preview", json=[[1]]).json()["error"]
