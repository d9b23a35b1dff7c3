"""One timed run of wrk, with every answer checked afterwards."""

import json
import math
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from benchmarks.bench import Failure
from benchmarks.calls import Caller
from benchmarks.processes import CLIENT_CORE, pinned
from benchmarks.setups import HOST, Setup
from benchmarks.workloads import Workload

_SCRIPT = Path(__file__).with_suffix(".lua")


class Run(TypedDict):
    median_ms: float
    per_second: float
    answers: int
    wrong: int
    non_2xx: int
    socket_errors: int


def require_clean(run: Run) -> Run:
    if not run["answers"] or run["wrong"] or run["non_2xx"] or run["socket_errors"]:
        raise Failure(f"requests failed or got wrong answers: {run}")
    return run


def run(setup: Setup, workload: Workload, port: int, connections: int, seconds: float) -> Run:
    post = setup.request(workload)
    with tempfile.TemporaryDirectory() as folder:
        body, answers = Path(folder, "body"), Path(folder, "answers")
        body.write_bytes(post.body)
        command = [
            *("wrk", "--threads=1", f"--connections={connections}"),
            f"--duration={math.ceil(seconds)}",
            *(f"--header={name}: {value}" for name, value in post.headers.items()),
            *("--timeout=30", f"--script={_SCRIPT}", f"http://{HOST}:{port}{post.path}"),
            *("--", str(body), post.content_type, str(answers), str(seconds)),
        ]
        output = subprocess.check_output(pinned(CLIENT_CORE, command), timeout=seconds + 60)
        result = json.loads(output.splitlines()[-1])
        counted = zip(_distinct(answers), result["counts"], strict=True)
        wrong = sum(count for answer, count in counted if not setup.is_right(workload, answer))
    # This waits behind the requests that wrk abandoned, which would else slow the next run.
    with Caller(port) as caller:
        caller.post(post)
    total = sum(result["counts"])
    return Run(
        median_ms=result["median"] / 1e3,
        # Timed to the last answer, since a slow model is cut off in the middle of one.
        per_second=round(total / result["seconds"], 3) if total else 0,
        answers=total,
        wrong=wrong,
        non_2xx=result["non_2xx"],
        socket_errors=result["socket_errors"],
    )


def _distinct(file: Path) -> Iterator[bytes]:
    with file.open("rb") as answers:
        while length := answers.readline():
            yield answers.read(int(length))
