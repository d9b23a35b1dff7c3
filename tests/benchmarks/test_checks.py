"""A server that answers wrongly under load is caught, and costs the others nothing."""

import shutil
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from benchmarks.bench import Bench
from benchmarks.rounds import compare
from benchmarks.setups import Post, Setup
from benchmarks.workloads import Workload

SAMPLE = np.array([[0.25, 0.75]], np.float32)
ECHO = Workload("echo", None, 2, SAMPLE, SAMPLE)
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
    "body", [b"", b"oops!", SAMPLE[:, :1].tobytes(), (SAMPLE * 1.001).tobytes(), b"\xff" * 8]
)
def test_what_is_not_the_answer_is_wrong(body):
    assert Echo(1).is_right(ECHO, SAMPLE.tobytes())
    assert not Echo(1).is_right(ECHO, body)


@pytest.mark.skipif(not (shutil.which("wrk") and shutil.which("taskset")), reason="needs wrk")
def test_an_occasional_wrong_answer_fails_only_its_server(tmp_path):
    bench = Bench(tmp_path, "cpu", rounds=1, seconds=1, peers=[], workloads=[])
    [cell] = compare(bench, ECHO, {"liar": [Echo(10)], "honest": [Echo(10**9)]})
    assert (cell["row"], cell["failed"]) == ("honest", False)
    [run] = cell["runs"]
    assert run["answers"] > run["wrong"] == 0
    [failure] = bench.failures
    assert "wrong answers" in failure
    assert "'wrong': 0" not in failure
