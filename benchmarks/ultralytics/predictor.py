"""A process that runs program.py on the server's core."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.bench import Failure
from benchmarks.processes import SERVER_CORE, pinned
from tests.libraries.environment import ENVIRONMENT, is_installed
from tests.support.paths import ROOT


class Timing(NamedTuple):
    total_ms: float
    run_ms: float
    # Each holds x1, y1, x2, y2, a score and a class.
    boxes: list[list[float]]


class Predictor:
    def __init__(self, folder: Path, photo: Path) -> None:
        if not is_installed():
            raise Failure("Ultralytics is not installed; run `make libraries`")
        self._log = folder / "ultralytics.log"
        command = [
            ENVIRONMENT / "bin/python",
            "-m",
            "benchmarks.ultralytics.program",
            folder,
            photo,
        ]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                pinned(SERVER_CORE, list(map(str, command))),
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self) -> Self:
        self.file = Path(self._read())
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def predict(self, photo: Path) -> Timing:
        with suppress(BrokenPipeError):
            print(photo, file=self._process.stdin, flush=True)
        return Timing(*self._read())

    def _read(self) -> Any:
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise Failure(f"Ultralytics ended:\n{self._log.read_text()[-4000:]}")
