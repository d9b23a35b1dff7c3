"""Readiness, and the app inside someone else's program."""

import itertools
import os
import threading

import numpy as np
import pytest
from fastapi import FastAPI, Response
from fastapi.testclient import TestClient

import ndserve
from ndserve.core import errors
from ndserve.server.repository import loader
from tests.support.paths import MODELS
from tests.support.server import wait_until
from tests.support.zips import write_affine

X = {"dtype": "float32", "shape": [1, 2], "data": [1, 2]}


@pytest.fixture
def folder(tmp_path):
    return write_affine(tmp_path / "affine.zip").parent


def ready(paths, **options):
    return TestClient(ndserve.create_app(paths, **options)).get("/v2/health/ready").status_code


def test_ready_needs_one_model_or_with_strict_ready_all(folder):
    assert ready(folder, strict_ready=True) == 200
    (folder / "broken.zip").touch()
    assert (ready(folder), ready(folder, strict_ready=True)) == (200, 503)
    assert ready(folder / "broken.zip") == 503


def test_while_loading_it_is_live_but_not_ready(folder, monkeypatch):
    go, read = threading.Event(), loader.read_blueprint
    monkeypatch.setattr(loader, "read_blueprint", lambda *given: go.wait(60) and read(*given))
    client = TestClient(ndserve.create_app(folder, wait=False))
    assert client.get("/v2/health/live").status_code == 200
    assert client.get("/v2/health/ready").status_code == 503
    assert client.get("/models").json()["models"][0]["state"] == "loading"
    response = client.post("/models/affine/predict", json=X)
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    go.set()
    assert wait_until(lambda: client.get("/v2/health/ready").is_success)


def test_a_name_that_is_not_utf_8_spoils_no_answer(tmp_path, caplog):
    # pytest could not report a log line with this name.
    caplog.set_level("CRITICAL", "ndserve")
    write_affine(tmp_path / os.fsdecode(b"caf\xe9.zip"))
    (tmp_path / os.fsdecode(b"th\xe9.zip")).touch()
    client = TestClient(ndserve.create_app(tmp_path))
    assert [model["state"] for model in client.get("/models").json()["models"]] == [
        "ready",
        "failed",
    ]
    assert client.get("/metrics").is_success


def test_a_mounted_app_answers_as_a_bare_one(folder):
    outer, inner = FastAPI(), ndserve.create_app(folder / "affine.zip", name="renamed")
    outer.mount("/ml", inner)
    for body in (X, X | {"shape": [2, 1]}):
        bare = TestClient(inner).post("/models/renamed/predict", json=body)
        mounted = TestClient(outer).post("/ml/models/renamed/predict", json=body)
        assert bare.status_code == (200 if body is X else 400)
        assert (mounted.status_code, mounted.content) == (bare.status_code, bare.content)


def test_the_users_middleware_sees_predict(folder):
    app = ndserve.create_app(folder)

    @app.middleware("http")
    async def refuse_everyone(request, call_next):
        return Response(status_code=401)

    assert TestClient(app).post("/models/affine/predict", json=X).status_code == 401


def test_each_series_of_errors_exists_before_its_first_error(folder):
    text = TestClient(ndserve.create_app(folder)).get("/metrics").text
    reasons = {error.reason for error in vars(errors).values() if hasattr(error, "reason")}
    for model, reason in itertools.product(["", "affine"], reasons):
        assert f'ndserve_errors_total{{model="{model}",reason="{reason}"}} 0.0' in text


def test_a_lone_sample_is_taken_in_process_as_over_http(folder):
    model = ndserve.load(folder / "affine.zip")
    assert model.predict([1, 2])["output"].tolist() == [[12, 24]]
    assert model.backward({"input": [1, 2]}, [[1, 0]])["input"].tolist() == [2, 0]
    assert model.explain([1, 2], method="saliency")["input"].tolist() == [0, 2]
    assert ndserve.load(MODELS / "shapes").detect(np.zeros((3, 96, 96))) == [[]]
