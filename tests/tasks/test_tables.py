"""Rows by column name, through `Model`. The right answers come from tests/support/tables.py."""

import math
import random
from decimal import Decimal

import numpy as np
import pytest
from onnx import helper

import ndserve
from ndserve import layers
from ndserve.core.table import ColumnUse
from tests.support.tables import (
    CLASSES,
    COLUMNS,
    INT64,
    PLANS,
    RECORDS,
    declare,
    predict_forest,
    predict_pipeline,
    predict_tfidf,
    save_graph,
    write_forest,
    write_pipeline,
    write_tfidf,
)

NAMES = ["a", "b b", "c", "d"]
NAMED = {"table": {"columns": NAMES}}
FEE = COLUMNS[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    write_pipeline(folder / "pipeline.onnx")
    write_pipeline(folder / "closed.onnx", closed=True)
    write_forest(folder / "forest.onnx")
    write_tfidf(folder / "tfidf.onnx")
    return folder


@pytest.fixture(scope="module")
def pipeline(folder):
    return ndserve.load(folder / "pipeline.onnx")


def check(prediction, expected):
    labels, probabilities = expected
    assert prediction["output_label"].tolist() == list(labels)
    np.testing.assert_allclose(prediction["output_probability"], probabilities, atol=1e-5)


def draw_records(draw, count):
    """Each has its keys in an order of its own, and some have a key that is no column."""
    for _ in range(count):
        cells = (
            draw.choice([None, draw.randrange(18, 90), draw.uniform(18, 90)]),
            draw.choice([None, "unseen", *PLANS]),
            draw.uniform(0, 50),
            draw.randrange(9),
        )
        items = [*zip(COLUMNS, cells, strict=True), *[("id", [1, {}])] * draw.randrange(2)]
        yield dict(draw.sample(items, len(items)))


@pytest.mark.parametrize("seed", range(10))
def test_records_in_any_order_give_the_references_answer(pipeline, seed):
    records = list(draw_records(random.Random(seed), 1 + 3 * seed))
    check(pipeline.predict(records), predict_pipeline(records))
    best = [row[0].label for row in pipeline.classify(records)]
    assert best == list(predict_pipeline(records)[0])


@pytest.mark.parametrize("seed", range(10))
def test_named_columns_of_one_input_are_put_in_order(folder, seed):
    draw = random.Random(seed)
    gaps = [None, math.nan] * (seed % 2)
    rows = [[draw.choice([draw.gauss(0, 2), 1, *gaps]) for _ in NAMES] for _ in range(1 + seed)]
    records = [dict(draw.sample(list(zip(NAMES, row, strict=True)), 4)) for row in rows]
    model = ndserve.load(folder / "forest.onnx", settings=NAMED)
    check(model.predict(records), predict_forest(rows))
    columns = {name: [record[name] for record in records] for name in reversed(NAMES)}
    check(model.predict(columns), predict_forest(rows))
    check(model.predict(np.array(rows, float)), predict_forest(rows))


def test_a_dict_is_one_record_or_a_list_for_each_column(pipeline):
    for record in RECORDS:
        check(pipeline.predict(record), predict_pipeline([record]))
    columns = {name: [record[name] for record in RECORDS] for name in COLUMNS}
    check(pipeline.predict(columns), predict_pipeline(RECORDS))


@pytest.mark.parametrize(
    "cells",
    [
        {"age": "59", "visits": "3"},
        {"age": np.float32(59), "visits": 3.0},
        {"age": Decimal("59.0"), "visits": np.int8(3), "plan": np.str_("basic")},
        {"plan": b"basic"},
    ],
)
def test_a_cell_may_have_any_type_that_holds_its_value(pipeline, cells):
    check(pipeline.predict([RECORDS[0] | cells]), predict_pipeline(RECORDS[:1]))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({FEE: None}, r"row 1, column 'monthly fee \(€\)' is empty"),
        ({FEE: math.nan}, r"row 1, column 'monthly fee \(€\)' is empty"),
        ({"visits": None}, "row 1, column 'visits' is empty .* int64"),
        ({"visits": 2.5}, "row 1, column 'visits' is 2.5; expected a whole number"),
        ({"visits": 2**70}, "row 1, column 'visits' is 1180.* fits int64"),
        ({"age": "1,200"}, "row 1, column 'age' is '1,200'; expected a plain number"),
        ({"age": math.inf}, "row 1, column 'age' is inf; expected a finite number"),
        ({"age": 1e39}, "row 1, column 'age' is 1e\\+39; .* fits float32"),
        ({"age": [59]}, r"row 1, column 'age' is \[59\]; expected one text or number"),
        ({"plan": 1.5}, "row 1, column 'plan' is 1.5; expected a text"),
        ({"plan": "\ud800"}, "row 1, column 'plan' has a lone surrogate"),
    ],
)
def test_a_bad_cell_is_refused_by_its_row_and_column(pipeline, cells, words):
    with pytest.raises(ndserve.InputError, match=words):
        pipeline.predict([RECORDS[0], RECORDS[0] | cells])


def test_a_missing_column_is_named_with_the_nearest_that_was_sent(pipeline):
    record = {"id": 1} | {key.replace("visits", "Visit"): x for key, x in RECORDS[0].items()}
    with pytest.raises(ndserve.InputError, match=r"'visits' is missing \(the nearest .* 'Visit'"):
        pipeline.predict([record])
    with pytest.raises(ndserve.InputError, match="row 1, column 'visits' is missing"):
        pipeline.predict([RECORDS[0], record])


def test_capitals_and_spaces_in_a_name_count_only_where_they_tell_columns_apart(folder, pipeline):
    shouted = [{f" {key.upper()} ": x for key, x in record.items()} for record in RECORDS]
    check(pipeline.predict(shouted), predict_pipeline(RECORDS))
    model = ndserve.load(folder / "forest.onnx", settings={"table": {"columns": [*"xXyz"]}})
    check(model.predict([{"X": 1, "x": -2, "Y": 3, "z": 4}]), predict_forest([[-2, 1, 3, 4]]))
    with pytest.raises(ndserve.InputError, match="'x' is missing"):
        model.predict([{"X": 1, "y": 3, "z": 4}])


def test_two_names_that_a_converter_would_make_one_are_refused(pipeline):
    with pytest.raises(ndserve.InputError, match="more than once"):
        pipeline.predict([RECORDS[0] | {"monthly fee ($)": 1}])


def test_a_category_that_the_encoder_rejects_is_named(folder):
    with pytest.raises(ndserve.InputError, match=r"row 0, column 'plan' is 'gold'; .* 'basic'"):
        ndserve.load(folder / "closed.onnx").predict([RECORDS[0] | {"plan": "gold"}])


def test_nan_in_an_array_is_refused_where_it_would_give_a_class(pipeline):
    arrays = dict(zip(pipeline._engine.card.inputs, (1.0, "pro", math.nan, 1), strict=True))
    with pytest.raises(ndserve.InputError, match=r"row 0, column .*monthly_fee"):
        pipeline.predict({name: np.array([[x]]) for name, x in arrays.items()})


def test_records_need_names_and_the_refusal_has_the_line(folder):
    with pytest.raises(ndserve.InputError, match=r"\[table\]\ncolumns = \[<"):
        ndserve.load(folder / "forest.onnx").predict([dict.fromkeys(NAMES, 1)])


@pytest.mark.parametrize("names", [NAMES[:3], [*NAMES[:3], "a"]])
def test_names_that_do_not_fit_stop_the_load(folder, names):
    with pytest.raises(ndserve.ModelError, match=r"3 column|twice"):
        ndserve.load(folder / "forest.onnx", settings={"table": {"columns": names}})


def test_a_dataframe_goes_by_name_and_else_by_position(folder, pipeline):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(RECORDS).iloc[:, ::-1].assign(day=pandas.Timestamp(0))
    for typed in frame, frame.convert_dtypes(), frame.astype({"plan": "category"}):
        check(pipeline.predict(typed), predict_pipeline(RECORDS))
        check(pipeline.predict(typed.to_dict("records")), predict_pipeline(RECORDS))
    rows = [[1, -2.0, 3, 0.5], [0, 0.0, 0, math.nan]]
    frame = pandas.DataFrame(rows, columns=["z", "z", "y", "x"])
    check(ndserve.load(folder / "forest.onnx").predict(frame), predict_forest(rows))


def test_a_pipeline_of_text_takes_texts_or_records(folder):
    model, texts = ndserve.load(folder / "tfidf.onnx"), ["A good film", "", "BAD, bad ÉTÉ"]
    for sent in texts, np.array(texts), [[x] for x in texts], [{"text": x} for x in texts]:
        check(model.predict(sent), predict_tfidf(texts))
    check(model.predict(texts[0]), predict_tfidf(texts[:1]))
    with pytest.raises(ndserve.InputError, match="expected strings"):
        model.predict(np.zeros((1, 1)))


def test_the_metadata_lists_the_columns_and_an_example_that_runs(folder):
    model = ndserve.load(folder / "closed.onnx")
    table = model.metadata["table"]
    assert [(x["dtype"], x["takes_gaps"]) for x in table["columns"]] == [
        ("float32", True),
        ("str", True),
        ("float32", False),
        ("int64", False),
    ]
    assert model.classify([table["example"]])[0][0].label in CLASSES


def test_the_rows_of_a_table_are_the_steps_of_one_sequence():
    series = layers.Input((2, None), name="series")
    network = ndserve.Network(
        series, layers.TimeDistributed(layers.Dense(1), name="output")(series)
    )
    network.set_weights({"output/W": np.array([[1.0], [10.0]]), "output/b": np.zeros(1)})
    model = ndserve.load(network, settings={"table": {"columns": ["x", "y"]}})
    steps = [{"y": 1, "x": 2}, {"y": 3, "x": 4}, {"y": 5, "x": 6}]
    assert model.predict(steps)["output"].tolist() == [[[12, 34, 56]]]


def test_strings_have_no_gradient(pipeline):
    with pytest.raises(ndserve.InputError, match="'plan' holds strings"):
        pipeline.explain(RECORDS)


@pytest.mark.parametrize(
    ("cell", "category"),
    [
        *[("10.0", "10"), ("1234", "01234"), (" TRUE", "True"), ("e\u0301", "é"), ("07", "07")],
        *[("7.0", None), ("1e1", None), ("100", None), ("a" + "\u0301\u0316" * 10**6, None)],
    ],
    ids=lambda value: ascii(value)[:9],
)
def test_a_category_is_found_in_the_forms_that_spreadsheets_give_it(cell, category):
    use = ColumnUse(categories=("10", "01234", "True", "é", "7", "07"))
    assert use.find_category(cell) == category


def test_a_name_that_is_too_long_to_be_a_column_is_not_respelt(pipeline):
    """Normalizing this one would take hours."""
    record = RECORDS[0] | {"a" + "\u0301" * 10**6 + "\u0316" * 10**6: 1}
    check(pipeline.predict([record]), predict_pipeline(RECORDS[:1]))


def test_a_large_integer_is_never_rounded(tmp_path):
    inputs = [declare(name, INT64, 1) for name in "ab"]
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"])]
    model = ndserve.load(
        save_graph(tmp_path / "sum.onnx", nodes, inputs, [declare("sum", INT64, 1)])
    )
    large = 2**53 + 1
    assert model.predict({"a": [large, 1.0], "b": [0, 0]})["sum"].tolist() == [[large], [1]]
    with pytest.raises(ndserve.InputError, match="expected a whole number"):
        model.predict([{"a": f"{large}.0", "b": 0}])


def test_a_dataframe_for_a_model_with_no_names_is_an_array_with_its_nan():
    pandas = pytest.importorskip("pandas")
    model = ndserve.load(ndserve.Network.stack([layers.Dropout()], (2,)))
    frame = pandas.DataFrame({"b": [1, 2], "a": [math.nan, math.inf]})
    np.testing.assert_array_equal(model.predict(frame)["output"], frame.to_numpy())
