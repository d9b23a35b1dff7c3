"""BentoML. Only a list can be batched, so batching needs JSON."""

import base64
from pathlib import Path

import orjson

from benchmarks.servers.peer import PROGRAMS, Peer
from benchmarks.setups import HOST, Post
from benchmarks.workloads import Array, Workload


class BentoML(Peer):
    name, version, ready_path = "BentoML", "1.4.40", "/readyz"

    @property
    def manner(self) -> str:
        return "base64 in JSON" if self.batch > 1 else "raw bytes, run on the event loop"

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        return ["env", f"BENTOML_HOME={folder}", *super().prepare(workload, folder, port)]

    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        flags = [f"--host={HOST}", f"--port={port}", f"--working-dir={PROGRAMS}"]
        return ["bentoml", "serve", "on_bentoml:Inference", *flags, "--do-not-track"]

    def request(self, workload: Workload) -> Post:
        if self.batch == 1:
            return super().request(workload)
        body = orjson.dumps({"rows": [base64.b64encode(workload.sample.data).decode()]})
        return Post("/batched", "application/json", body)

    def decode(self, body: bytes) -> Array:
        return super().decode(base64.b64decode(orjson.loads(body)[0]) if self.batch > 1 else body)
