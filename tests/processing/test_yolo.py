import numpy as np
import pytest
from PIL import Image

import ndserve
from ndserve import Network, layers
from ndserve.core.card import DetectorSpec, YoloSpec
from ndserve.core.errors import TooLarge
from ndserve.core.limits import Limits
from ndserve.processing.boxes.yolo_v2 import YoloV2
from ndserve.processing.pictures.geometry import Frame
from tests.processing.pictures.loader.pictures import encoded
from tests.support.graphs import write_onnx


def row_of_boxes(*boxes):
    """An image of one row of cells. Each box is (width, confidence, class), one cell high."""
    cells = [
        [0.5, 0.5, width, 1, confidence, 1 - label, label] for width, confidence, label in boxes
    ]
    return np.array(cells).T[None, :, None, :]


def decode(output, threshold, iou, priors=1, **limits):
    spec = DetectorSpec("yolov2", ("y",), threshold, iou, grid=YoloSpec("y", ((1, 1),) * priors))
    return YoloV2(spec, (), Limits(**limits), threshold, iou).decode({"y": output}, [Frame(1, 1)])


def confidences(output, threshold=0.5, iou=0.4, **limits):
    found = decode(output, threshold, iou, **limits)
    return [[round(box.confidence, 2) for box in image.values()] for image in found]


def test_a_box_falls_to_one_that_falls_later():
    # Neighbours overlap by 1/2 and the outer two by 1/5, so greedy suppression would keep 0.6.
    assert confidences(row_of_boxes((3, 0.6, 0), (3, 0.7, 0), (3, 0.8, 0))) == [[0.8]]


def test_a_box_survives_one_that_fell_earlier():
    assert confidences(row_of_boxes((3, 0.8, 0), (3, 0.7, 0), (3, 0.6, 0))) == [[0.8, 0.6]]


def test_ties_and_other_classes_survive():
    assert confidences(row_of_boxes((3, 0.7, 0), (3, 0.7, 0), (3, 0.9, 1))) == [[0.9, 0.7, 0.7]]


def test_the_threshold_is_inclusive_and_iou_0_keeps_all():
    assert confidences(row_of_boxes((3, 0.5, 0), (3, 0.9, 0), (3, 0.49, 0)), iou=0) == [[0.9, 0.5]]


def test_images_do_not_suppress_each_other():
    batch = np.concatenate([row_of_boxes((3, 0.6, 0)), row_of_boxes((3, 0.9, 0))])
    assert confidences(batch) == [[0.6], [0.9]]


def test_too_many_candidates_are_refused():
    image = row_of_boxes(*[(1, 0.9, 0)] * 3, (1, 0.1, 0))
    assert confidences(image.repeat(10, 0), max_boxes=3) == [[0.9] * 3] * 10
    with pytest.raises(TooLarge, match=r"4 boxes of one image.*limit is 3 \(--max-boxes"):
        confidences(image, threshold=0, max_boxes=3)
    with pytest.raises(TooLarge, match="33 boxes of the batch"):
        confidences(image.repeat(11, 0), max_boxes=3)


def test_threshold_0_takes_every_box_that_is_a_number():
    boxes = row_of_boxes((1, 0, 0), (1, np.nan, 0), (np.nan, 0.5, 0), (1, 0.3, 0))
    assert confidences(boxes, threshold=0) == [[0.3, 0]]


def suppressed_pair_by_pair(image, iou):
    boxes = [
        (
            x + column - w / 2,
            y + row - h / 2,
            x + column + w / 2,
            y + row + h / 2,
            sure,
            np.argmax(p),
        )
        for column, cells in enumerate(image.T.reshape(*image.shape[:0:-1], -1, 7).tolist())
        for row, cell in enumerate(cells)
        for x, y, w, h, sure, *p in cell
    ]

    def overlap(a, b):
        width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
        both = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        return width * height / (both - width * height)

    for a in list(boxes):
        if any(b[5] == a[5] and b[4] > a[4] and overlap(a, b) > iou for b in boxes):
            boxes.remove(a)
    return sorted((box[4] for box in boxes), reverse=True)


@pytest.mark.parametrize("iou", [0.1, 0.4])
def test_whole_grids_at_threshold_0_agree_with_comparing_every_pair(iou):
    grids = np.random.default_rng(0).random((2, 5, 7, 9, 13))
    grids[:, :, 2:4] *= 4
    grids = grids.reshape(2, 35, 9, 13)
    found = decode(grids, 0, iou, priors=5)
    for boxes, grid in zip(found, grids, strict=True):
        assert 10 < len(boxes) < 500
        assert [box.confidence for box in boxes.values()] == suppressed_pair_by_pair(grid, iou)


def logits():
    """A 2 x 4 grid with one box of class 1: centre (3.5, 0.5), and 2 x 0.5 cells in size."""
    grid = np.zeros((1, 7, 2, 4), "float32")
    grid[0, 4] = -9
    grid[0, :, 0, 3] = [0, 0, np.log(2), 0, np.log(9), 0, np.log(3)]
    return grid


@pytest.mark.parametrize("channels_last", [False, True])
def test_boxes_are_in_pixels_of_the_array_and_clipped_to_it(channels_last):
    x, layout = logits().repeat(10, 2).repeat(5, 3), {"channels_last": channels_last}
    x = x.transpose(0, 2, 3, 1) if channels_last else x
    stack = [layers.Pooling2D("max", (10, 5), **layout), layers.Yolo2Output([(1, 0.5)], **layout)]
    model = ndserve.load(Network.stack(stack, x.shape[1:]), settings={"labels": ["cat", "dog"]})
    [[box]] = model.detect(x)
    assert (box.label, box.class_index) == ("dog", 1)
    assert (box.confidence, box.probability) == pytest.approx((0.9, 0.75))
    assert box.box == pytest.approx((12.5, 2.5, 20, 7.5))


@pytest.mark.parametrize(
    ("resize", "want"), [("stretch", (50, 10, 80, 30)), ("letterbox", (60, 10, 80, 30))]
)
def test_a_raw_onnx_detector_gives_pixels_of_the_picture(tmp_path, resize, want):
    values = ", ".join(map(str, logits().ravel()))
    text = f"""g (float[1, 1, 8, 16] x) => (float[1, 7, 2, 4] y)
        <float[1, 7, 2, 4] grid = {{{values}}}> {{ y = Identity(grid) }}"""
    settings = {
        "yolo": {"priors": [[1, 0.5]], "activated": False},
        "image": {"range": [0, 1], "resize": resize},
    }
    model = ndserve.load(write_onnx(tmp_path / "g.onnx", text), settings=settings)
    [[box]] = model.detect(encoded(Image.new("L", (80, 80))))
    assert box.box == pytest.approx(want)
