"""What the pipeline promises on every route."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fastapi.testclient import TestClient

import ndserve
from ndserve import Limits
from ndserve.tasks.explain.task import Explain
from tests.support.graphs import recurrent_network
from tests.support.paths import MODELS
from tests.support.zips import write_affine


@pytest.mark.parametrize("tail", ["predict", "predict%0A", "predict/", "explain", "mine"])
@pytest.mark.parametrize("is_traced", [False, True])
def test_no_path_gets_past_the_key(tmp_path, tail, is_traced):
    traces = pytest.importorskip("opentelemetry.sdk.trace").TracerProvider() if is_traced else None
    app = ndserve.create_app(
        write_affine(tmp_path / "m.zip"), api_keys=["k"], tracer_provider=traces
    )
    app.post("/models/{name}/{action}")(lambda: "the owner's own route")
    client = TestClient(app)
    assert client.post(f"/models/m/{tail}", json=[[1, 2]]).status_code == 401
    answer = client.post("/models/m/predict", json=[[1, 2]], headers={"x-api-key": "k"})
    assert answer.json()["outputs"]["output"]["data"] == [[12, 24]]


def test_an_explanation_does_not_hold_up_a_detection(monkeypatch):
    is_drawing, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(Explain, "draw", lambda *_: is_drawing.set() or may_end.wait(60) * b"png")
    picture = (MODELS / "shapes/sample.png").read_bytes()
    with TestClient(ndserve.create_app(MODELS / "shapes")) as client, ThreadPoolExecutor(1) as pool:
        options = {"content": picture, "headers": {"accept": "image/png"}}
        explained = pool.submit(client.post, "/models/shapes/explain?method=saliency", **options)
        assert is_drawing.wait(60)
        detected = client.post("/models/shapes/detect?timeout=10", content=picture)
        may_end.set()
        assert (detected.status_code, explained.result().content) == (200, b"png")


def test_the_limit_on_lists_counts_outputs_and_state_together(tmp_path):
    recurrent_network().export(tmp_path / "m.onnx")
    body = {"inputs": np.zeros((50, 3, 1)).tolist(), "state": {}}
    answer = TestClient(ndserve.create_app(tmp_path)).post("/models/m/predict", json=body).json()
    arrays = [*answer["outputs"].values(), *answer["state"].values()]
    count = sum(np.prod(x["shape"]) for x in arrays if isinstance(x, dict))
    client = TestClient(ndserve.create_app(tmp_path, limits=Limits(max_list_values=int(count) - 1)))
    assert f"the answer has {count} values" in client.post("/models/m/predict", json=body).text
