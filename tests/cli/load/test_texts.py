"""A load test and the sample send texts to a model of text."""

import json
from pathlib import Path

import msgpack
import pytest

from ndserve.cli.load.target import TargetOptions, find_target
from ndserve.core.errors import InputError
from tests.support.encoders import write_encoder
from tests.support.server import serving

HEADS = {"embed": None, "classify": "classes", "rerank": "rerank", "predict": "tokens"}


@pytest.fixture(scope="module")
def texts_server(tmp_path_factory):
    """Each model is named for the task that it is for."""
    folder = tmp_path_factory.mktemp("texts")
    for task, head in HEADS.items():
        write_encoder(folder / task, head)
    with serving(folder, "--load-test") as server:
        yield server


def find_request(server, model, **options):
    target = find_target(TargetOptions(url=str(server.base_url), model=model, **options))
    body = target.request.partition(b"\r\n\r\n")[2]
    return target.url.path.split("/")[-1], (json.loads if body[0] == 123 else msgpack.unpackb)(body)


@pytest.mark.parametrize("task", HEADS)
def test_made_up_texts_of_mixed_lengths_go_to_the_models_task(texts_server, task):
    route, body = find_request(texts_server, task)
    lengths = [len(text) for text in body["documents" if task == "rerank" else "inputs"]]
    assert route == task and max(lengths) > 10 * min(lengths)
    sample = texts_server.get(f"/models/{task}/sample").json()
    rows = [[body["query"], x] for x in body["documents"]] if task == "rerank" else body["inputs"]
    assert sample == {"inputs": rows}
    assert texts_server.post(f"/models/{task}/predict", json=sample).status_code == 200


@pytest.mark.parametrize(
    ("model", "name", "data", "options", "want"),
    [
        ("embed", "a.txt", "\ufeff[a]\r\nb\r\n", {}, ("embed", {"inputs": ["[a]", "b"]})),
        ("embed", "a.txt", "a\nb", {"texts": 3}, ("embed", {"inputs": ["a", "b", "a"]})),
        ("embed", "a.txt", "a", {"task": "predict"}, ("predict", {"inputs": ["a"]})),
        ("embed", "a.json", '{"inputs": "a"}', {}, ("embed", {"inputs": "a"})),
        ("classify", "a.jsonl", '["a", "b"]', {}, ("classify", {"inputs": [["a", "b"]]})),
        ("rerank", "a.txt", "b", {"query": "a"}, ("rerank", {"query": "a", "documents": ["b"]})),
    ],
)
def test_a_files_texts_are_sent(texts_server, tmp_path, model, name, data, options, want):
    (tmp_path / name).write_bytes(data.encode())
    assert find_request(texts_server, model, input=[str(tmp_path / name)], **options) == want


def test_tokens_still_go_to_predict(texts_server):
    shapes = [(name, (1, 8)) for name in ("input_ids", "attention_mask", "token_type_ids")]
    assert find_request(texts_server, "embed", shape=shapes)[0] == "predict"
    with pytest.raises(InputError, match="--texts and --query are for"):
        find_request(texts_server, "embed", shape=shapes, texts=2)


def test_the_command_and_the_route_reach_the_task(texts_server, ndserve):
    flags = "--texts 2 --concurrency 1 --duration 0.1 --warm-up 0 --json out.json"
    assert ndserve(f"load {texts_server.base_url} --model embed {flags}")[0] == 0
    assert json.loads(Path("out.json").read_text())["request"].startswith("2 text(s)")
    before = texts_server.metric("requests_total", route="rerank", code="200")
    plan = {"duration": 0.1, "concurrency": 1}
    [step] = texts_server.post("/models/rerank/load-test", json=plan).json()["steps"]
    counted = texts_server.metric("requests_total", route="rerank", code="200") - before
    assert counted >= step["succeeded"] > 0
