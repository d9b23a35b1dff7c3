import csv

import numpy as np
import pytest

from ndserve import load
from tests.support.server import serving, wait_until
from tests.support.words import (
    SIZE,
    TABLE,
    TEXTS,
    as_text,
    look_up,
    make_cnn,
    make_rnn,
    run_rnn,
    write_folder,
)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("length", "padding"), [(None, None), (None, "longest"), (7, None)])
def test_classes_are_those_at_each_last_word(ndserve, tmp_path, channels_last, length, padding):
    shape = (length, SIZE) if channels_last else (SIZE, length)
    stack = make_rnn(channels_last=channels_last)
    weights = write_folder(tmp_path / "rnn", stack, shape, "abc", padding=padding)
    expected = np.array([run_rnn(weights, look_up(text))[-1] for text in TEXTS])
    labels = ["abc"[index] for index in expected.argmax(1)]
    best = [row[0] for row in load("rnn").classify(TEXTS)]
    assert [found.label for found in best] == labels
    np.testing.assert_allclose([found.score for found in best], expected.max(1), atol=1e-5)

    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    assert ndserve("run rnn texts.txt -o out.csv")[0] == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [[x for x in row.values() if x in "abc"] for row in rows] == [[x] for x in labels]
    np.save("steps.npy", np.ones([2, *(size or 5 for size in shape)]))
    assert ndserve("run rnn steps.npy")[0] == 0


def test_run_prints_the_lines_that_sentences_need(ndserve, tmp_path):
    write_folder(tmp_path / "cnn", make_cnn(), (1, None, None), unit_vectors=None)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    code, said = ndserve("run cnn texts.txt")
    assert (code, "unit_vectors = <" in said) == (1, True)


def test_samples_have_known_words_and_new_vectors_are_loaded(ndserve, tmp_path):
    write_folder(tmp_path / "cnn", make_cnn(mode="truncate"), (1, None, None), "abc")
    with serving(tmp_path / "cnn", "--watch", "--watch-seconds", 0.1) as server:
        sample = server.get("/models/cnn/sample").json()
        assert len(server.post("/models/cnn/classify", json=sample).json()["classes"]) == 8
        [counts] = server.get("/v2/models/cnn/stats").json()["model_stats"]
        assert counts["inference_count"] == 8
        code, said = ndserve(f"load {server.base_url} --model cnn --duration 0.3 --concurrency 1")
        assert code == 0, said
        (tmp_path / "cnn" / "vectors.txt").write_bytes(as_text(TABLE | {"new": TABLE["the"]}))
        body = {"inputs": "new new new"}
        wait_until(lambda: server.post("/models/cnn/classify", json=body).is_success, 30)
