"""The section on tables lets no wrong answer pass, and compares with the quicker runtime."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.bench import Failure
from benchmarks.processes import finish, serving
from benchmarks.rounds import THROUGHPUT
from benchmarks.sections.servers import OURS
from benchmarks.servers.peer import PROGRAMS
from benchmarks.tables.files import check_answers, time_run
from benchmarks.tables.forest import Forest
from benchmarks.tables.servers import NdserveRecords
from tests.benchmarks.test_findings import cell, verdicts
from tests.support.tables import CLASSES, predict_forest, write_forest

needs_taskset = pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")


@pytest.fixture
def forest(tmp_path):
    rows = np.random.default_rng(0).normal(0, 2, (20, 4)).round(4)
    file = write_forest(tmp_path / "forest.onnx", zip_map=False)
    return Forest("forest", file, 1, rows, predict_forest(rows)[1], np.array(CLASSES))


def test_a_label_has_to_be_one_of_the_best_classes(forest):
    tied = replace(forest, expected=np.array([[0.4, 0.2, 0.4]]))
    found = [tied.has_right_labels(np.array([label])) for label in (*CLASSES, "other")]
    assert found == [True, False, True, False]


@needs_taskset
def test_a_server_is_timed_only_if_it_agrees(forest):
    with serving(NdserveRecords("cpu"), forest):
        pass
    swapped = replace(forest, classes=forest.classes[::-1])
    with pytest.raises(Failure, match="wrong"), serving(NdserveRecords("cpu"), swapped):
        pass


@needs_taskset
def test_every_row_of_a_run_is_checked(forest, tmp_path):
    assert time_run(forest, 2, "cpu", tmp_path)["rows"] == 40
    for copies, says in (1, "too many"), (3, "too few"):
        with pytest.raises(Failure, match=says):
            check_answers(forest, tmp_path / "answers.csv", copies)
    forest.expected[-1, -1] += 2e-5
    with pytest.raises(Failure, match="wrong"):
        check_answers(forest, tmp_path / "answers.csv", 2)


def test_a_peak_is_the_commands_own_and_not_the_benchmarks():
    measure = [sys.executable, str(PROGRAMS / "measure.py"), "60", sys.executable, "-c"]
    idle, busy = (float(finish([*measure, x]).split()[1]) for x in ("0", "b'x' * 50_000_000"))
    assert idle < 50 < busy < 100


def test_mlserver_counts_with_its_quicker_runtime_and_only_if_both_ran():
    what = "Forest, one record: lead in throughput over MLServer"
    cells = [cell(OURS, THROUGHPUT, 90), cell("mlserver scikit-learn", THROUGHPUT, 10)]
    assert verdicts("tables", {"record": cells})[what] == ("not measured", "")
    cells.append(cell("mlserver onnxruntime", THROUGHPUT, 20))
    assert verdicts("tables", {"record": cells})[what] == ("4.50x", "no")
