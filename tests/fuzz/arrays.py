"""The files that `ndserve run` reads: ND4J's arrays, .npy and .npz."""

import io

import numpy as np

from ndserve.formats.array_files import read_arrays
from tests.fuzz.mutations import mutate_bytes, mutate_zip, written, zipped
from tests.support.zips import nd4j, utf


def npy(array, version=None):
    np.lib.format.write_array(buffer := io.BytesIO(), array, version)
    return buffer.getvalue()


def seeds(scratch):
    cube = np.arange(12).reshape(2, 3, 2)
    yield zipped({"x.npy": npy(cube), "y.npy": npy(np.array(1.5))})
    yield npy(np.asfortranarray(cube, ">f4"), (2, 0))
    yield npy(np.zeros(2, [("a", "f4", (2,)), ("é", "U2"), ("t", "M8[s]")]), (3, 0))
    yield nd4j(cube.astype("float16")).replace(utf("HALF"), utf("BFLOAT16"))
    yield nd4j(np.float32(1))
    yield nd4j(np.zeros((0, 2)))
    for mode in ("JAVACPP", "LONG_SHAPE", "MIXED_DATA_TYPES"):
        for dtype, order in (("float32", "C"), ("float64", "F"), ("int32", "C")):
            yield nd4j(cube.astype(dtype), mode, order)


def mutate(data, random, scratch):
    def change(entries):
        name = random.choice([*entries] or ["x.npy"])
        entries[name] = mutate_bytes(entries.get(name, b""), random)

    return (
        mutate_zip(data, random, scratch, change)
        if data[:2] == b"PK"
        else mutate_bytes(data, random)
    )


def run(data, scratch):
    for array in read_arrays(written(scratch / "array", data)).values():
        # A view that strayed from its buffer would be far larger than the file.
        assert array.nbytes <= 1032 * len(data)
