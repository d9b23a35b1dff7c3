"""Each limit on a request or a file, at its default, on a server that is short of memory.

The limits on queues, connections and time are in tests/server, under the same cap.
"""

import gzip
import io
import json
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from PIL import Image

from ndserve import layers
from tests.support import raw
from tests.support.graphs import grower, random_stack, recurrent_network
from tests.support.paths import MODELS
from tests.support.server import CAPPED, pack, serving, wait_until
from tests.support.zips import dense, stack, write_affine, write_zip

MIB = 1 << 20
AS_MSGPACK = "Content-Type: application/msgpack"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CAPPED, reason="needs prlimit, to cap the server"),
]


def write_claiming_zip(path, size):
    write_zip(path, stack(dense(2, 2)), bytes(size // 1000))
    with zipfile.ZipFile(path, "a") as archive:
        entry = archive.getinfo("coefficients.bin")
        entry.file_size, entry.compress_type = size, zipfile.ZIP_DEFLATED
        archive.writestr("note", "")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_affine(tmp_path_factory.mktemp("limits") / "affine.zip").parent
    grower(folder)
    random_stack([layers.RepeatVector(5_000_000)], (2,)).export(folder / "wide.onnx")
    recurrent_network().export(folder / "memory.onnx")
    random_stack([layers.SelfAttention(2)], (1, None)).export(folder / "attention.onnx")
    priors = layers.Yolo2Output([[1.0, 1.0]])
    random_stack([layers.Conv2D(6, 1), priors], (1, None, None)).export(folder / "grid.onnx")
    write_claiming_zip(folder / "bomb.zip", 9 << 30)
    with serving(folder, MODELS / "shapes", prefix=CAPPED) as server:
        yield server
        assert "Traceback" not in server.logged


def zeros(model, *shape, route="predict"):
    body = msgpack.packb(pack(np.zeros(shape, "uint8")))
    return raw.post(f"/models/{model}/{route}", body, AS_MSGPACK, "Accept: application/json")


def png_claiming(side):
    data = (MODELS / "shapes/sample.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def affine(body, *headers, **options):
    return raw.post("/models/affine/predict", body, *headers, **options)


EXCESSES = [
    ("body-bytes", lambda: affine(b"", length=100 << 30)),
    ("body-bytes", lambda: affine(gzip.compress(bytes(16 * MIB)) * 256, "Content-Encoding: gzip")),
    ("nesting", lambda: affine(b'{"data":' + b"[" * (4 * MIB))),
    ("nesting", lambda: affine(b"\x81\xa4data" + b"\x91" * (4 * MIB), AS_MSGPACK)),
    ("list-values", lambda: affine(b'{"data":[' + b"[]," * 30_000_000 + b"0]}")),
    ("list-values", lambda: affine(b"\x81\xa4data\xdd\2\0\0\0" + b"\x90" * 2**25, AS_MSGPACK)),
    ("list-values", lambda: raw.post("/models/wide/predict", [1, 2])),
    ("pixels", lambda: raw.post("/models/shapes/detect", png_claiming(60_000), "Content-Type: x")),
    ("rows", lambda: zeros("affine", 10**6, 2)),
    ("steps", lambda: zeros("memory", 1, 3, 10**6)),
    ("run-bytes", lambda: zeros("attention", 1, 1, 90_000)),
    (
        "run-bytes",
        lambda: raw.post("/models/grower/predict", msgpack.packb(pack([10**11])), AS_MSGPACK),
    ),
    ("boxes", lambda: zeros("grid", 1, 1, 1000, 1000, route="detect?threshold=0")),
]


@pytest.mark.parametrize(("limit", "request_of"), EXCESSES, ids=[name for name, _ in EXCESSES])
def test_an_excess_is_refused_by_name_and_the_server_goes_on(server, limit, request_of):
    with raw.connect(server) as connection:
        connection.sendall(request_of())
        status, body = raw.answer(connection)
    assert status == 413 and f"(--max-{limit})" in body["error"], body
    assert server.predict("affine", {"input": [[1.0, 2.0]]})["output"].tolist() == [[12, 24]]


@pytest.mark.parametrize("filler", [b"NaN", b" "])
def test_a_long_run_of_one_token_is_a_plain_mistake(server, filler):
    with raw.connect(server) as connection:
        connection.sendall(
            affine(gzip.compress(b"[" + filler * 30_000_000, 1), "Content-Encoding: gzip")
        )
        assert raw.answer(connection)[0] == 400


def test_a_zip_is_refused_by_the_size_that_it_claims(server):
    assert "--max-entry-bytes" in server.states()["bomb"]["error"]


def test_a_threshold_of_zero_gives_every_box(server):
    with raw.connect(server) as connection:
        connection.sendall(zeros("grid", 1, 1, 50, 40, route="detect?threshold=0&iou=0"))
        assert len(raw.answer(connection)[1]["detections"][0]) == 2000


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_burst_of_48_megapixel_photos_is_answered(server, form, long):
    with Image.open(MODELS / "shapes/sample.png") as sample:
        photo = sample.convert("RGB").resize((8000, 6000), Image.Resampling.NEAREST)
    photo.save(file := io.BytesIO(), form, compress_level=1)
    drawn = sorted(x["label"] for x in json.loads((MODELS / "shapes/sample.json").read_text()))

    def labels(_):
        answer = server.post("/models/shapes/detect", content=file.getvalue()).raise_for_status()
        return sorted(box["label"] for box in answer.json()["detections"][0])

    # Decoded all at once, twelve would need twice the cap.
    count = 32 if long else 12
    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(labels, range(count))) == [drawn] * count


def test_an_unloaded_models_memory_comes_back(tmp_path):
    random_stack([layers.Dense(5000)], (5000,)).export(tmp_path / "large.onnx")
    write_affine(tmp_path / "affine.zip")
    with serving(tmp_path) as server:
        levels = []
        for _ in range(3):
            server.post("/v2/repository/models/large/load").raise_for_status()
            server.predict("large", {"input": np.ones((1, 5000))})
            loaded = server.metric("memory_bytes")
            server.post("/v2/repository/models/large/unload").raise_for_status()
            wait_until(lambda loaded=loaded: server.metric("memory_bytes") < loaded - 90 * MIB, 30)
            levels.append(loaded)
    assert levels[-1] < levels[0] + 50 * MIB
