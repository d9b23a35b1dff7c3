"""ndserve, untuned."""

import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

import ndserve
from benchmarks.setups import HOST, Post, Setup
from benchmarks.workloads import Array, Workload


@dataclass(frozen=True)
class Ndserve(Setup):
    # Not "auto": the peers run on the CPU, so a machine's GPU must not change the comparison.
    device: str
    fast_path: bool = True

    @property
    def server(self) -> str:
        return f"ndserve {ndserve.__version__}"

    @property
    def setting(self) -> str:
        flags = "defaults" if self.fast_path else "--no-fast-path"
        return f"msgpack, {flags}" + ("" if self.device == "cpu" else f", on {self.device}")

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        flags = [f"--host={HOST}", f"--port={port}", f"--device={self.device}"]
        flags += [] if self.fast_path else ["--no-fast-path"]
        return [sys.executable, "-m", "ndserve", "serve", str(workload.file), *flags]

    def request(self, workload: Workload) -> Post:
        sample = workload.sample
        array = {"dtype": "float32", "shape": sample.shape, "data": sample.tobytes()}
        body = msgspec.msgpack.encode({"inputs": {"input": array}})
        return Post(f"/models/{workload.name}/predict", "application/msgpack", body)

    def decode(self, body: bytes) -> Array:
        output = msgspec.msgpack.decode(body)["outputs"]["output"]
        return np.frombuffer(output["data"], np.float32).reshape(output["shape"])
