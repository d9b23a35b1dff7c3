import numpy as np
import pytest
from PIL import Image

import ndserve
from ndserve import InputError, Network, layers
from ndserve.card import YoloSpec
from ndserve.vision.images import Frame
from ndserve.vision.yolo import decode
from tests.support.graphs import write_onnx
from tests.vision.test_images import encoded


def row_of_boxes(*boxes):
    """An image of one row of cells. Each box is (width, confidence, class), one cell high."""
    cells = [
        [0.5, 0.5, width, 1, confidence, 1 - label, label] for width, confidence, label in boxes
    ]
    return np.array(cells).T[None, :, None, :]


def confidences(output, threshold=0.5, iou=0.4):
    found = decode(output, YoloSpec("y", ((1, 1),)), Frame(1, 1), None, threshold, iou)
    return [[round(box.confidence, 2) for box in image] for image in found]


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
    with pytest.raises(InputError, match="the limit is 10000"):
        confidences(row_of_boxes(*[(1, 0.9, 0)] * 10_001))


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
