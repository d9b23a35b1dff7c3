"""The same work gets the same answer through every transport, and is counted in the same way.

The right answers are a softmax that is computed here, and what DL4J recorded for the detector.
"""

import base64
import io
import json
import subprocess
from collections import Counter
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import ndserve
from tests.support.fast_path import answered_fast
from tests.support.paths import MODELS, ROOT
from tests.support.server import COMMAND, MSGPACK, pack, serving, unpack, wait_until
from tests.support.zips import dense, stack, write_zip

WEIGHTS, BIAS = np.array([[1, 0, -1], [0.25, 2, 1]]), np.array([0, 0.5, -0.5])
ROWS = np.float32([[1, -2], [0.1, 0.3]])
TOO_WIDE = np.ones((2, 5), np.float32)
RECORDED = np.load(ROOT / "tests/examples/recorded/shapes.npz")
SHAPES = "circle", "rectangle", "triangle"


def as_png(pixels):
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


# It has the network's own size, so the network sees the very pixels that DL4J saw.
PICTURE = as_png(RECORDED["input"][0])


class Refused(Exception):
    """A transport's way to say that the request was wrong. It holds the message."""


def accepted(response):
    if response.status_code == 400:
        raise Refused(response.json()["error"])
    return response.raise_for_status()


def listed(detections):
    return [
        (x["label"], x["class"], *np.float32([x["confidence"], x["probability"], *x["box"]]))
        for x in detections
    ]


class HttpJson:
    """Each transport's `predict` takes an array or a picture, and gives the model's output."""

    route = "predict"

    def __init__(self, server):
        self.server = server

    def predict(self, model, x):
        body = {"content": x} if isinstance(x, bytes) else {"json": {"inputs": x.tolist()}}
        answer = accepted(self.server.post(f"/models/{model}/predict", **body)).json()
        output = answer["outputs"]["output"]
        return np.array(output["data"], output["dtype"])

    def detect(self, model, picture):
        answer = accepted(self.server.post(f"/models/{model}/detect", content=picture)).json()
        [found] = answer["detections"]
        return listed(found)


class HttpMsgpack(HttpJson):
    def predict(self, model, x):
        return unpack(self._post(f"/models/{model}/predict", x)["outputs"]["output"])

    def detect(self, model, picture):
        [found] = self._post(f"/models/{model}/detect", picture)["detections"]
        return listed(found)

    def _post(self, path, x):
        if isinstance(x, bytes):
            response = self.server.post(path, content=x, headers={"accept": "application/msgpack"})
        else:
            body = msgpack.packb({"inputs": {"input": pack(x)}})
            response = self.server.post(path, content=body, headers=MSGPACK)
        return msgpack.unpackb(accepted(response).content)


def v2_tensor(x):
    """The description and the raw contents."""
    if isinstance(x, bytes):
        contents = len(x).to_bytes(4, "little") + x
        return {"name": "input", "datatype": "BYTES", "shape": [1]}, contents
    return {"name": "input", "datatype": "FP32", "shape": x.shape}, x.tobytes()


class V2Json:
    route = "infer"

    def __init__(self, server):
        self.server = server

    def predict(self, model, x):
        data = [base64.b64encode(x).decode()] if isinstance(x, bytes) else x.ravel().tolist()
        body = {"inputs": [v2_tensor(x)[0] | {"data": data}]}
        answer = accepted(self.server.post(f"/v2/models/{model}/infer", json=body)).json()
        [output] = answer["outputs"]
        assert output["datatype"] == "FP32"
        return np.float32(output["data"]).reshape(output["shape"])


class V2Binary(V2Json):
    def predict(self, model, x):
        tensor, contents = v2_tensor(x)
        tensor["parameters"] = {"binary_data_size": len(contents)}
        text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        length = "inference-header-content-length"
        path, headers = f"/v2/models/{model}/infer", {length: str(len(text))}
        response = accepted(self.server.post(path, content=text + contents, headers=headers))
        end = int(response.headers[length])
        [output] = json.loads(response.content[:end])["outputs"]
        assert output["datatype"] == "FP32"
        return np.frombuffer(response.content[end:], "<f4").reshape(output["shape"])


class Grpc:
    route = "grpc"

    def __init__(self, server):
        self.server = server

    def predict(self, model, x):
        import grpc
        from open_inference.grpc.protocol import ModelInferRequest
        from open_inference.grpc.service import GRPCInferenceServiceStub

        tensor, contents = v2_tensor(x)
        call = ModelInferRequest(model_name=model, inputs=[tensor], raw_input_contents=[contents])
        direct = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(self.server.grpc_address, direct) as channel:
            try:
                answer = GRPCInferenceServiceStub(channel).ModelInfer(call, timeout=60)
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.INVALID_ARGUMENT:
                    raise Refused(error.details()) from error
                raise
        [output], [data] = answer.outputs, answer.raw_output_contents
        assert output.datatype == "FP32"
        return np.frombuffer(data, "<f4").reshape(output.shape)


class Python:
    """`call(method, model, inputs)` goes to a `Client` or to a `Model`."""

    route = "predict"

    def __init__(self, call, server=None):
        self._call, self.server = call, server

    def predict(self, model, x):
        try:
            return self._call("predict", model, x)["output"]
        except ndserve.InputError as error:
            raise Refused(str(error)) from error

    def detect(self, model, picture):
        [found] = self._call("detect", model, picture)
        return [
            (x.label, x.class_index, *np.float32([x.confidence, x.probability, *x.box]))
            for x in found
        ]


class Run:
    def __init__(self, paths, folder):
        self._paths, self._folder = paths, folder

    def predict(self, model, x):
        with np.load(self._run(model, x, f"{model}.npz")) as arrays:
            return arrays["output"]

    def detect(self, model, picture):
        return listed(json.loads(self._run(model, picture, "out.jsonl").read_text())["detections"])

    def _run(self, model, x, output):
        if isinstance(x, bytes):
            (file := self._folder / "in.png").write_bytes(x)
        else:
            np.save(file := self._folder / "in.npy", x)
        command = [*COMMAND, "run", self._paths[model], file, "-o", self._folder / output]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
        if ended.returncode == 1:
            raise Refused(ended.stderr)
        ended.check_returncode()
        return self._folder / output


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    softmax = dense(2, 3, function="Softmax")
    path = tmp_path_factory.mktemp("transports") / "classifier.zip"
    write_zip(path, stack(softmax), [*WEIGHTS.ravel("F"), *BIAS])
    return {"classifier": path, "shapes": MODELS / "shapes"}


@pytest.fixture(scope="module")
def model(paths):
    """The answers of `Model` are those that all the others have to equal."""
    models = {name: ndserve.load(path) for name, path in paths.items()}
    return Python(lambda method, name, x: getattr(models[name], method)(x))


@pytest.fixture(scope="module")
def server(paths):
    with serving(*paths.values()) as server:
        yield server


@pytest.fixture(scope="module")
def transport(request, paths, tmp_path_factory):
    with ExitStack() as opened:
        match request.param:
            case "model":
                yield request.getfixturevalue("model")
            case "run":
                yield Run(paths, tmp_path_factory.mktemp("run"))
            case "embedded":
                yield HttpJson(
                    opened.enter_context(TestClient(ndserve.create_app([*paths.values()])))
                )
            case "ordinary":
                yield HttpMsgpack(opened.enter_context(serving(*paths.values(), "--no-fast-path")))
            case "grpc":
                pytest.importorskip("open_inference.grpc.service", reason="needs the grpc extra")
                yield Grpc(opened.enter_context(serving(*paths.values(), "--grpc-port", 0)))
            case "client":
                server = request.getfixturevalue("server")
                opened.enter_context(pytest.MonkeyPatch.context()).setenv("no_proxy", "127.0.0.1")
                client = opened.enter_context(ndserve.Client(str(server.base_url)))
                yield Python(lambda method, name, x: getattr(client, method)(name, x), server)
            case name:
                kinds = {"json": HttpJson, "msgpack": HttpMsgpack}
                kinds |= {"v2-json": V2Json, "v2-binary": V2Binary}
                yield kinds[name](request.getfixturevalue("server"))


def through(*names):
    return pytest.mark.parametrize("transport", names, indirect=True)


SERVED = "json", "msgpack", "ordinary", "embedded", "client", "v2-json", "v2-binary", "grpc"
ALL = (*SERVED, "model", "run")
# The Open Inference Protocol has no call for boxes.
RAW_ONLY = "v2-json", "v2-binary", "grpc"


def counts(server, model):
    """All that a server has counted for the model. Reading it is not a request to the model."""
    found = Counter()
    for family in text_string_to_metric_families(server.get("/metrics").raise_for_status().text):
        for name, labels, value, *_ in family.samples:
            is_count = name.endswith(("_total", "_count", "batch_rows_sum"))
            if is_count and labels.get("model") == model and "fast_path" not in name:
                details = (labels[key] for key in ("route", "code", "reason") if key in labels)
                found[" ".join([name.removeprefix("ndserve_"), *details])] += value
    everyone = server.get("/v2/models/stats").raise_for_status().json()["model_stats"]
    [stats] = (stats for stats in everyone if stats["name"] == model)
    found.update({key: stats[key] for key in ("inference_count", "execution_count")})
    found.update({f"stats {key}": x["count"] for key, x in stats["inference_stats"].items()})
    for batch in stats["batch_stats"]:
        found[f"batches of {batch['batch_size']}"] = batch["compute_infer"]["count"]
    return found


def counted(server, model, work):
    """By how much the work moves each count that it moves."""
    before = counts(server, model)
    work()
    after = counts(server, model)
    return {key: after[key] - before[key] for key in after | before if after[key] != before[key]}


def one_success(route, rows):
    stages = "success", "queue", "compute_input", "compute_infer", "compute_output"
    return {
        f"requests_total {route} 200": 1,
        f"request_seconds_count {route}": 1,
        "queue_seconds_count": 1,
        "run_seconds_count": 1,
        "batch_rows_count": 1,
        "batch_rows_sum": rows,
        "inference_count": rows,
        "execution_count": 1,
        f"batches of {rows}": 1,
        **{f"stats {stage}": 1 for stage in stages},
    }


def check_rows(transport, model, rows=ROWS):
    got, powers = transport.predict("classifier", rows), np.exp(rows @ WEIGHTS + BIAS)
    np.testing.assert_allclose(got, powers / powers.sum(axis=1, keepdims=True), rtol=1e-6)
    np.testing.assert_array_equal(got, model.predict("classifier", rows), strict=True)


def check_refusal(transport):
    with pytest.raises(Refused, match=r"\[-1, 2\].*\[2, 5\]|\[2, 5\].*\[-1, 2\]"):
        transport.predict("classifier", TOO_WIDE)


@through(*ALL)
def test_an_array_gets_the_same_scores(transport, model):
    check_rows(transport, model)


@through(*ALL)
def test_a_picture_gets_the_same_raw_output(transport, model):
    got = transport.predict("shapes", PICTURE)
    np.testing.assert_allclose(got, RECORDED["output"][:1], rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(got, model.predict("shapes", PICTURE), strict=True)


@through(*(name for name in ALL if name not in RAW_ONLY))
def test_a_picture_gets_the_same_boxes(transport, model):
    got = transport.detect("shapes", PICTURE)
    # A recorded box is its image, class, confidence and corners, in cells of 16 pixels.
    want = sorted((box for box in RECORDED["boxes"] if box[0] == 0), key=lambda box: -box[2])
    assert [box[:2] for box in got] == [(SHAPES[int(box[1])], box[1]) for box in want]
    np.testing.assert_allclose(
        [(box[2], *box[4:]) for box in got], [(box[2], *box[3:] * 16) for box in want], atol=1e-3
    )
    assert got == model.detect("shapes", PICTURE)


@through(*ALL)
def test_a_wrong_shape_is_refused(transport):
    check_refusal(transport)


@through(*SERVED)
def test_an_array_is_counted_alike(transport):
    moved = counted(transport.server, "classifier", lambda: transport.predict("classifier", ROWS))
    assert moved == one_success(transport.route, rows=2)


@through(*SERVED)
def test_a_picture_is_counted_alike(transport):
    has_boxes = hasattr(transport, "detect")
    call, route = (
        (transport.detect, "detect") if has_boxes else (transport.predict, transport.route)
    )
    moved = counted(transport.server, "shapes", lambda: call("shapes", PICTURE))
    assert moved == one_success(route, rows=1)


@through(*SERVED)
def test_a_refusal_is_counted_alike(transport):
    assert counted(transport.server, "classifier", lambda: check_refusal(transport)) == {
        f"requests_total {transport.route} 400": 1,
        f"request_seconds_count {transport.route}": 1,
        "errors_total bad_request": 1,
        "stats fail": 1,
    }


@through("json", "msgpack", "client", "v2-binary")
def test_the_fast_path_answers_and_counts_alike(transport, model):
    """A busy machine may send any request the ordinary way, so this goes on until five were fast.

    The values change each time, since the fast path remembers what it can of earlier bodies.
    """
    server, random = transport.server, np.random.default_rng(0)
    goal = answered_fast(server) + 5

    def enough_were_fast():
        before, rows = answered_fast(server), random.random((2, 2), np.float32)
        moved = counted(server, "classifier", lambda: check_rows(transport, model, rows))
        assert moved == one_success(transport.route, rows=2)
        after = server.metric("fast_path_requests_total", model="classifier")
        assert answered_fast(server) - before in (0, 1)
        return after >= goal

    wait_until(enough_were_fast, 30)


@through("ordinary")
def test_the_ordinary_path_is_not_counted_as_fast(transport, model):
    for _ in range(5):
        check_rows(transport, model)
    assert answered_fast(transport.server) == 0
