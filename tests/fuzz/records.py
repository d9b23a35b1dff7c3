"""A body of rows, in each form that a server takes, on to its encoded answer."""

import json
from functools import cache

import msgpack

from ndserve.core.errors import InputError
from ndserve.core.limits import Limits
from ndserve.loading.models import open_model, start
from ndserve.server.endpoints.registry import describe_error, find_target
from ndserve.wire.codecs import JSON
from tests.fuzz.mutations import mutate_json_body, values_by_key
from tests.support.tables import COLUMNS, RECORDS, write_forest, write_pipeline

LIMITS = Limits(max_rows=8, max_characters=2000)
NAMED = {"table": {"columns": list(COLUMNS)}}
MODELS = [(write_pipeline, {}), (write_forest, NAMED), (write_forest, {})]
PATHS = "/models/x/predict", "/models/x/classify", "/v2/models/x/infer"
TENSORS = [
    {"name": name, "datatype": "BYTES" if x == str(x) else "FP64", "shape": [1], "data": [x]}
    for name, x in RECORDS[0].items()
]
BODIES = [
    {"inputs": RECORDS},
    [dict.fromkeys(COLUMNS, 1)],
    {"inputs": RECORDS[1]},
    {"inputs": {name: [x] for name, x in RECORDS[0].items()}},
    {"columns": COLUMNS, "inputs": [list(record.values()) for record in RECORDS]},
    {"columns": COLUMNS, "inputs": {"dtype": "int8", "shape": [1, 4], "data": [1, 2, 3, 4]}},
    {"inputs": TENSORS},
]
KNOWN = values_by_key(json.loads(json.dumps(BODIES)))
CSV = ",".join(COLUMNS) + '\n59,"basic",9.5,3\nNA,,1e2,TRUE\n'


@cache
def load(scratch, index):
    write, settings = MODELS[index]
    write(path := scratch / f"{index}.onnx")
    return start(open_model(path, settings)[2], "x", "1", "cpu", LIMITS)


def seeds(scratch):
    """The first byte chooses the model and the path. Content-Type has the rest of the line."""
    for choice in (bytes([n]) for n in range(len(MODELS) * len(PATHS))):
        yield choice + b"text/csv; header=present\n" + CSV.encode()
        for body in BODIES:
            yield choice + b"application/json\n" + json.dumps(body).encode()
            yield choice + b"application/msgpack\n" + msgpack.packb(body)


def mutate(data, random, scratch):
    return mutate_json_body(data, random, KNOWN)


def run(data, scratch):
    model, path = divmod(sum(data[:1]) % (len(MODELS) * len(PATHS)), len(PATHS))
    kind, _, body = data[1:].partition(b"\n")
    endpoint_type = find_target(PATHS[path]).endpoint
    headers = {b"content-type": kind}
    endpoint = endpoint_type(load(scratch, model), headers, endpoint_type.query_type())
    try:
        endpoint.decodes_quickly(body)
        task, inputs = endpoint.decode(body)
        endpoint.encode(task.run(inputs))
    except InputError as error:
        assert len(JSON.dumps(describe_error(PATHS[path], error))) < 8192
