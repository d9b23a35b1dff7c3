"""A request on the fast path. A body read by an earlier one's template must read as afresh."""

import io
import json
from random import Random

import msgpack
import numpy as np

from ndserve.server.http.fast_path.heads import parse_head
from ndserve.server.http.fast_path.templates import ByteTemplate
from ndserve.tasks.inputs import Inputs
from tests.fuzz.bodies import engines
from tests.fuzz.mutations import mutate_bytes
from tests.support import raw
from tests.support.server import pack

END = b"\r\n\r\n"
X = np.ones((1, 1, 2, 2), "float32")


def prepare(head, body):
    """The request, and what encodes its outputs. It is None for a body of pictures."""
    endpoint = head.endpoint(engines()[2], head.codec_headers, head.query)
    task, inputs = endpoint.decode(body)
    return task.prepare(inputs) if isinstance(inputs, Inputs) else None, endpoint


def seeds(scratch):
    packed = msgpack.packb({"inputs": {"input": pack(X)}})
    for path in "predict", "predict?version=1&timeout=2.5&top=1", "detect?threshold=0.1":
        yield raw.post(f"/models/m/{path}", packed, "Content-Type: application/msgpack")
    np.save(file := io.BytesIO(), X)
    yield raw.post("/models/m/predict", file.getvalue(), "Content-Type: application/x-npy")
    tensor = {"name": "input", "datatype": "FP32", "shape": X.shape}
    inputs = [tensor | {"parameters": {"binary_data_size": 16}}]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = f"Inference-Header-Content-Length: {len(text)}", "X-Request-Id: 1"
    yield raw.post("/v2/models/m/versions/1/infer", text + X.tobytes(), *headers)


def mutate(data, random, scratch):
    head, _, body = data.partition(END)
    if random.random() < 0.5:
        return mutate_bytes(head, random) + END + body
    return head + END + mutate_bytes(body, random)


def run(data, scratch):
    text, _, body = data.partition(END)
    if not (body and (head := parse_head(text + END))):
        return
    engine, random = engines()[2], Random(data)
    request, endpoint = prepare(head, body)
    if request is None or not endpoint.copies_outputs:
        return
    template = ByteTemplate.learn(body, request, engine.run([request])[0], endpoint.encode)
    for _ in range(8 if template else 0):
        twin = bytearray(body)
        twin[random.randrange(len(twin))] = random.randrange(256)
        if template.read(bytes(twin)):
            try:
                afresh, endpoint = prepare(head, bytes(twin))
            except Exception as error:
                raise AssertionError("the template let through what the parser refuses") from error
            assert contents(template.request, template.make_feeds([bytes(twin)])) == contents(
                afresh, afresh.feeds
            )
            [prediction] = engine.run([afresh])
            assert template.fill_responses(prediction.values(), 1) == [
                endpoint.encode(prediction).body
            ]


def contents(request, feeds):
    feeds = {name: (x.dtype, x.shape, x.tobytes()) for name, x in feeds.items()}
    return request.variant, request.outputs, feeds
