"""A converted classifier's outputs, classes and probabilities, with no settings."""

import json

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import InputError
from ndserve.cli.main import main
from ndserve.processing.classes import name_best_classes
from tests.support import tables
from tests.support.commands import run_command

ROWS = np.float32([[0, 0, np.nan, np.nan], [1, -2, 3, -1], [2, 5, 0, 1]])
LINEAR = "ai.onnx.ml.LinearClassifier <coefficients = [1.0, 0, 0, 1], intercepts = [0.0, 0], {}>"
MAPS = "seq(map(int64, float))"


def write(folder, text, producer="skl2onnx", opsets='"": 21, "ai.onnx.ml": 3'):
    header = f'<ir_version: 10, opset_import: [{opsets}], producer_name: "{producer}">'
    onnx.save(onnx.parser.parse_model(f"{header} {text}"), path := folder / "model.onnx")
    return path


def list_best(model, rows):
    return [(row[0].label, pytest.approx(row[0].score, abs=1e-4)) for row in model.classify(rows)]


@pytest.mark.parametrize("zip_map", [True, False])
@pytest.mark.parametrize("classes", [tables.CLASSES, (7, -1, 30)])
def test_a_forest_and_its_export_give_their_own_classes(classes, zip_map, tmp_path):
    path = tables.write_forest(tmp_path / "forest.onnx", classes, zip_map)
    run_command("export", path, "-o", export := tmp_path / "export.onnx")
    labels, probabilities = tables.predict_forest(ROWS, classes)
    for model in map(ndserve.load, (path, export)):
        found = list(model.predict(ROWS).values())
        assert found[0].tolist() == labels
        np.testing.assert_allclose(found[1], probabilities)
        best = zip(map(str, labels), probabilities.max(axis=1), strict=True)
        assert list_best(model, ROWS) == list(best)
        assert model.metadata["batching"]
        assert "the graph's" in model.metadata["settings"]["labels"]["source"]


def test_an_export_of_format_1_still_has_its_zip_map_and_opens(tmp_path):
    model = onnx.load(path := tables.write_forest(tmp_path / "old.onnx", (7, -1, 30)))
    record = {"format": 1, "settings": {}, "normalizer": {}, "scaled": {}, "network": None}
    model.metadata_props.add(key="ndserve", value=json.dumps(record | {"weights_dtype": None}))
    onnx.save(model, path)
    assert list_best(ndserve.load(path), ROWS[:1]) == [("7", 0.53125)]


def test_the_owners_labels_come_first(tmp_path):
    path = tables.write_forest(tmp_path / "forest.onnx", (0, 1, 2))
    model = ndserve.load(path, settings={"labels": ["x", "y", "z"]})
    assert list_best(model, ROWS[:1]) == [("x", 0.53125)]


def test_run_names_a_class_by_its_number_and_not_by_its_place(tmp_path, capsys):
    node = LINEAR.format('classlabels_ints = [1, 2], post_transform = "SOFTMAX"')
    path = write(tmp_path, f"g (float[N,2] x) => (int64[N] y, float[N,2] p) {{ y, p = {node}(x) }}")
    (tmp_path / "row.csv").write_text("1,2\n")
    run_command("run", path, tmp_path / "row.csv", "--top", 1, "-o", out := tmp_path / "out.csv")
    row = dict(zip(*(line.split(",") for line in out.read_text().split()), strict=True))
    assert [value for key, value in row.items() if key.endswith("top1_label")] == ["2"]


@pytest.mark.parametrize(
    ("kind", "linear", "zipped", "label"),
    [
        ("int64", "ints = [0, 1]", "int64s = [0, 1]", 1),
        ("string", 'strings = ["no", "yes"]', 'strings = ["no", "yes"]', "yes"),
    ],
)
def test_a_zip_map_keeps_its_probabilities(kind, linear, zipped, label, tmp_path):
    node = LINEAR.format(f'classlabels_{linear}, post_transform = "SOFTMAX"')
    text = f"""g (float[N,2] x) => ({kind}[N] y, seq(map({kind}, float)) p) {{
        y, inner = {node}(x)  p = ai.onnx.ml.ZipMap <classlabels_{zipped}> (inner) }}"""
    model = ndserve.load(write(tmp_path, text, opsets='"ai.onnx.ml": 1'))
    assert model.predict([[1, 2]])["y"].tolist() == [label]
    np.testing.assert_allclose(model.predict([[1, 2]])["p"], [[0.2689, 0.7311]], atol=1e-4)
    assert list_best(model, [[1, 2]]) == [(str(label), 0.7311)]


def test_an_input_of_strings_loads(tmp_path):
    text = """g (string[N] color) => (int64[N] y) {
        y = ai.onnx.ml.LabelEncoder <classes_strings = ["red", "green"], default_int64 = -1> (color)
    }"""
    model = ndserve.load(write(tmp_path, text, "", '"": 17, "ai.onnx.ml": 1'))
    assert model.predict(["green"])["y"].tolist() == [1]


def test_lightgbms_one_declared_label_serves_any_rows_quietly(tmp_path, capfd):
    node = LINEAR.format('classlabels_ints = [0, 1], post_transform = "SOFTMAX"')
    text = f"""g (float[N,2] x) => (int64[1] label, float[N,2] p) <int64[1] inner> {{
        inner, p = {node}(x)  label = Identity(inner) }}"""
    model = ndserve.load(write(tmp_path, text, "OnnxMLTools"))
    assert model.predict([[1, 2], [2, 1], [0, 1]])["label"].tolist() == [1, 0, 1]
    assert model.metadata["outputs"][0]["shape"] == [-1]
    assert capfd.readouterr().err == ""


def write_gathering(folder, body, picked="p"):
    """The label is gathered from the classes, as skl2onnx does for most estimators."""
    return write(
        folder,
        f"""g (float[N,2] x) => (string[N] label, float[N,2] p)
        <string[2] classes = {{"no", "yes"}}, int64[1] flat = {{-1}}, int64[1] one = {{1}},
         int64[1] two = {{2}}, float unit = {{1}}, float half = {{0.5}}> {{
            second = Slice(x, one, two, one)  {body}  best = ArgMax <axis = 1> ({picked})
            found = ai.onnx.ml.ArrayFeatureExtractor(classes, best)  label = Reshape(found, flat)
        }}""",
    )


@pytest.mark.parametrize(
    ("body", "picked", "score"),
    [
        ("p = Softmax(x)", "p", 0.7311),
        ("s = Sigmoid(second) r = Sub(unit, s) p = Concat <axis = 1> (r, s)", "p", 0.8808),
        ("t = ReduceLogSumExp(x, one) d = Sub(x, t) p = Exp(d)", "x", 0.7311),
        ("e = Exp(x) t = ReduceSum(e, one) p = Div(e, t)", "p", 0.7311),
        ("s = Softmax(x) h = Mul(s, half) p = Sum(h, h)", "p", 0.7311),
    ],
)
def test_probabilities_are_known_however_they_are_written(body, picked, score, tmp_path):
    model = ndserve.load(write_gathering(tmp_path, body, picked))
    assert list_best(model, [[1, 2]]) == [("yes", score)]


@pytest.mark.parametrize(
    ("body", "picked", "is_ranked"),
    [
        ("p = Add(x, unit)", "p", True),
        ("s = Softmax(x) p = Add(s, s)", "p", True),
        ("p = Exp(x)", "p", True),
        # One against the rest divides margins by their sum, which may be negative.
        ("t = ReduceSum(x, one) p = Div(x, t)", "x", False),
    ],
)
def test_other_scores_are_not_passed_off_as_probabilities(body, picked, is_ranked, tmp_path):
    model = ndserve.load(write_gathering(tmp_path, body, picked))
    with pytest.raises(InputError, match="'p' holds scores that are not probabilities"):
        model.classify([[1, 2]])
    assert ("labels" in model.metadata["settings"]) is is_ranked
    assert ("top" in model.metadata["refusals"]) is not is_ranked


def test_the_margins_of_a_support_vector_machine_get_no_labels(tmp_path):
    """For two classes, the higher margin is that of the class that the model does not choose."""
    text = f"""g (float[N,1] x) => (int64[N] y, {MAPS} p) {{
        y, margins = ai.onnx.ml.SVMClassifier <classlabels_ints = [0, 1], kernel_type = "LINEAR",
            kernel_params = [0.0, 0, 0], vectors_per_class = [1, 1], support_vectors = [-1.0, 1],
            coefficients = [1.0, -1], rho = [0.0]> (x)
        p = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (margins) }}"""
    model = ndserve.load(write(tmp_path, text))
    outputs = model.predict([[3]])
    assert (outputs["y"].tolist(), outputs["p"].argmax()) == ([1], 0)
    assert "labels" not in model.metadata["settings"]
    with pytest.raises(InputError, match="need not be the model's class"):
        name_best_classes(outputs, 1, model._engine.card)
    np.save(rows := tmp_path / "rows.npy", np.float32([[3]]))
    with pytest.raises(SystemExit, match="need not be the model's class"):
        main(["run", str(tmp_path / "model.onnx"), str(rows), "--top", "1"])
    (tmp_path / "model.toml").write_text('labels = ["no", "yes"]')
    run_command("run", tmp_path, rows, "-o", out := tmp_path / "out.csv")
    assert out.read_text().split() == ["y,p_0,p_1", "1,6.0,-6.0"]


def test_a_classifier_of_two_targets_gives_a_tensor_for_each(tmp_path):
    first, second = (
        LINEAR.format(f'classlabels_ints = {classes}, post_transform = "{transform}"')
        for classes, transform in [([1, 2], "SOFTMAX"), ([0, 5], "LOGISTIC")]
    )
    text = f"""g (float[N,2] x) => (int64[N] y, seq(float) p) {{
        y, a = {first}(x)  z, b = {second}(x)  p = SequenceConstruct(a, b) }}"""
    model = ndserve.load(write(tmp_path, text))
    outputs = model.predict([[1, 2]])
    np.testing.assert_allclose(outputs["p_0"], [[0.2689, 0.7311]], atol=1e-4)
    np.testing.assert_allclose(outputs["p_1"], [[0.7311, 0.8808]], atol=1e-4)
    with pytest.raises(InputError, match="have different classes"):
        model.classify([[1, 2]])


def test_a_zip_map_with_no_classes_is_left_out_with_a_note(tmp_path):
    text = f"g (float[N,2] x) => (float[N,2] y, {MAPS} p) {{ y = Neg(x) p = ai.onnx.ml.ZipMap(y) }}"
    model = ndserve.load(write(tmp_path, text))
    assert list(model.predict([[1, 2]])) == ["y"]
    assert model.metadata["ignored"] == ["the output 'p', since its ZipMap names no classes"]


def test_a_graph_for_float64_loads_and_rounds_as_scikit_learn_does(tmp_path):
    """0.7 is above the threshold 0.7 of float32, until it is rounded too."""
    text = """g (double[N,1] x) => (double[N,1] y) {
        filled = ai.onnx.ml.Imputer <imputed_value_floats = [9.0], replaced_value_float = nan> (x)
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0],
            nodes_nodeids = [0, 1, 2], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
            nodes_featureids = [0, 0, 0], nodes_values = [0.7, 0, 0], nodes_truenodeids = [1, 0, 0],
            nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
            target_ids = [0, 0], target_weights = [10.0, 20]> (filled) }"""
    model = ndserve.load(write(tmp_path, text, opsets='"ai.onnx.ml": 1'))
    assert model.predict([[0.7], [0.8], [np.nan]])["y"].tolist() == [[10], [20], [20]]


def test_a_perceptron_with_biases_of_one_row_is_quantized(tmp_path):
    text = """g (float[N,2] x) => (float[N,2] y)
        <float[2,2] w = {1, 2, 3, 4}, float[2,2] v = {1, 0, 0, 1}, float[1,2] b = {1, -1}> {
        m = MatMul(x, w)  a = Add(m, b)  h = Relu(a)  y = MatMul(h, v) }"""
    x = np.random.default_rng(0).uniform(size=(32, 2)).astype("float32")
    np.save(data := tmp_path / "x.npy", x)
    flags = "--precision", "int8", "--calibrate", data, "-o", tmp_path / "int8.onnx"
    run_command("export", write(tmp_path, text), *flags)
    want = np.maximum(x @ [[1, 2], [3, 4]] + [1, -1], 0)
    np.testing.assert_allclose(ndserve.load(flags[-1]).predict(x)["y"], want, atol=0.1)


@pytest.mark.parametrize("classes", [("no", "yes"), (7, -1, 30)])
def test_a_tie_among_a_forests_trees_goes_to_the_first_class(classes, tmp_path):
    """Tree t votes for the first class if x[t] is 0, and otherwise for the last."""
    count, last = 100, len(classes) - 1
    # For two classes, skl2onnx stores only the share of the second.
    ids, weights = ([0, 0], [0, 1 / count]) if last == 1 else ([0, last], [1 / count] * 2)
    forest = tables.make_ml(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "probabilities"],
        nodes_treeids=np.repeat(range(count), 3),
        nodes_featureids=np.repeat(range(count), 3),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        nodes_values=[0.5] * 3 * count,
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        class_treeids=np.repeat(range(count), 2),
        class_nodeids=[1, 2] * count,
        class_ids=ids * count,
        class_weights=np.float32(weights * count),
        **tables.name_classes(classes),
    )
    inputs = [tables.declare("x", tables.FLOAT, count)]
    graph = onnx.load(
        path := tables.save_classifier(tmp_path / "f.onnx", [forest], inputs, classes)
    )
    graph.producer_name = "skl2onnx"
    onnx.save(graph, path)
    model, votes = ndserve.load(path), np.array([49, 51, *[50] * 200])
    x = np.random.default_rng(0).permuted(np.arange(count) < votes[:, None], axis=1)
    labels, shares = model.predict(x.astype("float32")).values()
    assert labels.tolist() == [classes[last if n > 50 else 0] for n in votes]
    assert shares[:, last].tolist() == np.float32(votes / count).tolist()
    assert model.metadata["optimizations"] == ["whole-votes"]


@pytest.mark.parametrize(
    ("body", "corrected", "saved"),
    [
        (
            """whole = Cast <to = 7> (x)
            n = TfIdfVectorizer <mode = "TF", min_gram_length = 1, max_gram_length = 1,
                max_skip_count = 0, pool_int64s = [2, 3], ngram_counts = [0],
                ngram_indexes = [0, 1]> (whole)
            plus1 = Add(n, ones)  plus1logged = Log(plus1)  y = Identity(plus1logged)""",
            [1 + np.log(2), 0],
            [np.log(3), 0],
        ),
        (
            """near, places = TopK <largest = 0> (x, two)  negated = Mul(near, minus)
            floored = Max(negated, tiny)  y = Reciprocal(floored)""",
            [0.5, 0.5],
            [1e6, 1e6],
        ),
    ],
    ids=["sublinear_tf", "weights by distance"],
)
def test_a_known_fault_of_skl2onnx_is_corrected_with_a_note(body, corrected, saved, tmp_path):
    text = f"""g (float[N,3] x) => (float[N,2] y)
        <float[2] ones = {{1, 1}}, int64[1] two = {{2}}, float[1] minus = {{-1}},
         float[1] tiny = {{0.000001}}> {{ {body} }}"""
    for producer, optimize in ("skl2onnx", True), ("skl2onnx", False), ("another", True):
        model = ndserve.load(write(tmp_path, text, producer), settings={"optimize": optimize})
        is_corrected = producer == "skl2onnx" and optimize
        want = corrected if is_corrected else saved
        np.testing.assert_allclose(model.predict([[2, 2, 5]])["y"], [want], rtol=1e-6)
        assert len(model.metadata["ignored"]) == is_corrected
