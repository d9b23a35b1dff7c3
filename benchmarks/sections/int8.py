"""`export --precision int8` against float32, in speed and in what it does to the answers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import cpu, quantized, subjects, zoo
from benchmarks.bench import Bench
from benchmarks.findings import Cases, Target, number, show, spread, table
from benchmarks.pairs import paired_ratio
from benchmarks.quantized import COSINE, MAP_LOST, RMS_ERROR, SAME_CLASS

TEXTS = {"MiniLM": COSINE, "SST-2": SAME_CLASS}
# The two detectors have random weights, so their boxes would say nothing.
PICTURES = {
    "ResNet-18": SAME_CLASS,
    "ResNet-50": SAME_CLASS,
    "YOLOv8n": RMS_ERROR,
    "tinyyolo": RMS_ERROR,
}
_SCENES = {"Trained YOLOv8": MAP_LOST, "shapes": MAP_LOST}
WORKLOADS = TEXTS | PICTURES | _SCENES


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    # Quantized graphs are made for the CPU.
    if bench.device == "cpu":
        for name in bench.select(WORKLOADS):
            with bench.attempt(f"int8 {name}"):
                yield name, _compare(bench, name) | {"has_vnni": cpu.has("VNNI")}


def _compare(bench: Bench, name: str) -> dict[str, Any]:
    if name in TEXTS:
        return quantized.compare_on_texts(bench, zoo.fetch(name, bench), TEXTS[name])
    if name in PICTURES:
        return quantized.compare_on_pictures(bench, subjects.prepare(name, bench), PICTURES[name])
    return quantized.compare_on_scenes(bench, zoo.fetch(name, bench))


def gain(name: str, cases: Cases) -> float:
    return paired_ratio(cases[name]["session"], cases[name]["int8"])


def _score(name: str, cases: Cases) -> float:
    return cases[name][WORKLOADS[name]]


def _has_vnni(name: str, cases: Cases) -> bool:
    return cases[name]["has_vnni"]


HEAD = ["Model", "Agreement with float32", "Lead over a plain float32 session"]


def summarize(name: str, cases: Cases) -> list[str]:
    whole = f" of {number(cases[name]['mAP'])}" if name in _SCENES else ""
    return [f"{WORKLOADS[name]}: {number(_score(name, cases))}{whole}", show(gain, name, cases)]


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [
            *(name, *summarize(name, cases)),
            *(spread(item[side]) if side in item else "" for side in ("session", "int8")),
            "yes" if item["has_vnni"] else "no",
        ]
        for name, item in cases.items()
    ]
    yield table([*HEAD, "Session, ms", "int8, ms", "VNNI"], rows, words=2)


def _targets() -> Iterator[Target]:
    speed = "{} in int8: lead over a plain float32 session".format
    for name, least in {"MiniLM": 2, "SST-2": 2, "tinyyolo": 1.5}.items():
        yield Target(speed(name), partial(gain, name), at_least=least)
    for name, least in {"ResNet-18": 3, "ResNet-50": 3, "YOLOv8n": 2}.items():
        condition = "the CPU has VNNI", partial(_has_vnni, name)
        yield Target(speed(name), partial(gain, name), at_least=least, only_if=condition)
    for names, bound in (TEXTS, {"at_least": 0.98}), (_SCENES, {"at_most": 0.02}):
        for name, words in names.items():
            yield Target(f"{name}: {words} in int8", partial(_score, name), unit="", **bound)


TARGETS = list(_targets())
