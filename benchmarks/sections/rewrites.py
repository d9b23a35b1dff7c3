"""`Model.predict` against a plain onnxruntime session and OpenVINO, all on the same graph."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from onnxruntime import InferenceSession

from benchmarks import openvino, subjects
from benchmarks.bench import Bench, say
from benchmarks.direct import Checker, in_process_ms, loaded, predict
from benchmarks.findings import Cases, Target, show, spread, table, times
from benchmarks.pairs import interleave, paired_ratio
from benchmarks.processes import on_cores
from benchmarks.programs.model import open_session
from benchmarks.subjects import Subject
from benchmarks.workloads import Array
from ndserve import Model

WORKLOADS = "TinyYOLO YOLO2 VGG16 ResNet50 ResNet-18 ResNet-50 YOLOv8n SST-2 E5".split()
SESSION, OURS = "session", "ndserve"
ALONE = "1 row, 1 thread"
# Each is a count of rows and a count of threads.
_SHAPES = {
    ALONE: (1, 1),
    "16 rows, 1 thread": (16, 1),
    "1 row, 2 threads": (1, 2),
    "16 rows, 2 threads": (16, 2),
}
# A plain session's threads spin for a while after a run, which would slow the next side.
_REST_SECONDS = 0.05


class _Runners(NamedTuple):
    session: InferenceSession
    model: Model


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    # Nothing is rewritten for a GPU.
    if bench.device == "cpu":
        for name in bench.select(WORKLOADS):
            with bench.attempt(f"the rewrites of {name}"):
                yield name, compare(bench, subjects.prepare(name, bench))


def compare(bench: Bench, subject: Subject) -> dict[str, Any]:
    """A model that is not rewritten is timed only on one row and one thread."""
    runners = {threads: _load(subject, threads) for threads in (1, 2)}
    figures = {
        key: runners[1].model.metadata[key] for key in ("optimizations", "optimization_bytes")
    }
    shapes, expected = {}, {}
    for shape in _SHAPES if figures["optimizations"] else [ALONE]:
        rows, threads = _SHAPES[shape]
        if rows not in expected:
            with on_cores(2):
                [expected[rows]] = runners[2].session.run(None, subject.take(rows))
        shapes[shape] = _time(bench, subject, shape, runners[threads], expected[rows])
        say(f"  {subject.source.stem}, {shape}: {_lead(shapes[shape], SESSION):.2f}x")
    return figures | {"shapes": shapes}


def _load(subject: Subject, threads: int) -> _Runners:
    with on_cores(threads):
        session = open_session(subject.graph, threads)
    return _Runners(session, loaded(subject.source, "cpu", threads=threads))


def _time(
    bench: Bench, subject: Subject, shape: str, runners: _Runners, expected: Array
) -> dict[str, Any]:
    """Give each side's milliseconds in each turn, and its largest error."""
    rows, threads = _SHAPES[shape]
    feeds = subject.take(rows)
    calls = {
        SESSION: lambda: runners.session.run(None, feeds)[0],
        OURS: partial(predict, runners.model, feeds),
    }
    checks = {side: Checker(side, expected) for side in calls}
    sides = {side: partial(_take_turn, calls[side], checks[side], threads) for side in calls}
    with ExitStack() as stack:
        has_peer = shape == ALONE and "openvino" in bench.peers
        for precision in openvino.list_precisions() if has_peer else ():
            side = f"OpenVINO {precision}"
            checks[side] = Checker(side, expected, openvino.TOLERANCES[precision])
            with bench.attempt(f"{side} on {subject.source.stem}"):
                peer = openvino.running(subject.graph, feeds, precision, checks[side])
                sides[side] = stack.enter_context(peer)
        # A turn can take many seconds, so there are few unless the time allows more.
        least = 2 * bench.rounds if shape == ALONE else bench.rounds // 2 + 1
        series = interleave(sides, least, bench.rounds * bench.seconds / 2)
    return {"ms": series, "errors": {side: checks[side].largest_error for side in sides}}


def _take_turn(call: Callable[[], Array], check: Checker, threads: int) -> float:
    time.sleep(_REST_SECONDS if threads > 1 else 0)
    return in_process_ms(call, check=check, threads=threads)


def _lead(timing: dict[str, Any], side: str) -> float:
    return paired_ratio(timing["ms"][side], timing["ms"][OURS])


def lead(side: str, name: str, cases: Cases) -> float:
    return _lead(cases[name]["shapes"][ALONE], side)


def _least_lead(name: str, cases: Cases) -> float:
    return min(_lead(timing, SESSION) for timing in cases[name]["shapes"].values())


def _is_rewritten(name: str, cases: Cases) -> bool:
    return bool(cases[name]["optimizations"])


HEAD = ["Model", "Rewrites", "Lead over a plain session", "Smallest lead"]
HEAD += [f"Lead over OpenVINO in {precision}" for precision in openvino.TOLERANCES]
HEAD += ["Memory added, MB", "Error"]


def summarize(name: str, cases: Cases) -> list[str]:
    item = cases[name]
    error = max(timing["errors"][OURS] for timing in item["shapes"].values())
    return [
        ", ".join(f"`{rewrite}`" for rewrite in item["optimizations"]) or "none",
        show(lead, SESSION, name, cases),
        show(_least_lead, name, cases) if _is_rewritten(name, cases) else "",
        *(show(lead, f"OpenVINO {precision}", name, cases) for precision in openvino.TOLERANCES),
        f"{item['optimization_bytes'] / 1e6:.0f}",
        f"{error:.1e}" if error else "0",
    ]


def tables(cases: Cases) -> Iterator[str]:
    yield table(HEAD, ([name, *summarize(name, cases)] for name in cases), words=2)
    rows = [
        [
            *(name, shape, side, str(len(ms)), spread(ms)),
            *("" if side == OURS else times(_lead(timing, side)), f"{timing['errors'][side]:.1e}"),
        ]
        for name, item in cases.items()
        for shape, timing in item["shapes"].items()
        for side, ms in timing["ms"].items()
    ]
    yield table(["Model", "Shape", "Side", "Turns", "ms", "ndserve's lead", "Error"], rows, words=3)


_GAINS = {"TinyYOLO": 1.3, "YOLO2": 1.3, "VGG16": 1.3, "ResNet-18": 1.15, "SST-2": 1.1}
TARGETS = [
    *(
        Target(f"{name}: lead over a plain session", partial(lead, SESSION, name), at_least=least)
        for name, least in _GAINS.items()
    ),
    *(
        Target(
            f"{name}: least lead at 1 and 16 rows, on 1 and 2 threads",
            partial(_least_lead, name),
            at_least=0.97,
            only_if=("it is rewritten", partial(_is_rewritten, name)),
        )
        for name in WORKLOADS
    ),
]
