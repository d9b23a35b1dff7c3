"""From raw rows to DL4J's labels, through a DataVec process, over HTTP."""

import csv
import io
import json
import tomllib

import numpy as np
import pytest

import ndserve
from ndserve import layers
from tests.server.http.test_tables import CSV, read_outputs
from tests.support.checks import assert_refused
from tests.support.graphs import random_stack
from tests.support.manual import blocks
from tests.support.paths import shared
from tests.support.server import serving

PACKAGE = "org.datavec.api.transform."
MINORS = {
    "@class": PACKAGE + "condition.column.DoubleColumnCondition",
    "columnName": "age",
    "op": "LessThan",
    "value": 18,
}
PROCESS = {
    "actionList": [{"filter": {"@class": PACKAGE + "filter.ConditionFilter", "condition": MINORS}}],
    "initialSchema": {
        "@class": PACKAGE + "schema.Schema",
        "columns": [
            {"@class": PACKAGE + "metadata.DoubleMetaData", "name": name} for name in ("age", "fee")
        ],
    },
}
RECORDS = [{"fee": 1, "age": 9}, {"fee": 21, "age": 20}, {"fee": 1, "age": 3}]
# The network is a softmax of its two inputs.
SCORES = [1 / (1 + np.e), np.e / (1 + np.e)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines") / "adults"
    folder.mkdir()
    row = layers.Input((2,), name="input")
    network = ndserve.Network(row, layers.Dense(2, activation="softmax", name="output")(row))
    network.set_weights({"output/W": np.eye(2), "output/b": np.zeros(2)})
    network.export(folder / "model.onnx", settings={"labels": ["stays", "leaves"]})
    (folder / "transform.json").write_text(json.dumps(PROCESS))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as server:
        yield server


def test_a_filtered_row_keeps_its_place_and_says_so(server):
    answer = server.post("/models/adults/predict?top=1", json=RECORDS).json()
    first, kept, last = answer["outputs"]["output"]["data"]
    assert answer["filtered"] == [0, 2] and first == last == [None, None]
    np.testing.assert_allclose(kept, SCORES, rtol=1e-6)
    classified = server.post("/models/adults/classify?top=1", json=RECORDS).json()
    for rows in answer["top"]["output"], classified["classes"]:
        assert [[x["label"] for x in row] for row in rows] == [[], ["leaves"], []]
    assert classified["filtered"] == [0, 2]
    assert "filtered" not in server.post("/models/adults/predict", json=RECORDS[1:2]).json()


def test_a_request_whose_rows_are_all_filtered_is_answered_each_time(server):
    for _ in range(60):
        answer = server.post("/models/adults/predict", json=RECORDS[:1]).json()
        assert (answer["filtered"], answer["outputs"]["output"]["data"]) == ([0], [[None, None]])


def test_v2_the_client_and_model_list_the_filtered_rows(server, folder):
    tensors = [
        {"name": name, "datatype": "INT32", "shape": [3], "data": [x[name] for x in RECORDS]}
        for name in RECORDS[0]
    ]
    answer = server.post("/v2/models/adults/infer", json={"inputs": tensors}).json()
    assert answer["parameters"] == {"filtered": "0,2"}
    with ndserve.Client(str(server.base_url)) as client:
        remote = client.predict("adults", RECORDS), client.classify("adults", RECORDS)
    model = ndserve.load(folder)
    for prediction, classes in remote, (model.predict(RECORDS), model.classify(RECORDS)):
        assert list(prediction.filtered) == list(classes.filtered) == [0, 2]
        assert np.isnan(prediction["output"]).all(1).tolist() == [True, False, True]
        assert list(map(len, classes)) == [0, 2, 0]


def test_a_filtered_row_has_no_explanation(server):
    assert_refused(server.post("/models/adults/explain", json=RECORDS), 400, "filters out row 0")
    assert server.post("/models/adults/explain", json=RECORDS[1:2]).status_code == 200


def test_arrays_go_past_the_process(server):
    outputs = read_outputs(server.post("/models/adults/predict", json=[[3, 4]]))
    np.testing.assert_allclose(outputs["output"], [SCORES], rtol=1e-6)


def test_the_churn_case_gives_dl4js_answer_from_raw_or_transformed_rows():
    churn = shared("dl4j-pipelines/churn_objects_in_zip")
    case, raw = json.loads((churn / "case.json").read_text()), (churn / "raw.csv").read_text()
    rows = list(csv.DictReader(io.StringIO(raw)))
    records = [{key: json.loads(x[key]) for key in ("products", "balance", "age")} for x in rows]
    lines = ["balance,age,products", *(str(row)[1:-1] for row in case["inputs"]["input"])]
    # pandas adds its index, and DataVec itself reads a file by position.
    indexed = [f"{row - 1 if row else ''},{line.upper()}" for row, line in enumerate(lines)]
    texts = raw, raw.partition("\n")[2], "\n".join(lines), "\n".join(indexed)
    bodies = {"json": records}, *({"content": text, "headers": CSV} for text in texts)
    with serving(churn / "model.zip", "--name", "churn") as server:
        for body in bodies:
            outputs = read_outputs(server.post("/models/churn/predict", **body))
            np.testing.assert_allclose(outputs["output"], case["outputs"]["output"], atol=1e-5)
            classes = server.post("/models/churn/classify", **body).json()["classes"]
            assert [row[0]["label"] for row in classes] == case["labels"]


def test_the_churn_case_tells_transformed_rows_from_raw_ones_with_a_slip():
    churn = shared("dl4j-pipelines/churn_objects_in_zip")
    case, url = json.loads((churn / "case.json").read_text()), "/models/churn/predict"
    with serving(churn / "model.zip", "--name", "churn") as server:

        def post(lines):
            return server.post(url, content=f"balance,age,products\n{lines}", headers=CSV)

        for row, want in zip(case["inputs"]["input"], case["outputs"]["output"], strict=True):
            if row[1] % 1 or row[2] % 1:
                got = read_outputs(post(str(row)[1:-1]))["output"]
                np.testing.assert_allclose(got, [want], atol=1e-5)
        for lines in "75933.25,59,1\n58953.25,22.5,4", "58953.25,22.5,4":
            assert_refused(post(lines), 400, "could be raw or already transformed")


def test_the_lines_of_a_csv_are_the_steps_of_a_model_without_names(tmp_path):
    for name, width in ("pair", 2), ("single", 1):
        random_stack([layers.ActivationLayer("relu")], (width, None)).export(
            tmp_path / f"{name}.onnx"
        )
    with serving(tmp_path, "--max-rows", "2", "--max-steps", "3") as server:

        def post(name, text):
            return server.post(f"/models/{name}/predict", content=text, headers=CSV)

        for text in "4,2\n-2,6\n9,1", "a,b\n4,2\n-2,6\n9,1", ",a,b\n0,4,2\n1,-2,6\n2,9,1":
            got = read_outputs(post("pair", text))["output"]
            np.testing.assert_array_equal(got, [[[4, 0, 9], [2, 6, 1]]])
        for text in "4\n-2\n9", "4,-2,9":
            got = read_outputs(post("single", text))["output"]
            np.testing.assert_array_equal(got, [[[4, 0, 9]]])
        assert_refused(post("pair", "4,2,0\n-2,6,1"), 400, "the label, remove it")
        assert "max-steps" in post("pair", "4,2\n" * 4).text


def test_dl4js_sequence_file_gives_its_answer_once_the_label_is_removed():
    case = shared("dl4j-pipelines/sequence_csv_files")
    text, url = (case / "csv/0.csv").read_text(), "/models/steps/predict"
    features = "\n".join(line.rpartition(",")[0] for line in text.splitlines())
    want = json.loads((case / "case.json").read_text())["outputs"]["output"][:1]
    with serving(case / "model.zip", "--name", "steps") as server:
        assert_refused(server.post(url, content=text, headers=CSV), 400, "[table]")
        got = read_outputs(server.post(url, content=features, headers=CSV))["output"]
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_the_recipe_for_vgg16s_means_gives_dl4js_answer():
    case = shared("dl4j-pipelines/photo_vgg_means")
    [recipe] = blocks("dl4j.md", "toml", "VGG16's means")
    image = tomllib.loads(recipe)["image"]
    model = ndserve.load(
        case / "model.zip", settings={"image": image | {"height": 16, "width": 16}}
    )
    want = json.loads((case / "case.json").read_text())["pictures"]["native"]["colour.jpg"]
    got = model.predict((case / "pictures/colour.jpg").read_bytes())["output"]
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_feature_that_float32_cannot_hold_is_named_with_its_row(server):
    response = server.post("/models/adults/predict", json=[RECORDS[0], {"age": 20, "fee": 1e39}])
    assert_refused(response, 400, "row 1 makes 'fee' too large")
