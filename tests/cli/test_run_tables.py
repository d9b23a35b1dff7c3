"""CSV in. net.zip computes [x - 1, (y - 2) / 2] + [10, 20]."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.graphs import write_onnx

RESULT = "output_0,output_1\n14.5,22.0\n10.0,20.0\n"


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        (b"5.5,6\n1,2", ""),
        (b'\xef\xbb\xbf"x","y"\r\n"5.5", 6\r\n,\r\n1,2e0\r\n\r\n', ""),
        (b"x,y,,\r5.5,6,,\r1,2,,\r", ""),
        (b"x;y, cm\n5,500;6\n1;2,0\n", ""),
        (b'sep=;\n"a,b";y\n5.5;6\n1;2\n', ""),
        (b"5,500\t6\n1\t2\n", "--decimal , --delimiter tab"),
        (b"Report\n\ny,note,x\n6,a,5.5\n2,,1\n", "--skip-lines 2 --columns x,y"),
        (b"a,5.5,6,0\nb,1,2,1\n", "--skip 1,4"),
        (b"0,1\n5.5,6\n1,2\n", "--header"),
        ("é,y\n5.5,6\n1,2\n".encode("cp1252"), "--encoding cp1252"),
        (b"PK,y\n5.5,6\n1,2\n", ""),
    ],
)
def test_a_table_gives_the_same_however_it_was_saved(ndserve, data, flags):
    Path("in.csv").write_bytes(data)
    want = RESULT.replace(",", "\t").replace(".", ",") if "tab" in flags else RESULT
    assert ndserve(f"run net.zip in.csv {flags}") == (0, want)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x;y\n1;2\n1.234;6\n", "line 3: '1.234' may have decimals or a thousands separator"),
        (b"x;y\n1,5;2\n1.234;6\n", "line 3: column 1 ('x') is '1.234', but the decimal mark"),
        (b'1,2\n"1,234",6\n', "line 2: column 1 is '1,234'"),
        (b"x,y\n1,2\n3,\n", "line 3: column 2 ('y') is empty"),
        (b"NA,#N/A\n1,2\n", "line 1: column 1 is 'NA'"),
        (b"1_0,2\n", "is '1_0'; expected a plain number"),
        (b"0,1\n5,6\n", "--header or --no-header"),
        (b"a,5\nb,6\n", "both text ('a') and numbers ('5')"),
        (b"id,x,y\n1,2,3\n", "3 column(s) would go to the model, which takes 2"),
        (b"Report\nx,y\n1,2\n", "--skip-lines"),
        (b"1,2\n3\n", "line 2: it has 1 column(s)"),
        (b'1,2\n3,"4\n5,6\n', "line 2: unexpected end of data"),
        (b"x,y\n", "no rows"),
        (b"\n", "is empty"),
        ("x,y\n1,2\n".encode("utf-16"), "--encoding"),
        ("x,y\n1,2\n".encode("utf-16-be"), "UTF-16"),
    ],
)
def test_doubt_or_damage_stops_with_its_cause(ndserve, data, message):
    Path("in.csv").write_bytes(data)
    code, text = ndserve("run net.zip in.csv -o out.csv")
    assert (code, message in text) == (1, True), text
    assert not list(Path().glob("out*"))


def test_utf_16_is_a_table_whatever_its_second_letter(ndserve):
    Path("in.csv").write_bytes("x\u8ef8,y\n5.5,6\n1,2\n".encode("utf-16-be"))
    assert ndserve("run net.zip in.csv --encoding utf-16-be -o out.csv")[0] == 0
    assert Path("out.csv").read_text("utf-16-be") == RESULT


def test_utf_16_under_another_name_is_not_taken_for_a_damaged_array(ndserve):
    Path("in.dat").write_bytes("x,y\n1,2\n".encode("utf-16-be"))
    assert "is not a .npy, a .npz or an array saved by" in ndserve("run net.zip in.dat")[1]


def test_a_row_of_totals_is_pointed_out(ndserve):
    Path("in.csv").write_text("id,x,y\na,1,2\nTotal,1,2\n")
    assert "line 3 says 'Total'" in ndserve("run net.zip in.csv --keep id")[1]


def test_kept_columns_and_classes_reach_each_format(ndserve):
    Path("in.csv").write_text("id,x,y,output\n007,21,2,=1+1\n-5,1,2,a long é\n", "utf-8")
    line = "run net.zip in.csv --keep id,output --set labels=['@a','b'] --batch-size 1 -o out."
    assert [ndserve(line + kind)[0] for kind in ("csv", "jsonl", "npz")] == [0, 0, 0]
    assert Path("out.csv").read_text("utf-8").splitlines() == [
        "id,output,top1_label,top1_class,top1_score,output_@a,output_b",
        "007,'=1+1,'@a,0,30.0,30.0,20.0",
        "-5,a long é,b,1,20.0,10.0,20.0",
    ]
    assert Path("out.jsonl").read_text("utf-8").splitlines()[0] == (
        '{"id":"007","output":"=1+1","outputs":{"output":[30.0,20.0]},'
        '"top":{"output":[{"label":"@a","class":0,"score":30.0}]}}'
    )
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {
        "output": [[30, 20], [10, 20]],
        "id": ["007", "-5"],
        "input_output": ["=1+1", "a long é"],
    }


def test_a_flat_row_takes_the_inputs_shape_and_keeps_large_integers(ndserve):
    for name, shape in (("fixed", "N,1,2,2"), ("free", "N,1,H,W")):
        write_onnx(
            Path(f"{name}.onnx"), f"g (int64[{shape}] x) => (int64[{shape}] y) {{ y = Neg(x) }}"
        )
    Path("in.csv").write_text(f"4,3,2,{2**53 + 1}\n")
    want = 0, f"y_0_0_0,y_0_0_1,y_0_1_0,y_0_1_1\n-4,-3,-2,-{2**53 + 1}\n"
    assert ndserve("run fixed.onnx in.csv") == want
    assert "pass --shape" in ndserve("run free.onnx in.csv")[1]
    assert ndserve("run free.onnx in.csv --shape 1,2,2") == want


@pytest.mark.parametrize("text", ['"a, b"\r\n"5"" nail"\r\n', 'a, b;;\n"5"" nail";;\n;;\n'])
def test_labels_saved_by_a_spreadsheet(ndserve, text):
    Path("m").mkdir()
    Path("net.zip").rename("m/model.zip")
    Path("m/labels.txt").write_text(text)
    printed = ndserve("run m x.npy --top 2")[1]
    assert printed.endswith('  5" nail  score 22\n  a, b  score 14\n')
