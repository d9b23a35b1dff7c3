"""Seldon's MLServer, and the settings to search for its best."""

import base64
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from benchmarks.environments import install, same_version
from benchmarks.processes import free_port
from benchmarks.setups import HOST, Post, Setup
from benchmarks.workloads import Array, Workload

VERSION = "1.7.1"
_RUNTIME = Path(__file__).with_name("mlserver_runtime.py")


@dataclass(frozen=True)
class MLServer(Setup):
    # Its REST API has no binary tensors. The nearest thing is base64 in a BYTES tensor.
    as_base64: bool
    workers: int
    batch: int
    wait_ms: int

    @property
    def server(self) -> str:
        return f"MLServer {VERSION}"

    @property
    def setting(self) -> str:
        encoding = "base64 in JSON" if self.as_base64 else "JSON numbers"
        batching = f"batch {self.batch} in {self.wait_ms} ms" if self.batch else "no batching"
        return f"{encoding}, parallel_workers {self.workers}, {batching}"

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        packages = [
            f"mlserver=={VERSION}",
            same_version("onnxruntime"),
            # MLServer does not ask for it, but its uvicorn prefers this parser when it is there.
            same_version("httptools"),
            # With uvloop 0.24 its workers find no event loop, and die at start.
            "uvloop==0.21.0",
        ]
        programs = install("mlserver", packages)
        server = {
            "host": HOST,
            "http_port": port,
            "grpc_port": free_port(),
            "parallel_workers": self.workers,
            # This is also the switch for the access log.
            "debug": False,
            "gzip_enabled": False,
            "metrics_endpoint": None,
            "tracing_server": None,
        }
        model = {
            "name": workload.name,
            "implementation": f"{_RUNTIME.stem}.OnnxModel",
            "parameters": {"uri": str(workload.file)},
            "max_batch_size": self.batch,
            "max_batch_time": self.wait_ms / 1000,
        }
        (folder / "settings.json").write_bytes(orjson.dumps(server))
        (folder / "model-settings.json").write_bytes(orjson.dumps(model))
        shutil.copy(_RUNTIME, folder)
        return [str(programs / "mlserver"), "start", str(folder)]

    def request(self, workload: Workload) -> Post:
        sample = workload.sample
        tensor = (
            {"datatype": "BYTES", "shape": [1], "data": [base64.b64encode(sample.data).decode()]}
            if self.as_base64
            else {"datatype": "FP32", "shape": sample.shape, "data": sample.ravel()}
        )
        call = {"inputs": [{"name": "input", **tensor}]}
        body = orjson.dumps(call, option=orjson.OPT_SERIALIZE_NUMPY)
        return Post(f"/v2/models/{workload.name}/infer", "application/json", body)

    def decode(self, body: bytes) -> Array:
        [output] = orjson.loads(body)["outputs"]
        return np.array(output["data"], np.float32).reshape(output["shape"])


# For each number of workers, the batch sizes with their waits.
_BATCHING = {0: [(0, 0), (8, 1), (16, 5), (32, 1), (32, 10)], 1: [(0, 0), (16, 5), (32, 10)]}

SETUPS = [
    MLServer(as_base64, workers, batch, wait_ms)
    for as_base64 in (True, False)
    for workers, choices in _BATCHING.items()
    for batch, wait_ms in choices
]
