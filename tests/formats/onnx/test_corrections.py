"""The faults of skl2onnx's that a graph shows are corrected, or refused by name."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ndserve
from tests.support.commands import run_command
from tests.support.tables import FLOAT, declare, make_ml, save_classifier

CLASSES = ["no", "yes"]
ROWS = np.random.default_rng(3).normal(size=(50, 2)).astype("float32")


def write(path, nodes, name="ONNX(Pipeline)", **constants):
    model = onnx.load(save_classifier(path, nodes, [declare("x", FLOAT, 2)], CLASSES, **constants))
    model.producer_name, model.graph.name = "skl2onnx", name
    onnx.save(model, path)
    return path


def make_linear(x, weights, transform, outputs=("label", "probabilities")):
    return make_ml(
        "LinearClassifier",
        [x],
        outputs,
        coefficients=[*np.negative(weights), *weights],
        intercepts=[0.0, 0.0],
        post_transform=transform,
        classlabels_strings=CLASSES,
    )


def check(path, rows, margins, want):
    """An export must not be corrected twice."""
    run_command("export", path, "-o", export := path.with_name("export.onnx"))
    for model in map(ndserve.load, (path, export)):
        labels, scores = model.predict(rows).values()
        assert labels.tolist() == np.where(margins > 0, "yes", "no").tolist()
        np.testing.assert_allclose(scores[:, 1], want, atol=1e-5)


def write_indicators(path, weights):
    fill = {"imputed_value_floats": [3.0, 4.0], "replaced_value_float": np.nan}
    nodes = [
        make_ml("Imputer", ["x"], ["filled"], **fill),
        make_linear("filled", weights, "LOGISTIC"),
    ]
    return write(path, nodes)


def test_indicators_are_added_where_every_column_has_one(tmp_path):
    rows, weights = np.where(ROWS > 0.5, np.nan, ROWS), [1.0, -1.0, -4.0, 2.5]
    margins = np.hstack([np.where(np.isnan(rows), [3, 4], rows), np.isnan(rows)]) @ weights
    path = write_indicators(tmp_path / "model.onnx", weights)
    check(path, rows, margins, 1 / (1 + np.exp(-margins)))


def test_indicators_of_only_some_columns_are_refused(tmp_path):
    with pytest.raises(ndserve.ModelError, match=r"reads 3 columns and is given 2.*add_indicator"):
        ndserve.load(write_indicators(tmp_path / "model.onnx", [1.0, -1.0, 2.0]))


@pytest.mark.parametrize(
    ("name", "slope"), [("LinearDiscriminantAnalysis", 1), ("LogisticRegression", 2)]
)
def test_the_graphs_name_says_whether_a_softmax_of_two_classes_is_right(name, slope, tmp_path):
    nodes, margins = [make_linear("x", [1.0, -2.0], "SOFTMAX")], ROWS @ [1, -2]
    path = write(tmp_path / "model.onnx", nodes, f"ONNX({name})")
    check(path, ROWS, margins, 1 / (1 + np.exp(-slope * margins)))
    assert "classify" in ndserve.load(path).metadata["tasks"]


def test_in_a_pipeline_such_probabilities_are_refused(tmp_path):
    path = write(tmp_path / "model.onnx", [make_linear("x", [1.0, -2.0], "SOFTMAX")])
    with pytest.raises(ndserve.InputError, match="LinearDiscriminantAnalysis"):
        ndserve.load(path).classify(ROWS)
    assert len(ndserve.load(path, settings={"optimize": False}).classify(ROWS)) == len(ROWS)


# libsvm's sum is positive for the first class.
MACHINE = make_ml(
    "SVMClassifier",
    ["x"],
    ["own", "scores"],
    kernel_type="LINEAR",
    kernel_params=[1.0, 0.0, 3.0],
    support_vectors=[0.0, 2.0, 1.0, 0.0],
    vectors_per_class=[1, 1],
    coefficients=[1.0, -1.0],
    rho=[0.0],
    classlabels_ints=[0, 1],
)


@pytest.mark.parametrize("kind", ["NONE", "LOGISTIC", "machine"])
def test_one_class_against_the_rest_is_chosen_by_the_sign_of_its_margin(kind, tmp_path):
    nodes = [
        MACHINE if kind == "machine" else make_linear("x", [1.0, -2.0], kind, ["own", "scores"]),
        make_node("Slice", ["scores", "one", "two", "one"], ["probY_0"]),
        make_node("Sub", ["unit", "probY_0"], ["zeroth_col"]),
        make_node("Concat", ["zeroth_col", "probY_0"], ["merged_prob"], axis=1),
        make_node("ReduceSum", ["merged_prob", "one"], ["sum"]),
        make_node("Div", ["merged_prob", "sum"], ["probabilities"]),
        make_node("ArgMax", ["merged_prob"], ["best"], axis=1),
        make_ml("ArrayFeatureExtractor", ["names", "best"], ["picked"]),
        make_node("Reshape", ["picked", "flat"], ["label"]),
    ]
    constants = {"one": [1], "two": [2], "flat": [-1], "unit": np.float32([1])}
    path = write(tmp_path / "model.onnx", nodes, names=np.array(CLASSES, object), **constants)
    margins = ROWS @ [1, -2]
    check(path, ROWS, margins, 1 / (1 + np.exp(-margins)) if kind == "LOGISTIC" else margins)
