"""mosec, whose front end is Rust."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.environments import install, same_version
from benchmarks.setups import HOST, Post, Setup
from benchmarks.workloads import Array, Workload

VERSION = "0.9.8"


@dataclass(frozen=True)
class Mosec(Setup):
    batch: int = 1
    wait_ms: int = 1

    @property
    def server(self) -> str:
        return f"mosec {VERSION}"

    @property
    def setting(self) -> str:
        batching = f"batch {self.batch} in {self.wait_ms} ms" if self.batch > 1 else "no batching"
        return f"msgpack, {batching}"

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        programs = install("mosec", [f"mosec=={VERSION}", same_version("onnxruntime"), "msgpack"])
        return [
            *("env", f"BENCH_MODEL={workload.file}", f"BENCH_BATCH={self.batch}"),
            f"BENCH_WAIT_MS={self.wait_ms}",
            *(str(programs / "python"), str(Path(__file__).parents[1] / "programs/on_mosec.py")),
            *(f"--address={HOST}", f"--port={port}", f"--path={folder / 'sockets'}"),
            *("--log-level=error", "--timeout=30000"),
        ]

    def request(self, workload: Workload) -> Post:
        body = msgspec.msgpack.encode({"data": workload.sample.tobytes()})
        return Post("/inference", "application/msgpack", body)

    def decode(self, body: bytes) -> Array:
        return np.frombuffer(msgspec.msgpack.decode(body)["data"], np.float32)


SETUPS = [Mosec(), Mosec(8), Mosec(16), Mosec(32), Mosec(32, 5)]
