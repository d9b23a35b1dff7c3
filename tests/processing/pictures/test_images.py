import io
import struct
import tomllib
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import ndserve
from ndserve import InputError, ModelError, Network, layers
from ndserve.core.card import ImageSpec
from ndserve.core.errors import TooLarge, UnsupportedMedia
from ndserve.core.limits import Limits
from ndserve.processing.pictures.preparation import prepare
from tests.processing.pictures.loader.pictures import bmp, encoded
from tests.support.graphs import write_onnx

RGB = {"channels": "rgb", "range": [0, 255]}


def echo(shape, channels_last=False, scaling=None, **image):
    """A model that answers with the array that a picture became."""
    network = Network.stack([layers.CnnLoss(channels_last=channels_last)], shape)
    return ndserve.load(network, settings={"image": image, "inputs": {"input": scaling or {}}})


ORANGE = encoded(Image.new("RGB", (7, 5), (255, 102, 0)))


@pytest.mark.parametrize(
    ("image", "want"),
    [
        (RGB, [255, 102, 0]),
        ({"channels": "bgr", "range": [0, 1]}, [0, 0.4, 1]),
        ({"channels": "rgb", "range": [-1, 1]}, [1, -0.2, -1]),
        ({"channels": "rgb", "range": [0, 1], "mean": [0.5, 0.2, 0], "std": 0.5}, [1, 0.4, 0]),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_channel_order_and_scaling(image, want, channels_last):
    shape = (2, 4, 3) if channels_last else (3, 2, 4)
    got = echo(shape, channels_last, **image).predict(ORANGE)["output"]
    assert got.shape == (1, *shape)
    np.testing.assert_allclose(got[0, 0, 0] if channels_last else got[0, :, 0, 0], want, atol=1e-6)


def test_image_settings_never_touch_an_array():
    x = np.reshape([0, 0.25, 1, 7.5] * 3, (1, 3, 2, 2))
    assert (echo((3, 2, 2), channels="bgr", range=[0, 1]).predict(x)["output"] == x).all()


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_pixels_that_were_not_scaled_are_refused_by_their_values(dtype):
    model = echo((3, 2, 2), channels="rgb", range=[-1, 1])
    pixels = np.stack([np.ones((3, 2, 2)), np.arange(12).reshape(3, 2, 2) * 23]).astype(dtype)
    assert (model.predict(pixels[:1])["output"] == 1).all()
    with pytest.raises(InputError, match="up to 253 in row 1") as refusal:
        model.predict(pixels)
    assert "pixel * 0.00784313725 + -1" in str(refusal.value)

    cure = tomllib.loads(str(refusal.value).split("model.toml:")[1])
    cured = echo((3, 2, 2), scaling=cure["inputs"]["input"], channels="rgb", **cure["image"])
    np.testing.assert_allclose(cured.predict(pixels)["output"], pixels / 127.5 - 1, atol=1e-6)
    np.testing.assert_allclose(
        cured.predict(ORANGE)["output"], model.predict(ORANGE)["output"], atol=1e-6
    )
    assert (echo((3, 2, 2), **RGB).predict(pixels)["output"] == pixels).all()


def test_the_refusal_suggests_no_value_and_so_no_line_of_it_parses():
    with pytest.raises(InputError, match="pictures are refused") as refusal:
        echo((3, None, None)).predict(ORANGE)
    lines = [line for line in str(refusal.value).split("[image]\n")[1].split("\n") if " = " in line]
    assert [line.split()[0] for line in lines] == "height width channels range mean std".split()
    for line in lines:
        with pytest.raises(tomllib.TOMLDecodeError):
            tomllib.loads(line)
    with pytest.raises(InputError) as refusal:
        echo((1, 5, 5)).predict(ORANGE)
    assert "range = <" in str(refusal.value) and "height" not in str(refusal.value)


def test_a_size_that_does_not_run_is_not_answered_with_a_guess():
    network = Network.stack([layers.Conv2D(1, 5)], (3, None, None))
    network.randomize_weights()
    with pytest.raises(ModelError, match="too large for sizes") as refusal:
        ndserve.load(network, settings={"image": RGB | {"height": 3, "width": 3}})
    assert "example" not in str(refusal.value)


def test_a_normalizer_counts_as_the_scaling_and_scaling_twice_needs_saying():
    halve = {"mean": 0, "std": 2}
    assert echo((3, 1, 1), scaling=halve, channels="rgb").predict(ORANGE)["output"].max() == 127.5
    twice = {"scaling": halve, "channels": "rgb", "range": [0, 1]}
    with pytest.raises(ModelError, match="scaled twice"):
        echo((3, 1, 1), **twice)
    assert echo((3, 1, 1), **twice, scale_twice=True).predict(ORANGE)["output"].max() == 0.5


@pytest.mark.parametrize("image", [{"height": 9}, {"channels": "gray"}])
def test_settings_that_contradict_the_network_are_refused(image):
    with pytest.raises(ModelError, match="does not fit"):
        echo((3, 2, 2), **RGB | image)


def test_a_flat_network_takes_pictures_once_their_size_is_given():
    network = Network.stack([layers.Dropout()], (6,))
    model = ndserve.load(network, settings={"image": {"height": 2, "width": 3, "range": [0, 255]}})
    picture = Image.fromarray(np.arange(6, dtype="uint8").reshape(2, 3))
    assert model.predict(encoded(picture))["output"].tolist() == [[0, 1, 2, 3, 4, 5]]


def test_an_onnx_input_of_bytes_needs_no_range(tmp_path):
    text = "g (uint8[1, 2, 2, 3] x) => (uint8[1, 2, 2, 3] y) { y = Identity(x) }"
    model = ndserve.load(
        write_onnx(tmp_path / "g.onnx", text), settings={"image": {"channels": "rgb"}}
    )
    assert model.predict(ORANGE)["y"][0, 0, 0].tolist() == [255, 102, 0]


@pytest.mark.parametrize(
    "data",
    [
        encoded(Image.new("L", (3, 3), 100)),
        encoded(Image.new("RGBA", (3, 3), (100, 100, 100, 255))),
        encoded(Image.new("L", (3, 3), 100).convert("P")),
        encoded(Image.new("I;16", (3, 3), 100 * 257)),
        encoded(Image.new("RGB", (3, 3), (100, 100, 100)), "JPEG"),
        encoded(Image.new("CMYK", (3, 3), (155, 155, 155, 0)), "JPEG"),
    ],
    ids=["gray", "alpha", "palette", "16-bit", "jpeg", "cmyk"],
)
@pytest.mark.parametrize("filter", ["opencv", "pillow"])
def test_every_mode_gives_the_same_pixels(data, filter):
    got = echo((3, 2, 2), **RGB, filter=filter).predict(data)["output"]
    np.testing.assert_allclose(got, 100, atol=1)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.fromarray(np.array([[1, 2]], "uint8")), exif=exif)
    assert echo((1, 2, 1), range=[0, 255]).predict(data)["output"].ravel().tolist() == [1, 2]


def test_letterbox_keeps_the_proportions():
    data = encoded(Image.new("L", (8, 4), 255))
    got = echo((1, 4, 4), range=[0, 255], resize="letterbox").predict(data)["output"]
    assert got[0, 0, :, 0].tolist() == [128, 255, 255, 128]


def test_bad_pictures_are_refused_by_what_is_wrong():
    model = echo((3, 2, 2), **RGB)
    for length in range(8, len(ORANGE) - 25):
        with pytest.raises(InputError, match="damaged or truncated"):
            model.predict(ORANGE[:length])
    with pytest.raises(UnsupportedMedia, match=r"expected a JPEG, PNG, .* or BMP, got .* Netpbm"):
        model.predict(encoded(Image.new("L", (2, 2)), "PPM"))


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + ORANGE[24:29]
    return ORANGE[:12] + header + struct.pack(">I", zlib.crc32(header)) + ORANGE[33:]


def prepared(data, filter="opencv", **limits):
    spec = ImageSpec(30, 40, "rgb", True, "stretch", (1, 1, 1), (0, 0, 0), filter)
    array, frame = prepare(data, spec, Limits(**limits))
    return array[0], (frame.width, frame.height)


def test_too_many_pixels_are_refused_by_the_header():
    assert prepared(ORANGE, max_pixels=35)[1] == (7, 5)
    with pytest.raises(TooLarge, match=r"35 pixels.*limit is 34 \(--max-pixels"):
        prepared(ORANGE, max_pixels=34)
    with pytest.raises(TooLarge, match="limit is 120000000"):
        prepared(claiming(60_000, 60_000))
    with pytest.raises(TooLarge, match="no side may be longer"):
        prepared(claiming(1, 100_000_000))


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"orientation": 1}])
def test_a_webps_pixels_count_twice_in_each_kind_of_header(options):
    data = encoded(Image.new("RGB", (300, 5)), "WEBP", **options)
    assert prepared(data, max_pixels=3000)[1] == (300, 5)
    with pytest.raises(TooLarge, match=r"\(300 x 5\).*count twice; the limit is 2999"):
        prepared(data[:30], max_pixels=2999)


def test_a_bmp_is_refused_by_the_header():
    with pytest.raises(TooLarge, match="limit is 120000000"):
        prepared(bmp(20_000, -20_000, 24, 0, b"", b""))
    with pytest.raises(TooLarge, match="run-length BMP"):
        prepared(bmp(3000, 3000, 8, 1, bytes(1024), b"\1\0\0\0" * 3000))


def test_a_webp_is_turned_upright():
    data = encoded(Image.fromarray(np.array([[1, 2]], "uint8")), "WEBP", 8, lossless=True)
    assert echo((1, 2, 1), range=[0, 255]).predict(data)["output"].ravel().tolist() == [2, 1]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_damaged_tags_do_not_spoil_a_picture(form):
    assert prepared(encoded(Image.new("L", (7, 5)), form, exif=b"Exif\0\0damaged"))[1] == (7, 5)


@pytest.mark.parametrize(("image", "want"), [({}, 0), ({"filter": "pillow"}, 40)])
def test_only_pillows_filter_sees_a_pixel_far_from_the_centre(image, want):
    data = encoded(Image.fromarray(np.array([[192, 0, 0, 0]], "uint8")))
    # Pillow's triangle weighs the four pixels 5, 7, 7 and 5.
    assert echo((1, 1, 1), range=[0, 255], **image).predict(data)["output"].item() == want


@pytest.mark.filterwarnings("error")
def test_the_limit_can_be_raised_past_pillows_own_which_stays_as_it_is():
    before = Image.MAX_IMAGE_PIXELS
    side = int((2 * before) ** 0.5) + 1
    # The decoder fills in the rows that the file lacks, and works at an eighth of the size.
    small = encoded(Image.new("L", (16, 16)), "JPEG")
    data = small.replace(struct.pack(">BHH", 8, 16, 16), struct.pack(">BHH", 8, side, side))
    assert prepared(data, "fast", max_pixels=side * side)[1] == (side, side)
    assert before == Image.MAX_IMAGE_PIXELS


def landscape(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (12, 16, 3), "uint8")
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def plainly(data):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    return np.asarray(upright.resize((40, 30), Image.Resampling.BILINEAR)), upright.size


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_converting_in_strips_changes_no_pixel(mode):
    data = encoded(landscape(1500, 1001).convert(mode), compress_level=0)
    np.testing.assert_array_equal(prepared(data, "pillow")[0], plainly(data)[0])


def test_pillows_filter_decodes_a_large_jpeg_in_full():
    data = encoded(landscape(1001, 603), "JPEG")
    np.testing.assert_array_equal(prepared(data, "pillow")[0], plainly(data)[0])


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_photo_is_within_rounding_of_a_full_decode(orientation, mode):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(landscape(1001, 603).convert(mode), "JPEG", exif=exif, subsampling=0)
    (got, size), (want, upright_size) = prepared(data, "fast"), plainly(data)
    assert size == upright_size
    np.testing.assert_allclose(got, want, atol=2)


@pytest.mark.parametrize("form", ["PNG", "WEBP"])
def test_an_animation_gives_its_first_frame(form):
    first, second = (Image.new("L", (4, 4), level) for level in (50, 200))
    data = encoded(first, form, save_all=True, append_images=[second], lossless=True)
    assert (prepared(data)[0] == 50).all()
