"""One timed run of wrk, with every answer checked afterwards."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import CLIENT_CORE, pinned
from benchmarks.setups import HOST, Setup
from benchmarks.workloads import Workload

_SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Run:
    median_ms: float
    per_second: float
    answers: int
    wrong: int
    non_2xx: int
    socket_errors: int

    @property
    def is_clean(self) -> bool:
        return self.answers > 0 and not (self.wrong or self.non_2xx or self.socket_errors)


def run(setup: Setup, workload: Workload, port: int, connections: int, seconds: int) -> Run:
    post = setup.request(workload)
    with tempfile.TemporaryDirectory() as folder:
        body, answers = Path(folder, "body"), Path(folder, "answers")
        body.write_bytes(post.body)
        command = [
            *("wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}"),
            *("--timeout=30", f"--script={_SCRIPT}", f"http://{HOST}:{port}{post.path}"),
            *("--", str(body), post.content_type, str(answers)),
        ]
        output = subprocess.check_output(pinned(CLIENT_CORE, command), timeout=seconds + 60)
        distinct = [bytes.fromhex(line) for line in answers.read_text().splitlines()]
    result = json.loads(output.splitlines()[-1])
    counted = zip(distinct, result["counts"], strict=True)
    total = sum(result["counts"])
    return Run(
        median_ms=result["median"] / 1e3,
        per_second=total / result["microseconds"] * 1e6,
        answers=total,
        wrong=sum(count for answer, count in counted if not _is_right(setup, workload, answer)),
        non_2xx=result["non_2xx"],
        socket_errors=result["socket_errors"],
    )


def _is_right(setup: Setup, workload: Workload, answer: bytes) -> bool:
    try:
        return workload.is_right(setup.decode(answer))
    except (ValueError, LookupError, TypeError):
        return False
