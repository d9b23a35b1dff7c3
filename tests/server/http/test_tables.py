"""Rows over HTTP, in our protocol and V2's, and from the clients."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

import ndserve
from tests.support.checks import assert_refused
from tests.support.commands import run_command
from tests.support.server import serving
from tests.support.tables import (
    COLUMNS,
    RECORDS,
    predict_forest,
    predict_pipeline,
    predict_tfidf,
    write_forest,
    write_pipeline,
    write_tfidf,
)
from tests.tasks.test_tables import NAMES, check, draw_records

PREDICT, CSV = "/models/pipeline/predict", {"content-type": "text/csv"}
TABLE = "id,visits,plan,monthly fee (€),age\n7,3,basic,9.5,59\n8,12,pro,40,\n9,0,,1.25,23.5\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    write_pipeline(folder / "pipeline.onnx")
    write_forest(folder / "nameless.onnx")
    write_tfidf(folder / "tfidf.onnx")
    (folder / "forest").mkdir()
    write_forest(folder / "forest/model.onnx")
    (folder / "forest/model.toml").write_text(f"[table]\ncolumns = {NAMES}\n")
    with serving(folder, "--max-rows", 30_000) as server:
        yield server


def read_outputs(response):
    assert response.status_code == 200, response.text
    outputs = response.json()["outputs"]
    tensors = outputs.items() if isinstance(outputs, dict) else [(x["name"], x) for x in outputs]
    return {name: np.reshape(x["data"], x["shape"]) for name, x in tensors}


def test_records_come_as_json_or_msgpack_with_or_without_their_key(server):
    for body in {"inputs": RECORDS}, RECORDS:
        check(read_outputs(server.post(PREDICT, json=body)), predict_pipeline(RECORDS))
        answer = msgpack.unpackb(server.send_msgpack(PREDICT, body).content)
        labels = list(predict_pipeline(RECORDS)[0])
        assert answer["outputs"]["output_label"] == {"dtype": "str", "shape": [3], "data": labels}
    columns = {name: [record[name] for record in RECORDS] for name in COLUMNS}
    check(read_outputs(server.post(PREDICT, json={"inputs": columns})), predict_pipeline(RECORDS))
    for record in RECORDS:
        response = server.post(PREDICT, json={"inputs": record})
        check(read_outputs(response), predict_pipeline([record]))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", ", "),
        TABLE.replace("40,\n", "40,NA\n").replace("0,,", "0,NA,"),
    ],
)
def test_a_csv_goes_by_its_header(server, text):
    response = server.post(PREDICT, content=text.encode(), headers=CSV)
    check(read_outputs(response), predict_pipeline(RECORDS))


def test_a_csv_names_the_line_of_a_gap_that_the_model_cannot_take(server):
    response = server.post(PREDICT, content=TABLE.replace("40", "").encode(), headers=CSV)
    assert_refused(response, 400, "line 3, column 'monthly fee")


def test_a_model_with_no_names_takes_a_csv_by_position_and_refuses_records(server):
    path = "/models/nameless/predict"
    response = server.post(path, content=b"z,y,x,w\n1,-2,,0.5\n", headers=CSV)
    check(read_outputs(response), predict_forest([[1, -2, None, 0.5]]))
    assert_refused(server.post(path, json=[dict.fromkeys(NAMES, 1)]), 400, "columns = ")


@pytest.mark.parametrize("sizes", [[], [1]])
def test_v2_takes_a_tensor_for_each_column(server, sizes):
    types = dict(zip(COLUMNS, ["FP64", "BYTES", "FP32", "INT64"], strict=True))
    tensors = [
        {"name": name, "datatype": kind, "shape": [3, *sizes], "data": [x[name] for x in RECORDS]}
        for name, kind in reversed(types.items())
    ]
    body = {"inputs": tensors, "parameters": {"content_type": "pd"}}
    response = server.post("/v2/models/pipeline/infer", json=body)
    check(read_outputs(response), predict_pipeline(RECORDS))
    assert response.json()["outputs"][0]["datatype"] == "BYTES"
    gapped = {
        "inputs": [tensor | {"shape": [-1, -3]} for tensor in tensors if "B" in tensor["datatype"]]
    }
    assert_refused(server.post("/v2/models/pipeline/infer", json=gapped), 400, "not one column")
    tensors[0] |= {"shape": [2, *sizes], "data": [1, 2]}
    assert_refused(server.post("/v2/models/pipeline/infer", json=body), 400, "numbers of rows")


def test_v2_describes_strings_as_triton_does(server):
    assert server.get("/v2/models/tfidf").json()["inputs"][0]["datatype"] == "BYTES"
    assert server.get("/v2/models/tfidf/config").json()["input"][0]["data_type"] == "TYPE_STRING"


def test_a_pipeline_of_text_takes_texts_in_every_form(server):
    path, texts = "/models/tfidf/predict", ["good film", "BAD"]
    array = {"dtype": "str", "shape": [2, 1], "data": texts}
    for inputs in texts, array, {"text": texts}:
        check(read_outputs(server.post(path, json={"inputs": inputs})), predict_tfidf(texts))
    response = server.post(path, content=b"good film", headers={"content-type": "text/plain"})
    check(read_outputs(response), predict_tfidf(texts[:1]))


def test_each_of_many_callers_gets_its_own_rows(server):
    def call(seed):
        draw = random.Random(seed)
        for _ in range(20):
            records = list(draw_records(draw, draw.randint(1, 3)))
            check(read_outputs(server.post(PREDICT, json=records)), predict_pipeline(records))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(16)))
    assert server.get("/models/pipeline").json()["batching"]


def test_the_same_binary_request_with_other_values_gets_other_labels(server):
    """The fast path remembers the bytes around an answer's arrays, which labels must not be."""
    with ndserve.Client(str(server.base_url)) as client:
        for row in np.random.default_rng(0).normal(0, 2, (80, 1, 4)).astype(np.float32):
            check(client.predict("nameless", row), predict_forest(row))


def test_records_may_have_more_strings_than_other_bodies_up_to_the_limit_on_rows(server):
    records = RECORDS * 10_000
    assert len(read_outputs(server.post(PREDICT, json=records))["output_label"]) == 30_000
    assert server.send_msgpack(PREDICT, {"inputs": records}).status_code == 200
    assert_refused(server.post(PREDICT, json=records + RECORDS), 413, "--max-rows")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([RECORDS[0], 5], "only records"),
        ([{}], "'age' is missing"),
        ({"inputs": [[1, 2]], "columns": ["age"]}, "row 0 has 2 values"),
        ({"inputs": [], "columns": list(COLUMNS)}, "no rows"),
        (RECORDS[0], "{column: value}"),
    ],
)
def test_a_body_that_is_nearly_a_table_is_explained(server, body, words):
    response = server.post(PREDICT, content=json.dumps(body))
    assert response.status_code == 400 and words in response.json()["error"]


def test_the_client_sends_records_and_dataframes(server):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(RECORDS).assign(day=pandas.Timestamp(0), tags=[[1], {}, None])
    rows = [[1.0, -2.0, 3.0, 0.5], [0.0, 0.0, 0.0, np.nan]]
    numbers = pandas.DataFrame(rows, columns=NAMES)
    with ndserve.Client(str(server.base_url)) as client:
        columns = {name: [record[name] for record in RECORDS] for name in COLUMNS}
        for sent in RECORDS, columns, frame, frame.convert_dtypes(), frame.to_dict("records"):
            check(client.predict("pipeline", sent), predict_pipeline(RECORDS))
        best = [row[0].label for row in client.classify("pipeline", frame)]
        assert best == list(predict_pipeline(RECORDS)[0])
        check(client.predict("forest", numbers.iloc[:, ::-1]), predict_forest(rows))
        check(client.predict("nameless", numbers.astype({"a": int})), predict_forest(rows))


@pytest.mark.parametrize("name", ["pipeline", "forest", "nameless", "tfidf"])
def test_the_sample_runs_and_load_needs_no_input(server, name):
    sample = server.get(f"/models/{name}/sample").json()
    assert len(read_outputs(server.post(f"/models/{name}/predict", json=sample))["output_label"])
    flags = "--duration=0.1", "--warm-up=0", "--concurrency=1", "--max-failed=0"
    run_command("load", server.base_url, "--model", name, *flags)


def draw_record_body(draw):
    """Most are one record of plain numbers, and the others have a wrong key or an odd value."""
    odd = ["null", "true", '"1"', "1e39", "1e999", "NaN", "[1]", "-0", "1e-60", str(10**30)]
    keys = draw.sample(NAMES, 4)
    if draw.random() < 0.1:
        keys[draw.randrange(4)] = draw.choice(["a", "x", "A"])
    plain = draw.randint(-3, 3), draw.uniform(-3, 3)
    cells = (f'"{key}": {draw.choice(odd if draw.random() < 0.05 else plain)}' for key in keys)
    return '{"inputs": [{' + ", ".join(cells) + "}]}"


def test_the_fast_path_answers_a_record_as_the_ordinary_path_does(server):
    draw, counted = random.Random(0), server.metric("fast_path_requests_total")
    calls = [(draw.choice(["", "?top=2"]), draw_record_body(draw)) for _ in range(400)]

    def compare(call):
        path, body = f"/models/forest/predict{call[0]}", call[1].encode()
        # A body in chunks always takes the ordinary path.
        fast, plain = (server.post(path, content=x) for x in (body, iter([body])))
        assert (fast.status_code, fast.text) == (plain.status_code, plain.text), body

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compare, calls))
    assert server.metric("fast_path_requests_total") > counted


def test_named_columns_may_mix_types_and_come_with_anything_else(server):
    columns = {name: [record[name] for record in RECORDS] for name in COLUMNS}
    columns |= {"visits": [3, "12", 0.0], "meta": {"a": 1}, "tags": ["a", "b"]}
    check(read_outputs(server.post(PREDICT, json={"inputs": columns})), predict_pipeline(RECORDS))
    with ndserve.Client(str(server.base_url)) as client:
        sent = columns | {"day": np.array(["2026-01-01"], "datetime64[D]")}
        check(client.predict("pipeline", sent), predict_pipeline(RECORDS))
