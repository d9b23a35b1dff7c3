"""`python -m benchmarks.load_agreement`: does `ndserve load` give wrk's figures on lenet?"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx

from benchmarks import workloads
from benchmarks.processes import CLIENT_CORE, SERVER_CORE, pinned

Figures = dict[str, float]

_NDSERVE = [sys.executable, "-m", "ndserve"]
_TOLERANCE = 0.1
# It has no `response` function, so wrk runs at its full speed.
_SCRIPT = """
wrk.method, wrk.body = "POST", io.open("sample", "rb"):read("*a")
wrk.headers["Content-Type"] = "application/msgpack"
function done(summary, latency)
  local answers = summary.requests - summary.errors.status
  print(answers / summary.duration * 1e6, latency:percentile(50) / 1e3)
end
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    print("| Connections | Figure | wrk | `ndserve load` | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, _lenet(Path(folder)) as url:
        _ours(url, folder, 32, 2)
        for connections in 1, 32:
            runs: dict[object, list[Figures]] = {_wrk: [], _ours: []}
            for index in range(options.rounds):
                for tool in (_wrk, _ours) if index % 2 else (_ours, _wrk):
                    runs[tool].append(tool(url, folder, connections, options.seconds))
            for name in runs[_wrk][0]:
                theirs, ours = (median(run[name] for run in each) for each in runs.values())
                ratios.append(ours / theirs)
                print(f"| {connections} | {name} | {theirs:.4g} | {ours:.4g} | {ratios[-1]:.2f} |")
    return any(abs(ratio - 1) > _TOLERANCE for ratio in ratios)


@contextmanager
def _lenet(folder: Path) -> Iterator[str]:
    """Serves it, and leaves wrk's script and body in the folder."""
    file = workloads.make("lenet", folder).file
    command = [*_NDSERVE, "serve", str(file), "--host=127.0.0.1", "--port=0", "--device=cpu"]
    with subprocess.Popen(
        pinned(SERVER_CORE, command), stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            log = ""
            while "is ready" not in log and server.stderr and (line := server.stderr.readline()):
                log += line
            [url] = re.findall(r"listening on (\S+)", log) or sys.exit(log)
            accept = {"Accept": "application/msgpack"}
            sample = httpx.get(f"{url}/models/lenet/sample", headers=accept, trust_env=False)
            (folder / "sample").write_bytes(sample.raise_for_status().content)
            (folder / "post.lua").write_text(_SCRIPT)
            yield url
        finally:
            server.kill()


def _wrk(url: str, folder: str, connections: int, seconds: int) -> Figures:
    flags = "--threads=1", f"--connections={connections}", f"--duration={seconds}"
    command = ["wrk", *flags, "--script=post.lua", f"{url}/models/lenet/predict"]
    printed = subprocess.check_output(pinned(CLIENT_CORE, command), cwd=folder)
    return _figures(*map(float, printed.splitlines()[-1].split()))


def _ours(url: str, folder: str, connections: int, seconds: int) -> Figures:
    report = Path(folder, "report.json")
    flags = f"--concurrency={connections}", f"--duration={seconds}", f"--json={report}"
    command = [*_NDSERVE, "load", url, "--model=lenet", "--warm-up=0", *flags]
    subprocess.check_output(pinned(CLIENT_CORE, command))
    [step] = json.loads(report.read_text())["steps"]
    return _figures(step["throughput"], step["latency_ms"]["p50"])


def _figures(throughput: float, p50: float) -> Figures:
    return {"Answers a second": throughput, "Median, ms": p50}


if __name__ == "__main__":
    sys.exit(main())
