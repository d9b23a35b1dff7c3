"""The limits on a body's structure, which hold alike for both formats and for any size."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from ndserve.core.errors import InputError, TooLarge
from ndserve.core.limits import Limits
from ndserve.wire.codecs import JSON, MSGPACK
from ndserve.wire.scans import scan_json, scan_msgpack
from tests.support.server import pack

FORMATS = pytest.mark.parametrize(
    ("codec", "scan", "dumps"),
    [(JSON, scan_json, lambda x: json.dumps(x).encode()), (MSGPACK, scan_msgpack, msgpack.packb)],
    ids=["json", "msgpack"],
)
LEAVES = [0, -1, 200, -200, 70_000, 2**40, 0.5, None, True, "", '"[{,', "\\", '\\"]' * 30_000]
MANY = 4_000_000


def random_tree(random, depth):
    if depth == 0:
        return LEAVES[random.integers(len(LEAVES))]
    if random.random() < 0.2:
        return [LEAVES[n] for n in random.integers(random.choice([5, 9]), size=70)]
    items = [random_tree(random, random.integers(depth)) for _ in range(random.choice([0, 2, 17]))]
    return items if random.random() < 0.5 else {f"]{n},": x for n, x in enumerate(items)}


def measured(tree):
    """Its depth, and its number of values."""
    if not isinstance(tree, list | dict):
        return 0, 0
    inner = [measured(x) for x in (tree.values() if isinstance(tree, dict) else tree)]
    return 1 + max((d for d, _ in inner), default=0), max(len(tree), 1) + sum(n for _, n in inner)


@FORMATS
def test_a_scan_measures_exactly(codec, scan, dumps):
    random = np.random.default_rng(0)
    for _ in range(40):
        tree = [[random_tree(random, 4)], [[0]]]
        data, (depth, values) = dumps(tree), measured(tree)
        scan(data, Limits(max_nesting=depth, max_list_values=values))
        with pytest.raises(TooLarge, match="--max-nesting"):
            scan(data, Limits(max_nesting=depth - 1))
        with pytest.raises(TooLarge, match="--max-list-values"):
            scan(data, Limits(max_list_values=values - 1))


def test_bytes_and_extensions_are_stepped_over():
    blobs = [b"\x91" * size for size in (1, 2, 3, 4, 8, 16, 300, 70_000)]
    data = msgpack.packb([*blobs, *(msgpack.ExtType(1, blob) for blob in blobs), [0]])
    scan_msgpack(data, Limits(max_nesting=2, max_list_values=18))
    with pytest.raises(TooLarge):
        scan_msgpack(data, Limits(max_list_values=17))


@FORMATS
def test_limits_hold_for_a_small_valid_body(codec, scan, dumps):
    body = dumps({"dtype": "int8", "shape": [1, 2], "data": [[1, 2]]})
    assert codec.decode(body, Limits(max_nesting=3, max_list_values=8)).inputs.tolist() == [[1, 2]]
    for limits in (Limits(max_nesting=2), Limits(max_list_values=7)):
        with pytest.raises(TooLarge):
            codec.decode(body, limits)


def test_bytes_are_not_counted_or_copied():
    body = msgpack.packb(pack(np.full(1 << 20, 0x91, "uint8")))
    array = MSGPACK.decode(body, Limits(max_list_values=4)).inputs
    assert np.shares_memory(array, np.frombuffer(body, "uint8"))


@pytest.mark.parametrize("levels", [40, 100_000, 1_000_000])
@pytest.mark.parametrize(
    ("codec", "start", "level"),
    [
        (JSON, b"", b"["),
        (JSON, b'{"inputs": {"x": ', b"["),
        (MSGPACK, b"", b"\x91"),
        (MSGPACK, b"\x81\xa4data", b"\x91"),
        (MSGPACK, b"\x81\xa5state\x81\xa1h", b"\x81"),
    ],
)
def test_deep_nesting_is_refused_in_a_worker_thread(codec, start, level, levels):
    with ThreadPoolExecutor(1) as pool, pytest.raises(TooLarge, match=r"32 \(--max-nesting\)"):
        pool.submit(codec.decode, start + level * levels).result()


@pytest.mark.parametrize(
    ("codec", "start", "item", "message"),
    [
        (JSON, b'{"data": [', b"0,", "--max-list-values"),
        (JSON, b'{"data": [', b"{},", "--max-list-values"),
        (JSON, b'{"data": [', b"[[0]],", "too many lists"),
        (MSGPACK, b"\x81\xa4data\xdd\x00\x04\x00\x00", b"\x91\x00", "too many lists"),
        (JSON, b'{"shape": [', b"1,", "--max-list-values"),
        (JSON, b'{"outputs": [', b'"ab",', "over 100000 strings"),
        (JSON, b'{"inputs": {', b'"a":0,', "over 100000 strings"),
        (JSON, b'{"data": [', b"9", "320 digits"),
        (MSGPACK, b"\x81\xa4data\xdd\x00\x3d\x09\x00", b"\x90", "--max-list-values"),
        (MSGPACK, b"\x81\xa4data\xdd\xff\xff\xff\xff", b"", "--max-list-values"),
        (MSGPACK, b"\x81\xa5state\xdf\xff\xff\xff\xff", b"", "--max-list-values"),
        (MSGPACK, b"\x81\xa4data\xc6\xff\xff\xff\xff", b"", "truncated"),
        (MSGPACK, b"\x81\xa4data", b"\xdd\x00\x08\x00\x00", "--max-list-values"),
        (MSGPACK, b"\x81\xa7outputs\xdd\x00\x08\x00\x00", b"\xa2ab", "over 100000 strings"),
    ],
)
def test_a_flood_is_refused_before_it_becomes_objects(codec, start, item, message):
    body = start + item * MANY
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            codec.decode(body, Limits(max_list_values=1_000_000))
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@FORMATS
def test_messages_stay_short(codec, scan, dumps):
    long, tensor = "x" * 200_000, {"dtype": "int8", "shape": [1], "data": [1]}
    changes = [{long: 1}, {"dtype": long}, {"shape": [1] * 200_000}, {"outputs": [long]}]
    for body in [*(tensor | c for c in changes), {"inputs": {long: tensor}}]:
        with pytest.raises(InputError) as refusal:
            codec.decode(dumps(body))
        assert len(str(refusal.value)) < 500
