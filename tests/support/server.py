"""A real `ndserve serve` process on loopback, and a client that shares no code with it."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import msgpack
import numpy as np

COMMAND = [sys.executable, "-m", "ndserve"]
MSGPACK = {"content-type": "application/msgpack"}


def pack(array):
    array = np.asarray(array)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def unpack(tensor):
    return np.frombuffer(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


class Server(httpx.Client):
    log: Path

    def send_msgpack(self, path, body, **options):
        return self.post(path, content=msgpack.packb(body), headers=MSGPACK, **options)

    def predict(self, model, inputs, **extra):
        body = {"inputs": {name: pack(array) for name, array in inputs.items()}, **extra}
        response = self.send_msgpack(f"/models/{model}/predict", body)
        assert response.status_code == 200, response.text
        return {name: unpack(x) for name, x in msgpack.unpackb(response.content)["outputs"].items()}

    def states(self):
        return {model["name"]: model for model in self.get("/models").json()["models"]}

    def wait_for_loads(self):
        def loaded():
            versions = [v for model in self.states().values() for v in model["versions"]]
            return all(version["state"] != "loading" for version in versions)

        wait_until(loaded)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


@contextmanager
def serving(*arguments, env=None, wait=True):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        command = [*COMMAND, "serve", "--port", "0", *map(str, arguments)]
        with log.open("w") as file:
            process = subprocess.Popen(command, stderr=file, env=os.environ | (env or {}))

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://127\.0\.0\.1:\d+", log.read_text())

        try:
            with Server(base_url=wait_until(address)[0], timeout=60, trust_env=False) as server:
                server.log = log
                if wait:
                    server.wait_for_loads()
                yield server
        finally:
            process.terminate()
            process.wait(30)
