"""The decoders of rows, against a plain loop on seeded boxes. tests/libraries has the libraries."""

import numpy as np
import pytest

from ndserve.core.card import DetectorSpec
from ndserve.core.errors import InputError, TooLarge
from ndserve.core.limits import Limits
from ndserve.processing.boxes import DECODERS
from ndserve.processing.pictures.geometry import Frame
from tests.support.boxes import iou

SIDE = 32


def decode(kind, *outputs, threshold=0.25, overlap=0.0, most=None, **limits):
    arrays = {str(number): np.asarray(x, np.float32) for number, x in enumerate(outputs)}
    spec = DetectorSpec(kind, tuple(arrays), threshold, overlap, most)
    decoder = DECODERS[kind](spec, (), Limits(**limits), threshold, overlap)
    return [list(image.values()) for image in decoder.decode(arrays, [Frame(SIDE, SIDE)])]


def suppress_greedily(rows, threshold, overlap):
    """Each row is a centre, a size and the scores."""
    found = [
        (max(odds), odds.index(max(odds)), (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
        for x, y, w, h, *odds in rows.tolist()
    ]
    kept = []
    for score, kind, box in sorted(found, reverse=True):
        if score > threshold and all(kind != k or iou(box, b) <= overlap for _, k, b in kept):
            kept.append((score, kind, box))
    return kept


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["yolov8", "yolov5"])
def test_boxes_are_those_of_greedy_suppression(kind, seed):
    random = np.random.default_rng(seed)
    rows = np.float32(random.random((2, 200, 7)) * [SIDE, SIDE, 20, 20, 1, 1, 1])
    threshold, overlap, most = random.random(), random.uniform(0.1, 0.9), random.integers(5, 150)
    output = rows.transpose(0, 2, 1)
    if kind == "yolov5":
        objectness = random.random((2, 200), np.float32) ** 0.2
        output = np.insert(rows, 4, objectness, axis=2)
        rows[..., 4:] *= objectness[..., None]
    images = decode(kind, output, threshold=threshold, overlap=overlap, most=most)
    for got, image in zip(images, rows, strict=True):
        scores, classes, boxes = zip(
            *suppress_greedily(image, threshold, overlap)[:most], strict=True
        )
        assert [(x.confidence, x.class_index) for x in got] == [*zip(scores, classes, strict=True)]
        np.testing.assert_allclose([x.box for x in got], np.clip(boxes, 0, SIDE), atol=1e-4)


def test_finished_rows_are_not_suppressed_again_unless_that_is_asked():
    rows = [[[0, 0, 9, 9, 0.5, 1], [0, 0, 9, 8, 0.75, 1], [0] * 6]]
    assert [x.confidence for x in decode("boxes", rows, threshold=0)[0]] == [0.75, 0.5]
    assert [x.confidence for x in decode("boxes", rows, overlap=0.5)[0]] == [0.75]


def test_yolox_is_read_with_or_without_its_own_decoding():
    cells = [(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)]
    raw = np.tile([0.5, 0.5, 0, 0, 0, 0.5], (1, len(cells), 1))
    raw[0, cells.index((1, 0, 16)), 2:5] = np.log(0.5), 0, 0.9
    decoded = raw.copy()
    for row, (x, y, stride) in zip(decoded[0], cells, strict=True):
        row[:4] = np.r_[np.add(row[:2], (x, y)), np.exp(row[2:4])] * stride
    for output in raw, decoded:
        [[found]] = decode("yolox", output)
        assert (found.confidence, found.probability) == pytest.approx((0.45, 0.5))
        assert found.box == pytest.approx((20, 0, 28, 16))


def test_detr_drops_its_last_class_and_rt_detr_may_give_a_query_twice():
    logits, boxes = np.log([[[3, 1.5, 0.5], [1e-3, 1e-3, 0.01]]]), [[[0.5, 0.5, 0.5, 0.25]] * 2]
    [[found]] = decode("detr", logits, boxes)
    assert (found.class_index, found.confidence) == (0, pytest.approx(0.6))
    assert found.box == pytest.approx((8, 12, 24, 20))
    [found] = decode("rt-detr", logits, boxes)
    assert [x.confidence for x in found] == pytest.approx([0.75, 0.6])


def test_an_older_rt_detr_of_ultralytics_has_a_score_for_each_class():
    [[found]] = decode("rt-detr", [[[0.5, 0.5, 0.5, 0.25, 0.1, 0.75]]])
    assert (found.class_index, found.confidence, found.box) == (1, 0.75, (8, 12, 24, 20))


@pytest.mark.parametrize(
    ("kind", "row", "message"),
    [
        ("yolov5", [1, 1, 1, 1, 30, 1], "30 in the place of a score"),
        ("boxes", [1, 1, 1, 1, 0.9, 0.5], "0.5 in the place of a class"),
        ("rt-detr", [1, 1, 30, 9, 0.9, 1], "30 in a box"),
        ("rt-detr", [1, 1, 30, 9, 0.9, 0.5], "30 in a box"),
        ("yolox", [1, 1, 1, 1, 0.9, 0.5], "1 rows for an input of 32 x 32"),
    ],
)
def test_another_familys_output_is_refused(kind, row, message):
    with pytest.raises(InputError, match=f"{message}.*kind '{kind}'"):
        decode(kind, [[row]])


def test_what_is_not_a_number_is_no_box_and_too_many_boxes_are_refused():
    rows = [[[np.nan, 0, 9, 9, 0.5, 0], [0, 0, 9, 9, np.nan, 0], [0, 0, 9, 9, 0.75, 0]]]
    assert [x.confidence for x in decode("boxes", rows)[0]] == [0.75]
    with pytest.raises(TooLarge, match="--max-boxes"):
        decode("boxes", rows, max_boxes=1)
