"""A JPEG to boxes, against the same model's run on an array."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.calls import Caller
from benchmarks.direct import loaded, request_ms, require
from benchmarks.findings import Cases, Target, spread, table, times
from benchmarks.pairs import interleave, median_ms, paired_ratio
from benchmarks.photos import as_jpeg, photo
from benchmarks.processes import serving
from benchmarks.servers.ours import Ndserve
from benchmarks.setups import Post


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    workload, setup = bench.workload("tinyyolo"), Ndserve(bench.device)
    post = Post("/models/tinyyolo/detect", "image/jpeg", as_jpeg(photo(1280, 720)))
    [found] = loaded(workload.file, bench.device).detect(post.body)
    expected = np.array([item.box for item in found])

    def check(body: bytes) -> None:
        boxes = np.array([item["box"] for item in json.loads(body)["detections"][0]])
        require(boxes.shape == expected.shape and np.allclose(boxes, expected, atol=0.1))

    def picture_ms() -> float:
        with Caller(server.port) as caller:
            return median_ms(lambda: caller.post(post), check=check)

    with serving(setup, workload) as server:
        sides = {"array": lambda: request_ms(setup, workload, server.port), "jpeg": picture_ms}
        series = interleave(sides, 10 * bench.rounds)
    yield "1280x720", {"bytes": len(post.body), "boxes": len(found), **series}


def _ratio(figures: dict[str, Any]) -> float:
    return paired_ratio(figures["jpeg"], figures["array"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [
            f"{size}, {item['bytes'] // 1000} kB, {item['boxes']} boxes",
            *(spread(item["array"]), spread(item["jpeg"]), times(_ratio(item))),
        ]
        for size, item in cases.items()
    ]
    yield table(["Picture", "Array to `predict`, ms", "JPEG to `detect`, ms", "Ratio"], rows)


TARGETS = [
    Target(
        "tinyyolo: time of `detect` on a JPEG, relative to `predict` on an array",
        lambda cases: _ratio(cases["1280x720"]),
        at_most=1.1,
    )
]
