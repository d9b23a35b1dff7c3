"""normalizer.bin, on to the constants that go into a graph."""

import struct

import numpy as np

from ndserve.core.card import FREE, TensorSpec
from ndserve.formats.dl4j.normalizers import read_normalizer
from tests.fuzz.mutations import mutate_bytes
from tests.support.zips import nd4j, normalizer, utf


def seeds(scratch):
    target, two, one = struct.pack(">dd", -1, 1), struct.pack(">ii", 2, 1), struct.pack(">i", 1)
    pairs = [[1, 2], [3, 4]]
    yield normalizer("STANDARDIZE", b"\1", *pairs * 2)
    yield normalizer("MIN_MAX", b"\1", target, *pairs * 2)
    yield normalizer("MULTI_STANDARDIZE", b"\1", two, *pairs * 3)
    yield normalizer("MULTI_MIN_MAX", b"\0", two, target, *pairs * 2)
    fitted, strategy = [one, struct.pack(">ii", 0, 1), *pairs], struct.pack(">i", 2) + target
    yield normalizer("MULTI_HYBRID", *fitted * 2, strategy, one, one, bytes(4), strategy, bytes(4))
    yield normalizer("IMAGE_MIN_MAX", target, struct.pack(">d", 255))
    yield normalizer("IMAGE_VGG16")
    yield normalizer("CUSTOM", utf("com.acme.Own"))
    for dtype in ("float64", "float16", "int64"):
        arrays = (nd4j(np.array(row, dtype), "JAVACPP") for row in pairs)
        yield normalizer("MIN_MAX", b"\0", target, *arrays)


def mutate(data, random, scratch):
    return mutate_bytes(data, random)


def run(data, scratch):
    inputs = ["a", "b"] if b"MULTI" in data[:32] else ["a"]
    scalings = read_normalizer(data, "normalizer.bin", inputs, ["y"])
    scalings.describe()
    for revert, side in enumerate((scalings.inputs, scalings.outputs)):
        for name, scaling in side.items():
            scaling.list_steps(TensorSpec(name, "float32", (FREE, 2, FREE)), revert=bool(revert))
