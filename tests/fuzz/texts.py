"""A body of texts, in each API that takes one, on to its encoded answer."""

import json
from functools import cache

import msgpack

from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.loading.models import open_model, start
from ndserve.server.endpoints.foreign import read_model_name
from ndserve.server.endpoints.registry import describe_error, find_target
from ndserve.wire.codecs import JSON
from tests.fuzz.mutations import mutate_json_body, values_by_key
from tests.support.encoders import write_encoder

LIMITS = Limits(max_texts=8, max_characters=2000)
PATHS = [
    ("/models/x/embed", None),
    ("/models/x/classify", "rerank"),
    ("/models/x/rerank", "rerank"),
    ("/v2/models/x/infer", None),
    ("/v1/embeddings", None),
    ("/v2/rerank", "rerank"),
]
ASKED = {"query": "good bird", "documents": ["é\n", {"text": ""}], "top_n": 1}
BODIES = [
    (0, {"inputs": ["hello", "the old river"]}),
    (0, {"dtype": "str", "shape": [1, 1], "data": ["hello"]}),
    (1, {"inputs": {"text": [["good", "bad"]]}}),
    (2, ASKED),
    (3, {"inputs": [{"name": "t", "datatype": "BYTES", "shape": [1, 2], "data": ["a", "b"]}]}),
    (4, {"model": "x", "input": ["hello"], "dimensions": 4, "encoding_format": "base64"}),
    (5, ASKED | {"model": "x", "return_documents": True, "max_tokens_per_doc": 1}),
]
KNOWN = values_by_key([body for _, body in BODIES])
TYPES = b"application/json", b"application/msgpack", b"text/plain; charset=utf-8"


@cache
def load(scratch, head):
    _, _, blueprint = open_model(write_encoder(scratch / str(head), head, layers=1).folder, {})
    return start(blueprint, "x", "1", "cpu", LIMITS)


def seeds(scratch):
    """The first byte chooses the path. Content-Type has the rest of the first line."""
    for path, body in BODIES:
        for kind in TYPES:
            data = msgpack.packb(body) if b"msgpack" in kind else json.dumps(body).encode()
            yield bytes([path]) + kind + b"\n" + data


def mutate(data, random, scratch):
    return mutate_json_body(data, random, KNOWN)


def run(data, scratch):
    path, head = PATHS[sum(data[:1]) % len(PATHS)]
    kind, _, body = data[1:].partition(b"\n")
    target = find_target(path)
    endpoint = target.endpoint(
        load(scratch, head), {b"content-type": kind}, target.endpoint.query_type()
    )
    try:
        if not target.model:
            read_model_name(body, LIMITS)
        endpoint.decodes_quickly(body)
        task, inputs = endpoint.decode(body)
        endpoint.encode(task.run(inputs))
    except InputError as error:
        assert len(JSON.dumps(describe_error(path, error))) < 8192
