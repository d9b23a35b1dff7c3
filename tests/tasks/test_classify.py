"""`classify` gives probabilities, and `?top=`, the client and `run` give the same."""

import json

import numpy as np
import pytest

import ndserve
from ndserve import InputError
from tests.support.checks import assert_refused
from tests.support.commands import run_command
from tests.support.graphs import write_onnx
from tests.support.server import serving

LOGITS = "g (float[N, 3] x) => (float[N, 3] y) { y = Identity(x) }"
PAIR = "g (float[N, 3] x) => (float[N, 3] a, float[N, 3] b) { a = Softmax(x) n = Neg(x) b = Softmax(n) }"  # noqa: E501
X = np.log([[1, 5, 2], [6, 1, 1]]).tolist()
BEST = [[("b", 1, 5 / 8), ("c", 2, 2 / 8)], [("a", 0, 6 / 8), ("b", 1, 1 / 8)]]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, graph in {"logits": LOGITS, "unknown": LOGITS, "pair": PAIR}.items():
        write_onnx(folder / name / "model.onnx", graph)
        (folder / name / "labels.txt").write_text("a\nb\nc")
    (folder / "logits/model.toml").write_text('[outputs.y]\nactivation = "softmax"')
    return folder


@pytest.fixture(scope="module")
def server(models):
    with serving(models) as server:
        yield server


def check_best(rows):
    got = [[(x["label"], x["class"], pytest.approx(x["score"])) for x in row] for row in rows]
    assert got == BEST


def describe(rows):
    return [[{"label": x.label, "class": x.class_index, "score": x.score} for x in r] for r in rows]


def test_every_way_to_ask_gives_the_same_probabilities(server, models, tmp_path, monkeypatch):
    answer = server.post("/models/logits/classify?top=2", json=X).json()
    assert list(answer) == ["model", "version", "classes"]
    check_best(answer["classes"])
    check_best(server.post("/models/logits/predict?top=2", json=X).json()["top"]["y"])
    check_best(describe(ndserve.load(models / "logits").classify(X, top=2)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ndserve.Client(str(server.base_url)) as client:
        check_best(describe(client.classify("logits", X, top=2)))
    np.save(rows := tmp_path / "x.npy", X)
    out = tmp_path / "y.jsonl"
    run_command("run", models / "logits", rows, "--top", "2", "-o", out)
    check_best([json.loads(line)["top"]["y"] for line in out.read_text().splitlines()])


def test_an_unknown_activation_is_asked_for(server):
    assert "classify" not in server.get("/models/unknown").json()["tasks"]
    answer = server.post("/models/unknown/classify", json=X)
    assert_refused(answer, 400, r"\[outputs.y\]\nactivation = <")


def test_one_of_several_outputs_has_to_be_named(server):
    assert_refused(server.post("/models/pair/classify", json=X), 400, "'a'.*'b'.*name one")
    assert_refused(server.post("/models/pair/classify?output=c", json=X), 400, "unknown output")
    check_best(server.post("/models/pair/classify?output=a&top=2", json=X).json()["classes"])


@pytest.mark.parametrize("top", [0, -1, 1.5, "2", None])
def test_top_is_a_positive_whole_number(models, top):
    with pytest.raises(InputError, match="top is"):
        ndserve.load(models / "logits").classify(X, top=top)
