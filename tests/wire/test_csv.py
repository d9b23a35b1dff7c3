"""Bodies of text/csv, as a server decodes them."""

import csv
import io
import random
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ndserve.cli.run.tables import HINTS
from ndserve.core.card import Card, Processing, Signature, TensorSpec
from ndserve.core.errors import InputError, TooLarge, UnsupportedMedia
from ndserve.core.limits import Limits
from ndserve.core.table import Column, ColumnUse, TableSpec
from ndserve.wire.csv import decode_csv
from ndserve.wire.csv.options import TableOptions
from ndserve.wire.csv.table import open_table, open_text

GAPS = ColumnUse(takes_gaps=True)
NAN = float("nan")


def make_card(width=2, dtype="float32", uses=(), table=None):
    spec = TensorSpec("x", dtype, (-1, width), uses=uses)
    return Card(Signature((spec,), ()), "onnx", table=table, inputs={"x": Processing()})


def name(*columns, **more):
    return make_card(len(columns), table=TableSpec(columns, **more))


MIXED = name(Column("age", "float32"), Column("plan", "str", ColumnUse(categories=("a", "b"))))
PROCESS = SimpleNamespace(features=(), label="left", schema=("name", "age", "left", "plan"))
PROCESSED = name(*MIXED.table.columns, process=PROCESS)
FOREST = name(Column("x", "float32", GAPS), Column("y", "float32", GAPS))


def decode(body, card, parameters="", **limits):
    body = body.encode() if isinstance(body, str) else body
    return decode_csv(body, f"text/csv{parameters}", card, Limits(**limits))


def by_name(rows):
    return {name: list(rows.get_cells(index)) for index, name in enumerate(rows.names)}


@pytest.mark.parametrize(
    ("body", "parameters"),
    [
        ("age,plan\n5,a\n6,b", ""),
        ('\ufeff"plan","age"\r\n"a","5"\r\n\r\n,\r\n"b","6"\r\n', ""),
        (" age , plan ,,\r5,a,,\r6,b,,\r", ""),
        (",age,plan\n0,5,a\n1,6,b\n", ""),
        ("sep=|\nage|plan\n5|a\n6|b\n", ""),
        ("Customers, 2024\n\nmade;today\nid;age;plan\n1;5;a\n2;6;b\n", ""),
        ("5,a\n6,b\n", ""),
        ("5,a\n6,b\n", "; header=absent"),
        ("age\tplan\n5\ta\n6\tb".encode("utf-16"), ";charset=UTF-16"),
        ("é,age,plan\n€,5,a\n,6,b\n".encode("cp1252"), '; charset="windows-1252"; header=present'),
    ],
)
def test_named_rows_are_the_same_however_they_were_saved(body, parameters):
    cells = by_name(decode(body, MIXED, parameters))
    assert (cells["age"], cells["plan"]) == (["5", "6"], ["a", "b"])


def test_cells_keep_their_spaces_and_rows_know_their_lines():
    rows = decode('age,plan\n 5 , "b, c" \n\n6,"two\n lines, ""x"" "\n7, 5" nail\n', MIXED)
    plans = ["b, c", 'two\n lines, "x" ', ' 5" nail']
    assert by_name(rows) == {"age": [" 5 ", "6", "7"], "plan": plans}
    assert [rows.locate(n) for n in range(3)] == ["line 2", "line 4", "line 6"]


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_csv_module_writes_comes_back(seed):
    draw = random.Random(seed)
    texts = ["".join(draw.choices(' ",;\t|\néa', k=draw.randrange(7))) for _ in range(60)]
    want = {"one": texts[:30], "age": [str(n) for n in range(30)], "plan": texts[30:]}
    file = io.StringIO()
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=draw.choice(",;\t|"), quoting=quoting)
    writer.writerows([want, *zip(*want.values(), strict=True)])
    assert by_name(decode(file.getvalue(), MIXED)) == want


@pytest.mark.parametrize(
    ("body", "mark"),
    [
        ("age;plan;version\n5;1.5;2.5\n6,5;a;3\n", ","),
        ("age;plan\n1,250;a\n2,5;a\n", ","),
        ('age,plan\n"2,5",a\n', ","),
        ("age\tplan\n5\t1,5\n", "."),
    ],
)
def test_only_the_models_numbers_show_the_decimal_mark(body, mark):
    assert decode(body, MIXED).decimal == mark


def test_tab_separated_values_are_parted_only_by_tabs():
    card = name(Column("text", "str"))
    rows = decode_csv(b"text\na, b; c\n", "text/tab-separated-values", card, Limits())
    assert by_name(rows) == {"text": ["a, b; c"]}


@pytest.mark.parametrize(
    ("body", "card", "message"),
    [
        ("age;plan\n1.250;a\n", MIXED, "line 2: '1.250' may have decimals or a thousands"),
        ("age,plan\n5,a\n6\n", MIXED, "line 3: it has 1 column"),
        ("age,plan\n5,a,b\n", MIXED, "line 1: it has 2 column"),
        ('age,plan\n5,"a\n6,b\n', MIXED, "line 2: unexpected end of data"),
        ("id,age,plan\n1,5,a\nTotal,5,\n", MIXED, "line 3: it says 'Total'"),
        ("age,plan\n5,a\n5,Total\n", MIXED, "line 3: it says 'Total'"),
        ("1,5,a\n", MIXED, "takes 2 in this order, or by name under a header: 'age', 'plan'"),
        ("age,plan\n", MIXED, "no rows"),
        ("", MIXED, "is empty"),
        ("âge".encode("cp1252"), MIXED, "add a charset"),
        ("age".encode("utf-16-le"), MIXED, "add a charset"),
        ("0,1\n5.5,6\n", FOREST, "header=present or header=absent"),
        ("x,y\n1,2\n,\n", FOREST, "line 3: it and the rest of the table are empty"),
        ("a,b,c\n1,2,3\n", make_card(), "3 column.s. would go to the model, which takes 2"),
        ("a,b\n1,\n", make_card(), "line 2: column 2 .'b'. is empty"),
        ("Report,\na,b\n1,2\n", make_card(), "remove any title"),
        (",a\n0,5.5\n1,6.5\n", make_card(), "counts the rows, as an index does"),
        ("red,green\n", make_card(dtype="str"), "may be a heading or a text; add header="),
        ("1,2\n", replace(make_card(), refusals={"rows": "no rows, since"}), "no rows, since"),
    ],
)
def test_a_refusal_names_its_cause_and_no_flag(body, card, message):
    with pytest.raises(InputError, match=message) as caught:
        decode(body, card)
    assert "--" not in str(caught.value)


@pytest.mark.parametrize("charset", ["punycode", "rot13", "cp9999", "unicode_escape"])
def test_only_character_sets_are_decoded(charset):
    with pytest.raises(UnsupportedMedia, match=charset):
        decode("1,2", make_card(), f"; charset={charset}")


def test_a_row_of_gaps_keeps_its_place():
    assert by_name(decode("x,y\n,\n1,2\n\n,\n3,4\n", FOREST))["x"] == ["", "1", "", "3"]
    assert decode("x,y\n,\n", FOREST).count == 1
    lone = name(Column("x", "float32", GAPS))
    assert by_name(decode('x\n1\n\n2\n""\n\n', lone)) == {"x": ["1", "", "2", ""]}
    with pytest.raises(InputError, match="line 3: the value is missing"):
        decode("x\n1\n\n2\n", name(Column("x", "float32")))


def test_by_position_only_a_column_that_takes_gaps_has_them():
    card = make_card(3, uses=(GAPS, ColumnUse(), GAPS))
    got = decode(",TRUE,\n<NA>,2.5,\n", card)
    np.testing.assert_array_equal(got, [[NAN, 1, NAN], [NAN, 2.5, NAN]])
    with pytest.raises(InputError, match="line 2: column 2 is 'NA'"):
        decode("3,2,1\n1,NA,3\n", card)


def test_by_position_an_index_with_no_name_is_left_out():
    assert decode('"","a","b"\n"1",5,6\n"2",7,8\n', make_card()).tolist() == [[5, 6], [7, 8]]


def test_strings_go_by_position_too():
    card = make_card(dtype="str", uses=(ColumnUse(), ColumnUse(True, "?")))
    assert decode("007, b\nc,\n", card, ";header=absent").tolist() == [["007", " b"], ["c", "?"]]


def test_a_graphs_only_input_takes_a_column_of_any_name():
    numbers = name(Column("input", "float32"), named_by_graph=True)
    for body in "1.5\n2\n", "height\n1.5\n2\n", ",height\n0,1.5\n1,2\n":
        assert decode(body, numbers).tolist() == [[1.5], [2]]
    texts = name(Column("input", "str"), named_by_graph=True)
    assert by_name(decode("review\ngood\n", texts, ";header=present")) == {"input": ["good"]}
    assert by_name(decode("id,input\n1,good\n", texts))["input"] == ["good"]


@pytest.mark.parametrize("body", ["Ann,5,yes,a\n", "Ann,5,a\n", "5,a\n"])
def test_with_no_header_a_process_reads_its_schema(body):
    cells = by_name(decode(body, PROCESSED))
    assert (cells["age"], cells["plan"]) == (["5"], ["a"])


def test_kept_and_skipped_columns_do_not_shift_a_schema():
    def find_age(**flags):
        text = open_text("", ["7,5,1,a\n"], TableOptions(**flags), HINTS, PROCESSED)
        table = open_table(text, PROCESSED)
        return table.places[table.names.index("age")]

    assert find_age(keep=["1"]) == find_age(skip=["3"]) == find_age(columns=["2,4"]) == 1
    with pytest.raises(InputError, match="both with and without the skipped columns"):
        find_age(skip=["1"])


@pytest.mark.parametrize("card", [FOREST, make_card()], ids=["by name", "by position"])
def test_the_limits_are_exact_for_rows(card):
    assert decode("x,y\n" + "2,1\n\n" * 3, card, max_rows=3) is not None
    for count in 4, 100:
        with pytest.raises(TooLarge, match="over 3 rows"):
            decode("x,y\n" + "2,1\n" * count, card, max_rows=3)


@pytest.mark.parametrize("unit", [b",", b"\n", b"11;", b'"",', b"\r"])
def test_too_many_cells_are_refused_before_they_are_made(unit):
    body = unit * 1_000_000
    tracemalloc.start()
    with pytest.raises(TooLarge, match="max-list-values"):
        decode(body, FOREST, max_list_values=1000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * len(body) + (1 << 20)


def test_a_table_far_wider_than_the_model_is_refused():
    with pytest.raises(InputError, match="20002 columns, and the model takes 2"):
        decode("x,y" + ",z" * 20_000, FOREST)
    with pytest.raises(InputError, match="300001 columns, and a CSV may have"):
        decode("1," * 300_000, make_card(-1))


def test_blank_lines_have_a_limit_too():
    with pytest.raises(TooLarge, match="over 10 empty rows"):
        decode("x,y\n1,2" + "\n" * 2000, FOREST, max_rows=10)


def test_spaces_split_a_line_only_into_as_many_numbers_as_the_model_takes():
    assert decode("a b c\n 1.5  2 3 \n4 5 6", make_card(3)).tolist() == [[1.5, 2, 3], [4, 5, 6]]
    for body, width in ("1 234", 1), ("1 234", -1), ("1 2", 3), ("5 kg", 2):
        with pytest.raises(InputError):
            decode(body, make_card(width))


def test_a_lone_line_that_counts_from_one_is_a_row():
    assert decode("1,2,3", make_card(3)).tolist() == [[1, 2, 3]]
    for body in "0,1,2", "1,2,3\n7,5,6":
        with pytest.raises(InputError, match="counts up"):
            decode(body, make_card(3))
