"""The example models: their libraries' own numbers, and that they really work."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ndserve
from tests.support.boxes import drawn_scenes, mean_average_precision
from tests.support.paths import MODELS, shared

RECORDED = Path(__file__).parent / "recorded"


@pytest.fixture(scope="module")
def shapes():
    return ndserve.load(MODELS / "shapes")


@pytest.mark.parametrize("name", ["digits", "shapes"])
def test_outputs_are_dl4js(name):
    recorded = np.load(RECORDED / f"{name}.npz")
    got = ndserve.load(MODELS / name).predict(recorded["input"] / 255)["output"]
    np.testing.assert_allclose(got, recorded["output"], rtol=1e-4, atol=1e-5)


def test_boxes_are_dl4js(shapes):
    recorded = np.load(RECORDED / "shapes.npz")
    for image, found in enumerate(shapes.detect(recorded["input"] / 255)):
        want = recorded["boxes"][recorded["boxes"][:, 0] == image, 1:]
        want = want[np.argsort(-want[:, 1])]
        want[:, 2:] = np.clip(want[:, 2:] * 16, 0, 96)
        got = [(box.class_index, box.confidence, *box.box) for box in found]
        np.testing.assert_allclose(got, want, atol=1e-3)


def test_the_flowers_classes_are_scikit_learns():
    recorded = json.loads((RECORDED / "iris.json").read_text())
    got = ndserve.load(MODELS / "iris").predict(pd.read_csv(MODELS / "iris/sample.csv"))
    assert got["output_label"].tolist() == recorded["labels"]
    np.testing.assert_allclose(got["output_probability"], recorded["probabilities"], atol=1e-6)


def test_digits_reads_the_test_digits():
    digits = np.load(shared("mnist-sample.npz"))
    got = ndserve.load(MODELS / "digits").predict(digits["x_test"][:, None] / 255)["output"]
    assert np.mean(got.argmax(axis=1) == digits["y_test"]) >= 0.96


def test_digits_reads_the_test_digits_from_larger_pictures():
    digits, model = np.load(shared("mnist-sample.npz")), ndserve.load(MODELS / "digits")
    got = []
    for digit in digits["x_test"]:
        Image.fromarray(digit).resize((280, 280)).save(file := io.BytesIO(), "JPEG")
        got.append(model.predict(file.getvalue())["output"].argmax())
    assert np.mean(got == digits["y_test"]) >= 0.96


def test_digits_reads_its_sample():
    picture = (MODELS / "digits/sample.png").read_bytes()
    assert ndserve.load(MODELS / "digits").predict(picture)["output"].argmax() == 3


def test_shapes_finds_fresh_shapes(shapes):
    assert mean_average_precision(shapes, drawn_scenes(424242, 150)) >= 0.85


def test_the_examples_stay_small():
    assert sum(path.stat().st_size for path in MODELS.glob("*/*.*")) <= 4_000_000
