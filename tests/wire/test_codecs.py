import base64
import json

import msgpack
import numpy as np
import pytest

from ndserve import InputError
from ndserve.wire.codecs import JSON, MSGPACK, choose_codec
from tests.support.server import pack, unpack

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


def from_json(**tensor):
    return JSON.decode(json.dumps(tensor).encode()).inputs


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_arrays_survive_every_encoding(dtype):
    random = np.random.default_rng(0)
    for rank in range(5):
        array = np.asarray(random.uniform(0, 100, random.integers(1, 4, rank))).astype(dtype).T
        header = {"dtype": dtype, "shape": list(array.shape)}
        text = base64.b64encode(array.tobytes()).decode()
        decoded = [MSGPACK.decode(msgpack.packb(pack(array))).inputs]
        decoded += [
            from_json(**header, data=d) for d in (text, array.tolist(), array.ravel().tolist())
        ]

        def encoded(codec, as_base64=False, array=array):
            return codec.dumps(codec.pack_arrays({"y": array}, as_base64=as_base64)["y"])

        assert json.loads(encoded(JSON, as_base64=True)) == header | {"data": text}
        decoded.append(unpack(msgpack.unpackb(encoded(MSGPACK))))
        decoded.append(np.array(json.loads(encoded(JSON))["data"], dtype))
        for got in decoded:
            np.testing.assert_array_equal(got, array, strict=True)


def test_msgpack_is_decoded_without_a_copy():
    body = msgpack.packb({"inputs": {"x": pack(np.ones(1000, "float32"))}})
    assert np.shares_memory(MSGPACK.decode(body).inputs["x"], np.frombuffer(body, "uint8"))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("FLOAT", "f4"), ("FP32", "f4"), ("DOUBLE", "f8"), ("FP16", "f2"), ("INT64", "i8")],
)
def test_konduit_and_v2_names_are_read(name, dtype):
    assert from_json(dtype=name, shape=[1], data=[1]).dtype == dtype


def test_values_that_are_not_finite_are_null():
    text = JSON.dumps(
        JSON.pack_arrays({"y": np.array([np.nan, -np.inf, 1], "f4")}, as_base64=False)
    )
    assert json.loads(text)["y"]["data"] == [None, None, 1]
    assert np.isnan(from_json(dtype="float32", shape=[1], data=[None])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "object"}, "has dtype 'object'; expected one of float32"),
        ({"shape": [-1, 2]}, r"shape \[-1, 2\]"),
        ({"shape": [2**31, 2**31]}, "needs .* values"),
        ({"shape": [10**300] * 16}, "product fits in 64 bits"),
        ({"shape": [10**300] * 16, "data": "AAAA"}, "product fits in 64 bits"),
        ({"shape": [1] * 100}, "up to 16"),
        ({"data": "AAAA"}, r"float32 \[2, 2\] needs 16 bytes, got 3"),
        ({"data": "not base64!"}, "base64"),
        ({"data": [1, 2, 3]}, "needs 4 values.*got 3"),
        ({"data": [[1], [2], [3], [4]]}, r"in shape \[4, 1\]"),
        ({"data": [[1, 2], [3]]}, "ragged"),
        ({"data": [1, 2, 3, "4"]}, r"got `str` - at `\$.data\[3\]`"),
        ({"data": [1, 2, 3, 10**310]}, "not float32"),
        ({"dtype": "bool", "data": [1, 0, 1, 2]}, "not bool"),
        ({"dtype": "uint8", "data": [1, 2, 3, -1.0]}, "not uint8"),
        ({"dtype": "int64", "data": [1, 2, 3, 2.0**63]}, "not int64"),
        ({"dtype": "int8", "data": [1, 2, 3, 4.5]}, "not int8"),
        ({"dtype": "int8", "data": [1, 2, 3, 400]}, "not int8"),
        ({"dtype": "int8", "data": [1, 2, 3, None]}, "not int8"),
        ({"data": [1, 2, 3, float("inf")]}, "For infinity, send the data as bytes"),
        ({"data": None}, r"the keys \['dtype', 'shape'\]"),
        ({"order": "F"}, "unknown field `order`"),
    ],
)
def test_a_bad_ndarray_says_what_came_and_what_was_expected(change, message):
    with pytest.raises(InputError, match=message):
        from_json(**{"dtype": "float32", "shape": [2, 2], "data": [1, 2, 3, 4]} | change)


@pytest.mark.parametrize("codec", [JSON, MSGPACK], ids=lambda codec: codec.media_type)
def test_damaged_bodies_raise_nothing_but_input_errors(codec):
    tensor = {"dtype": "float32", "shape": [1, 2], "data": [[1, 2.5]]}
    body = {"inputs": {"x": tensor}, "outputs": ["y"], "state": {"version": "1", "h": tensor}}
    data = json.dumps(body).encode() if codec is JSON else msgpack.packb(body)
    random, refused = np.random.default_rng(0), 0
    bodies = [
        b"[" * 100_000,
        b"\x81\xa4data" + b"\x91" * 100_000,
        b"\x81\xa4data\xdd\xff\xff\xff\xff",
    ]
    for _ in range(3000):
        bodies.append(damaged := bytearray(data))
        damaged[random.integers(len(data))] = random.integers(256)
    for damaged in bodies:
        try:
            codec.decode(bytes(damaged))
        except InputError:
            refused += 1
    assert refused > 2000


@pytest.mark.parametrize(
    ("header", "default", "want"),
    [
        ("*/*", MSGPACK, MSGPACK),
        ("application/json", MSGPACK, JSON),
        ("text/html, Application/MsgPack", JSON, MSGPACK),
        ("application/json;q=0.2, application/msgpack; q=0.9", JSON, MSGPACK),
        ("application/json, application/msgpack", MSGPACK, MSGPACK),
        ("application/msgpack;q=0", JSON, JSON),
    ],
)
def test_the_answer_follows_accept(header, default, want):
    assert choose_codec(header, default) is want


def test_nan_is_read_as_python_writes_it_and_a_name_is_left_alone():
    [(name, array)] = JSON.decode(
        json.dumps({"inputs": {'"NaN': [1, np.nan]}}).encode()
    ).inputs.items()
    assert name == '"NaN' and np.isnan(array).tolist() == [False, True]


@pytest.mark.parametrize(("dtype", "value"), [("int64", 2**53 + 1), ("uint64", 2**64 - 1)])
def test_large_integers_are_not_rounded(dtype, value):
    assert from_json(dtype=dtype, shape=[2], data=[value, 1.0]).tolist() == [value, 1]
