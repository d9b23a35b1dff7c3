"""What large pictures cost, measured in a process of their own."""

import subprocess
import sys

import pytest
from PIL import Image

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
