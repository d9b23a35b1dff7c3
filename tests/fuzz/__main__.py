"""Fuzzes each parser with atheris. A parser must return, or raise an NdserveError, within caps."""

import argparse
import importlib
import io
import os
import re
import resource
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import redirect_stderr, suppress
from itertools import islice
from pathlib import Path
from random import Random

import atheris

_MODULES = {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")}
TARGETS = sorted(_MODULES - {"mutations", "test_briefly"})
# For one input. It is CPU time, so that a busy machine makes no findings.
MOST_SECONDS = 20
MOST_MEGABYTES = 2048
LARGEST_INPUT = 1 << 16


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--runs", type=int, default=-1, help="stop after this many inputs")
    parser.add_argument("--seed", type=int, default=0, help="0 picks one")
    parser.add_argument("--examples", type=int, help="start from at most this many inputs")
    parser.add_argument("--folder", type=Path, default=Path(".fuzz"), help="for inputs and logs")
    parser.add_argument("--replay", type=Path, help="run one input that failed")
    options = parser.parse_args()
    if set(options.targets) - set(TARGETS):
        parser.error(f"the targets are {', '.join(TARGETS)}")

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Instrumenting is slow, so it is done once, and each target runs in a fork.
    with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["ndserve"]):
        targets = {
            n: importlib.import_module(f"tests.fuzz.{n}") for n in options.targets or TARGETS
        }
    print(f"{'target':12} {'seconds':>8} {'CPU':>6} {'inputs':>10} {'edges':>6} {'MiB':>5}  result")
    passed = [run_forked(name, target, options) for name, target in targets.items()]
    return 0 if all(passed) else 1


def run_forked(name, target, options):
    folder = options.folder.resolve() / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        if (child := os.fork()) == 0:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            try:
                fuzz(target, folder, Path(scratch), options)
            except Exception:
                traceback.print_exc()
            finally:
                # After a clean run libFuzzer has ended the process itself.
                os._exit(1)
        _, status, usage = os.wait4(child, 0)
    text = (folder / "log").read_text(errors="replace")
    inputs, edges = re.findall(r"#(\d+)\s+\w+\s+cov: (\d+)", "#0 NONE cov: 0\n" + text)[-1]
    print(
        f"{name:12} {time.monotonic() - start:8.0f} {usage.ru_utime + usage.ru_stime:6.0f} "
        f"{inputs:>10} {edges:>6} {usage.ru_maxrss >> 10:5}  {'FAILED' if status else 'clean'}"
    )
    if status:
        print(text[-4000:])
    return status == 0


def fuzz(target, folder, scratch, options):
    from ndserve.core.errors import NdserveError

    # The kernel refuses at once what libFuzzer, which looks once a second, would see too late.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MOST_MEGABYTES << 20,) * 2)
    warnings.simplefilter("error", RuntimeWarning)

    def one_input(data):
        start = time.process_time()
        with suppress(NdserveError):
            target.run(data, scratch)
        assert time.process_time() - start < MOST_SECONDS, "this input takes too long"

    def mutate(data, size, seed):
        return target.mutate(data, Random(seed), scratch)[:size]

    seeds = (seed for seed in target.seeds(scratch) if len(seed) <= LARGEST_INPUT)
    for number, seed in enumerate(() if options.replay else islice(seeds, options.examples)):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": options.seconds,
        "runs": options.runs,
        "seed": options.seed,
        "max_len": LARGEST_INPUT,
        "timeout": 15 * MOST_SECONDS,
        "rss_limit_mb": MOST_MEGABYTES,
        "artifact_prefix": f"{folder}/",
    }
    arguments = [f"-{flag}={value}" for flag, value in flags.items()]
    inputs = str(options.replay or folder / "corpus")
    atheris.Setup([sys.argv[0], *arguments, inputs], one_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
