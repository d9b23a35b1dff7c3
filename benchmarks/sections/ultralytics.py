"""A JPEG to boxes over HTTP, against Ultralytics' `predict` in process on the same ONNX file."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.calls import Caller
from benchmarks.direct import require
from benchmarks.findings import Cases, Target, spread, table, times
from benchmarks.pairs import interleave, paired_ratio
from benchmarks.photos import as_jpeg, photo
from benchmarks.processes import serving
from benchmarks.servers.ours import Ndserve
from benchmarks.setups import Post
from benchmarks.ultralytics.predictor import Predictor, Timing
from benchmarks.workloads import Workload

# The first needs no resizing, and the next two shrink by whole numbers, which is quicker.
SIZES = {
    f"{width}x{height}": (width, height)
    for width, height in [(640, 480), (1280, 720), (1920, 1080), (1024, 768), (4032, 3024)]
}
_NAME = "yolov8n"
_RUN_SECONDS = re.compile(rb"run_seconds_sum\{.*\} (\S+)")


@dataclass(frozen=True)
class _Detecting(Ndserve):
    """Each timed answer is checked against the peer's, so the first need only arrive."""

    first: bytes = b""

    def request(self, workload: Workload) -> Post:
        return _post(self.first)

    def is_right(self, workload: Workload, body: bytes) -> bool:
        return "detections" in json.loads(body)


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    if "ultralytics" not in bench.peers:
        return
    # Every photo shows one scene, so that the random network finds boxes in each.
    scene, files = photo(*SIZES["4032x3024"]), {}
    for name, size in SIZES.items():
        files[name] = bench.folder / f"{name}.jpg"
        files[name].write_bytes(as_jpeg(scene.resize(size)))
    first = files["1280x720"]
    with Predictor(bench.folder, first) as peer:
        workload = Workload(_NAME, peer.file, 1, np.empty(0), np.empty(0))
        with serving(_Detecting(bench.device, first=first.read_bytes()), workload) as server:
            for name, file in files.items():
                with Caller(server.port) as caller:
                    yield name, _compare(bench, peer, caller, file)


def _compare(bench: Bench, peer: Predictor, caller: Caller, file: Path) -> dict[str, Any]:
    post, expected = _post(file.read_bytes()), np.reshape(peer.predict(file).boxes, (-1, 6))
    calls = {"ultralytics": partial(peer.predict, file), "ndserve": partial(_detect, caller, post)}
    outside: dict[str, list[float]] = {name: [] for name in calls}

    def total_ms(name: str) -> float:
        timing = calls[name]()
        boxes = np.reshape(timing.boxes, (-1, 6))
        require(boxes.shape == expected.shape)
        # Boxes whose scores nearly tie can change places.
        require((abs(boxes[:, None] - expected) <= [1, 1, 1, 1, 0.005, 0]).all(2).any(0).all())
        outside[name].append(round(timing.total_ms - timing.run_ms, 4))
        return timing.total_ms

    series = interleave({name: partial(total_ms, name) for name in calls}, 20 * bench.rounds)
    outside = {name: values[1:] for name, values in outside.items()}
    return {"bytes": len(post.body), "boxes": len(expected), **series, "outside": outside}


def _post(jpeg: bytes) -> Post:
    return Post(f"/models/{_NAME}/detect", "image/jpeg", jpeg)


def _detect(caller: Caller, post: Post) -> Timing:
    before, started = _read_run_seconds(caller), time.perf_counter()
    [found] = json.loads(caller.post(post))["detections"]
    seconds = time.perf_counter() - started
    boxes = [[*box["box"], box["confidence"], box["class"]] for box in found]
    return Timing(seconds * 1e3, (_read_run_seconds(caller) - before) * 1e3, boxes)


def _read_run_seconds(caller: Caller) -> float:
    return float(_RUN_SECONDS.search(caller.get("/metrics"))[1])


def ratio(name: str, cases: Cases) -> float:
    return paired_ratio(cases[name]["ndserve"], cases[name]["ultralytics"])


def tables(cases: Cases) -> Iterator[str]:
    sides = "ultralytics", "ndserve"
    rows = [
        [
            f"{name}, {item['bytes'] // 1000} kB, {item['boxes']} boxes",
            *(spread(item[side]) for side in sides),
            times(ratio(name, cases)),
            *(spread(item["outside"][side]) for side in sides),
        ]
        for name, item in cases.items()
    ]
    outside = "Ultralytics outside the run, ms", "ndserve outside the run, ms"
    yield table(["Photo", "Ultralytics, ms", "ndserve, ms", "Ratio", *outside], rows)


TARGETS = [
    Target(
        f"yolov8n: time for a JPEG of {name}, relative to Ultralytics",
        partial(ratio, name),
        at_most=1,
    )
    for name in SIZES
]
