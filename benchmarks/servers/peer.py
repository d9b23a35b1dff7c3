"""What the peers have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from benchmarks.environments import install, same_version
from benchmarks.setups import HOST, Post, Setup
from benchmarks.workloads import Array, Workload

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
# Few of the peers ask for these, but uvicorn is quicker when it finds them.
QUICK_UVICORN = ("httptools==0.9.0", "uvloop==0.24.0")


@dataclass(frozen=True)
class Peer(Setup):
    """Unless a subclass says otherwise, a request and an answer are just the array's bytes."""

    name: ClassVar[str]
    version: ClassVar[str]
    # By default this is its name.
    package: ClassVar[str] = ""
    extras: ClassVar[tuple[str, ...]] = QUICK_UVICORN
    # With more, a slow peer would end a run with many requests half done, and none of them counted.
    large_requests_at_once: ClassVar[int] = 4

    batch: int = 1
    wait_ms: int = 0

    @property
    def server(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def setting(self) -> str:
        batching = f"batch {self.batch}" if self.batch > 1 else "no batching"
        return f"{self.manner}, {batching}" + (f" in {self.wait_ms} ms" if self.wait_ms else "")

    @property
    def manner(self) -> str:
        """The setting, but for batching."""
        return "raw bytes"

    @abstractmethod
    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        """It starts with the name of a program in the peer's environment."""

    @classmethod
    def install(cls) -> Path:
        """Give the folder of its environment's programs."""
        package = cls.package or cls.name.lower()
        return install(
            package, [f"{package}=={cls.version}", same_version("onnxruntime"), *cls.extras]
        )

    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        program, *arguments = self.command(workload, folder, port)
        told = {"model": workload.file, "host": HOST, "port": port, **vars(self)}
        variables = [f"BENCH_{key.upper()}={value}" for key, value in told.items()]
        path = str(self.install() / program)
        return ["env", f"PYTHONPATH={PROGRAMS}", *variables, path, *arguments]

    def connections(self, workload: Workload) -> int:
        most = self.large_requests_at_once if workload.is_large else workload.connections
        return min(most, workload.connections)

    def request(self, workload: Workload) -> Post:
        return Post("/predict", "application/octet-stream", workload.sample.tobytes())

    def decode(self, body: bytes) -> Array:
        return np.frombuffer(body, np.float32)
