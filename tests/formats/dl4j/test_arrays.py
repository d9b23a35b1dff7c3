import io

import numpy as np
import pytest

from ndserve import ModelError
from ndserve.formats.dl4j import arrays
from tests.support.zips import nd4j, utf


def stream(data):
    return arrays.Stream(io.BytesIO(data), len(data), "saved.bin")


@pytest.mark.parametrize("mode", ["JAVACPP", "HEAP", "DIRECT", "LONG_SHAPE", "MIXED_DATA_TYPES"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
@pytest.mark.parametrize("order", "CF")
def test_every_header_type_and_order_is_read(mode, dtype, order):
    want = (np.random.default_rng(0).normal(size=(2, 3, 4)) * 50).astype(dtype)
    got = arrays.read_array(stream(nd4j(want, mode, order)))
    np.testing.assert_array_equal(got, want, strict=True)


def test_bfloat16_is_the_top_half_of_a_float():
    data = nd4j(np.zeros(2, "float16")).replace(utf("HALF"), utf("BFLOAT16"))[:-4]
    assert arrays.read_array(stream(data + b"\x3f\x80\xc0\x20")).tolist() == [1.0, -2.5]


@pytest.mark.parametrize("order", "CF")
def test_weights_read_in_blocks_are_whole(order, monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 100)
    want = np.arange(7 * 5 * 3, dtype="float32").reshape(7, 5, 3)
    got = arrays.read_float32(
        stream(want.astype(">f8").tobytes(order)), "DOUBLE", want.shape, order
    )
    np.testing.assert_array_equal(got, want, strict=True)
    assert got.flags.c_contiguous


def test_every_truncation_is_refused():
    data = nd4j(np.ones((2, 3), "float32"))
    for length in range(len(data)):
        with pytest.raises(ModelError, match=r"saved\.bin is (truncated|damaged)"):
            arrays.read_array(stream(data[:length]))


def test_a_damaged_header_is_refused_or_stays_within_the_data():
    data, random = nd4j(np.ones((2, 3), "float32")), np.random.default_rng(0)
    refused = 0
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[random.integers(len(data) - 24)] = random.integers(256)
        try:
            assert set(arrays.read_array(stream(bytes(damaged))).ravel()) <= {1.0}
        except ModelError:
            refused += 1
    assert refused > 1000


def test_a_compressed_array_is_refused_by_name():
    with pytest.raises(ModelError, match="COMPRESSED"):
        arrays.read_array(
            stream(nd4j(np.ones(2, "float32")).replace(utf("FLOAT"), utf("COMPRESSED")))
        )
