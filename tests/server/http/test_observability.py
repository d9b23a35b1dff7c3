"""Metrics, logs and traces."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from fastapi.testclient import TestClient

import ndserve
from ndserve.runtime.engine import Engine
from tests.support.server import serving, wait_until
from tests.support.zips import write_affine

X = {"dtype": "float32", "shape": [3, 2], "data": [1, 2] * 3}
PREDICT = "/models/affine/predict"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_affine(tmp_path_factory.mktemp("observed") / "affine.zip").parent
    (folder / "broken.zip").touch()
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--log-format", "json", "--access-log") as server:
        yield server


def test_the_metrics_count_what_happened(folder):
    with serving(folder) as server:
        for _ in range(4):
            server.post(PREDICT, json=X)
        server.post(PREDICT, json={})
        server.post("/models/broken/predict", json=X)
        want = {
            ("requests_total", "route=predict model=affine code=200"): 4,
            ("request_seconds_count", "route=predict model=affine"): 5,
            ("errors_total", ""): 2,
            ("errors_total", "model=affine reason=bad_request"): 1,
            ("errors_total", "model=broken reason=unavailable"): 1,
            ("queue_seconds_count", "model=affine"): 4,
            ("run_seconds_count", "model=affine"): 4,
            ("batch_rows_sum", "model=affine"): 12,
            ("loads_total", "model=affine outcome=ok"): 1,
            ("loads_total", "outcome=failed"): 1,
            ("load_seconds_count", ""): 2,
            ("model_ready", "model=affine"): 1,
            ("model_ready", ""): 1,
            ("queue_requests", ""): 0,
            ("queue_bytes", ""): 0,
            ("workers", ""): 1,
        }
        got = {
            (name, labels): server.metric(name, **dict(x.split("=") for x in labels.split()))
            for name, labels in want
        }
        assert got == want
        assert server.logged.count("WARNING request") == 2 and "status=200" not in server.logged


def test_callers_cannot_add_series(server):
    def series(word):
        server.post(f"/models/{word}/predict", json=X)
        server.post(f"/models/affine/detect?version={word}")
        server.get(f"/models/{word}")
        server.get(f"/{word}")
        server.post(f"/v2/repository/models/{word}/load")
        server.get("/metrics")
        return {line.rpartition(" ")[0] for line in server.get("/metrics").text.splitlines()}

    first = series("one")
    assert series("another") == first


def test_a_request_id_is_in_the_answer_and_the_log(server):
    def logged(response):
        request_id = response.headers["x-request-id"]
        entries = lambda: map(json.loads, server.logged.splitlines())  # noqa: E731
        [entry] = wait_until(lambda: [x for x in entries() if x.get("request_id") == request_id])
        return entry

    entry = logged(server.post(PREDICT, json=X, headers={"x-request-id": "mine-1"}))
    assert {"request_id": "mine-1", "status": 200, "model": "affine"}.items() <= entry.items()
    entry = logged(server.get('/a%0A{"level": "x"}', headers={"x-request-id": 'a" b'}))
    assert entry["path"] == '/a\n{"level": "x"}' and " " not in entry["request_id"]
    assert (entry["level"], entry["status"]) == ("warning", 404)


def test_a_bug_is_logged_and_not_shown(folder, monkeypatch, caplog):
    client = TestClient(ndserve.create_app(folder))
    monkeypatch.setattr(Engine, "make_request", lambda *_: {}["/a/secret/path"])
    response = client.post(PREDICT, json=X)
    assert response.status_code == 500 and "secret" not in response.json()["error"]
    [record] = [record for record in caplog.records if record.exc_info]
    assert record.fields["request_id"] == response.headers["x-request-id"]


def test_traces_reach_a_collector_under_the_callers_span(folder):
    protocol = pytest.importorskip(
        "opentelemetry.proto.collector.trace.v1.trace_service_pb2", reason="needs the otel extra"
    )
    spans = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            [resource] = protocol.ExportTraceServiceRequest.FromString(body).resource_spans
            spans.update({(self.path, x.name): x for s in resource.scope_spans for x in s.spans})
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        flags = "--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}"
        env = {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "OTEL_BSP_SCHEDULE_DELAY": "50"}
        with serving(folder, *flags, env=env) as server:
            parent = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
            assert server.post(PREDICT, json=X, headers=parent).is_success
            root = wait_until(lambda: spans.get(("/v1/traces", "POST /models/{name}/predict")))
        collector.shutdown()
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    stages = [spans["/v1/traces", name] for name in ("decode", "queue", "run", "encode")]
    assert {stage.parent_span_id for stage in stages} == {root.span_id}
    times = [t for x in stages for t in (x.start_time_unix_nano, x.end_time_unix_nano)]
    assert times == sorted(times)
