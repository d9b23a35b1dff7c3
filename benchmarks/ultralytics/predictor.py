"""A process that runs program.py on the server's core."""

from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.pipes import Program
from benchmarks.zoo import find_python


class Timing(NamedTuple):
    total_ms: float
    run_ms: float
    # Each holds x1, y1, x2, y2, a score and a class.
    boxes: list[list[float]]


class Predictor(Program):
    def __init__(self, folder: Path, photo: Path) -> None:
        program = find_python(), "-m", "benchmarks.ultralytics.program"
        super().__init__("Ultralytics", [*program, folder, photo], folder)

    def __enter__(self) -> Self:
        self.file = Path(self.read())
        return self

    def predict(self, photo: Path) -> Timing:
        return Timing(*self.ask(str(photo)))
