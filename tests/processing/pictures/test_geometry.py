"""Crops and padding on seeded sizes, against resizing the whole picture with Pillow."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

from ndserve.core.card import ImageSpec
from ndserve.core.errors import TooLarge
from ndserve.core.limits import Limits
from ndserve.processing.pictures.preparation import prepare
from tests.processing.pictures.loader.pictures import encoded


def prepared(data, side, resize, filter="bicubic", **more):
    spec = ImageSpec(side, side, "rgb", True, resize, (1,) * 3, (0,) * 3, filter, **more)
    [pixels], frame = prepare(data, spec, Limits())
    return pixels, frame


@pytest.mark.parametrize("seed", range(60))
def test_a_crop_is_the_middle_of_the_whole_resized_picture(seed):
    random = np.random.default_rng(seed)
    noise = Image.fromarray(random.integers(0, 256, (*random.integers(3, 200, 2), 3), np.uint8))
    data = encoded(noise.convert(random.choice(["RGB", "L", "P"])), "PNG", seed % 8 + 1)
    side = int(random.integers(2, 60))
    shorter = side + int(random.integers(9))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    size = [shorter * x // min(upright.size) for x in upright.size]
    left, top = (round((x - side) / 2) for x in size)
    want = upright.resize(size, Image.Resampling.BICUBIC).crop((left, top, left + side, top + side))
    got, _ = prepared(data, side, "crop", resize_to=(shorter, shorter))
    # Pillow takes the edges of a part as float32, which can tip a rounding in each pass.
    levels = abs(got - np.asarray(want))
    assert levels.max() <= 2 and levels.mean() < 0.02


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop", "dl4j-crop", "shorter"])
def test_a_frame_leads_from_the_input_back_to_the_picture(resize, seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(100, 200, 2).tolist()
    x1, y1 = (side // 2 - int(random.integers(5, 30)) for side in (width, height))
    box = x1, y1, x1 + 35, y1 + 35
    (picture := Image.new("L", (width, height))).paste(255, box)
    more = {"position": random.choice(["centre", "top-left"])} if resize == "letterbox" else {}
    pixels, frame = prepared(encoded(picture, "PNG"), 300, resize, "opencv", **more)
    ys, xs = np.nonzero(pixels[..., 0] > 140)
    seen = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    np.testing.assert_allclose(frame.to_pixels(frame.to_fractions(seen)), box, atol=0.6)


def test_the_padding_has_its_colour_in_the_inputs_order():
    spec = ImageSpec(2, 2, "bgr", True, "letterbox", (1, 2, 3), (0,) * 3, padding=(10, 20, 30))
    [pixels], _ = prepare(encoded(Image.new("L", (2, 1), 1), "PNG"), spec, Limits())
    assert pixels[:, 0].tolist() == [[1, 2, 3], [30, 40, 30]]


@pytest.mark.parametrize("filter", ["opencv", "bicubic"])
@pytest.mark.parametrize("size", [(1, 60_000), (60_000, 1)])
def test_a_thin_picture_is_cropped_without_growing_first(size, filter):
    data = encoded(Image.new("RGB", size, "white"), "PNG")
    tracemalloc.start()
    pixels, _ = prepared(data, 224, "crop", filter)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (pixels == 255).all() and peak < 20 << 20
    with pytest.raises(TooLarge, match="the limit is 16384"):
        prepared(data, 224, "shorter", filter)


def test_ultralytics_gray_is_a_jpegs_own():
    colours = np.random.default_rng(0).choice(np.uint8([0, 255]), (16, 16, 3))
    data = encoded(Image.fromarray(colours), "JPEG")
    (own := Image.open(io.BytesIO(data))).draft("L", None)
    for rounding in "ultralytics", "nearest":
        spec = ImageSpec(16, 16, "gray", False, "stretch", (1,), (0,), rounding=rounding)
        is_own = np.array_equal(prepare(data, spec, Limits())[0][0, 0], own)
        assert is_own == (rounding == "ultralytics")
