"""Each side is a function that embeds the texts, checks the vectors and gives the milliseconds."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.calls import Caller
from benchmarks.direct import require
from benchmarks.environments import install, same_version
from benchmarks.pairs import Side
from benchmarks.pipes import Program
from benchmarks.processes import serving
from benchmarks.setups import Setup
from benchmarks.text.corpus import Texts


@contextmanager
def over_http(setup: Setup, texts: Texts) -> Iterator[Side]:
    """The clock runs until the client has the vectors as an array."""
    post = setup.request(texts)

    def time_ms() -> float:
        with server.turn(), Caller(server.port) as caller:
            started = time.perf_counter()
            vectors = setup.decode(caller.post(post))
            seconds = time.perf_counter() - started
        require(texts.is_right(vectors))
        return seconds * 1e3

    with serving(setup, texts) as server:
        server.pause()
        yield time_ms


@contextmanager
def in_process(library: str, model: Path, texts: Texts) -> Iterator[Side]:
    def time_ms() -> float:
        ms, vectors = program.ask(texts.sample.tolist())
        require(texts.is_right(np.float32(vectors)))
        return ms

    python = "env", "HF_HUB_OFFLINE=1", _install(library)
    command = [*python, "-m", "benchmarks.text.program", library, model]
    with Program(library, command, model.parent) as program:
        # A library that cannot answer fails here, before the others' turns depend on it.
        time_ms()
        yield time_ms


def _install(library: str) -> Path:
    if library == "sentence-transformers":
        pins = ["sentence-transformers==6.3.0", "transformers==5.27.1"]
        return install(library, pins, with_torch=True) / "python"
    if library == "fastembed":
        return install(library, ["fastembed==0.10.0", same_version("onnxruntime")]) / "python"
    return Path(sys.executable)
