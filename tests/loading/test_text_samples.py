"""A model of text loads only if its sample texts give the saved vectors or logits."""

import json

import numpy as np
import pytest

from tests.support.encoders import write_encoder
from tests.support.server import serving

TEXTS = ["the old river", "", "every bird sang " * 20]
PAIRS = [["hello", text] for text in TEXTS]
LINES = "\r\n".join(TEXTS)


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def write(name, head, suffix, content, answer):
        encoder = write_encoder(folder / name, head)
        (folder / name / f"sample_input{suffix}").write_bytes(content.encode())
        if answer:
            np.save(folder / name / "sample_output.npy", answer(encoder))

    write("vectors", None, ".txt", LINES, lambda x: [*map(x.embed, TEXTS)])
    write("classes", "classes", ".json", json.dumps(TEXTS), lambda x: [*map(x.logits, TEXTS)])
    pairs = "\n".join(map(json.dumps, PAIRS))
    write("pairs", "rerank", ".jsonl", pairs, lambda x: np.ravel([*map(x.logits, PAIRS)]))
    write("input-alone", None, ".txt", LINES, None)
    write("other-pooling", None, ".txt", LINES, lambda x: [x.embed(t, "cls") for t in TEXTS])
    write("other-order", "rerank", ".jsonl", pairs, lambda x: [x.logits(p[::-1]) for p in PAIRS])
    write("no-text", None, ".jsonl", '"a"\n7', None)
    with serving(folder) as server:
        return server.states()


@pytest.mark.parametrize("name", ["vectors", "classes", "pairs", "input-alone"])
def test_a_sample_that_matches_loads(states, name):
    assert (states[name]["state"], states[name]["error"]) == ("ready", None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("other-pooling", "output 'embeddings'"),
        ("other-order", "output 'logits'"),
        ("no-text", "sample_input.jsonl, line 2: got '7'"),
    ],
)
def test_any_other_fails_the_load(states, name, message):
    assert states[name]["state"] == "failed" and message in states[name]["error"]
