"""Rows by name, from CSV and JSON, with strings and gaps."""

import csv
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ndserve.core.errors import ModelError
from ndserve.loading.models import open_model, start
from ndserve.loading.samples import check_sample
from ndserve.wire.csv import read_sample
from tests.support import tables
from tests.support.graphs import write_onnx
from tests.support.paths import shared
from tests.support.tables import COLUMNS, RECORDS

WEIGHTED = """g (float[N, 4] x) => (float[N, 1] y) <float[4, 1] w = {1000, 100, 10, 1}> {
    y = MatMul(x, w)
}"""
NAMES = "--set table.columns=['a','b','c','d']"
CSV = 'visits,id,monthly fee (€),plan,age\n3,x,9.5, basic,59\n12,y,40,pro,\n0,z,"1.25",,23.5\n'


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def check_answers(text, labels, probabilities):
    rows = read_csv(text)
    assert [row["top1_label"] for row in rows] == [row["output_label"] for row in rows] == labels
    got = [[float(row[f"output_probability_{x}"]) for x in tables.CLASSES] for row in rows]
    np.testing.assert_allclose(got, probabilities, atol=1e-5)


def write_json_lines(path, values):
    Path(path).write_text("".join(json.dumps(value) + "\n" for value in values))


@pytest.fixture
def pipeline(ndserve):
    tables.write_pipeline(Path("m/model.onnx"))
    Path("in.csv").write_text(CSV, "utf-8")


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("a,b,c,d\n1,2,3,4\n", ""),
        ("d,c,b,a\n4,3,2,1\n", ""),
        ("id,d,c,b,a,label\nx,4,3,2,1,yes\n", ""),
        ("a,a,b,c,d\n9,1,2,3,4\n", "--skip 1"),
        ("s,r,q,p\n4,3,2,1\n", "--columns p,q,r,s"),
        ("1,2,3,4\n", "--no-header"),
        ("x,1.0,2,3,4\n", "--skip 1"),
        ("4.0,3,2,1\n", "--columns 4,3,2,1"),
    ],
)
def test_named_columns_give_one_answer_in_any_order(ndserve, text, flags):
    write_onnx(Path("g.onnx"), WEIGHTED)
    Path("in.csv").write_text(text)
    assert ndserve(f"run g.onnx in.csv {NAMES} {flags}") == (0, "y\n1234.0\n")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a,b,c,dd\n1,2,3,4\n", "", "in.csv: the column 'd' is missing (the nearest"),
        ("a,a,b,c,d\n9,1,2,3,4\n", "", "more than once"),
        ("a,b,c,d\n1,2,3,4\n1,,3,4\n", "", "error: in.csv, line 3, column 'b' is empty"),
        ("1,2,3\n", "--no-header", "3 column(s) would go to the model, which takes 4"),
    ],
)
def test_a_wrong_column_is_named(ndserve, text, flags, message):
    write_onnx(Path("g.onnx"), WEIGHTED)
    Path("in.csv").write_text(text)
    code, said = ndserve(f"run g.onnx in.csv {NAMES} {flags}")
    assert code == 1 and message in f"error: {said}", said


def test_columns_that_overrule_the_names_are_pointed_out(ndserve):
    write_onnx(Path("g.onnx"), WEIGHTED)
    Path("in.csv").write_text("a,b,c,d\n1,2,3,4\n")
    code, said = ndserve(f"run g.onnx in.csv {NAMES} --columns d,c,b,a")
    assert code == 0 and "4321.0" in said and "('d') to the model as 'a'" in said


@pytest.mark.parametrize("classes", [(1, 2, 5), tables.CLASSES])
@pytest.mark.parametrize("zip_map", [False, True])
def test_labels_are_the_graphs_own_classes(ndserve, classes, zip_map):
    tables.write_forest(Path("f.onnx"), classes, zip_map)
    Path("in.csv").write_text("1,0.5,3,1\n0,NA,,-1\n")
    labels, scores = tables.predict_forest([[1, 0.5, 3, 1], [0, None, None, -1]], classes)
    rows = read_csv(ndserve("run f.onnx in.csv --top 1")[1])
    assert [row["top1_label"] for row in rows] == list(map(str, labels))
    np.testing.assert_allclose([float(row["top1_score"]) for row in rows], scores.max(axis=1))


@pytest.mark.parametrize(
    ("model", "data", "flags", "want"),
    [
        ("class-numbers", "row", "--top 1", {"top1_label": "2", "top1_score": 0.7311}),
        ("weighted", "columns-reversed", NAMES, {"y": 1234}),
        ("class-map", "row", "", {"output_label": "1", "output_probability_0": 0.2689}),
        ("class-names", "row", "", {"output_label": "yes", "output_probability_yes": 0.7311}),
    ],
)
def test_files_that_once_went_wrong(ndserve, model, data, flags, want):
    folder = shared("failing-inputs")
    [row] = read_csv(ndserve(f"run {folder}/{model}.onnx {folder}/{data}.csv {flags}")[1])
    got = {key: row[key] if isinstance(x, str) else float(row[key]) for key, x in want.items()}
    assert got == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize("file", ["in.csv", "list.json", "body.json", "in.ndjson"])
def test_a_pipeline_gives_the_same_from_each_kind_of_file(ndserve, pipeline, file):
    records = [{"id": key, **record} for key, record in zip("xyz", RECORDS, strict=True)]
    Path("list.json").write_text(json.dumps(records).replace("null", "NaN", 1))
    Path("body.json").write_text(json.dumps({"inputs": records}), "utf-8-sig")
    write_json_lines("in.ndjson", records)
    code, text = ndserve(f"run m {file} --keep id,visits --batch-size 2")
    check_answers(text, *tables.predict_pipeline(RECORDS))
    kept = [(row["id"], row["visits"]) for row in read_csv(text)]
    assert (code, kept) == (0, [("x", "3"), ("y", "12"), ("z", "0")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{json.dumps(RECORDS[0])}\n\n{{}}\n", "in.jsonl, line 3, column 'age' is missing"),
        ("[1, 2]\n", "line 1: got [1, 2]; expected an object for each row"),
        ("\n", "holds no rows"),
    ],
)
def test_a_bad_record_is_named_by_its_line(ndserve, pipeline, text, message):
    Path("in.jsonl").write_text(text)
    assert message in ndserve("run m in.jsonl")[1]


def test_records_need_the_models_names_or_an_order(ndserve):
    Path("in.json").write_text('[{"q": 6, "p": 5}]')
    assert "[table]\ncolumns = [<" in ndserve("run net.zip in.json")[1]
    assert ndserve("run net.zip in.json --columns p,q") == (0, "output_0,output_1\n14.0,22.0\n")
    Path("in.json").write_text('{"p": {"0": 5}, "q": {"0": 6}}')
    assert 'orient="records"' in ndserve("run net.zip in.json")[1]


@pytest.mark.parametrize(
    ("file", "text", "flags"),
    [
        ("in.txt", 'Good, "good" film\n\nbad; été\n\n', ""),
        ("in.jsonl", '"Good, good film"\n""\n{"text": "bad été"}\n', ""),
        ("in.csv", 'id,text\n1,"Good, good film"\n2,\n3,bad été\n', ""),
        ("in.csv", 'id,review\n1,"Good, good film"\n2,\n3,bad été\n', "--keep id"),
    ],
)
def test_a_model_of_one_string_takes_texts(ndserve, file, text, flags):
    tables.write_tfidf(Path("t.onnx"))
    Path(file).write_text(text, "utf-8")
    want = tables.predict_tfidf(["good good film", "", "bad été"])
    check_answers(ndserve(f"run t.onnx {file} {flags}")[1], *want)


def test_strings_reach_each_format_and_stay_text(ndserve):
    write_onnx(Path("g.onnx"), "g (string[N, 2] x) => (string[N, 2] y) { y = Identity(x) }")
    want = [["=1+1", 'a, "b"'], ["", "\x1b[0mlonger"]]
    Path("in.csv").write_text('=1+1,"a, ""b"""\n,\x1b[0mlonger\n')
    line = "run g.onnx in.csv --no-header"
    assert ndserve(line) == (0, 'y_0,y_1\n\'=1+1,"a, ""b"""\n,\\x1b[0mlonger\n')
    for kind in "jsonl", "npz":
        assert ndserve(f"{line} --batch-size 1 -o out.{kind}")[0] == 0
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["outputs"]["y"] for line in lines] == want
    assert np.load("out.npz", allow_pickle=False)["y"].tolist() == want

    np.save("x.npy", want)
    printed = ndserve("run g.onnx x.npy")[1]
    assert printed.startswith("y  str  [2, 2]") and "\x1b" not in printed
    assert ndserve(f"{line} --expect out.npz") == (0, "y: matches; every string is the same\n")
    np.save("other.npy", [want[0], ["", "else"]])
    code, text = ndserve(f"{line} --expect other.npy")
    assert code == 1 and "at [1, 1]" in text and "should be 'else'" in text


@pytest.mark.parametrize("flags", ["", "--decimal ,", "--decimal , --delimiter ,"])
def test_numbers_come_back_to_the_bit(ndserve, flags):
    write_onnx(Path("g.onnx"), "g (float[N, 3] x) => (float[N, 3] y) { y = Identity(x) }")
    x = np.random.default_rng(0).integers(0, 2**32, (3000, 3), np.uint32).view(np.float32)
    x[-1] = np.inf, -0.0, 1e-7
    np.save("x.npy", x)
    assert ndserve(f"run g.onnx x.npy -o y.csv {flags}")[0] == 0
    lines = Path("y.csv").read_text().splitlines()[1:]
    rows = csv.reader(lines, delimiter=";" if flags == "--decimal ," else ",")
    got = np.float32([[cell.replace(",", ".") for cell in row] for row in rows])
    np.testing.assert_array_equal(got, x)


def test_empty_rows_never_shift_or_vanish_in_silence(ndserve):
    tables.write_forest(Path("f.onnx"))
    Path("in.csv").write_text("a,b,c,d\n1,2,3,4\n,,,\n\n0,0,0,0\n,,,\n")
    said = ndserve("run f.onnx in.csv -o out.csv")[1]
    want = tables.predict_forest([[1, 2, 3, 4], [None] * 4, [0] * 4])
    check_answers(Path("out.csv").read_text(), *want)
    assert [said.count(f"line {n}") for n in (3, 4, 6)] == [1, 1, 1]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_memory_does_not_grow_with_the_rows(ndserve, pipeline, suffix):
    head, row = "", json.dumps(RECORDS[0]) + "\n"
    if suffix == "csv":
        head, row = ",".join(COLUMNS) + "\n", "59,basic,9.5,3\n"
    peaks = []
    for count in 1, 2000, 8000:
        Path(f"in.{suffix}").write_text(head + row * count, "utf-8")
        tracemalloc.start()
        assert ndserve(f"run m in.{suffix} -o out.{suffix} --batch-size 400")[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
    assert len(Path(f"out.{suffix}").read_text().splitlines()) == count + bool(head)


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_folders_sample_may_be_rows(pipeline, suffix):
    text = CSV if suffix == "csv" else json.dumps(RECORDS)
    Path(f"m/sample_input.{suffix}").write_text(text, "utf-8")
    labels, scores = tables.predict_pipeline(RECORDS)
    np.savez("m/sample_output.npz", output_label=labels, output_probability=scores)
    name, files, blueprint = open_model(Path("m"), {})
    engine = start(blueprint, name, "1", "cpu")
    check_sample(engine, files, None, read_sample)
    np.savez("m/sample_output.npz", output_label=["no", *labels[1:]])
    with pytest.raises(ModelError, match="1 of 3 strings differ"):
        check_sample(engine, files, None, read_sample)


def test_explain_takes_rows(ndserve):
    write_onnx(Path("g.onnx"), WEIGHTED)
    Path("in.csv").write_text("id,d,c,b,a\nx,4,3,2,1\n")
    assert ndserve(f"explain g.onnx in.csv {NAMES} -o why.npz")[0] == 0
    np.testing.assert_allclose(np.load("why.npz")["x"], [[1000, 200, 30, 4]], 1e-5)
