"""`explain` and `backward` over HTTP, and through both clients."""

import asyncio
import io
import json

import httpx
import msgpack
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import ndserve
from ndserve import layers as L
from tests.support import raw
from tests.support.graphs import random_stack, recurrent_network
from tests.support.paths import MODELS
from tests.support.server import pack, serving, unpack, wait_until

LINEAR = random_stack([L.Dense(2, name="dense")], (3,))
W = LINEAR.get_weights()["dense/W"]
X = np.array([[1, -2, 3], [0.5, 0, -1]], np.float32)
EPSILON = np.array([[1, 0], [2, -1]], np.float32)
BACKWARD, EXPLAIN = "/models/linear/backward", "/models/linear/explain"
PICTURE = (MODELS / "shapes/sample.png").read_bytes()


def close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def statistics(server, model):
    return server.get(f"/v2/models/{model}/stats").json()["model_stats"][0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("explained")
    LINEAR.export(root / "linear.onnx", {"labels": ["1", "0"]})
    recurrent_network().export(root / "recurrent.onnx")
    random_stack([L.BatchNormalization()], (3,)).export(root / "normal.onnx")
    return root


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, MODELS / "shapes") as running:
        yield running


@pytest.fixture
def client(server, connect):
    return connect(str(server.base_url))


def test_backward_in_json_and_msgpack(server):
    body = {"inputs": X.tolist(), "epsilons": {"output": EPSILON.tolist()}}
    close(server.post(BACKWARD, json=body).json()["gradients"]["input"]["data"], EPSILON @ W.T)
    body = {"inputs": {"input": pack(X)}, "epsilons": pack(EPSILON), "wrt": ["dense/W"]}
    answer = server.send_msgpack(BACKWARD, body)
    close(unpack(msgpack.unpackb(answer.content)["gradients"]["dense/W"]), X.T @ EPSILON)


def test_a_lone_sample_is_answered_in_its_own_shape(server):
    answer = server.post(BACKWARD, json={"inputs": [1, 2, 3], "epsilons": [[0, 1]]}).json()
    close(answer["gradients"]["input"]["data"], W[:, 1])
    answer = server.post(f"{EXPLAIN}?method=saliency&target=index:1", json=[1, 2, 3]).json()
    close(answer["attributions"]["input"]["data"], abs(W[:, 1]))


def test_the_clients_take_gradients(client):
    close(client.backward("linear", X, EPSILON)["input"], EPSILON @ W.T)
    close(client.backward("linear", {"input": X}, EPSILON, wrt="dense/b")["dense/b"], [3, -1])
    # With the batch's own mean, a shift of every row changes nothing.
    shifted = client.backward("normal", X, np.ones_like(X), batch_statistics=True)
    close(shifted["input"], np.zeros_like(X))
    with pytest.raises(ndserve.InputError, match=r"epsilon.*shape \[2, 2\]"):
        client.backward("shapes", PICTURE, EPSILON)


def test_the_clients_explain(client):
    for baseline in (0.5, [1, 2, 3], {"input": X[::-1]}):
        found = client.explain(
            "linear", X, method="Integrated-Gradients", target=0, baseline=baseline
        )
        start = baseline["input"] if isinstance(baseline, dict) else baseline
        close(found["input"], (X - start) * W[:, 0])
        assert [check["error"] < 1e-4 for check in found.completeness] == [True, True]
    assert (found.method, found.score, found.targets[0]["label"]) == (
        "integrated_gradients",
        "output",
        "1",
    )
    # Text is a label first, and a number always an index.
    assert client.explain("linear", X, target="0").targets[0]["index"] == [1]
    shares = client.explain("recurrent", np.ones((2, 3, 5))).shares["input"]
    close(shares.sum(axis=1), [1, 1])
    [target] = client.explain("shapes", PICTURE, target="box:2").targets
    close(target["box"], client.detect("shapes", PICTURE)[0][2].box)


def test_a_heat_map_says_what_it_shows(server):
    path = "/models/shapes/explain?target=triangle"
    answer = server.post(path, content=PICTURE, headers={"accept": "image/png"})
    assert answer.headers["content-type"] == "image/png"
    assert Image.open(io.BytesIO(answer.content)).size == (480, 360)
    assert json.loads(answer.headers["x-explanation"])["targets"][0]["label"] == "triangle"


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        (BACKWARD, {}, "got no epsilons"),
        (BACKWARD, {"epsilons": [[1, 2]]}, "has shape [1, 2]; expected [2, 2]"),
        (BACKWARD, {"epsilons": EPSILON.tolist(), "wrt": ["dense/w"]}, "did you mean 'dense/W'"),
        (BACKWARD, {"epsilons": EPSILON.tolist(), "wrt": "dense"}, "wrt"),
        (BACKWARD, {"epsilons": EPSILON.tolist(), "state": {}}, "neither outputs nor state"),
        ("/models/linear/predict", {"epsilons": [[1, 2]]}, "unknown field `epsilons`"),
        (EXPLAIN, {"outputs": ["dense"]}, "?output="),
        (f"{EXPLAIN}?layer=dense", {}, "layer is for grad_cam, not for integrated_gradients"),
        (f"{EXPLAIN}?method=shap", {}, "unknown method 'shap'"),
        (f"{EXPLAIN}?method=grad_cam", {}, "grad_cam needs a convolution"),
        (f"{EXPLAIN}?steps=1", {}, "steps is '1'; expected a whole number from 4"),
        (f"{EXPLAIN}?method=integrated_gradients&baseline=nan", {}, "must be finite"),
        (f"{EXPLAIN}?method=integrated_gradients&baseline=1", {"baseline": 1}, "in both"),
        (f"{EXPLAIN}?target={'9' * 5000}", {}, "unknown label"),
    ],
    ids=range(14),
)
def test_mistakes_are_named(server, path, body, message):
    answer = server.post(path, json={"inputs": X.tolist(), **body})
    assert (answer.status_code, message in answer.json()["error"]) == (400, True), answer.text


def test_a_heat_map_needs_one_image(server):
    png = {"accept": "image/png"}
    assert "needs an image" in server.post(EXPLAIN, json=[[1, 2, 3]], headers=png).json()["error"]
    files = [("a", PICTURE), ("b", PICTURE)]
    assert "got 2 images" in server.post("/models/shapes/explain", files=files, headers=png).text


def test_backward_needs_the_admin_key_and_explain_any_key(folder):
    app = ndserve.create_app(folder / "linear.onnx", api_keys=["user"], admin_keys=["root"])
    client, body = TestClient(app), {"inputs": X.tolist()}

    def statuses(path, body):
        keys = [{}, {"x-api-key": "user"}, {"x-api-key": "root"}]
        return [client.post(path, json=body, headers=key).status_code for key in keys]

    assert statuses(BACKWARD, body | {"epsilons": EPSILON.tolist()}) == [401, 403, 200]
    assert statuses(EXPLAIN, body) == [401, 200, 200]
    assert {"/models/{name}/explain", "/models/{name}/backward"} <= app.openapi()["paths"].keys()


def test_the_openapi_example_of_backward_runs():
    app = ndserve.create_app(MODELS / "digits", admin_keys=["root"])
    bodies = app.openapi()["paths"]["/models/{name}/backward"]["post"]["requestBody"]["content"]
    client = TestClient(app, headers={"x-api-key": "root"})
    answer = client.post("/models/digits/backward", json=bodies["application/json"]["example"])
    assert answer.json()["gradients"]["input"]["shape"] == [1, 784]


def test_explain_can_be_switched_off(folder):
    app = ndserve.create_app(folder / "linear.onnx", explain=False)
    assert TestClient(app).post(EXPLAIN, json=X.tolist()).status_code == 403
    with serving(folder / "linear.onnx", env={"NDSERVE_NO_EXPLAIN": "1"}) as server:
        answer = server.post(EXPLAIN, json=X.tolist())
    assert (answer.status_code, "--no-explain" in answer.text) == (403, True)


def test_both_routes_keep_the_limits(folder):
    limits = ndserve.Limits(max_rows=1)
    app = ndserve.create_app(folder / "linear.onnx", limits=limits, admin_keys=["root"])
    client = TestClient(app, headers={"x-api-key": "root"})
    for path, more in ((EXPLAIN, {}), (BACKWARD, {"epsilons": EPSILON.tolist()})):
        answer = client.post(path, json={"inputs": X.tolist(), **more})
        assert (answer.status_code, "--max-rows" in answer.text) == (413, True)


def test_a_deadline_ends_an_explanation_and_frees_its_place(server):
    rows = {"inputs": pack(np.ones((60_000, 3), np.float32))}
    answer = server.send_msgpack(f"{EXPLAIN}?method=integrated_gradients&timeout=0.3", rows)
    assert answer.status_code == 504
    assert server.post(EXPLAIN, json=X.tolist()).status_code == 200
    for status in ("200", "504"):
        assert server.metric("requests_total", route="explain", model="linear", code=status)


def test_a_caller_who_leaves_ends_the_explanation(server):
    def runs():
        return statistics(server, "linear")["execution_count"]

    before = runs()
    with raw.connect(server) as caller:
        caller.sendall(raw.post(EXPLAIN, [[1, 2, 3]] * 10_000))
        wait_until(lambda: runs() > before + 10)
    wait_until(lambda: server.metric("requests_total", route="explain", code="499"), 20)
    ended = runs()
    assert server.post("/models/linear/predict", json=X.tolist()).status_code == 200
    # One run may have been under way.
    assert runs() <= ended + 2 and "Traceback" not in server.logged


def test_the_statistics_count_an_explanations_own_rows(server):
    before = statistics(server, "normal")
    assert server.post("/models/normal/explain", json=X.tolist()).status_code == 200
    after = statistics(server, "normal")
    assert after["inference_count"] - before["inference_count"] == len(X)
    assert after["execution_count"] - before["execution_count"] > 2


@pytest.mark.parametrize(
    ("model", "options", "shared"),
    [
        ("linear", {}, True),
        ("linear", {"wrt": ["dense/W"]}, False),
        ("normal", {"batch_statistics": True}, False),
    ],
)
def test_gradients_that_sum_over_rows_never_share_a_run(folder, model, options, shared):
    app = ndserve.create_app(folder / f"{model}.onnx", admin_keys=["root"])
    local, random = ndserve.load(folder / f"{model}.onnx"), np.random.default_rng(0)
    width = local.metadata["outputs"][0]["shape"][1]
    cases = [(random.normal(size=(3, 3)), random.normal(size=(3, width))) for _ in range(24)]

    async def burst():
        transport, key = httpx.ASGITransport(app), {"x-api-key": "root"}
        async with httpx.AsyncClient(transport=transport, base_url="http://x", headers=key) as http:

            async def ask(x, epsilon):
                body = {"inputs": x.tolist(), "epsilons": epsilon.tolist(), **options}
                return (await http.post(f"/models/{model}/backward", json=body)).json()

            # The scheduler batches only what it has built, and has learnt to be quick.
            for _ in range(12):
                await ask(*cases[0])
            answers = await asyncio.gather(*(ask(*case) for case in cases))
            return answers, (await http.get(f"/v2/models/{model}/stats")).json()

    answers, counts = asyncio.run(burst())
    assert (counts["model_stats"][0]["execution_count"] < 12 + len(cases)) == shared
    for case, answer in zip(cases, answers, strict=True):
        for name, alone in local.backward(*case, **options).items():
            close(answer["gradients"][name]["data"], alone)
