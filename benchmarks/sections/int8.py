"""int8 against float32: the speed on tinyyolo, and the accuracy of the `shapes` example."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.direct import in_process_ms, loaded
from benchmarks.findings import Cases, Target, number, spread, table, times
from benchmarks.pairs import interleave, paired_ratio
from benchmarks.photos import as_jpeg, photo
from benchmarks.processes import finish
from benchmarks.servers.ours import NDSERVE

_SHAPES = Path(__file__).resolve().parents[2] / "models/shapes"
_PHOTOS, _CALIBRATION_SCENES, _SCORED_SCENES = 8, 100, 500


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    # Quantized graphs are made for the CPU.
    if bench.device == "cpu":
        for name, compare in ("tinyyolo", _speed), ("shapes", _accuracy):
            with bench.attempt(f"int8 {name}"):
                yield name, compare(bench)


def _exported(bench: Bench, source: Path, jpegs: Iterable[bytes]) -> Path:
    (folder := bench.folder / f"{source.stem}-int8").mkdir()
    for index, jpeg in enumerate(jpegs):
        (folder / f"{index}.jpg").write_bytes(jpeg)
    flags = ["--precision=int8", f"--calibrate={folder}", "-o", f"{folder}.onnx"]
    finish([*NDSERVE, "export", str(source), *flags])
    return folder.with_suffix(".onnx")


def _speed(bench: Bench) -> dict[str, Any]:
    source = bench.workload("tinyyolo").file
    *jpegs, unseen = (as_jpeg(photo(416, 416, seed)) for seed in range(_PHOTOS + 1))
    files = {"float32": source, "int8": _exported(bench, source, jpegs)}
    models = {name: loaded(file, "cpu") for name, file in files.items()}
    exact, rough = (model.predict(unseen)["output"] for model in models.values())
    sample = bench.workload("tinyyolo").sample
    sides = {
        name: partial(in_process_ms, partial(model.predict, sample))
        for name, model in models.items()
    }
    error = float(np.linalg.norm(rough - exact) / np.linalg.norm(exact))
    return {"error": error, **interleave(sides, 6 * bench.rounds)}


def _accuracy(bench: Bench) -> dict[str, float]:
    # Imported here, since it needs pytest.
    from tests.support.boxes import drawn_scenes, mean_average_precision

    jpegs = [jpeg for jpeg, _ in drawn_scenes(1, _CALIBRATION_SCENES)]
    files = {"float32": _SHAPES, "int8": _exported(bench, _SHAPES, jpegs)}
    scenes = list(drawn_scenes(2, _SCORED_SCENES))
    return {
        name: float(mean_average_precision(loaded(file, "cpu"), scenes))
        for name, file in files.items()
    }


def _gain(cases: Cases) -> float:
    return paired_ratio(cases["tinyyolo"]["float32"], cases["tinyyolo"]["int8"])


def tables(cases: Cases) -> Iterator[str]:
    rows = []
    if speed := cases.get("tinyyolo"):
        remark = f"{times(_gain(cases))} the speed, {speed['error']:.1%} RMS error"
        rows.append(["tinyyolo, ms", spread(speed["float32"]), spread(speed["int8"]), remark])
    if scores := cases.get("shapes"):
        rows.append(["`shapes`, mAP", number(scores["float32"]), number(scores["int8"]), ""])
    yield table(["", "float32", "int8", ""], rows)


TARGETS = [
    Target("tinyyolo: int8's speed to float32's", _gain, at_least=1.5),
    Target(
        "`shapes`: mAP lost to int8",
        lambda cases: cases["shapes"]["float32"] - cases["shapes"]["int8"],
        at_most=0.02,
        unit="",
    ),
]
