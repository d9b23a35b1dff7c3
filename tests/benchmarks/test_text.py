"""The text section's inputs are as stated, and a wrong vector or a stall cannot go unseen."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import calls
from benchmarks.bench import Failure
from benchmarks.text import corpus
from benchmarks.text.plain import PlainSession
from benchmarks.text.servers import NdserveText
from benchmarks.text.sides import in_process, over_http
from tests.benchmarks.test_findings import verdicts
from tests.support.encoders import POSITIONS, WORDS, write_encoder


@pytest.fixture
def texts(tmp_path):
    encoder = write_encoder(tmp_path / "tiny", pooling=None, graph="model.onnx")
    strings = [" ".join(WORDS[:count]) for count in (9, 1, 14, 3, 6)]
    expected = np.array([encoder.embed(text, "mean") for text in strings])
    return corpus.Texts("tiny", encoder.folder, 1, np.array(strings, object), expected)


def test_the_lengths_are_those_that_the_page_states():
    lengths = corpus.draw_lengths(64)
    assert (min(lengths), round(np.mean(lengths)), max(lengths)) == (4, 37, 130)
    assert np.median(corpus.draw_lengths(2000)) == pytest.approx(27, abs=1)


@pytest.mark.parametrize("batch_size", [1, 2, 32])
def test_the_plain_session_gives_the_references_vectors_in_order(texts, batch_size):
    vectors = PlainSession(texts.file).run(texts.sample, batch_size)
    assert texts.is_right(vectors)
    assert not any(map(texts.is_right, (vectors[::-1], vectors[:1], vectors + 2e-4)))


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
@pytest.mark.parametrize(
    "start",
    [lambda x: in_process("session", x.file, x), lambda x: over_http(NdserveText("cpu"), x)],
    ids=["in process", "over HTTP"],
)
def test_a_side_is_checked_in_every_turn(texts, start, monkeypatch):
    monkeypatch.setitem(corpus.SETTINGS, "max_tokens", POSITIONS)
    with start(texts) as time_ms:
        assert time_ms() > 0
        texts.expected[-1, -1] += 2e-4
        with pytest.raises(Failure, match="wrong"):
            time_ms()


def test_a_last_stall_counts_against_each_call_that_fell_due_in_it(monkeypatch):
    clock, seconds = SimpleNamespace(now=0), iter([0.25, 3.5, 0, 0, 0])

    def sleep(duration):
        clock.now += duration

    monkeypatch.setattr(calls, "time", SimpleNamespace(perf_counter=lambda: clock.now, sleep=sleep))
    delays, _ = calls.paced(lambda: sleep(next(seconds)), 1, lambda: clock.now > 2)
    assert delays == [250, 3500, 2500, 1500, 500]


def test_infinity_counts_with_its_quickest_engine_and_only_if_all_ran():
    what = "MiniLM, 64 texts: lead over Infinity"
    mixed = {"ndserve": [10], "infinity onnxruntime": [30], "infinity openvino": [20]}
    assert verdicts("text", {"mixed": mixed})[what] == ("not measured", "")
    assert verdicts("text", {"mixed": mixed | {"infinity torch": [14]}})[what] == ("1.40x", "no")
