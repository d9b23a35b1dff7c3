"""The process that the load-test route starts. It reads an order, and prints the answer."""

import os
import sys
import threading

import msgspec

from ndserve.cli.load.payloads import made_up
from ndserve.cli.load.steps import Load
from ndserve.cli.load.target import Aim, find_target
from ndserve.cli.load.trials import Observer, Thresholds, Trial
from ndserve.core.errors import NdserveError

_WARM_UP_SECONDS = 1.0


class _Order(msgspec.Struct):
    aim: Aim
    duration: float
    concurrency: list[int]


def _answer(order: _Order) -> dict[str, object]:
    try:
        target = find_target(order.aim, made_up)
    except NdserveError as error:
        return {"error": str(error)}
    trial = Trial(target, min(_WARM_UP_SECONDS, order.duration), Thresholds(), Observer())
    report = trial.sweep([Load(level, order.duration) for level in order.concurrency])
    if report.stopped:
        return {"error": report.stopped}
    return {name: getattr(report, name) for name in ("model", "version", "request", "steps")}


def _follow_server() -> None:
    """The pipe closes when the server ends, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.readline(), type=_Order)
    threading.Thread(target=_follow_server, daemon=True).start()
    sys.stdout.buffer.write(msgspec.json.encode(_answer(given)))
