"""OpenVINO as a peer, in an environment and a process of its own."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import cpu
from benchmarks.environments import install
from benchmarks.pairs import Side
from benchmarks.pipes import Program
from benchmarks.servers.peer import PROGRAMS
from benchmarks.workloads import TOLERANCE, Array, Feeds

# bfloat16 keeps 8 bits of a value, so its bound only tells an answer from nonsense.
TOLERANCES = {"float32": TOLERANCE, "bfloat16": 0.1}


def list_precisions() -> list[str]:
    return ["float32", "bfloat16"] if cpu.has("bfloat16") else ["float32"]


@contextmanager
def running(
    graph: Path, feeds: Feeds, precision: str, check: Callable[[Array], None]
) -> Iterator[Side]:
    def time_ms() -> float:
        ms = program.ask(str(output))
        check(np.load(output))
        return ms

    python = install("openvino", ["openvino==2026.5.1"]) / "python"
    with tempfile.TemporaryDirectory() as folder:
        inputs, output = Path(folder, "inputs.npz"), Path(folder, "output.npy")
        np.savez(inputs, **feeds)
        command = [python, PROGRAMS / "on_openvino.py", graph, inputs, precision]
        with Program("OpenVINO", command, Path(folder)) as program:
            # If it cannot answer, it fails here, before the others' turns depend on it.
            time_ms()
            yield time_ms
