"""Raw rows through a DataVec process. The network computes 2 * x + [10, 20]."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.paths import shared
from tests.support.server import serving
from tests.support.zips import normalizer, write_affine


def make(kind, **fields):
    return {"@class": f"org.datavec.api.transform.{kind}", **fields}


IS_NEGATIVE = make("condition.column.DoubleColumnCondition", columnName="x", op="LessThan", value=0)
PROCESS = {
    "actionList": [
        {"filter": make("filter.ConditionFilter", condition=IS_NEGATIVE)},
        {"transform": make("transform.column.RemoveColumnsTransform", columnsToRemove=["id"])},
    ],
    "initialSchema": make(
        "schema.Schema",
        columns=[
            make("metadata.StringMetaData", name="id"),
            *(make("metadata.DoubleMetaData", name=name) for name in "xy"),
        ],
    ),
}


@pytest.fixture(autouse=True)
def model(ndserve):
    write_affine(Path("m/model.zip"))
    Path("m/transform.json").write_text(json.dumps(PROCESS))
    Path("m/labels.txt").write_text("low\nhigh")
    Path("in.csv").write_text("y,x,id\n1,-1,a\n2,9,b\n3,-2,c\n")


@pytest.mark.parametrize("flags", ["", "--batch-size 1"])
def test_a_filtered_row_has_its_line_in_each_format(ndserve, flags):
    for kind in "csv", "csv", "jsonl", "npz":
        assert ndserve(f"run m in.csv --keep id {flags} -o out.{kind}")[0] == 0
    assert Path("out.csv").read_text().splitlines() == [
        "id,top1_label,top1_class,top1_score,output_low,output_high,filtered",
        "a,,,,,,1",
        "b,low,0,28.0,28.0,24.0,0",
        "c,,,,,,1",
    ]
    first, second, _ = map(json.loads, Path("out.jsonl").read_text().splitlines())
    empty = {"outputs": {"output": None}, "top": {"output": []}}
    assert first == {"id": "a", **empty, "filtered": True}
    assert (second["outputs"], second["filtered"]) == ({"output": [28, 24]}, False)
    saved = np.load("out.npz")
    np.testing.assert_array_equal(saved["output"], [[np.nan] * 2, [28, 24], [np.nan] * 2])
    assert saved["filtered"].tolist() == [True, False, True]
    assert ndserve("run m in.csv --expect out.npz")[0] == 0


def test_expected_outputs_may_have_all_rows_or_only_those_kept(ndserve):
    Path("m/normalizer.bin").write_bytes(normalizer("STANDARDIZE", b"\0", [1, 1], [2, 2]))
    gap = [np.nan] * 2
    for scaled, plain in ([[18, 21]], [[28, 24]]), ([gap, [18, 21], gap], [gap, [28, 24], gap]):
        np.save("scaled.npy", scaled)
        np.save("plain.npy", plain)
        assert ndserve("run m in.csv --expect scaled.npy")[0] == 0
        code, text = ndserve("run m in.csv --expect plain.npy")
        assert code == 1 and "They match with normalize = false" in text


def test_a_server_takes_the_same_outputs_for_its_sample(ndserve):
    for name in "kept", "earlier", "wrong":
        shutil.copytree("m", f"all/{name}")
        shutil.copy("in.csv", f"all/{name}/sample_input.csv")
    np.save("all/kept/sample_output.npy", [[28, 24]])
    np.save("all/wrong/sample_output.npy", [[28, 25]])
    assert ndserve("run m in.csv --keep id -o all/earlier/sample_output.npz")[0] == 0
    with serving(Path("all").resolve()) as server:
        errors = {name: state["error"] for name, state in server.states().items()}
    assert "is 24 and should be 25" in errors.pop("wrong")
    assert errors == {"kept": None, "earlier": None}


def test_the_column_is_there_when_no_row_is_filtered(ndserve):
    Path("in.jsonl").write_text('{"id": "b", "x": 9, "y": 2}')
    for _ in range(2):
        assert ndserve("run m in.jsonl --top 0 -o out.csv")[0] == 0
    assert Path("out.csv").read_text() == "output_0,output_1,filtered\n28.0,24.0,0\n"


def test_a_filtered_row_cannot_be_explained(ndserve):
    assert "filters out in.csv, line 2" in ndserve("explain m in.csv -o why.npz")[1]


def test_int8_calibrates_on_the_rows_that_pass(ndserve):
    Path("in.csv").write_text("id,y,x\n" + "".join(f"a,{n},{n - 5}\n" for n in range(9)))
    code, text = ndserve("export m -o q.onnx --precision int8 --calibrate in.csv --batch-size 2")
    assert code == 0 and "the 4 calibration row(s)" in text


def test_raw_rows_give_dl4js_labels(ndserve):
    case = shared("dl4j-pipelines/churn_objects_in_zip")
    want = json.loads((case / "case.json").read_text())
    text = ndserve("run", case / "model.zip", case / "raw.csv")[1]
    rows = list(csv.reader(text.splitlines()))[1:]
    assert [row[0] for row in rows] == want["labels"]
    got = np.float32([row[3:-1] for row in rows])
    np.testing.assert_allclose(got, want["outputs"]["output"], atol=1e-6)
