"""Pictures of every format, on to their pixels."""

import warnings

import numpy as np
from PIL import Image

from ndserve.core.limits import Limits
from ndserve.processing.pictures.decoding import convert_strip, open_picture
from tests.fuzz.mutations import mutate_bytes
from tests.processing.pictures.formats import avif, gif, heic, tiff
from tests.processing.pictures.loader.pictures import encoded, of_every_kind

LIMITS = Limits(max_pixels=1 << 20)
MODES = "1 L LA P RGB RGBA CMYK I;16".split()


def seeds(scratch):
    deep = np.random.default_rng(0).integers(0, 1 << 16, (6, 5, 4), "uint16")
    rgba = (deep >> 8).astype("uint8")
    rgb, gray = rgba[..., :3].copy(), deep[..., 0].copy()
    picture = Image.fromarray(rgb)
    for write in heic, avif, tiff:
        yield write(rgb)
        yield write(rgba, orientation=5)
    yield heic(gray, "I;16")
    yield heic(np.zeros((70, 70, 3), "uint8"), tile_size=64)
    yield gif(rgb, transparency=0, disposal=2)
    for form in "AVIF", "TIFF", "GIF":
        yield encoded(picture, form, save_all=True, append_images=[picture.rotate(90)])
    yield tiff(gray, byteorder=">", compression="zlib", predictor=True)
    yield tiff(deep, tile=(16, 16), compression="lzma", bigtiff=True)
    yield tiff(rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    for mode, compression in [
        ("1", "group4"),
        ("P", "tiff_lzw"),
        ("PA", "raw"),
        ("CMYK", "packbits"),
        ("YCbCr", "jpeg"),
        ("YCbCr", "zstd"),
        ("LAB", "raw"),
    ]:
        yield encoded(picture.convert(mode), "TIFF", compression=compression)
    yield from of_every_kind(5, 6, seed=0).values()


def mutate(data, random, scratch):
    # These formats hold offsets, which a change of length would spoil all at once.
    if data and random.random() < 0.5:
        at = random.randrange(len(data))
        byte = random.choice([random.randrange(9), random.randrange(256)])
        return data[:at] + bytes([byte]) + data[at + 1 :]
    return mutate_bytes(data, random)


def run(data, scratch):
    background = (255, 255, 255) if len(data) % 2 else None
    # Pillow warns of damaged tags.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        open_picture(data, LIMITS, background) as picture,
    ):
        assert picture.stored.mode in MODES
        convert_strip(picture.stored, "RGB")
