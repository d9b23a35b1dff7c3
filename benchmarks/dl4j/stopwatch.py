"""A JVM that runs Stopwatch.java."""

import os
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.bench import Failure
from benchmarks.dl4j.networks import Dl4jNetwork
from benchmarks.environments import HOME
from benchmarks.processes import CLIENT_CORE, SERVER_CORE, finish, pinned
from benchmarks.workloads import Array
from tests.oracle.jvm import LATEST

_HERE = Path(__file__).parent


@cache
def _class_path() -> str:
    listing, project = HOME / "dl4j" / LATEST / "classpath.txt", _HERE / "pom.xml"
    if not listing.exists() or not all(map(os.path.exists, listing.read_text().split(":"))):
        flags = [f"-Ddl4j.version={LATEST}", "-Djavacpp.platform=linux-x86_64"]
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        finish(["mvn", "-B", "-q", f"--file={project}", *flags, *goal])
    return listing.read_text().strip()


class Stopwatch:
    """DL4J computes on the server's core, and the JVM's compilers and collector have the other.

    The compilers stay busy for minutes, and on the same core they would take half of it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, folder / "jvm.log"
        java = ["java", "-Xms2g", "-Xmx2g", "-Dorg.bytedeco.javacpp.platform.extension=-avx2"]
        java += [f"-Dorg.bytedeco.javacpp.{name}=0" for name in ("maxbytes", "maxphysicalbytes")]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                pinned(CLIENT_CORE, [*java, "-cp", _class_path(), str(_HERE / "Stopwatch.java")]),
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self) -> Self:
        # The threads that ND4J starts later inherit this.
        os.sched_setaffinity(int(self._order("thread")), {SERVER_CORE})
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def load(self, network: Dl4jNetwork) -> Array:
        """Its output for the network's sample."""
        sample, output = self._folder / "input.npy", self._folder / "output.npy"
        np.save(sample, network.sample)
        self._order("load", network.zip(), network.kind, sample, output)
        return np.load(output)

    def median_ms(self, seconds: float) -> float:
        return self._order("time", seconds)

    def _order(self, *fields: object) -> float:
        with suppress(BrokenPipeError):
            print(*fields, sep="\t", file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("@"):
                return float(line[1:])
        raise Failure(f"the JVM ended:\n{self._log.read_text()[-4000:]}")
