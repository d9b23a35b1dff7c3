"""`python -m benchmarks`: progress goes to stderr, and Markdown tables to stdout."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.processes import CLIENT_CORE, SERVER_CORE
from benchmarks.rounds import finalists, measure
from benchmarks.servers import PEERS
from benchmarks.servers.ours import Ndserve


def main() -> None:
    options = _options()
    if missing := [tool for tool in ("wrk", "taskset") if not shutil.which(tool)]:
        sys.exit(f"the benchmark needs {' and '.join(missing)} on the PATH")
    if SERVER_CORE == CLIENT_CORE:
        sys.exit("the benchmark needs two cores: one for the server and one for wrk")
    # Unwind on SIGTERM too, so that no server is left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{report.machine()}. Medians of {options.rounds} rounds of {options.seconds} s.")
    with tempfile.TemporaryDirectory() as folder:
        clean = [
            _compare(workloads.make(name, Path(folder)), options) for name in options.workloads
        ]
    if not all(clean):
        sys.exit("some requests failed or got wrong answers")


def _compare(workload: workloads.Workload, options: argparse.Namespace) -> bool:
    print(f"{workload.name}: sweep", file=sys.stderr)
    chosen = [finalists(PEERS[name], workload, options.sweep_seconds) for name in options.peers]
    chosen.insert(0, [Ndserve(options.device, fast_path=False)])
    print(f"{workload.name}: rounds", file=sys.stderr)
    setups = [Ndserve(options.device), *(setup for peer in chosen for setup in peer)]
    results = measure(setups, workload, options.rounds, options.seconds)
    peers = [[result for result in results if result.setup in peer] for peer in chosen]
    print("", *report.tables(workload, results[0], peers), sep="\n", flush=True)
    return all(result.is_clean for result in results)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Compare model servers.")
    recipes, peers = list(workloads.RECIPES), list(PEERS)
    parser.add_argument("--workloads", nargs="+", choices=recipes, default=recipes, help="(all)")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="(all)")
    parser.add_argument("--device", default="cpu", help="ndserve's; peers stay on the CPU (cpu)")
    parser.add_argument("--rounds", type=_positive, default=5, help="(5)")
    parser.add_argument("--seconds", type=_positive, default=3, help="of a run in a round (3)")
    parser.add_argument("--sweep-seconds", type=_positive, default=1, help="of a sweep's run (1)")
    return parser.parse_args()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a positive whole number")
    return int(text)


if __name__ == "__main__":
    main()
