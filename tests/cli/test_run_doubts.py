"""Where `run` could give a plausible wrong result, it gives the right one or stops."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from ndserve import layers
from tests.support.graphs import random_stack, write_onnx
from tests.support.zips import normalizer, utf, write_affine

PROCESS = '{\n "actionList" : [],\n "initialSchema" : {}\n}'
FINDS = """g (float[N, 2] x) => (float[%s, 1] y)
    <float half = {0.5}, int64[1] flat = {-1}, int64[2] column = {-1, 1}> {
    values = Reshape(x, flat) large = Greater(values, half)
    hits = Compress(values, large) y = Reshape(hits, column)
}"""


@pytest.mark.parametrize(
    "graph",
    [FINDS % "K", FINDS % "N", "g (float[N, 2] x) => (float[A, B] y) { y = Transpose(x) }"],
    ids=["findings", "misnamed findings", "transposed"],
)
@pytest.mark.parametrize("output", ["", "-o y.jsonl"])
def test_rows_are_not_paired_with_results_by_chance(ndserve, graph, output):
    write_onnx(Path("g.onnx"), graph)
    Path("in.csv").write_text("id,a,b\nfirst,1,2\nsecond,0,0\n")
    code, text = ndserve(f"run g.onnx in.csv --keep id {output}")
    assert code == 1 and "not one row for each row of the input" in text


def test_rows_that_interact_are_still_paired(ndserve):
    write_onnx(
        Path("g.onnx"), "g (float[N, 1] x) => (float[N, 1] y) <int64 a = {0}> { y = CumSum(x, a) }"
    )
    Path("in.csv").write_text("id,a\np,1\nq,2\n")
    assert ndserve("run g.onnx in.csv --keep id") == (0, "id,y\np,1.0\nq,3.0\n")


@pytest.mark.parametrize(
    ("text", "stops"),
    [
        ("400,450\n0.1,0.2\n", True),
        ("400;450\n0,1;0,2\n", True),
        ("7,30\n9,3\n8,8\n2,5\n", True),
        ("400,450\n", False),
        ("400,450\n3,9\n", False),
        ("450,400\n0.1,0.2\n", False),
        ("400.5,450\n0.1,0.2\n", False),
    ],
)
def test_a_first_line_of_rising_numbers_may_be_a_header(ndserve, text, stops):
    Path("in.csv").write_text(text)
    code, said = ndserve("run net.zip in.csv")
    assert (code, "pass --header or --no-header" in said) == (stops, stops)
    assert ndserve("run net.zip in.csv --no-header")[1].count("\n") == text.count("\n") + 1


def test_a_sequence_down_a_column_is_not_run_step_by_step(ndserve):
    random_stack([layers.GlobalPooling("sum")], (1, None)).export("sum.onnx")
    Path("in.csv").write_text("3\n4\n")
    code, text = ndserve("run sum.onnx in.csv")
    assert code == 1 and "--shape 1,1" in text
    assert ndserve("run sum.onnx in.csv --shape 1,1") == (0, "output\n3.0\n4.0\n")


@pytest.mark.parametrize("place", ["transform.json", "steps.yaml", "inside", "analysis"])
def test_beside_a_datavec_process_a_table_is_taken_for_raw_rows(ndserve, place):
    model = write_affine(Path("m/model.zip"))
    if "." in place:
        model.with_name(place).write_text(PROCESS if "json" in place else "---\nactionList:\n")
    else:
        text = PROCESS if place == "inside" else '{"columnAnalysis" : []}'
        with zipfile.ZipFile(model, "a") as archive:
            archive.writestr("objects/mine", b"\xac\xed\0\5t" + utf(text))
    Path("in.csv").write_text("5,6\n")
    assert ndserve("export m -o out.onnx")[0] == 0
    for path in "m", "out.onnx":
        code, text = ndserve(f"run {path} in.csv")
        assert code == 1 and "DataVec" in text and "table.transform=false" in text
        assert "20.0,32.0" in ndserve(f"run {path} in.csv --set table.transform=false")[1]
        assert "[[20. 32.]]" in ndserve(f"run {path} x.npy")[1]


def test_expect_names_the_way_of_scaling_that_matches(ndserve):
    with_labels = normalizer("STANDARDIZE", b"\1", [1, 2], [2, 4], [7, 7], [3, 3])
    write_affine(Path("m/model.zip"), normalizer=with_labels)
    np.save("y.npy", [[14, 22]])
    code, text = ndserve("run m x.npy --expect y.npy")
    assert code == 1 and 'They match with normalize = "inputs":' in text

    network = random_stack([layers.ActivationLayer("identity")], (1, None))
    network.export("same.onnx", {"inputs": {"input": {"mean": 1, "std": 2}}})
    np.savez("masked.npz", input=[[[5, 0]]], input_mask=[[1, 0]])
    np.save("y.npy", [[[2, -0.5]]])
    code, text = ndserve("run same.onnx masked.npz --expect y.npy")
    assert code == 1 and "They match with scale_padding = true:" in text


@pytest.mark.parametrize("shape", ["2, 1", "1"])
def test_classes_that_nobody_asked_for_do_not_fail_a_run(ndserve, shape):
    write_onnx(
        Path("m/model.onnx"), f"g (float[N, {shape}] x) => (float[N, {shape}] y) {{ y = Neg(x) }}"
    )
    Path("m/labels.txt").write_text("no\nyes")
    np.save("in.npy", np.full((1, *map(int, shape.split(","))), 0.3))
    code, text = ndserve("run m in.npy")
    assert code == 0 and "-0.3" in text and "score" not in text
    assert ndserve("run m in.npy --top 1")[0] == 1


def test_a_lone_sample_needs_no_batch_axis(ndserve):
    np.save("one.npy", [5, 6])
    assert "[[14. 22.]]" in ndserve("run net.zip one.npy")[1]


def test_so_are_rows_in_which_findings_were_replaced(ndserve):
    text = """g (float[N, 1] x) => (float[N, 1] y) <float zero = {0}> {
        low = Less(x, zero) places = NonZero(low) rows = Transpose(places)
        found = GatherND(x, rows) raised = Neg(found) y = ScatterND(x, rows, raised)
    }"""
    write_onnx(Path("g.onnx"), text)
    Path("in.csv").write_text("-1\n2\n")
    assert ndserve("run g.onnx in.csv") == (0, "y\n1.0\n2.0\n")


def test_a_scalar_output_belongs_to_a_row_that_ran_alone(ndserve):
    write_onnx(Path("g.onnx"), "g (float[N, 2] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    Path("in.csv").write_text("1,2\n3,4\n")
    assert ndserve("run g.onnx in.csv --batch-size 1") == (0, "y\n3.0\n7.0\n")
    assert "not one row for each row" in ndserve("run g.onnx in.csv")[1]
