"""A peer that is timed in its own process: it answers each line of JSON with another."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from benchmarks.bench import Failure
from benchmarks.processes import SERVER_CORE, environment, pinned
from tests.support.paths import ROOT


class Program:
    """It runs on the server's core."""

    def __init__(self, name: str, command: Sequence[str | Path], folder: Path) -> None:
        self._name, self._log = name, folder / f"{name}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                pinned(SERVER_CORE, list(map(str, command))),
                cwd=ROOT,
                env=environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def ask(self, question: object) -> Any:
        with suppress(BrokenPipeError):
            print(json.dumps(question), file=self._process.stdin, flush=True)
        return self.read()

    def read(self) -> Any:
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise Failure(f"{self._name} ended:\n{self._log.read_text()[-4000:]}")
