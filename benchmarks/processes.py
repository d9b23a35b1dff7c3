"""Starts a server on one core, and stops it."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.setups import HOST, Post, Setup
from benchmarks.workloads import Workload

SERVER_CORE, CLIENT_CORE = max(os.sched_getaffinity(0)), min(os.sched_getaffinity(0))

_START_SECONDS = 90
# Such variables would change a server's settings, or send its traces somewhere.
_NOT_INHERITED = ("NDSERVE_", "MLSERVER_", "OTEL_")


def pinned(core: int, command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(setup: Setup, workload: Workload) -> Iterator[int]:
    """The port of a server that has answered the workload's request."""
    env = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        port, post = free_port(), setup.request(workload)
        process = subprocess.Popen(
            pinned(SERVER_CORE, setup.prepare(workload, Path(folder), port)),
            cwd=folder,
            env=env | {"OTEL_SDK_DISABLED": "true"},
            stdout=log,
            stderr=log,
            # A group of its own, so that its workers can be stopped with it.
            process_group=0,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port, post):
                if process.poll() is not None or time.monotonic() > deadline:
                    output = Path(log.name).read_text()[-4000:]
                    raise SystemExit(f"{setup.server} ({setup.setting}) did not start:\n{output}")
                time.sleep(0.1)
            yield port
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(port: int, post: Post) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("POST", post.path, post.body, {"Content-Type": post.content_type})
        return connection.getresponse().status == 200
    return False
