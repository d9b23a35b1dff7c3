"""NVIDIA's Triton with its onnxruntime backend, from the installation that TRITON_DIR names."""

import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.servers.peer import Peer
from benchmarks.servers.v2 import V2Binary
from benchmarks.setups import HOST
from benchmarks.workloads import Workload


def find_installation() -> Path | None:
    """The folder holds `bin/tritonserver`, `backends/onnxruntime` and `TRITON_VERSION`."""
    folder = os.environ.get("TRITON_DIR")
    return Path(folder).resolve() if folder else None


@dataclass(frozen=True)
class Triton(V2Binary, Peer):
    large_requests_at_once = 32

    http_threads: int = 1

    @property
    def server(self) -> str:
        return f"Triton {(find_installation() / 'TRITON_VERSION').read_text().strip()}"

    @property
    def manner(self) -> str:
        return f"V2 binary, `--http-thread-count={self.http_threads}`"

    @classmethod
    def install(cls) -> Path:
        return find_installation() / "bin"

    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        model = folder / "models" / workload.name
        (model / "1").mkdir(parents=True)
        (model / "1/model.onnx").symlink_to(workload.file)
        (model / "config.pbtxt").write_text("\n".join(self._configure()))
        return [
            *("tritonserver", f"--model-repository={model.parent}"),
            f"--backend-directory={find_installation() / 'backends'}",
            *(f"--http-address={HOST}", f"--http-port={port}"),
            f"--http-thread-count={self.http_threads}",
            *("--allow-grpc=false", "--allow-metrics=false", "--log-info=false"),
        ]

    def _configure(self) -> list[str]:
        """Triton reads the inputs and outputs from the graph."""
        batcher = f"dynamic_batching {{ max_queue_delay_microseconds: {1000 * self.wait_ms} }}"
        return [
            'backend: "onnxruntime"',
            f"max_batch_size: {self.batch}",
            batcher if self.batch > 1 else "",
            "instance_group { kind: KIND_CPU, count: 1 }",
            'parameters { key: "intra_op_thread_count", value { string_value: "1" } }',
        ]
