"""What large pictures cost, measured in a process of their own."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.processing.pictures.formats import avif, heic, tiff
from tests.processing.pictures.loader.pictures import encoded

SIZE = 4000, 3000
# Prints how far the peak rose, in bytes, while some threads each prepared the picture.
SCRIPT = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from ndserve.core.card import ImageSpec
from ndserve.core.limits import Limits
from ndserve.processing.pictures.preparation import prepare

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

data, threads = sys.stdin.buffer.read(), int(sys.argv[1])
spec = ImageSpec(224, 224, "rgb", False, "stretch", (1, 1, 1), (0, 0, 0))
before = peak()
with ThreadPoolExecutor(threads) as pool:
    list(pool.map(lambda _: prepare(data, spec, Limits()), range(threads)))
print(peak() - before)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def bytes_per_pixel(data, threads):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, str(threads)], input=data)
    return int(printed) / (SIZE[0] * SIZE[1])


@pytest.mark.parametrize(("mode", "form"), [("CMYK", "JPEG"), ("RGBA", "PNG")])
def test_a_picture_is_held_once_though_it_is_turned_and_converted(mode, form):
    assert bytes_per_pixel(encoded(Image.new(mode, SIZE), form, 6), threads=1) < 6


def test_large_webps_take_turns():
    # One takes 16 bytes a pixel.
    assert bytes_per_pixel(encoded(Image.new("RGB", SIZE), "WEBP", method=0), threads=3) < 26


def blank(channels, dtype="uint8"):
    return np.zeros((*SIZE[::-1], channels), dtype)


FAST_HEIC = {"quality": 30, "chroma": 420, "enc_params": {"preset": "ultrafast"}}
HEAVY = {
    "HEIC": lambda: heic(
        blank(3), orientation=6, tile_size=512, matrix_coefficients=6, **FAST_HEIC
    ),
    "AVIF": lambda: avif(blank(3), orientation=6, quality=30),
    "TIFF": lambda: tiff(blank(4, "uint16"), 6, compression="zlib", rowsperstrip=SIZE[1]),
}


@pytest.mark.parametrize("name", HEAVY)
@pytest.mark.slow
def test_a_picture_whose_pixels_count_twice_takes_under_16_bytes_for_each(name):
    assert bytes_per_pixel(HEAVY[name](), threads=1) < 16
