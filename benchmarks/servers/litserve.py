"""Lightning's LitServe."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.servers.peer import Peer
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class LitServe(Peer):
    name, version, ready_path = "LitServe", "0.2.19", "/health"

    fast_queue: bool = False

    @property
    def manner(self) -> str:
        return "raw bytes" + (", fast_queue" if self.fast_queue else "")

    def command(self, workload: Workload, folder: Path, port: int) -> list[str]:
        return ["python", "-m", "on_litserve"]
