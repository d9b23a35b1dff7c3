"""Runs other people's clients, unmodified and in their own environment, against a real server."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ndserve import Network, layers
from tests.deploy.support import output
from tests.stock_clients.common import (
    CLASSES,
    COLUMNS,
    DTYPES,
    KEY,
    MEASURES,
    QUERY,
    REVIEWS,
    SHORT_CUT,
    TEXTS,
)
from tests.support import tables
from tests.support.encoders import write_encoder
from tests.support.graphs import write_onnx
from tests.support.paths import MODELS, ROOT
from tests.support.server import serving, wait_until
from tests.support.zips import write_affine

PROGRAMS = ROOT / ".ci/tools/clients/bin"
HERE = Path(__file__).parent
ONNX_NAMES = {"float32": "float", "float64": "double"}
# Whatever these say, the clients talk to loopback and to nothing else.
VARIABLES = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}

pytestmark = pytest.mark.skipif(
    not (PROGRAMS / "schemathesis").exists(), reason="needs `make clients`"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stock")


@pytest.fixture(scope="module")
def encoders(folder):
    return write_encoder(folder / "embedder"), write_encoder(folder / "reranker", "rerank")


@pytest.fixture(scope="module")
def server(folder, encoders):
    for datatype, dtype in DTYPES.items():
        kind = f"{ONNX_NAMES.get(dtype, dtype)}[N, 3]"
        graph = (
            f"g ({kind} a, {kind} b) => ({kind} c, {kind} d) {{c = Identity(b) d = Identity(a)}}"
        )
        write_onnx(folder / f"swap-{datatype}.onnx", graph)
    for version in 1, 2:
        write_affine(folder / f"affine/{version}/model.zip", version)
    (folder / "affine/labels.txt").write_text("left\nright\n")
    summing = Network.stack([layers.SimpleRnn(1, activation="identity", name="sum")], (1, None))
    summing.set_weights({"sum/W": [[1]], "sum/RW": [[1]], "sum/b": [0]})
    summing.export(folder / "summing.onnx")
    tables.write_pipeline(folder / "pipeline.onnx", CLASSES)
    tables.write_tfidf(folder / "reviews.onnx", CLASSES)
    tables.write_forest(folder / "forest/model.onnx", CLASSES)
    (folder / "forest/model.toml").write_text(f"[table]\ncolumns = {json.dumps([*MEASURES])}")
    # The examples in /openapi.json name these, and schemathesis sends those as they are.
    write_encoder(folder / "all-MiniLM-L6-v2")
    write_encoder(folder / "ms-marco-MiniLM-L6-v2", "rerank")
    examples = MODELS / "digits", MODELS / "shapes"
    flags = "--grpc-port", 0, "--admin-key", KEY, "--api-key", "another-key"
    with serving(folder, *examples, *flags, headers={"x-api-key": KEY}) as server:
        yield server
        assert "Traceback" not in server.logged


def predict_tables():
    rows = zip(*COLUMNS.values(), strict=True)
    records = [dict(zip(tables.COLUMNS, row, strict=True)) for row in rows]
    answers = {
        "pipeline": tables.predict_pipeline(records, CLASSES),
        "forest": tables.predict_forest(np.stack([*MEASURES.values()], 1), CLASSES),
        "reviews": tables.predict_tfidf(REVIEWS, CLASSES),
    }
    for model, (labels, probabilities) in answers.items():
        yield f"{model}_labels", labels
        yield f"{model}_probabilities", probabilities


def save_expected(file, embedder, reranker):
    def logits(documents):
        return [reranker.logits([QUERY, document]) for document in documents]

    def cut(text):
        _, end = reranker.tokenize(text).offsets[1:-1][:SHORT_CUT][-1]
        return text[:end]

    np.savez(
        file,
        vectors=[embedder.embed(text) for text in TEXTS],
        tokens=[len(embedder.tokenize(text)) for text in TEXTS],
        logits=logits(TEXTS),
        cut_logits=logits(map(cut, TEXTS)),
        **dict(predict_tables()),
    )


@pytest.mark.parametrize("checks", ["triton", "kserve_rest", "openai_embeddings", "cohere_rerank"])
def test_a_stock_client_passes(server, encoders, checks, tmp_path):
    x = np.random.default_rng(0).random((3, 784), "float32")
    # One input has to give the same numbers, bit for bit, through every protocol.
    want = server.predict("digits", {"input": x})["output"]
    listed = server.post("/models/digits/predict", json=x.tolist()).json()["outputs"]["output"]
    assert np.array_equal(np.float32(listed["data"]), want)
    np.savez(tmp_path / "digits.npz", x=x, want=want)
    save_expected(tmp_path / "expected.npz", *encoders)
    variables = {
        "EXPECTED": str(tmp_path / "expected.npz"),
        "HTTP_ADDRESS": server.base_url.netloc.decode(),
        "GRPC_ADDRESS": server.grpc_address,
        "DIGITS": str(tmp_path / "digits.npz"),
    }
    # The clients' environment has no ndserve, which the suite's conftest imports.
    command = PROGRAMS / "python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest"
    printed = output(*command, HERE / f"{checks}.py", env=VARIABLES | variables, cwd=ROOT)
    assert " passed" in printed and "skipped" not in printed


@pytest.mark.parametrize(
    ("model", "paths", "examples", "answered"),
    [
        ("digits", ".", 15, ["predict", "detect", "infer", "embed", "rerank"]),
        ("reviews", "/(predict|sample)$", 300, ["predict"]),
        # No drawn record has this model's columns, so every body is refused.
        ("pipeline", "/(predict|sample)$|}/infer$", 100, []),
    ],
    ids=["every route", "strings", "columns"],
)
def test_schemathesis_finds_no_500_and_no_answer_that_breaks_the_schema(
    server, tmp_path, request, model, paths, examples, answered
):
    def count_answers():
        return {x: server.metric("requests_total", route=x, code="200") for x in answered}

    before, asked = count_answers(), server.metric("requests_total", model=model, code="400")
    examples = 500 if request.config.getoption("--long") else examples
    printed = output(
        *(PROGRAMS / "schemathesis", "--config-file", HERE / "schemathesis.toml", "run"),
        server.base_url.join("/openapi.json"),
        *("--header", f"X-API-Key: {KEY}", "--seed=1", f"--max-examples={examples}"),
        f"--include-path-regex={paths}",
        env=VARIABLES | {"MODEL": model},
        cwd=tmp_path,
    )
    print(printed)
    for route, count in count_answers().items():
        assert count > before[route], route
    assert server.metric("requests_total", model=model, code="400") > asked
    assert server.metric("requests_total", code="500") == 0


def test_the_locust_file_loads_a_model_or_tells_why_it_cannot(server, tmp_path):
    def locust(model, is_enough):
        command = PROGRAMS / "locust", "-f", ROOT / "deploy/locustfile.py", "--model", model
        flags = "--headless", "--users=2", "--spawn-rate=2", "--stop-timeout=30", "--run-time=2m"
        process = subprocess.Popen(
            [*command, *flags, "--json-file=counts", f"--host={server.base_url.join('/')}"],
            env=VARIABLES | {"NDSERVE_API_KEY": "another-key"},
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            wait_until(lambda: is_enough() or process.poll() is not None)
        finally:
            process.terminate()
        return process.communicate(timeout=60)[1], process.returncode

    def answered():
        return server.metric("requests_total", model="summing", route="predict", code="200")

    before = answered()
    logged, status = locust("summing", lambda: answered() > before + 50)
    assert status == 0, logged
    counts = json.loads((tmp_path / "counts.json").read_text())
    assert {x["method"]: x["num_requests"] for x in counts} == {
        "GET": 2,
        "POST": answered() - before,
    }
    logged, status = locust("suming", lambda: False)
    assert status == 1 and "did you mean" in logged
