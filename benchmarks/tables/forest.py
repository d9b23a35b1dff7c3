"""A forest's files, with rows and what scikit-learn answers to them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.processes import finish
from benchmarks.servers.peer import PROGRAMS
from benchmarks.workloads import Array, Workload

COLUMNS, ROWS = 24, 100_000
_CONNECTIONS, _TOLERANCE = 32, 1e-5


@dataclass(frozen=True)
class Forest(Workload):
    """`sample` has the rows, and `expected` their probabilities."""

    classes: NDArray[np.str_]

    is_large = False

    @property
    def columns(self) -> list[str]:
        return [f"feature_{number}" for number in range(self.sample.shape[1])]

    @property
    def naming_flag(self) -> str:
        return f"--set=table.columns={json.dumps(self.columns)}"

    def is_right(self, answer: Array) -> bool:
        same_size = answer.size == self.expected.size
        return same_size and np.allclose(answer.ravel(), self.expected.ravel(), 0, _TOLERANCE)

    def has_right_labels(self, labels: NDArray[np.str_]) -> bool:
        """Where classes tie, rounding picks among them."""
        is_best = self.expected >= self.expected.max(axis=1, keepdims=True) - _TOLERANCE
        is_named = labels[:, None] == self.classes
        return is_named.shape == is_best.shape and bool((is_named & is_best).any(axis=1).all())


def fit(programs: Path, folder: Path) -> Forest:
    command = programs / "python", PROGRAMS / "fit_forest.py", folder, COLUMNS, ROWS
    finish(list(map(str, command)))
    with np.load(folder / "rows.npz") as saved:
        arrays = saved["rows"], saved["shares"], saved["classes"]
    return Forest("forest", folder / "forest.onnx", _CONNECTIONS, *arrays)
