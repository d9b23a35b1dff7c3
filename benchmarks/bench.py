"""What every section is given: the options, the workloads, and a place to report a failure."""

import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.workloads import Workload, make

_STARTED = time.monotonic()


class Failure(Exception):
    """A server did not start or an answer was wrong, so there is no figure to give."""


@dataclass
class Bench:
    folder: Path
    device: str
    rounds: int
    seconds: int
    peers: Sequence[str]
    workloads: Sequence[str]
    failures: list[str] = field(default_factory=list)
    _made: dict[str, Workload] = field(default_factory=dict)

    def select(self, names: Iterable[str]) -> list[str]:
        """Those of a section's workloads that were asked for."""
        return [name for name in names if name in self.workloads]

    def workload(self, name: str) -> Workload:
        if name not in self._made:
            self._made[name] = make(name, self.folder)
        return self._made[name]

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Report a failure and go on, so that it costs no other figure."""
        try:
            yield
        except Exception as error:
            say(f"FAILED {what}: {error if isinstance(error, Failure) else traceback.format_exc()}")
            self.failures.append(f"{what}: {error}".splitlines()[0])


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"{minutes:2}:{seconds:02} {text}", file=sys.stderr, flush=True)
