import io
import time

import numpy as np
import pytest
from PIL import Image, ImageOps

from ndserve.core.card import ImageSpec
from ndserve.core.errors import InputError, TooLarge
from ndserve.core.limits import Limits
from ndserve.core.results import Detection
from ndserve.processing.pictures.drawing import draw_boxes, draw_boxes_on_array, make_caption
from tests.processing.pictures.loader.pictures import encoded, woven

BLACK = encoded(Image.new("L", (200, 100)))


def found(box=(40, 30, 160, 90), label="cat", index=0, confidence=0.9):
    return Detection(label, index, confidence, 1.0, box)


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))


def drawn(*detections, picture=BLACK):
    return pixels(draw_boxes(picture, detections, Limits()))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_without_boxes_it_is_the_upright_picture(orientation):
    data = encoded(woven(30, 20), "PNG", orientation)
    want = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(drawn(picture=data), want)


def test_a_box_is_an_outline_with_its_caption_above():
    marked = drawn(found()).any(axis=2)
    assert np.flatnonzero(marked[60]).tolist() == [40, 160]
    assert np.flatnonzero(marked[:, 150]).tolist() == [30, 90]
    for other in (found(label="dog"), found(confidence=0.4)):
        rows, _, _ = np.nonzero(drawn(other) != drawn(found()))
        assert rows.size and rows.max() < 30


def test_the_best_box_lies_on_top_in_its_class_colour():
    best, worse = found(index=1), found(index=2, confidence=0.5)
    edges = [drawn(*boxes)[60, 40].tolist() for boxes in ([best, worse], [best], [worse])]
    assert edges[0] == edges[1] != edges[2]


def test_a_caption_stays_inside_the_picture():
    assert drawn(found((195, 0, 200, 100)))[:8, 170:190].any()


def test_a_large_picture_is_reduced_with_its_boxes():
    got = drawn(found((1024, 200, 3072, 380)), picture=encoded(Image.new("L", (4096, 400)), "JPEG"))
    assert got.shape == (200, 2048, 3)
    assert np.flatnonzero(got[150].any(axis=1))[[0, -1]].tolist() == [512, 1536]


@pytest.mark.parametrize("size", [(1, 1), (60_000, 1)])
def test_any_box_can_be_drawn_on_any_picture(size):
    boxes = [found((0, 0, 0, 0)), found((9, 9, -5, -5)), found((np.nan, -np.inf, np.inf, 1e30))]
    assert drawn(*boxes, picture=encoded(Image.new("L", size))).any()


@pytest.mark.parametrize(
    ("label", "want"),
    [
        ("café\nau\tlait", "cafe au lait 0.90"),
        ("Straße", "Stra?e #7 0.90"),
        ("猫", "class #7 0.90"),
        ("", "class #7 0.90"),
        ("x" * 1_000_000, "x" * 32 + "... 0.90"),
    ],
    ids=["accents", "partly-latin", "chinese", "empty", "long"],
)
def test_every_label_gives_a_short_legible_caption(label, want):
    assert make_caption(found(label=label, index=7)) == want


def test_the_most_boxes_with_long_labels_are_drawn_promptly():
    started = time.thread_time()
    drawn(*[found(label="W" * 100_000)] * Limits().max_boxes)
    assert time.thread_time() - started < 5


def test_the_limit_on_pixels_holds():
    with pytest.raises(TooLarge, match="--max-pixels"):
        draw_boxes(BLACK, [], Limits(max_pixels=19_999))


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
def test_an_array_is_drawn_as_the_picture_that_it_was(channels, channels_last, flat):
    picture = woven(200, 100).convert("L" if channels == "gray" else "RGB")
    levels = np.atleast_3d(picture)[..., :: -1 if channels == "bgr" else 1]
    scale, offset = (0.01, 0.02, -0.5)[: levels.shape[2]], (-1, 0, 3)[: levels.shape[2]]
    array = (levels * scale + offset).transpose((0, 1, 2) if channels_last else (2, 0, 1))[None]
    spec = ImageSpec(100, 200, channels, channels_last, "stretch", scale, offset)
    got = draw_boxes_on_array(array.reshape(1, -1) if flat else array, spec, [found()])
    np.testing.assert_array_equal(pixels(got), drawn(found(), picture=encoded(picture)))


GRAY = ImageSpec(8, 8, "gray", False, "stretch", (1 / 255,), (0,))


def test_an_array_may_have_another_size_and_any_values():
    array = np.array([[[[np.nan, -np.inf, -1, 0.2, 2, 1e300]]]])
    got = pixels(draw_boxes_on_array(array, GRAY, []))
    assert got[..., 0].tolist() == [[0, 0, 0, 51, 255, 255]]


@pytest.mark.parametrize("shape", [(2, 1, 8, 8), (1, 3, 8, 8), (1, 63), (1, 1, 0, 8)])
def test_an_array_that_is_not_one_picture_is_refused(shape):
    with pytest.raises(InputError, match="one picture is drawn at a time"):
        draw_boxes_on_array(np.zeros(shape), GRAY, [])
