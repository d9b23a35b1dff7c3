"""A large model's memory beside a plain session's, and what its load does to a small model."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from threading import Event
from typing import Any

import numpy as np

from benchmarks import zoo
from benchmarks.bench import Bench
from benchmarks.calls import Caller, paced
from benchmarks.findings import Cases, Target, number, spread, table, times
from benchmarks.processes import Server, finish, serving
from benchmarks.servers.ours import Ndserve
from benchmarks.setups import Post
from benchmarks.subjects import find_graph
from benchmarks.usage import peak_mb, resident_mb
from tests.support.graphs import draw_matrices, write_products
from tests.support.zips import write_affine, write_products_zip

MODELS = ("products", "products as a zip", "SST-2", "ResNet-50", "ResNet50", "tinyyolo")
HEAD = [
    "Model",
    "Plain session, MB",
    "ndserve, MB",
    "Of which rewrites, MB",
    "Ratio at rest",
    "Ratio at the peak",
    "Another model's p99, ms",
]
_BARE = Path(__file__).parents[1] / "programs/bare_session.py"
_WIDTH, _LAYERS, _VARIANTS, _MANY = 1024, 25, 6, 1000
_PER_SECOND, _TRIM_SECONDS = 200, 6
_JSON = "application/json"


def measure(bench: Bench) -> Iterator[tuple[str, Any]]:
    matrices = draw_matrices(_LAYERS, _WIDTH)
    written = {
        "products": write_products(bench.folder / "products.onnx", matrices),
        "products as a zip": write_products_zip(bench.folder / "zipped.zip", matrices),
    }
    for name in MODELS:
        with bench.attempt(f"memory on {name}"):
            source = written.get(name) or zoo.fetch(name, bench)
            bare = finish([sys.executable, str(_BARE), str(find_graph(source, bench.folder))])
            figures = dict(zip(("bare", "bare peak"), map(float, bare.split()), strict=True))
            yield name, figures | _load(bench, source, asks_for_layers=name == "products")
    yield "many", [_start_many(bench) for _ in range(bench.rounds)]


def _load(bench: Bench, source: Path, *, asks_for_layers: bool) -> dict[str, Any]:
    small, folder = bench.workload("mlp"), bench.folder / "repository"
    shutil.rmtree(folder, ignore_errors=True)
    write_affine(folder / "affine.zip")
    setup = Ndserve(bench.device, other_models=(folder,))
    with serving(setup, small, is_pinned=False) as server, Caller(server.port) as caller:
        (folder / f"large{'' if source.is_dir() else source.suffix}").symlink_to(source)
        before, _ = resident_mb(server.processes()), peak_mb(server.processes())
        with _probing(server, setup.request(small), _PER_SECOND) as delays:
            caller.post(Post("/v2/repository/models/large/load", _JSON, b""))
        peak = peak_mb(server.processes()) - before
        sample = json.loads(caller.get("/models/large/sample"))
        caller.post(plain := _make_post(sample))
        time.sleep(_TRIM_SECONDS)
        figures = {
            "ours": resident_mb(server.processes()) - before,
            "our peak": peak,
            "added": json.loads(caller.get("/models/large"))["optimization_bytes"] / 1e6,
            "load": _summarize(delays),
        }
        if asks_for_layers:
            before = resident_mb(server.processes())
            probing = _probing(server, setup.request(small), _PER_SECOND)
            with probing as delays, _probing(server, plain, _PER_SECOND / 10) as own_delays:
                for layer in range(_VARIANTS):
                    caller.post(_make_post(sample | {"outputs": [f"layer{layer}"]}))
            figures |= {"build": _summarize(delays), "own": _summarize(own_delays)}
            figures["variants"] = resident_mb(server.processes()) - before
            time.sleep(_TRIM_SECONDS)
            figures["idle variants"] = resident_mb(server.processes()) - before
    return figures


def _make_post(body: object) -> Post:
    return Post("/models/large/predict", _JSON, json.dumps(body).encode())


@contextmanager
def _probing(server: Server, post: Post, per_second: float) -> Iterator[list[float]]:
    """The list is filled with the delays as the block ends."""
    ended, delays = Event(), list[float]()
    with Caller(server.port) as caller, ThreadPoolExecutor(1) as pool:
        probe = pool.submit(paced, partial(caller.post, post), per_second, ended.is_set)
        try:
            yield delays
        finally:
            ended.set()
        delays += probe.result()[0]


def _summarize(delays: list[float]) -> dict[str, float]:
    p99, most = np.percentile(delays, [99, 100]).round(2).tolist()
    return {"requests": len(delays), "p99": p99, "most": most}


def _start_many(bench: Bench) -> float:
    if not (folder := bench.folder / "many").exists():
        for index in range(_MANY - 1):
            write_affine(folder / f"m{index}/model.zip", index)
    setup = Ndserve(bench.device, other_models=(folder,), flags=("--model-memory=256MiB",))
    with serving(setup, bench.workload("mlp"), is_pinned=False) as server:
        return round(server.ready_seconds, 3)


def _held(name: str, cases: Cases) -> float:
    return float((cases[name]["ours"] - cases[name]["added"]) / cases[name]["bare"])


def _peak(name: str, cases: Cases) -> float:
    return float((cases[name]["our peak"] - cases[name]["added"]) / cases[name]["bare peak"])


def summarize(name: str, cases: Cases) -> list[str]:
    sizes = (number(cases[name][key]) for key in ("bare", "ours", "added"))
    ratios = (times(ratio(name, cases)) for ratio in (_held, _peak))
    return [*sizes, *ratios, number(cases[name]["load"]["p99"])]


def tables(cases: Cases) -> Iterator[str]:
    yield table(HEAD, [[name, *summarize(name, cases)] for name in MODELS if name in cases])
    if item := cases.get("products"):
        probes = {"mlp": item["build"], "products": item["own"]}
        rows = [[name, *map(number, x.values())] for name, x in probes.items()]
        yield table(["Beside six variants' builds", "Requests", "p99 ms", "Longest"], rows)
        sizes = [number(item[key]) for key in ("variants", "idle variants")]
        yield table(["Six variants add, MB", "Once idle"], [sizes], words=0)
    if "many" in cases:
        yield table(["1,000 models are ready, s"], [[spread(cases["many"])]], words=0)


def _take_worst(measure: Callable[[str, Cases], float]) -> Callable[[Cases], float]:
    return lambda cases: max(measure(name, cases) for name in MODELS)


TARGETS = [
    Target("Memory, relative to a plain session", _take_worst(_held), at_most=1.15),
    Target("Peak memory of a load, relative to a plain session", _take_worst(_peak), at_most=1.5),
    Target(
        "Beside a load: p99 of mlp",
        _take_worst(lambda name, cases: cases[name]["load"]["p99"]),
        at_most=50,
        unit=" ms",
    ),
    Target(
        "Beside the builds of variants: p99 of mlp",
        lambda cases: cases["products"]["build"]["p99"],
        at_most=50,
        unit=" ms",
    ),
    Target(
        "1,000 models under a budget: ready",
        lambda cases: median(cases["many"]),
        at_most=5,
        unit=" s",
    ),
]
