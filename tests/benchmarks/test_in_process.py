"""The sections on rewrites and int8 let no wrong answer pass unseen."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import quantized
from benchmarks.bench import Bench, Failure
from benchmarks.direct import Checker
from benchmarks.sections import rewrites
from benchmarks.servers.peer import PROGRAMS
from benchmarks.subjects import Subject
from benchmarks.workloads import Recipe
from ndserve import layers

EXPECTED = np.array([[100, 0], [3, 4]], np.float32)


def test_an_error_is_a_share_of_the_largest_value_and_the_largest_is_kept():
    check = Checker("ours", EXPECTED)
    for error in 9e-4, 1e-4:
        check(EXPECTED + np.float32([0, error]))
    assert check.largest_error == pytest.approx(9e-6, rel=0.01)


@pytest.mark.parametrize("answer", [EXPECTED + 2e-3, EXPECTED[:1], EXPECTED * np.nan])
def test_a_wrong_answer_fails(answer):
    with pytest.raises(Failure, match="ours was wrong"):
        Checker("ours", EXPECTED)(answer)


def test_ndserve_is_timed_only_if_it_agrees_with_the_session(tmp_path):
    bench = Bench(tmp_path, "cpu", rounds=1, seconds=0, peers=[], workloads=[])
    files = tmp_path / "right.onnx", tmp_path / "wrong.onnx"
    for file, scale in zip(files, (1, 1.0001), strict=True):
        weights = {"dense/W": scale * np.eye(2, dtype=np.float32)}
        recipe = Recipe(lambda: [layers.Dense(2, name="dense")], (2,), weights=weights)
        recipe.network().export(file)
    subject = Subject(files[0], files[0], {"input": EXPECTED})
    [timing] = rewrites.compare(bench, subject)["shapes"].values()
    assert timing["errors"] == {"session": 0, "ndserve": 0}
    with pytest.raises(Failure, match="ndserve was wrong"):
        rewrites.compare(bench, replace(subject, source=files[1]))


def test_openvino_cannot_import_the_package_that_reports(tmp_path):
    (tmp_path / "openvino.py").write_text("import openvino_telemetry")
    (tmp_path / "openvino_telemetry.py").touch()
    command = sys.executable, PROGRAMS / "on_openvino.py"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert "import of openvino_telemetry halted" in done.stderr


@pytest.mark.parametrize(
    ("measure", "score"),
    [(quantized.COSINE, 0.96), (quantized.SAME_CLASS, 0.5), (quantized.RMS_ERROR, 0.01412)],
)
def test_one_changed_row_shows_in_int8s_score(measure, score):
    rough = np.array([[100, 0], [4, 3]], np.float32)
    assert quantized.SCORES[measure](rough, EXPECTED) == pytest.approx(score, rel=1e-3)
