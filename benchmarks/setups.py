"""What the benchmark needs to know about a server."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import Array, Workload

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Post:
    path: str
    content_type: str
    body: bytes


class Setup(ABC):
    """One server at one setting."""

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
