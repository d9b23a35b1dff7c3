"""A real `ndserve serve` process on loopback, and a client that shares no code with it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import msgpack
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "ndserve"]
# Ends a server that takes more than 1.5 GB of memory or two minutes of processor time.
CAPPED = ["prlimit", "--data=1500000000", "--cpu=120"] if shutil.which("prlimit") else []
MSGPACK = {"content-type": "application/msgpack"}


def pack(array):
    array = np.asarray(array)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def unpack(tensor):
    return np.frombuffer(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


class Server(httpx.Client):
    log: Path
    process: subprocess.Popen

    def send_msgpack(self, path, body, **options):
        return self.post(path, content=msgpack.packb(body), headers=MSGPACK, **options)

    def predict(self, model, inputs, **extra):
        body = {"inputs": {name: pack(array) for name, array in inputs.items()}, **extra}
        response = self.send_msgpack(f"/models/{model}/predict", body)
        assert response.status_code == 200, response.text
        return {name: unpack(x) for name, x in msgpack.unpackb(response.content)["outputs"].items()}

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("/metrics").raise_for_status().text)
        samples = (x for family in families for x in family.samples if x.name == f"ndserve_{name}")
        return sum(x.value for x in samples if labels.items() <= x.labels.items())

    def workers(self):
        """The pid of each worker, by its index."""
        return {
            int(a): int(b) for a, b in re.findall(r"worker (\d+) has the pid (\d+)", self.logged)
        }

    @property
    def grpc_address(self):
        return wait_until(lambda: re.search(r"gRPC on (127\.0\.0\.1:\d+)", self.logged))[1]

    @property
    def logged(self):
        return self.log.read_text()

    def states(self):
        return {model["name"]: model for model in self.get("/models").json()["models"]}

    def wait_for_loads(self):
        def loaded():
            versions = [v for model in self.states().values() for v in model["versions"]]
            return versions and all(version["state"] != "loading" for version in versions)

        wait_until(loaded)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


@contextmanager
def serving(*arguments, env=None, wait=True, prefix=(), command=COMMAND, cwd=None, **client):
    """`prefix` is a command to run it under, and `client` has options for httpx."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        words = [*prefix, *command, "serve", "--port", "0", *map(str, arguments)]
        with log.open("w") as file:
            process = subprocess.Popen(words, stderr=file, cwd=cwd, env=os.environ | (env or {}))

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"(?<=listening on )https?://127\.0\.0\.1:\d+", log.read_text())

        try:
            url = wait_until(address)[0]
            with Server(base_url=url, timeout=60, trust_env=False, **client) as server:
                server.log, server.process = log, process
                if wait:
                    server.wait_for_loads()
                yield server
        finally:
            process.terminate()
            process.wait(30)
