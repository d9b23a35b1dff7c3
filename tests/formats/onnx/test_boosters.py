"""A booster's own file gives the categories and the options that its converted graph lacks."""

import numpy as np
import pytest

import ndserve
from ndserve import InputError, ModelError
from tests.support.boosters import NAMES, add_leaves, make_lightgbm, make_xgboost, write_folder
from tests.support.commands import run_command

ROWS = [[fee, 30, code] for fee in (0, 1, 2, np.nan) for code in (0, 1, np.nan)]


def load_with_export(tmp_path, text, classes=None):
    folder = write_folder(tmp_path / "booster", text, classes)
    run_command("export", folder, "-o", export := tmp_path / "export.onnx")
    return map(ndserve.load, (folder, export))


def make_records(plans):
    return [{"plan": plan, "age": 30, "fee": 1} for plan in plans]


def check(model, inputs, want):
    np.testing.assert_allclose(model.predict(inputs)["y"][:, -1], want, rtol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("categories", [[30, 10, 1], ["pro", "basic", "NA"]])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_rows_have_values_and_arrays_have_codes(library, categories, tmp_path):
    is_open = library == "lightgbm"
    text = make_lightgbm(lists=[categories]) if is_open else make_xgboost(categories=categories)
    want = add_leaves([[1, 30, code] for code in (0, 1, 2, np.nan)])
    for model in load_with_export(tmp_path, text):
        check(model, make_records([*categories, None]), want)
        check(model, ROWS, add_leaves(ROWS))
        if is_open:
            check(model, make_records([77]), want[3:])
        else:
            with pytest.raises(InputError, match="column 'plan' is 77; the model knows only"):
                model.predict(make_records([77]))


def test_categories_go_with_a_column_that_the_owner_renames(tmp_path):
    folder = write_folder(tmp_path, make_lightgbm(lists=[["b", "a"]]))
    model = ndserve.load(folder, settings={"table": {"columns": ["plan", "x", "kind"]}})
    check(model, [{"kind": "a", "x": 30, "plan": 1}], add_leaves([[1, 30, 1]]))


@pytest.mark.parametrize(
    ("infos", "lists", "want"),
    [
        ("[0:1] [0:2] -1:1:0", [["a", "b"]], [None, None, ["a", "b"]]),
        (
            "[0:0.5] [0:2] -1:1:0",
            [[5, 6, 7], [True, False]],
            [None, ["5", "6", "7"], ["True", "False"]],
        ),
        ("[0:0.5] [0:1] -1:10:20", [["a", "b"]], [None, ["a", "b"], None]),
        ("[0:1] [0:1] -1:10:20", None, [None] * 3),
    ],
)
def test_lightgbms_lists_go_to_the_columns_that_they_fit(infos, lists, want, tmp_path):
    model = ndserve.load(write_folder(tmp_path, make_lightgbm(lists=lists, infos=infos)))
    assert [x["categories"] for x in model.metadata["table"]["columns"]] == want


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (make_lightgbm(lists=[[1, 2], [3, 4]], infos="[0:1] [0:1] -1:1:0"), "which columns"),
        (make_lightgbm(lists=[[1, "1"]]), "written alike"),
        (make_lightgbm(lists=[[1, 2]])[:-4], "damaged categories"),
        (make_xgboost(categories=[]), "from release 3.1 on"),
        (make_xgboost(categories=["Köln", "Oslo"]), "not ASCII"),
        (None, "no model.txt or model.json"),
    ],
)
def test_rows_are_refused_where_the_categories_are_not_known(text, reason, tmp_path):
    folder, named = write_folder(tmp_path, text), {"columns": NAMES}
    model = ndserve.load(folder, settings={"table": named})
    with pytest.raises(InputError, match=f"{reason}.*cat.codes"):
        model.predict(make_records([1]))
    check(model, ROWS, add_leaves(ROWS))
    model = ndserve.load(folder, settings={"table": named | {"transform": False}})
    check(model, make_records([1]), add_leaves([[1, 30, 1]]))


MARGINS = add_leaves(ROWS)
ZERO_GAPS = [[fee or np.nan, *others] for fee, *others in ROWS]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        (make_lightgbm(kind=4), add_leaves(ZERO_GAPS)),
        (make_lightgbm("regression sqrt"), MARGINS * abs(MARGINS)),
        (make_lightgbm("poisson", head="average_output"), np.exp(MARGINS / 2)),
        (make_xgboost(weight_drop=[0.5, 3]), add_leaves(ROWS, [0.5, 3])),
        (make_xgboost("reg:logistic", base=0.2), sigmoid(MARGINS + np.log(0.25))),
        (make_xgboost("survival:cox", base=3), 3 * np.exp(MARGINS)),
    ],
)
def test_a_regressor_gets_its_options_back(text, want, tmp_path):
    for model in load_with_export(tmp_path, text):
        check(model, ROWS, want)
        assert model.metadata["batching"]
    check(ndserve.load(tmp_path / "booster", settings={"optimize": False}), ROWS, MARGINS)


def test_a_classifier_gets_its_options_back_and_keeps_its_classes(tmp_path):
    want = sigmoid(2 * add_leaves(ZERO_GAPS))
    labels = np.where(want > 0.5, "yes", "no").tolist()
    for model in load_with_export(tmp_path, make_lightgbm("binary sigmoid:2", 4), ["no", "yes"]):
        check(model, ROWS, want)
        assert model.predict(ROWS)["label"].tolist() == labels
        assert [row[0].label for row in model.classify(ROWS)] == labels


@pytest.mark.parametrize("text", [make_lightgbm(), make_xgboost()])
def test_a_graph_that_is_right_is_left_alone(text, tmp_path):
    assert ndserve.load(write_folder(tmp_path, text)).metadata["ignored"] == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (make_lightgbm(tree="is_linear=1"), "model.txt has linear_tree"),
        (make_lightgbm(kind=4).replace("-0.25", "7").replace("=0.5", "=8"), "another model's file"),
        (make_lightgbm(kind="x"), "model.txt is damaged"),
        (make_xgboost()[:-9], "model.json is damaged"),
    ],
)
def test_what_cannot_be_corrected_is_refused_by_name(text, words, tmp_path):
    with pytest.raises(ModelError, match=words):
        ndserve.load(write_folder(tmp_path, text))
