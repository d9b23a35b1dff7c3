"""A request on the fast path. A body read by an earlier one's envelope must read as afresh."""

import io
import json
from random import Random

import msgpack
import numpy as np

from ndserve.server.http.fast_path.convoys import planned
from ndserve.server.http.fast_path.heads import read_head
from ndserve.server.http.fast_path.templates import Envelope
from tests.fuzz.bodies import engines
from tests.fuzz.mutations import mutate_bytes
from tests.support import raw
from tests.support.server import pack

END = b"\r\n\r\n"
X = np.ones((1, 1, 2, 2), "float32")


class Exchange:
    """What a planner needs of one, with no threads and no queue."""

    def __init__(self):
        self.engine = engines()[2]

    async def decode(self, is_quick, work, *arguments):
        return work(*arguments)

    def hold(self, size):
        pass

    shorten = hold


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
    if not (body and (head := read_head(text + END))):
        return
    engine, random = Exchange().engine, Random(data)
    plan = planned(head, Exchange(), body)
    envelope = Envelope.of(body, plan, engine.run([plan.request])[0])
    for _ in range(8 if envelope else 0):
        twin = bytearray(body)
        twin[random.randrange(len(twin))] = random.randrange(256)
        if envelope.fits(bytes(twin)):
            try:
                afresh = planned(head, Exchange(), bytes(twin))
            except Exception as error:
                raise AssertionError("the envelope let through what the parser refuses") from error
            assert contents(envelope.request_for([bytes(twin)])) == contents(afresh.request)
            [prediction] = engine.run([afresh.request])
            assert envelope.answers(prediction, 1) == [afresh.write(prediction).body]


def contents(request):
    feeds = {name: (x.dtype, x.shape, x.tobytes()) for name, x in request.feeds.items()}
    return request.variant, request.outputs, feeds
