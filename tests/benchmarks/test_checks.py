"""A server that answers wrongly under load is caught, and costs the others nothing."""

import shutil
import sys
import time
from dataclasses import dataclass, replace

import numpy as np
import psutil
import pytest

from benchmarks import wrk
from benchmarks.bench import Bench, Failure
from benchmarks.processes import serving, serving_together
from benchmarks.rounds import compare
from benchmarks.servers import settings
from benchmarks.servers.triton import Triton
from benchmarks.setups import Post, Setup
from benchmarks.workloads import Workload

SAMPLE = np.array([[0.25, 0.75]], np.float32)
ECHO = Workload("echo", None, 2, SAMPLE, SAMPLE)
needs_wrk = pytest.mark.skipif(
    not (shutil.which("wrk") and shutil.which("taskset")), reason="needs wrk"
)
PROGRAM = """
import http.server, itertools, sys

port, period = map(int, sys.argv[1:])
count = itertools.count(1)

class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body if next(count) % period else body[4:] + body[:4])

    do_GET = do_POST

http.server.ThreadingHTTPServer(("127.0.0.1", port), Echo).serve_forever()
"""


@dataclass(frozen=True)
class Echo(Setup):
    wrong_every: int
    server, setting, batch = "echo", "plain", 2

    def prepare(self, workload, folder, port):
        return [sys.executable, "-c", PROGRAM, str(port), str(self.wrong_every)]

    def request(self, workload):
        return Post("/", "application/octet-stream", workload.sample.tobytes())

    def decode(self, body):
        return np.frombuffer(body, np.float32)


@pytest.mark.parametrize(
    "body", [b"", b"oops!", SAMPLE[:, :1].tobytes(), (SAMPLE + 8e-6).tobytes(), b"\xff" * 8]
)
def test_what_is_not_the_answer_is_wrong(body):
    assert Echo(1).is_right(ECHO, (SAMPLE + 7e-6).tobytes())
    assert not Echo(1).is_right(ECHO, body)


@needs_wrk
@pytest.mark.slow
def test_an_occasional_wrong_answer_fails_only_its_server(tmp_path):
    bench = Bench(tmp_path, "cpu", rounds=1, seconds=1, peers=[], workloads=[])
    [cell] = compare(bench, ECHO, {"liar": [Echo(10)], "honest": [Echo(10**9)]})
    assert (cell["row"], cell["failed"]) == ("honest", False)
    [run] = cell["runs"]
    assert run["answers"] > run["wrong"] == 0
    [failure] = bench.failures
    assert "wrong answers" in failure
    assert "'wrong': 0" not in failure


@needs_wrk
def test_a_run_can_be_shorter_than_a_second():
    with serving(Echo(10**9), ECHO) as server:
        started = time.monotonic()
        run = wrk.require_clean(wrk.run(Echo(10**9), ECHO, server.port, 2, 0.05))
        assert time.monotonic() - started < 1
    assert run["answers"] / run["per_second"] >= 0.0499


@dataclass(frozen=True)
class Delayed(Echo):
    prelude: str

    def prepare(self, workload, folder, port):
        python, flag, program, *arguments = super().prepare(workload, folder, port)
        return [python, flag, f"{self.prelude}\n{program}", *arguments]


@needs_wrk
def test_servers_that_start_together_are_charged_for_their_own_work():
    spin = "import time\nwhile time.process_time() < {}: pass"
    setups = [Delayed(10**9, spin.format(seconds)) for seconds in (1.2, 0.4)]
    with serving_together(setups, ECHO) as (slow, quick):
        # On the clock, the ratio is about 2.
        assert 2.2 < slow.ready_seconds / quick.ready_seconds < 4


@needs_wrk
def test_a_failed_start_leaves_no_other_server_running():
    before = psutil.Process().children()
    setups = [Delayed(10**9, "raise SystemExit"), Echo(10**9)]
    with pytest.raises(Failure, match="did not start"), serving_together(setups, ECHO):
        pass
    assert set(psutil.Process().children()) <= set(before)


def test_triton_is_left_out_unless_its_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_DIR", raising=False)
    assert settings("triton", ECHO) == []
    monkeypatch.setenv("TRITON_DIR", str(tmp_path))
    command = settings("triton", ECHO)[0].prepare(replace(ECHO, file=tmp_path), tmp_path, 1)
    private = {"--http-address=127.0.0.1", "--allow-grpc=false", "--allow-metrics=false"}
    assert {str(tmp_path / "bin/tritonserver"), *private} <= set(command)


@pytest.mark.parametrize("rows", [1, 10, 100, 1000])
def test_binary_values_are_aligned(rows):
    post = Triton().request(replace(ECHO, sample=SAMPLE.repeat(rows, 0)))
    assert int(post.headers["Inference-Header-Content-Length"]) % SAMPLE.itemsize == 0
