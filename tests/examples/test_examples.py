"""The example models: DL4J's own numbers, and that they really work."""

import importlib.util
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ndserve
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


def iou(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared_area = np.prod(np.maximum(sides, 0))
    return shared_area / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - shared_area)


def average_precision(found, truths):
    """`found` is (confidence, scene, box), and `truths` holds each scene's boxes."""
    total, hits = sum(map(len, truths)), []
    for _, scene, box in sorted(found, reverse=True):
        match = max(truths[scene], key=lambda true: iou(true, box), default=None)
        hits.append(match is not None and iou(match, box) >= 0.5)
        if hits[-1]:
            truths[scene].remove(match)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / total


def drawn_scenes(seed, count):
    """Each is a JPEG, and the class and box of each shape in it."""
    spec = importlib.util.spec_from_file_location("draw", MODELS / "shapes/recipe/draw.py")
    spec.loader.exec_module(draw := importlib.util.module_from_spec(spec))
    random = np.random.default_rng(seed)
    for _ in range(count):
        picture, drawn = draw.draw_scene(random, *random.integers(160, 240, 2).tolist())
        picture.save(file := io.BytesIO(), "JPEG")
        yield file.getvalue(), drawn


def mean_average_precision(model, scenes):
    found, truths = [[], [], []], [[], [], []]
    for scene, (picture, drawn) in enumerate(scenes):
        for box in model.detect(picture)[0]:
            found[box.class_index].append((box.confidence, scene, box.box))
        for kind in range(3):
            truths[kind].append([box for label, box in drawn if label == kind])
    return np.mean([average_precision(*pair) for pair in zip(found, truths, strict=True)])


def test_shapes_finds_fresh_shapes(shapes):
    assert mean_average_precision(shapes, drawn_scenes(424242, 150)) >= 0.85


def test_the_examples_stay_small():
    assert sum(path.stat().st_size for path in MODELS.glob("*/*.*")) <= 4_000_000
