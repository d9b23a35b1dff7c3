"""`ndserve run` from one CSV to another, with every row of its answer checked."""

import io
import sys
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.bench import Failure
from benchmarks.processes import SERVER_CORE, finish, pinned
from benchmarks.servers.ours import NDSERVE
from benchmarks.servers.peer import PROGRAMS
from benchmarks.tables.forest import Forest

_LONGEST_SECONDS = 300


def write_rows(forest: Forest, file: Path, copies: int) -> None:
    """The columns are in reverse, so that only a match by name gives the right answers."""
    rows = io.StringIO()
    np.savetxt(rows, forest.sample[:, ::-1], "%.4f", ",")
    with file.open("w") as table:
        print(*forest.columns[::-1], sep=",", file=table)
        table.writelines([rows.getvalue()] * copies)


def time_run(forest: Forest, copies: int, device: str, folder: Path) -> dict[str, float]:
    """Run on so many copies of the forest's rows."""
    source, answers = folder / "rows.csv", folder / "answers.csv"
    write_rows(forest, source, copies)
    flags = forest.naming_flag, f"--device={device}", f"--output={answers}"
    command = [*NDSERVE, "run", str(forest.file), str(source), *flags]
    measure = [sys.executable, str(PROGRAMS / "measure.py"), str(_LONGEST_SECONDS)]
    seconds, peak = map(float, finish(pinned(SERVER_CORE, [*measure, *command])).split())
    check_answers(forest, answers, copies)
    figures = {"seconds": round(seconds, 3), "peak_mb": round(peak, 1)}
    return {"rows": copies * len(forest.sample), "bytes": source.stat().st_size, **figures}


def check_answers(forest: Forest, file: Path, copies: int) -> None:
    with file.open() as lines:
        names = next(lines).rstrip().split(",")
        scores = [names.index(f"probabilities_{name}") for name in forest.classes]
        for _ in range(copies):
            block = [line.rstrip().split(",") for line in islice(lines, len(forest.sample))]
            cells = np.array(block, str).reshape(-1, len(names))
            is_right = forest.is_right(cells[:, scores].astype(float))
            if not (is_right and forest.has_right_labels(cells[:, names.index("label")])):
                raise Failure("`ndserve run` gave wrong answers, or too few")
        if next(lines, None):
            raise Failure("`ndserve run` gave too many answers")
