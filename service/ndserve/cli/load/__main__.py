"""The process that the load-test route starts. It reads a job, and prints the report."""

import os
import sys
import threading

import msgspec

from ndserve.cli.load.runner import Load, LoadTest, Observer, Thresholds
from ndserve.cli.load.target import TargetOptions, find_target
from ndserve.core.errors import NdserveError

_WARM_UP_SECONDS = 1.0


class _Job(msgspec.Struct):
    target: TargetOptions
    duration: float
    concurrency: list[int]


def _run_job(job: _Job) -> dict[str, object]:
    try:
        target = find_target(job.target)
    except NdserveError as error:
        return {"error": str(error)}
    test = LoadTest(target, min(_WARM_UP_SECONDS, job.duration), Thresholds(), Observer())
    report = test.sweep([Load(n, job.duration) for n in job.concurrency])
    if report.stopped:
        return {"error": report.stopped}
    return {name: getattr(report, name) for name in ("model", "version", "request", "steps")}


def _exit_with_server() -> None:
    """The pipe closes when the server ends, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=_Job)
    threading.Thread(target=_exit_with_server, daemon=True).start()
    sys.stdout.buffer.write(msgspec.json.encode(_run_job(job)))
