"""What the benchmark needs to know about a server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.workloads import Array, Workload

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Post:
    path: str
    content_type: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)


class Setup(ABC):
    """One server at one setting."""

    # The most requests that it waits for. One that waits is not tried on a lone connection.
    batch: int = 1
    ready_path: str = "/v2/health/ready"

    @property
    @abstractmethod
    def server(self) -> str:
        """Its name and version."""

    @property
    @abstractmethod
    def setting(self) -> str:
        """The setting in words, for the table."""

    @abstractmethod
    def prepare(self, workload: Workload, folder: Path, port: int) -> list[str]:
        """Install and configure it, and give the command that serves on `HOST` from `folder`."""

    @abstractmethod
    def request(self, workload: Workload) -> Post:
        """The request for the workload's sample."""

    @abstractmethod
    def decode(self, body: bytes) -> Array:
        """The output in an answer."""

    def connections(self, workload: Workload) -> int:
        """How many it gets under load."""
        return workload.connections

    def is_right(self, workload: Workload, body: bytes) -> bool:
        try:
            return workload.is_right(self.decode(body))
        except (ValueError, LookupError, TypeError):
            return False

    def __str__(self) -> str:
        return f"{self.server} ({self.setting})"
