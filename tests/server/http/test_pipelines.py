"""From raw rows to DL4J's labels, through a DataVec process, over HTTP."""

import csv
import io
import json

import numpy as np
import pytest

import ndserve
from ndserve import layers
from tests.server.http.test_tables import CSV, read_outputs
from tests.support.checks import assert_refused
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
