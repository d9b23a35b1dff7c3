"""A request: its headers, its compression and its body, on to the checks against a model."""

import base64
import gzip
import json
import zlib
from contextlib import suppress
from functools import cache

import msgpack
import numpy as np

from ndserve import layers
from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.formats.network import make_blueprint
from ndserve.loading.models import start
from ndserve.tasks.inputs import Inputs, make_request
from ndserve.tasks.sent import sort_inputs
from ndserve.wire.codecs import JSON, choose_codec, find_codec
from ndserve.wire.compression import decompress
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key
from tests.support.graphs import random_stack, recurrent_network

# Under the second, even a small body is scanned before it is parsed.
LIMITS = [
    Limits(max_body_bytes=1 << 20),
    Limits(max_body_bytes=4096, max_nesting=8, max_list_values=200),
]
PACKERS = {b"": bytes, b"gzip": gzip.compress, b"deflate": zlib.compress}


def tensor(dtype, *shape, form="bytes"):
    array = np.ones(shape, dtype)
    data = {"bytes": array.tobytes(), "nested": array.tolist(), "flat": array.ravel().tolist()}
    return {"dtype": dtype, "shape": list(shape), "data": data[form]}


BODIES = [
    tensor("float32", 1, 3, 2),
    tensor("float16", 2, 3, 1, form="nested"),
    tensor("uint64", 1, 2, form="flat"),
    tensor("int8", form="nested"),
    {"inputs": [[1, 2.5], [3, None], [True, 0]]},
    {"inputs": {"input": [1, 2], "input_mask": [1, 0]}},
    {
        "inputs": {
            "input": tensor("float64", 1, 3, 2),
            "input_mask": tensor("bool", 1, 2, form="flat"),
        }
    },
    {"inputs": {"input": tensor("uint8", 1, 1, 2, 2), "input_mask": tensor("int32", 1, 1, 2, 1)}},
    {"inputs": {"input": tensor("int64", 1, 3)}, "outputs": ["memory", "output"], "state": {}},
    tensor("float32", 1, 3) | {"state": {"version": "1", "memory/h": tensor("float32", 1, 4)}},
]
KNOWN = values_by_key(BODIES)


def to_json(body):
    return json.dumps(body, default=lambda data: base64.b64encode(data).decode()).encode()


FORMATS = {
    b"application/json": (json.loads, to_json),
    b"application/msgpack": (msgpack.unpackb, msgpack.packb),
}


@cache
def engines():
    networks = [
        recurrent_network(),
        random_stack([layers.EmbeddingSequence(n_in=5, n_out=2)], (None,)),
        random_stack([layers.Conv2D(1, kernel_size=1)], (1, 2, 2)),
    ]
    return [start(make_blueprint(n, {}), "model", "1", "cpu", LIMITS[0]) for n in networks]


def seeds(scratch):
    """Content-Type, Accept and Content-Encoding, a line each, and then the body."""
    accept = b"text/html, application/msgpack; q=0.9"
    for body in BODIES:
        for kind, (_, dumps) in FORMATS.items():
            for encoding, pack in PACKERS.items():
                yield b"\n".join([kind, accept, encoding, pack(dumps(body))])


def parts(data):
    return [*data.split(b"\n", 3), b"", b"", b""][:4]


def mutate(data, random, scratch):
    kind, accept, encoding, body = parts(data)
    if random.random() < 0.2 or kind not in FORMATS or encoding not in PACKERS:
        return mutate_bytes(data, random)
    loads, dumps = FORMATS[kind]
    with suppress(InputError):
        body = decompress(body, encoding.decode(), LIMITS[0])
    try:
        # In a list, so that the whole body can be replaced too.
        changed = b"".join(map(dumps, mutate_tree([loads(body)], random, KNOWN)))
    except (ValueError, TypeError, OverflowError, RecursionError):
        changed = None
    body = changed if changed and random.random() < 0.6 else mutate_bytes(body, random)
    return b"\n".join([kind, accept, encoding, PACKERS[encoding](body)])


def run(data, scratch):
    *headers, body = parts(data)
    kind, accept, encoding = (header.decode("latin-1") for header in headers)
    codec = find_codec(kind) or JSON
    answer = choose_codec(accept, codec)
    for limits in LIMITS:
        try:
            call = codec.decode(decompress(body, encoding, limits), limits)
        except InputError as error:
            check_message(error)
            call = None
        for engine in engines() if call and limits is LIMITS[0] else ():
            try:
                # Files, texts and rows have targets of their own.
                if not isinstance(inputs := sort_inputs(engine, call.inputs), Inputs):
                    continue
                request = make_request(engine, inputs, call.outputs, call.state)
            except InputError as error:
                check_message(error)
            else:
                answer.dumps(answer.pack_arrays(request.feeds, as_base64=False))


def check_message(error):
    assert len(JSON.dumps({"error": str(error)})) < 4096
