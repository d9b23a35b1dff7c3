"""Transparent pictures, and PNGs whose metadata Pillow would stumble over."""

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import ndserve
from ndserve import InputError, Network, layers
from tests.processing.pictures.loader.pictures import encoded
from tests.support.paths import MODELS

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (6, 5, 4), np.uint8)
PIXELS[0, 0] = 7


def seen(data, **image):
    """[height, width, 3], as a model is given it."""
    network = Network.stack([layers.CnnLoss(channels_last=True)], (6, 5, 3))
    settings = {"image": {"channels": "rgb", "range": [0, 255], **image}}
    return ndserve.load(network, settings=settings).predict(data)["output"][0]


def transparent(kind):
    """A file, and its colours and alpha."""
    colours, alpha = PIXELS[..., :3], PIXELS[..., 3]
    gray = np.dstack([PIXELS[..., 0]] * 3)
    if kind in ("PNG", "WEBP"):
        return encoded(Image.fromarray(PIXELS), kind, lossless=True, exact=True), colours, alpha
    if kind == "gray and alpha":
        return encoded(Image.fromarray(PIXELS[..., ::3]), "PNG"), gray, alpha
    if kind == "colour key":
        keyed = 255 * (colours != 7).any(axis=2)
        return encoded(Image.fromarray(colours), "PNG", transparency=(7, 7, 7)), colours, keyed
    if kind == "16-bit key":
        deep = Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
        return encoded(deep, "PNG", transparency=7 * 257), gray, 255 * (PIXELS[..., 0] != 7)
    palette = Image.frombytes("P", (5, 6), bytes(range(30)))
    palette.putpalette(colours.tobytes())
    return encoded(palette, "PNG", transparency=alpha.tobytes()), colours, alpha


@pytest.mark.parametrize("filter", ["opencv", "pillow"])
@pytest.mark.parametrize(
    "kind", ["PNG", "WEBP", "gray and alpha", "colour key", "16-bit key", "palette"]
)
def test_transparency_is_dropped_unless_there_is_a_background(kind, filter):
    data, colours, alpha = transparent(kind)
    np.testing.assert_array_equal(seen(data, filter=filter), colours)
    share = alpha[..., None] / 255
    for name, ground in ("white", 255), ([200, 0, 90], np.array([200, 0, 90])):
        want = colours * share + ground * (1 - share)
        np.testing.assert_allclose(seen(data, filter=filter, background=name), want, atol=0.51)


def ink(level, alpha):
    return encoded(Image.fromarray(np.dstack([np.full_like(alpha, level)] * 3 + [alpha])), "PNG")


def test_a_drawing_that_would_be_lost_is_refused_and_a_blank_picture_is_not():
    for level, image in (0, {}), (255, {}), (255, {"background": "white"}):
        with pytest.raises(InputError, match="background"):
            seen(ink(level, PIXELS[..., 3]), **image)
    for image in {}, {"background": "black"}:
        assert not seen(ink(0, 0 * PIXELS[..., 3]), **image).any()


def test_the_example_reads_a_white_digit_on_a_clear_ground():
    digits, sample = ndserve.load(MODELS / "digits"), MODELS / "digits/sample.png"
    strokes = np.asarray(Image.open(sample).convert("L"))
    want = digits.predict(sample.read_bytes())["output"]
    np.testing.assert_array_equal(digits.predict(ink(255, strokes))["output"], want)
    with pytest.raises(InputError, match="background"):
        digits.predict(ink(0, strokes))


@pytest.mark.parametrize("kind", ["profile", "long text", "bbox", "interlace"])
def test_metadata_does_not_damage_a_png(kind):
    texts, options = PngInfo(), {"icc_profile": bytes(2 << 20)} if kind == "profile" else {}
    texts.add_text(kind, "1" * (2 << 20) if kind == "long text" else "1", zip=kind == "long text")
    data = encoded(Image.fromarray(PIXELS[..., :3]), "PNG", pnginfo=texts, **options)
    np.testing.assert_array_equal(seen(data), PIXELS[..., :3])
