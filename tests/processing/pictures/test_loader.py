"""Pictures of every kind against what DL4J's NativeImageLoader made of them."""

import numpy as np
import pytest

from ndserve.core.card import ImageSpec
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.processing.pictures.preparation import prepare
from tests.processing.pictures.loader.cases import RECORDED, recorded

CASES = recorded()
PICTURES = {case.name: case.data for case in CASES}


def allowed_levels(case):
    if case.name == "16-bit-gray.png":
        # One step of 65,535, where a tie is rounded the other way.
        return 1.01 / 257
    # Pillow keeps only the upper 8 bits of the others, which are then rounded once more.
    return 2 if case.deep else 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_picture_comes_out_as_from_dl4js_loader(case):
    # OpenCV multiplies a TIFF's colours by its alpha.
    background = (0, 0, 0) if case.name == "alpha.tif" else None
    assert case.differences(background=background).max() <= allowed_levels(case)


def test_the_recording_is_whole_and_small():
    assert len(PICTURES) == 53
    assert RECORDED.stat().st_size < 300_000


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("filter", ["opencv", "fast"])
@pytest.mark.parametrize("name", [name for name in PICTURES if "turned" not in name])
def test_a_damaged_picture_is_read_or_is_the_callers_fault(name, filter):
    spec = ImageSpec(5, 4, "rgb", False, "letterbox", (1, 1, 1), (0, 0, 0), filter)
    random, refused = np.random.default_rng(0), 0
    for _ in range(40):
        data = bytearray(PICTURES[name])
        data[random.integers(min(len(data), 80))] = random.choice([0, 1, 8, 128, 255])
        length = random.choice([len(data), random.integers(len(data))])
        try:
            array, _ = prepare(bytes(data[:length]), spec, Limits(max_pixels=1 << 20))
            assert array.shape == spec.shape
        except InputError:
            refused += 1
    assert refused
