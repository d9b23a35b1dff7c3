"""V2 over REST and gRPC, NumPy's formats and forms. An input's first byte says which."""

import asyncio
import io
import json
from contextlib import suppress
from types import SimpleNamespace

import msgpack
import msgpack_numpy
import numpy as np
from open_inference.grpc.protocol import ModelInferRequest

from ndserve import Prediction
from ndserve.core.errors import InputError
from ndserve.server.endpoints.infer import RestInferEndpoint
from ndserve.server.endpoints.queries import Query
from ndserve.server.grpc.methods import METHODS
from ndserve.server.repository.versions import Repository
from ndserve.wire import v2_grpc, v2_rest
from ndserve.wire.codecs import MSGPACK
from ndserve.wire.forms import decode_form
from ndserve.wire.grpc_messages import find_class
from ndserve.wire.ndarray import from_npy
from tests.fuzz.bodies import LIMITS, check_message, engines
from tests.fuzz.mutations import mutate_bytes, mutate_tree, values_by_key

X = np.ones((1, 3, 2), "float32")
PART = b'--b\r\nContent-Disposition: form-data; name="%s"; filename="a"\r\n\r\n%s\r\n'


def tensor(name, datatype, shape, **rest):
    return {"name": name, "datatype": datatype, "shape": shape, **rest}


INPUT = tensor("input", "FP32", [1, 3, 2], parameters={"binary_data_size": 24})
REST = [
    {"inputs": [INPUT], "id": "a", "parameters": {"binary_data_output": True, "timeout": 9}},
    {"inputs": [INPUT, tensor("input_mask", "BOOL", [1, 2], data=[True, False])]},
    {"inputs": [INPUT | {"datatype": "BF16", "shape": [2, 3, 2]}], "parameters": {"state": True}},
    {"inputs": [INPUT | {"datatype": "BYTES", "shape": [6]}], "parameters": {"sequence_id": 0}},
    {
        "inputs": [
            INPUT,
            tensor("state/memory/h", "FP64", [1, 4], data=[[1, 2, 3, 4]]),
            tensor("state/version", "BYTES", [1], data=["1"]),
        ],
        "outputs": [{"name": "output", "parameters": {"classification": 2, "binary_data": False}}],
    },
]
KNOWN = values_by_key(REST)
# These are the gRPC methods that run no model, and a value for each field of their requests.
CALLS = [method for method in METHODS if method.answer]
FIELDS = {"service": "liveness", "name": "model", "version": "1", "model_name": "model"}
FIELDS |= {"ready": True, "parameters": [{"key": "unload_dependents"}]}


def seeds(scratch):
    for body in REST:
        yield b"R" + json.dumps(body).encode() + b"\0" + bytes(24)
    yield b"R\0" + bytes(24)
    outputs = [{"name": "output", "parameters": {"classification": {"int64_param": 2}}}]
    for contents, raw in ({"fp32_contents": [1] * 6}, []), ({}, [bytes(24)]):
        inputs = [tensor("input", "FP32", [1, 3, 2], contents=contents)]
        message = ModelInferRequest(inputs=inputs, outputs=outputs, raw_input_contents=raw)
        yield b"G" + message.SerializeToString()
    for index, method in enumerate(CALLS):
        kind = find_class(method.name_message("Request"))
        fields = {k: v for k, v in FIELDS.items() if k in kind.DESCRIPTOR.fields_by_name}
        yield b"C" + bytes([index]) + kind(**fields).SerializeToString()
    for array in X, np.asfortranarray(X, ">i2"), np.float64(1):
        np.save(file := io.BytesIO(), array)
        yield b"N" + file.getvalue()
        yield b"F" + PART % (b"input", file.getvalue()) + PART % (b"b", file.getvalue()) + b"--b--"
        for body in array, {"inputs": {"input": array}}:
            yield b"M" + msgpack.packb(body, default=msgpack_numpy.encode)


def mutate(data, random, scratch):
    kind, body = data[:1], data[1:]
    if kind == b"R" and random.random() < 0.7:
        text, _, rest = body.partition(b"\0")
        with suppress(ValueError, RecursionError):
            tree = mutate_tree([json.loads(text)], random, KNOWN)
            return kind + "".join(map(json.dumps, tree)).encode() + b"\0" + rest
    return kind + mutate_bytes(body, random)


def run(data, scratch):
    try:
        if data[:1] == b"C":
            asyncio.run(answer_call(CALLS[sum(data[1:2]) % len(CALLS)], data[2:], LIMITS[0]))
        else:
            decode_and_answer(data[:1], data[1:], engines()[0], LIMITS[0])
    except InputError as error:
        check_message(error)


async def answer_call(method, body, limits):
    """The host has no models, and every command for it fails."""
    host = SimpleNamespace(
        repository=Repository(),
        lifecycle=SimpleNamespace(on_disk=dict),
        apply_command=lambda name, action: asyncio.sleep(0, "it is broken"),
        read_metadata=lambda name, version: Repository().find(name, version),
        read_reports=list,
        is_live=bool,
        is_ready=bool,
    )
    message, _ = v2_grpc.parse(find_class(method.name_message("Request")), body, limits)
    find_class(method.name_message("Response"))(**await method.answer(host, message))


def decode_and_answer(kind, body, engine, limits):
    asked = question = None
    if kind == b"R":
        text, _, rest = body.partition(b"\0")
        asked = v2_rest.decode(text + rest, len(text), engine.card, limits)
        question = asked.request
    elif kind == b"G":
        question = v2_grpc.decode(v2_grpc.parse(ModelInferRequest, body, limits)[0], engine.card)
    if question:
        inputs = question.call.inputs
    elif kind == b"N":
        inputs = from_npy("the body", body)
    elif kind == b"F":
        inputs = decode_form(body, b"multipart/form-data; boundary=b", engine.card, limits).inputs
    else:
        inputs = MSGPACK.decode(body, limits).inputs
    if isinstance(inputs, list):
        return
    state = question and question.call.state
    request = engine.make_request(inputs, None, state and {"version": "1"} | state)
    if question:
        endpoint = RestInferEndpoint(engine, {}, Query())
        endpoint.make_task(question, is_binary=True)
        outputs = endpoint.list_outputs(Prediction(output=request.feeds["input"]))
        v2_grpc.encode("model", "1", "", outputs, {})
        if asked:
            v2_rest.encode(asked, "model", "1", outputs, {})
