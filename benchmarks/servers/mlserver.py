"""Seldon's MLServer. Its REST API has no binary tensors; base64 in a BYTES tensor is nearest."""

import base64
from pathlib import Path

import orjson

from benchmarks.processes import free_port
from benchmarks.servers.peer import Peer
from benchmarks.setups import HOST, Post
from benchmarks.workloads import Array, Workload


class MLServer(Peer):
    name, version, manner = "MLServer", "1.7.1", "base64 in JSON, no workers"
    # With uvloop 0.24 it finds no event loop, and dies at start.
    extras = ("httptools==0.9.0", "uvloop==0.21.0")
    # Left to itself, pip finds no releases of these that go together.
    extras += ("opentelemetry-sdk==1.39.1", "opentelemetry-exporter-otlp-proto-grpc==1.39.1")
    extras += tuple(f"opentelemetry-instrumentation-{x}==0.60b1" for x in ("fastapi", "grpc"))

    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        server = {
            "host": HOST,
            "http_port": port,
            "grpc_port": free_port(),
            "parallel_workers": 0,
            # This is also the switch for the access log.
            "debug": False,
            "gzip_enabled": False,
            "metrics_endpoint": None,
            "tracing_server": None,
        }
        implementation, file = self.choose_runtime(workload)
        model = {
            "name": workload.name,
            "implementation": implementation,
            "parameters": {"uri": str(file)},
            "max_batch_size": self.batch if self.batch > 1 else 0,
            "max_batch_time": self.wait_ms / 1000,
        }
        (folder / "settings.json").write_bytes(orjson.dumps(server))
        (folder / "model-settings.json").write_bytes(orjson.dumps(model))
        return ["mlserver", "start", str(folder)]

    def choose_runtime(self, workload: Workload) -> tuple[str, Path]:
        """Give the model's class, and the file that it loads."""
        return "on_mlserver.OnnxModel", workload.file

    def request(self, workload: Workload) -> Post:
        data = [base64.b64encode(workload.sample.data).decode()]
        call = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1], "data": data}]}
        return Post(f"/v2/models/{workload.name}/infer", "application/json", orjson.dumps(call))

    def decode(self, body: bytes) -> Array:
        [output] = orjson.loads(body)["outputs"]
        [row] = output["data"]
        return super().decode(base64.b64decode(row))
