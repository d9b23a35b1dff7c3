"""Exports a model in int8, and compares its speed and its answers with float32's."""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ndserve
from benchmarks import photos
from benchmarks.bench import Bench
from benchmarks.direct import in_process_ms, loaded, predict
from benchmarks.pairs import Series, interleave
from benchmarks.processes import finish
from benchmarks.programs.model import open_session
from benchmarks.servers.ours import NDSERVE
from benchmarks.subjects import Subject
from benchmarks.text import corpus
from benchmarks.text.plain import PlainSession
from benchmarks.workloads import Array

COSINE, SAME_CLASS, RMS_ERROR, MAP_LOST = "least cosine", "same best class", "RMS error", "mAP lost"
_TEXTS, _CALIBRATION_CROPS, _SCORED_CROPS = 64, 32, 60
_CALIBRATION_SCENES, _SCORED_SCENES = 100, 500
# Padding makes larger batches slower, which would flatter int8.
_PLAIN_BATCH = 4


def compare_on_texts(bench: Bench, source: Path, measure: str) -> dict[str, Any]:
    plain, model = PlainSession(source), _export(bench, source)
    texts = corpus.draw_texts(plain.tokenizer, corpus.draw_lengths(_TEXTS))
    exact = partial(plain.run, texts, _PLAIN_BATCH)
    rough = partial(model.embed if measure == COSINE else partial(predict, model), texts)
    return {measure: SCORES[measure](rough(), exact()), **_time(exact, rough, bench.rounds)}


def compare_on_pictures(bench: Bench, subject: Subject, measure: str) -> dict[str, Any]:
    model = _export(bench, subject.source, photos.crop_photographs(_CALIBRATION_CROPS, seed=0))
    jpegs = photos.crop_photographs(_SCORED_CROPS, seed=1)
    answers = (
        np.concatenate([predict(side, jpeg) for jpeg in jpegs])
        for side in (model, loaded(subject.source, "cpu"))
    )
    session, feeds = open_session(subject.graph), subject.take(1)
    exact, rough = partial(session.run, None, feeds), partial(model.predict, feeds)
    return {measure: SCORES[measure](*answers), **_time(exact, rough, 6 * bench.rounds)}


def compare_on_scenes(bench: Bench, source: Path) -> dict[str, Any]:
    # Imported here, since it needs pytest.
    from tests.support.boxes import drawn_scenes, mean_average_precision

    model = _export(bench, source, (jpeg for jpeg, _ in drawn_scenes(1, _CALIBRATION_SCENES)))
    scenes = list(drawn_scenes(2, _SCORED_SCENES))
    exact, rough = (mean_average_precision(x, scenes) for x in (loaded(source, "cpu"), model))
    return {MAP_LOST: float(exact - rough), "mAP": float(exact)}


def _export(bench: Bench, source: Path, jpegs: Iterable[bytes] = ()) -> ndserve.Model:
    file = bench.folder / f"{source.stem}-int8.onnx"
    with tempfile.TemporaryDirectory() as folder:
        written = [Path(folder, f"{i}.jpg").write_bytes(jpeg) for i, jpeg in enumerate(jpegs)]
        flags = ["--precision=int8", *([f"--calibrate={folder}"] if written else [])]
        finish([*NDSERVE, "export", str(source), "-o", str(file), *flags])
    return loaded(file, "cpu")


def _time(exact: Callable[[], object], rough: Callable[[], object], turns: int) -> Series:
    calls = {"session": exact, "int8": rough}
    return interleave({side: partial(in_process_ms, call) for side, call in calls.items()}, turns)


def _find_least_cosine(rough: Array, exact: Array) -> float:
    lengths = np.linalg.norm(rough, axis=1) * np.linalg.norm(exact, axis=1)
    return float(((rough * exact).sum(axis=1) / lengths).min())


SCORES: dict[str, Callable[[Array, Array], float]] = {
    COSINE: _find_least_cosine,
    SAME_CLASS: lambda rough, exact: float(np.mean(rough.argmax(1) == exact.argmax(1))),
    RMS_ERROR: lambda rough, exact: float(np.linalg.norm(rough - exact) / np.linalg.norm(exact)),
}
