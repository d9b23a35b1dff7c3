"""`python -m benchmarks`: progress goes to stderr, and Markdown tables to stdout."""

import argparse
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime as ort

from benchmarks import cpu
from benchmarks.bench import Bench, say
from benchmarks.page import Page
from benchmarks.processes import CLIENT_CORE, SERVER_CORE
from benchmarks.record import DOCS, Record
from benchmarks.sections import BY_WORKLOAD, SECTIONS
from benchmarks.servers import PEERS

_PEERS = [
    *PEERS,
    "openvino",
    "dl4j",
    "release",
    "ultralytics",
    "sentence-transformers",
    "fastembed",
    "infinity",
]
_WORKLOADS = list(dict.fromkeys(x for section in BY_WORKLOAD.values() for x in section.WORKLOADS))
_ROUNDS, _SECONDS = 5, 2
_TRIAL = Path(__file__).resolve().with_name(".trial")


def main() -> None:
    options = vars(_options())
    sections = options.pop("sections")
    if missing := [tool for tool in ("wrk", "taskset") if not shutil.which(tool)]:
        sys.exit(f"the benchmark needs {' and '.join(missing)} on the PATH")
    if SERVER_CORE == CLIENT_CORE:
        sys.exit("the benchmark needs two cores: one for the server and one for wrk")
    os.sched_setaffinity(0, {CLIENT_CORE})
    # Unwind on these too, so that no server is left running or paused.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), **options)
        record = Record(DOCS if _is_by_the_method(bench) else _TRIAL)
        say(f"{_conditions(bench)} The figures go to {record.page}.")
        try:
            for name in sections:
                _run(name, bench, record)
        except KeyboardInterrupt:
            bench.failures.append("the run was interrupted")
    # The chart shows only the servers, so a run of other sections leaves it as it is.
    if bench.peers and record.cases("servers") and ("servers" in sections or not sections):
        with bench.attempt("the chart"):
            record.draw_chart()
    Page(record).write()
    if not sections:
        print(*map(record.tables, SECTIONS), sep="\n")
    print(record.targets(sections or list(SECTIONS)))
    say(f"wrote {record.page}")
    if bench.failures:
        sys.exit("\n".join(["these failed:", *bench.failures]))


def _run(name: str, bench: Bench, record: Record) -> None:
    say(f"== {name}")
    started = time.monotonic()
    # An old figure must not stand in for one that fails now.
    for case in bench.select(record.cases(name)) if name in BY_WORKLOAD else record.cases(name):
        record.forget(name, case)
    with bench.attempt(name):
        for case, figures in SECTIONS[name].measure(bench):
            record.keep(name, case, figures, _conditions(bench))
            say(f"{name}: {case} is saved")
        print(record.tables(name), flush=True)
    record.save()
    say(f"{name} took {time.monotonic() - started:.0f} s")


def _is_by_the_method(bench: Bench) -> bool:
    is_long = bench.rounds >= _ROUNDS and bench.seconds >= _SECONDS
    return is_long and bench.device == "cpu" and set(bench.peers) == set(_PEERS)


def _conditions(bench: Bench) -> str:
    device = "" if bench.device == "cpu" else f", ndserve on {bench.device}"
    return (
        f"{cpu.describe()}, {os.cpu_count()} CPUs{device}, "
        f"Python {platform.python_version()}, onnxruntime {ort.__version__}; "
        f"{bench.rounds} rounds of {bench.seconds} s."
    )


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measure ndserve against its targets, and write docs/performance.md.",
        epilog="With fewer rounds, seconds or peers, or a GPU, it writes in benchmarks/.trial.",
    )
    add = parser.add_argument
    add("--sections", nargs="*", choices=SECTIONS, default=list(SECTIONS), help="(all)")
    add("--workloads", nargs="+", choices=_WORKLOADS, default=_WORKLOADS, help="(all)")
    add("--peers", nargs="*", choices=_PEERS, default=_PEERS, help="(all)")
    add("--device", default="cpu", help="ndserve's; peers stay on the CPU (cpu)")
    add("--rounds", type=_positive, default=_ROUNDS, help=f"({_ROUNDS})")
    add("--seconds", type=_positive, default=_SECONDS, help=f"of a run in a round ({_SECONDS})")
    return parser.parse_args()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a positive whole number")
    return int(text)


if __name__ == "__main__":
    main()
