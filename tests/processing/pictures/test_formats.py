"""HEIC, AVIF, TIFF and GIF, against the pixels that were encoded."""

import io
import struct
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import ndserve
from ndserve import InputError, Limits, Network, layers
from ndserve.core.errors import TooLarge, UnsupportedMedia
from ndserve.processing.pictures.decoding import open_picture
from ndserve.processing.pictures.heif_sizes import list_heif_sizes
from tests.processing.pictures.formats import avif, claiming, gif, heic, retagged, tiff
from tests.processing.pictures.loader.pictures import encoded

HEIGHT, WIDTH = 72, 96
# Blocks of one colour, which a lossy format keeps too.
DEEP = np.random.default_rng(0).integers(0, 1 << 16, (9, 12, 4), "uint16").repeat(8, 0).repeat(8, 1)
RGBA = (DEEP >> 8).astype("uint8")
RGB, GRAY, ALPHA = RGBA[..., :3].copy(), RGBA[..., 0].copy(), RGBA[..., 3:] / 255
PREMULTIPLIED = np.dstack([np.rint(RGB * ALPHA), RGBA[..., 3]]).astype("uint8")
WRITERS = {"HEIC": heic, "AVIF": avif, "TIFF": tiff, "GIF": gif}
# An AVIF goes through YCbCr.
ROUNDING = {"AVIF": 3}
# How a picture is stored, if this orientation is to set it upright.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def check(data, want, atol=0, **image):
    """With each filter, a model is given these pixels."""
    want = np.broadcast_to(np.atleast_3d(want), (HEIGHT, WIDTH, 3))
    network = Network.stack([layers.CnnLoss(channels_last=True)], want.shape)
    for filter in "opencv", "pillow", "bicubic", "fast":
        settings = {"image": {"channels": "rgb", "range": [0, 255], "filter": filter, **image}}
        got = ndserve.load(network, settings=settings).predict(data)["output"][0]
        np.testing.assert_allclose(got, want, atol=atol, rtol=0, err_msg=filter)


def decode(data, **limits):
    with open_picture(data, Limits(**limits), None) as picture:
        picture.stored.load()
        return picture.size


def by_pillow(pixels, **options):
    return encoded(Image.fromarray(pixels), "TIFF", **options)


@pytest.mark.parametrize("name", WRITERS)
def test_colour_and_gray_are_read(name):
    check(WRITERS[name](RGB), RGB, ROUNDING.get(name, 0))
    check(encoded(Image.fromarray(GRAY), "GIF") if name == "GIF" else WRITERS[name](GRAY), GRAY)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("name", ["HEIC", "AVIF", "TIFF"])
def test_a_picture_is_turned_upright_once(name, orientation):
    data = WRITERS[name](STORED[orientation](RGB).copy(), orientation=orientation)
    assert name == "TIFF" or (b"irot" in data or b"imir" in data) == (orientation > 1)
    assert decode(data) == (WIDTH, HEIGHT)
    check(data, RGB, ROUNDING.get(name, 0))


@pytest.mark.parametrize("orientation", STORED)
def test_a_tiff_that_is_converted_is_turned_once_too(orientation):
    turn = STORED[orientation]
    check(tiff(turn(DEEP[..., 0]), orientation, byteorder=">"), DEEP[..., 0] / 257, 0.51)
    luma = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    options = {"photometric": "ycbcr", "subsampling": (1, 1), "rowsperstrip": 16}
    check(tiff(turn(luma), orientation, compression="zlib", **options), RGB, 3)


@pytest.mark.parametrize("name", ["HEIC", "AVIF"])
def test_the_exif_tag_of_a_heic_or_an_avif_counts_for_nothing(name):
    # The writers would move an orientation into the container, so another tag becomes one.
    exif = Image.Exif()
    exif[0x0115] = 6
    data = WRITERS[name](RGB, exif=exif.tobytes())
    assert data.count(b"\1\x15\0\3") == 1
    check(data.replace(b"\1\x15\0\3", b"\1\x12\0\3"), RGB, ROUNDING.get(name, 0))


def test_a_heic_of_tiles_is_read_whole():
    check(heic(STORED[6](RGB).copy(), orientation=6, tile_size=64), RGB)


@pytest.mark.parametrize("name", ["AVIF", "TIFF", "GIF"])
def test_the_first_frame_or_page_is_read(name):
    first, second = Image.fromarray(GRAY), Image.fromarray(~GRAY)
    options = {"quality": 100} if name == "AVIF" else {}
    check(encoded(first, name, save_all=True, append_images=[second], **options), GRAY)


def test_the_primary_image_of_a_heic_is_read():
    file = pillow_heif.from_pillow(Image.fromarray(~GRAY))
    file.add_from_pillow(Image.fromarray(GRAY))
    file.save(data := io.BytesIO(), quality=-1, primary_index=1)
    check(data.getvalue(), GRAY)


@pytest.mark.parametrize("bits", [10, 12])
def test_a_deep_heic_runs_from_0_to_255(bits, monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "SAVE_HDR_TO_12_BIT", bits == 12)
    deep = DEEP.copy()
    deep[0, 0], deep[0, 1] = 0, 65_535
    want = (deep >> 16 - bits) / (2**bits - 1) * 255
    check(heic(deep[..., :3].copy(), "RGB;16"), want[..., :3], 1)
    check(gray := heic(deep[..., 0].copy(), "I;16"), want[..., 0], 0.51)
    with open_picture(gray, Limits(), None) as picture:
        assert picture.stored.getextrema() == (0, 65_535)


TRANSPARENT = {
    "HEIC": lambda: heic(RGBA),
    "premultiplied HEIC": lambda: heic(PREMULTIPLIED, "RGBa"),
    "AVIF": lambda: avif(RGBA),
    "premultiplied AVIF": lambda: avif(RGBA, alpha_premultiplied=True),
    "TIFF": lambda: tiff(RGBA, extrasamples=["unassalpha"]),
    "premultiplied TIFF": lambda: tiff(PREMULTIPLIED, extrasamples=["assocalpha"]),
    "16-bit TIFF": lambda: tiff(DEEP, extrasamples=["unassalpha"]),
    "planar TIFF": lambda: tiff(
        RGBA.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
}


@pytest.mark.parametrize("kind", TRANSPARENT)
def test_transparency_is_dropped_unless_there_is_a_background(kind):
    data = TRANSPARENT[kind]()
    check(data, RGB * ALPHA + 255 * (1 - ALPHA), 3, background="white")
    if not kind.startswith("premultiplied"):
        check(data, RGB, ROUNDING.get(kind, 0))


def test_gray_and_palette_pictures_have_transparency_too():
    want = GRAY[..., None] * ALPHA + 255 * (1 - ALPHA)
    for pixels, kind in (RGBA, "unassalpha"), (PREMULTIPLIED, "assocalpha"):
        data = tiff(pixels[..., ::3], photometric="minisblack", extrasamples=[kind])
        check(data, want, 1.5, background="white")
    palette = Image.frombytes("PA", (WIDTH, HEIGHT), RGBA[..., ::3].tobytes())
    palette.putpalette(np.arange(256, dtype="uint8").repeat(3).tobytes())
    check(encoded(palette, "TIFF"), want, 0.51, background="white")
    # The first colour of the palette is the one with the least red.
    is_clear = (GRAY.min() == GRAY)[..., None]
    check(gif(RGB, transparency=0), np.where(is_clear, 255, RGB), background="white")
    check(gif(RGB, transparency=0), RGB)


def test_a_turned_transparent_picture_is_upright_on_its_background():
    want = RGB * ALPHA + 255 * (1 - ALPHA)
    for write in heic, avif, tiff:
        check(write(STORED[6](RGBA).copy(), orientation=6), want, 3, background="white")


def test_a_gifs_frame_keeps_its_own_gray_palette():
    data = gif(RGB)
    start = data.index(b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT)) + 9
    grays = np.arange(256, dtype="uint8").repeat(3).tobytes()
    own = data[:start] + bytes([data[start] | 0x87]) + grays + data[start + 1 :]
    check(own, np.asarray(Image.open(io.BytesIO(data))))


def twelve_bit_tiff():
    left, right = (DEEP[:, at::2, 0].astype("uint32") >> 4 for at in (0, 1))
    packed = (left << 12 | right).astype(">u4").view("uint8").reshape(HEIGHT, -1, 4)[..., 1:]
    return retagged(tiff(packed.reshape(HEIGHT, -1)), ImageWidth=WIDTH, BitsPerSample=12)


PALETTE = np.random.default_rng(1).integers(0, 256, (3, 256), "uint16")
INKED = RGB * (1 - ALPHA)
CMYK = np.dstack([~RGB, RGBA[..., 3]])
PLANAR = {"planarconfig": "separate"}
# Each kind has its pixels, how they are stored, what they show, and within how many levels.
TIFFS = {
    "bilevel": (GRAY > 127, {"photometric": "minisblack"}, 255 * (GRAY > 127), 0),
    "bilevel, white is zero": (GRAY > 127, {"photometric": "miniswhite"}, 255 * (GRAY < 128), 0),
    "white is zero": (GRAY, {"photometric": "miniswhite"}, ~GRAY, 0),
    "16-bit gray": (DEEP[..., 0], {}, DEEP[..., 0] / 257, 0.51),
    "palette": (GRAY, {"colormap": PALETTE * 257}, PALETTE.T[GRAY], 0),
    "RGB": (RGB, {}, RGB, 0),
    "16-bit RGB": (DEEP[..., :3], {}, RGB, 0),
    "RGB and another band": (RGBA, {"extrasamples": ["unspecified"]}, RGB, 0),
    "planar": (RGB.transpose(2, 0, 1), {"photometric": "rgb", **PLANAR}, RGB, 0),
    "16-bit planar": (DEEP.transpose(2, 0, 1)[:3], {"photometric": "rgb", **PLANAR}, RGB, 0),
    "CMYK": (CMYK, {"photometric": "separated"}, INKED, 2),
    "planar CMYK": (CMYK.transpose(2, 0, 1), {"photometric": "separated", **PLANAR}, INKED, 2),
    "YCbCr": (
        np.asarray(Image.fromarray(RGB).convert("YCbCr")),
        {"photometric": "ycbcr", "subsampling": (1, 1)},
        RGB,
        3,
    ),
}
LAYOUTS = {
    "raw": {},
    "big-endian": {"byteorder": ">"},
    "strips": {"rowsperstrip": 7, "compression": "zlib", "byteorder": ">"},
    "tiles": {"tile": (32, 64), "compression": "lzma", "bigtiff": True},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", TIFFS)
def test_each_kind_of_tiff_gives_its_pixels(kind, layout):
    pixels, options, want, atol = TIFFS[kind]
    check(tiff(pixels, **options, **LAYOUTS[layout]), want, atol)


def test_a_deep_gray_tiff_runs_from_black_to_white():
    check(twelve_bit_tiff(), (DEEP[..., 0] >> 4) / 4095 * 255, 0.51)
    check(tiff(DEEP[..., 0], photometric="miniswhite"), ~DEEP[..., 0] / 257, 0.51)


def lab_to_srgb(stored):
    """These are the CIE's formulas, and sRGB's primaries under D50."""
    primaries = np.array(
        [[0.43607, 0.38506, 0.14308], [0.22250, 0.71688, 0.06062], [0.01393, 0.09710, 0.71417]]
    )
    roots = (stored[..., :1] / 2.55 + 16) / 116
    roots = roots + stored.view("int8")[..., [1, 0, 2]] * [1 / 500, 0, -1 / 200]
    xyz = np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29))
    light = (xyz * primaries.sum(axis=1) @ np.linalg.inv(primaries).T).clip(0, 1)
    return 255 * np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def test_a_lab_tiff_gives_its_colours():
    # Random bytes give colours of every hue, and many that are too vivid for sRGB.
    check(tiff(STORED[6](RGB), 6, photometric="cielab"), lab_to_srgb(RGB), 1.5)


@pytest.mark.parametrize(
    "compression", ["tiff_lzw", "packbits", "zstd", "jpeg", "tiff_ccitt", "group3", "group4"]
)
def test_each_compression_of_a_tiff_is_read(compression):
    if compression in ("tiff_ccitt", "group3", "group4"):
        check(by_pillow(GRAY > 127, compression=compression), 255 * (GRAY > 127))
    elif compression == "jpeg":
        for mode in "RGB", "YCbCr":
            picture = Image.fromarray(RGB).convert(mode)
            check(encoded(picture, "TIFF", compression="jpeg", quality=100), RGB, 3)
    else:
        check(by_pillow(RGB, compression=compression), RGB)


ODD_TIFFS = [
    *((tiff(GRAY.astype(kind)), "no set black and white") for kind in "i1 i2 i4 u4 f4 f8".split()),
    (retagged(tiff(RGB), Compression=34712), "compression 34712"),
    (retagged(tiff(RGB), Compression=6), r"compression 6 \(tiff_jpeg"),
    (tiff(RGB, subfiletype=1), "a preview as its first page"),
    (tiff(RGB, bigtiff=True, byteorder=">"), "64-bit offsets in big-endian"),
    (tiff(DEEP[..., :2], planarconfig="contig"), r"samples of \(16, 16\) bits"),
    (tiff(RGB[:, :9], planarconfig="contig", photometric="minisblack"), r"samples of \(8, 8, 8"),
    (tiff(np.stack([GRAY] * 2), extrasamples=["unassalpha"], **PLANAR), "separate planes"),
    (tiff(np.dstack([GRAY] * 9), planarconfig="contig"), "9 samples for each pixel"),
]


@pytest.mark.parametrize(("data", "cause"), ODD_TIFFS, ids=[cause for _, cause in ODD_TIFFS])
def test_another_kind_of_tiff_is_refused_by_its_cause(data, cause):
    with pytest.raises(UnsupportedMedia, match=cause):
        decode(data)


@pytest.mark.parametrize(("name", "weight"), [("HEIC", 2), ("AVIF", 2), ("TIFF", 2), ("GIF", 1)])
def test_pixels_count_by_the_memory_that_they_take(name, weight):
    data, most = WRITERS[name](RGB), weight * WIDTH * HEIGHT
    assert decode(data, max_pixels=most) == (WIDTH, HEIGHT)
    with pytest.raises(TooLarge, match=rf"\(96 x 72\).*the limit is {most - 1}"):
        decode(data, max_pixels=most - 1)


@pytest.mark.parametrize(
    ("size", "words"), [((60_000, 60_000), "--max-pixels"), ((70_000, 2), "no side may be longer")]
)
def test_a_size_is_refused_by_the_header(size, words):
    width, height = size
    for data in (
        claiming(heic(RGB), (WIDTH, HEIGHT), size),
        claiming(heic(RGB, tile_size=64), (64, 64), size),
        claiming(avif(RGB), (WIDTH, HEIGHT), size),
        retagged(tiff(RGB), ImageWidth=width, ImageLength=height),
        retagged(tiff(RGB, tile=(16, 16)), TileWidth=width, TileLength=height),
    ):
        with pytest.raises(TooLarge, match=words):
            decode(data)


def test_the_canvas_of_a_grid_counts():
    data, grid = heic(RGB, tile_size=64), struct.pack(">2x2B2H", 1, 1, WIDTH, HEIGHT)
    assert data.count(grid) == 1
    with pytest.raises(TooLarge, match="30000 x 30000"):
        decode(data.replace(grid, grid[:4] + struct.pack(">2H", 30_000, 30_000)))


@pytest.mark.parametrize(
    "options", [{}, {"save_all": True, "append_images": [Image.new("L", (1000, 900))]}]
)
def test_an_avifs_frame_counts_though_its_header_claims_less(options):
    data = claiming(avif(np.zeros((900, 1000), "uint8"), **options), (1000, 900), (8, 8))
    assert list(list_heif_sizes(data)) == [(8, 8), (1000, 900)]
    with pytest.raises(TooLarge, match="1000 x 900"):
        decode(data, max_pixels=100_000)


def test_a_heics_frame_may_not_be_larger_than_its_header_claims():
    data = claiming(heic(np.zeros((900, 1000), "uint8")), (1000, 900), (64, 64))
    with pytest.raises(InputError, match="exceeds the maximum image size"):
        decode(data)


def test_a_tile_size_that_is_given_twice_is_refused():
    data = tiff(RGB, tile=(16, 16), extratags=[(65_000, "I", 1, 16)])
    with pytest.raises(InputError, match="size of its tiles is unclear"):
        decode(data.replace(struct.pack("<HH", 65_000, 4), struct.pack("<HH", 322, 4)))


@pytest.mark.filterwarnings("error")
def test_a_gifs_frame_counts_where_it_is_larger_than_its_screen():
    data, frame = gif(RGB, disposal=2), b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT)
    for side in 200, 12_000, 65_535:
        with pytest.raises(TooLarge, match=f"{side} x {side}.*--max-pixels"):
            decode(data.replace(frame, frame[:5] + struct.pack("<2H", side, side)), max_pixels=9999)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_pillows_own_limit_does_not_apply(name, monkeypatch):
    data = WRITERS[name](RGB)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(data) == (WIDTH, HEIGHT)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*WRITERS, "LZW"])
def test_a_damaged_file_is_refused_in_silence(name, capfd):
    data = by_pillow(RGB, compression="tiff_lzw") if name == "LZW" else WRITERS[name](RGB)
    capfd.readouterr()
    for length in range(12, len(data) - 8, len(data) // 100):
        with pytest.raises(InputError):
            decode(data[:length])
    random = np.random.default_rng(0)
    for _ in range(200):
        damaged = np.frombuffer(data, "uint8").copy()
        damaged[random.integers(12, min(len(data), 600), 2)] = random.integers(0, 256, 2)
        with suppress(InputError):
            decode(damaged.tobytes(), max_pixels=1 << 20)
    assert capfd.readouterr().err == ""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere libtiff may be linked statically")
def test_a_tiff_with_a_part_missing_is_refused_and_the_programs_own_errors_still_print(capfd):
    fax = by_pillow(GRAY > 127, compression="group4")
    fax = fax[:20] + b"\2\2\2\2" + fax[24:]
    luma = tiff(RGB, photometric="ycbcr", subsampling=(1, 1), rowsperstrip=8)
    for data in fax, luma[:-100], retagged(tiff(RGB, rowsperstrip=8), ImageLength=2 * HEIGHT):
        with pytest.raises(InputError, match="damaged or truncated"):
            decode(data)
    assert capfd.readouterr().err == ""
    with suppress(OSError):
        Image.open(io.BytesIO(fax)).load()
    assert "Fax4Decode: " in capfd.readouterr().err


SCRIPT = """
import sys
from PIL import Image
from ndserve.core.limits import Limits
from ndserve.processing.pictures.decoding import open_picture

assert "pillow_heif" not in sys.modules
before = dict(Image.OPEN), Image.MAX_IMAGE_PIXELS
with open_picture(sys.stdin.buffer.read(), Limits(), None):
    assert before == (Image.OPEN, Image.MAX_IMAGE_PIXELS)
"""


def test_the_heic_library_is_imported_late_and_leaves_pillow_as_it_is():
    subprocess.run([sys.executable, "-c", SCRIPT], input=heic(RGB), check=True)
