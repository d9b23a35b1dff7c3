"""ndserve, untuned."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

import ndserve
from benchmarks.servers.v2 import V2Binary
from benchmarks.setups import HOST, Post, Setup
from benchmarks.sources import importing_from
from benchmarks.workloads import Array, Workload

NDSERVE = [sys.executable, "-m", "ndserve"]


@dataclass(frozen=True)
class Ndserve(Setup):
    # Not "auto": the peers run on the CPU, so a machine's GPU must not change the comparison.
    device: str
    fast_path: bool = True
    other_models: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    # The folder to import ndserve from, in place of the installed one.
    source: Path | None = None

    @property
    def server(self) -> str:
        return f"ndserve {ndserve.__version__}"

    @property
    def setting(self) -> str:
        return "msgpack, " + ("defaults" if self.fast_path else "`--no-fast-path`")

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        flags = [f"--host={HOST}", f"--port={port}", f"--device={self.device}", *self.flags]
        flags += [] if self.fast_path else ["--no-fast-path"]
        command = [*NDSERVE, "serve", *map(str, (workload.file, *self.other_models)), *flags]
        return importing_from(self.source, command) if self.source else command

    def request(self, workload: Workload) -> Post:
        sample = workload.sample
        array = {"dtype": "float32", "shape": sample.shape, "data": sample.tobytes()}
        body = msgspec.msgpack.encode({"inputs": {"input": array}})
        return Post(f"/models/{workload.name}/predict", "application/msgpack", body)

    def decode(self, body: bytes) -> Array:
        output = msgspec.msgpack.decode(body)["outputs"]["output"]
        return np.frombuffer(output["data"], np.float32).reshape(output["shape"])


class NdserveJson(Ndserve):
    """Plain lists of numbers, both ways."""

    setting = "JSON, defaults"

    def request(self, workload: Workload) -> Post:
        body = json.dumps({"inputs": workload.sample.tolist()}).encode()
        return Post(f"/models/{workload.name}/predict", "application/json", body)

    def decode(self, body: bytes) -> Array:
        return np.array(json.loads(body)["outputs"]["output"]["data"], np.float32)


class NdserveV2(V2Binary, Ndserve):
    setting = "V2 binary, defaults"
