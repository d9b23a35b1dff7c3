"""A file for each sequence, and a line for each step."""

import json
from pathlib import Path

import numpy as np
import pytest

from ndserve import layers, load
from tests.processing.datavec.support import DROP_INVALID, column, condition, drop, java, save
from tests.support.graphs import random_stack, write_onnx
from tests.support.paths import shared

RUNNING_SUM = "g (float[N, T, 2] x) => (float[N, T, 2] y) <int64 a = {1}> { y = CumSum(x, a) }"


@pytest.fixture(autouse=True)
def folder(ndserve):
    random_stack([layers.GlobalPooling("avg")], (2, None)).export("mean.onnx")
    random_stack([layers.ActivationLayer("relu")], (2, None)).export("relu.onnx")
    Path("in").mkdir()
    Path("in/10.csv").write_text("5,-6,b\n")
    Path("in/2.csv").write_text("4,2,a\n-2,6,c\n")


def test_each_file_has_its_own_answer_in_natural_order(ndserve):
    want = "file,column_3,output_0,output_1\nin/2.csv,c,1.0,4.0\nin/10.csv,b,5.0,-6.0\n"
    assert ndserve("run mean.onnx in --keep 3") == (0, want)
    assert ndserve("run mean.onnx in/2.csv in/10.csv --keep 3") == (0, want)
    assert ndserve("run mean.onnx in/2.csv --sequence --columns 2,1 --no-header")[1].endswith(
        ",4.0,1.0\n"
    )
    Path("in/README.txt").write_text("a note")
    Path("in/link").symlink_to("..")
    text = ndserve("run mean.onnx in")[1]
    assert "skipped 1 file(s) that are not sequences: 'in/README.txt'" in text
    assert "skipped 1 link(s) to folders: 'in/link'" in text


def test_outputs_with_steps_hold_only_real_ones(ndserve):
    for kind in "csv", "csv", "jsonl", "npz":
        assert ndserve(f"run relu.onnx in --keep 3 -o out.{kind}")[0] == 0
    assert Path("out.csv").read_text().splitlines() == [
        "file,step,column_3,output_0,output_1",
        "in/2.csv,1,a,4.0,2.0",
        "in/2.csv,2,c,0.0,6.0",
        "in/10.csv,1,b,5.0,0.0",
    ]
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [line["outputs"]["output"] for line in lines] == [[[4, 0], [2, 6]], [[5], [0]]]
    assert np.load("out.npz")["output"].tolist() == [[4, 2], [0, 6], [5, 0]]
    np.save("padded.npy", [[[4, 0], [2, 6]], [[5, 0], [0, 0]]])
    assert ndserve("run relu.onnx in --skip 3 --expect padded.npy")[0] == 0


def test_names_apply_to_each_step(ndserve):
    Path("in/10.csv").write_text("q,t,p\n-6,0,5\n")
    Path("in/2.csv").write_text("p,q\n4,2\n-2,6\n")
    line = "run mean.onnx %s --set table.columns=['p','q']"
    assert ndserve(line % "in")[1].splitlines()[1:] == ["in/2.csv,1.0,4.0", "in/10.csv,5.0,-6.0"]
    assert ndserve(line % "in/2.csv")[1].splitlines()[1:] == ["in/2.csv,1.0,4.0"]


LOW, HIGH = condition("Double", "p", "LessThan", 0.0), condition("Double", "p", "GreaterThan", 3.0)


def write_filtered(action):
    Path("m").mkdir()
    Path("relu.onnx").rename("m/model.onnx")
    Path("m/transform.json").write_text(save([column("p"), column("q")], action).json)
    Path("in/2.csv").write_text("p,q,id\n4,2,a\n-2,6,c\n")
    Path("in/10.csv").write_text("p,q,id\n5,-6,b\n")


@pytest.mark.parametrize(
    "where", [LOW, java("BooleanCondition", type="AND", conditions=[LOW, HIGH])], ids=["one", "and"]
)
def test_a_sequence_that_datavec_would_drop_is_marked(ndserve, where):
    write_filtered(drop(where))
    for kind in "csv", "csv", "jsonl", "npz":
        assert ndserve(f"run m in --keep id -o out.{kind}")[0] == 0
    assert Path("out.csv").read_text().splitlines() == [
        "file,step,id,output_0,output_1,filtered",
        "in/2.csv,1,a,,,1",
        "in/2.csv,2,c,,,1",
        "in/10.csv,1,b,5.0,0.0,0",
    ]
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    want = [(None, True), ([[5], [0]], False)]
    assert [(line["outputs"]["output"], line["filtered"]) for line in lines] == want
    np.save("kept.npy", [[[5], [0]]])
    assert ndserve("run m in --expect kept.npy")[0] == 0


def test_a_dropped_sequence_leaves_no_state(ndserve):
    write_filtered(drop(LOW))
    Path("m/model.onnx").unlink()
    random_stack([layers.LSTM(2)], (2, None)).export("m/model.onnx")
    assert "filters out this sequence" in ndserve("run m in/2.csv --state s.npz")[1]
    assert not Path("s.npz").exists()


def test_int8_calibrates_on_the_sequences_that_pass(ndserve):
    write_filtered(drop(LOW))
    Path("m/model.onnx").unlink()
    random_stack([layers.RnnOutput(2)], (2, None)).export("m/model.onnx")
    code, text = ndserve("export m -o q.onnx --precision int8 --calibrate in")
    assert code == 0 and "the 1 calibration row(s)" in text


def test_one_invalid_step_drops_its_sequence(ndserve):
    write_filtered(DROP_INVALID)
    Path("in/2.csv").write_text("p,q\n4,2\nlost,6\n")
    assert [line[-1] for line in ndserve("run m in")[1].splitlines()[1:]] == ["1", "1", "0"]


def test_a_sequence_that_datavec_would_keep_keeps_every_step(ndserve):
    write_filtered(drop(java("BooleanCondition", type="NOT", conditions=[HIGH])))
    assert [line[-1] for line in ndserve("run m in")[1].splitlines()[1:]] == ["0", "0", "0"]


def test_a_dropped_sequence_is_one_filtered_row_in_python_too():
    write_filtered(drop(LOW))
    answer = load("m").predict([{"p": 4, "q": 2}, {"p": -2, "q": 6}, {"p": 1, "q": 1}])
    assert (answer.filtered, answer["output"].shape) == ([0], (1, 2, 3))
    assert np.isnan(answer["output"]).all()


def test_an_onnx_files_only_free_axis_is_time(ndserve):
    write_onnx(Path("sum.onnx"), RUNNING_SUM)
    ndserve("run sum.onnx in --skip 3 -o out.jsonl")
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [line["outputs"]["y"] for line in lines] == [[[4, 2], [2, 8]], [[5, -6]]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mean.onnx in --no-header", "in/2.csv, line 1: 3 column(s) would go to the model"),
        ("mean.onnx in --skip 3 -o in/10.csv", "would overwrite"),
        ("mean.onnx in --skip 3 --state s.npz", "--state continues one sequence"),
        ("net.zip in", "only a model of sequences"),
        ("net.zip in/2.csv --sequence", "--sequence is for an input with steps"),
    ],
)
def test_what_does_not_fit_says_so(ndserve, line, message):
    code, text = ndserve(f"run {line}")
    assert code == 1 and message in text, text


def test_dl4js_own_files_give_its_answers(ndserve):
    case = shared("dl4j-pipelines/sequence_csv_files")
    assert ndserve("run", case / "model.zip", case / "csv", "--skip", 4, "-o", "y.npz")[0] == 0
    want = json.loads((case / "case.json").read_text())["outputs"]["output"]
    np.testing.assert_allclose(np.load("y.npz")["output"], want, atol=1e-6)
