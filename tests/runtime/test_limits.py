"""What a request may make a network do."""

import threading

import numpy as np
import pytest

from ndserve import ModelError
from ndserve import layers as L
from ndserve.core.errors import TooLarge, Unavailable
from ndserve.runtime import warm_up
from ndserve.runtime.session import Stop
from tests.support.graphs import GROWERS, grower, random_stack, recurrent_network, write_onnx

from .engines import MIB, engine_of, predict

# Counts to n, or for ever if n is 0.
LOOP = """g (float[1] n) => (float[1] y) <float[1] one = {1}, float[1] zero = {0}, bool go = {1}> {
    y = Loop("", go, zero) <body = b (int64 i, bool c, float[1] count)
            => (bool more, float[1] next) {
        next = Add(count, one)
        done = Equal(next, TARGET)
        not_yet = Not(done)
        more = Squeeze(not_yet)
    }>
}"""


def test_rows_and_steps():
    engine = engine_of(recurrent_network(), max_rows=3, max_steps=5)
    assert predict(engine, np.ones((3, 3, 5)))["output"].shape == (3, 2, 5)
    with pytest.raises(TooLarge, match=r"4 rows; the limit is 3 \(--max-rows\)"):
        engine.make_request(np.ones((4, 3, 1)))
    with pytest.raises(TooLarge, match=r"6 steps; the limit is 5 \(--max-steps\)"):
        engine.make_request(np.ones((1, 3, 6)), state={})


def test_tokens_are_steps_in_both_their_shapes():
    engine = engine_of(random_stack([L.EmbeddingSequence(4, 2)], (None,)), max_steps=2)
    for shape in (1, 3), (1, 1, 3):
        with pytest.raises(TooLarge, match="3 steps"):
            engine.make_request(np.ones(shape))


def test_a_pictures_sides_and_a_fixed_length_are_not_steps():
    for layer, declared, shape in [
        (L.Conv2D(1, 1), (1, None, None), (1, 1, 9, 9)),
        (L.LSTM(2), (9, 9), (1, 9, 9)),
    ]:
        engine = engine_of(random_stack([layer], declared), max_steps=2)
        assert predict(engine, np.ones(shape))["output"].shape[-1] == 9


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_foreign_graph_has_steps_only_if_it_is_recurrent(tmp_path, recurrent):
    node = "all, y = RNN<hidden_size = 1>(by_step, w, w)" if recurrent else "y = Neg(by_step)"
    text = f"""g (float[N, T, 1] x) => (float[A, N, 1] y) <float[1, 1, 1] w = {{1}}> {{
        by_step = Transpose<perm = [1, 0, 2]>(x) {node} }}"""
    engine = engine_of(write_onnx(tmp_path / "g.onnx", text), max_steps=4)
    predict(engine, np.ones((5, 4, 1)))
    if recurrent:
        with pytest.raises(TooLarge, match="5 steps"):
            engine.make_request(np.ones((1, 5, 1)))
    else:
        predict(engine, np.ones((1, 5, 1)))


@pytest.mark.parametrize(
    ("layer", "declared", "shape", "largest"),
    [
        (L.Upsampling2D(64), (1, None, None), (1, 1, 100, 100), [1, 1, 6400, 6400]),
        (L.SelfAttention(2, n_heads=2), (1, None), (1, 1, 3000), [1, 2, 3000, 3000]),
        (L.EmbeddingSequence(2, 1000), (None,), (4, 5000), [4, 5000, 1000]),
        (L.Conv2D(500, 1), (1, None, None), (1, 1, 200, 200), [1, 500, 200, 200]),
        (
            L.SeparableConv2D(1, 1, depth_multiplier=500),
            (1, 9, 9),
            (500, 1, 9, 9),
            [500, 500, 9, 9],
        ),
        (L.RepeatVector(100_000), (1,), (200, 1), [200, 1, 100_000]),
    ],
    ids=lambda value: getattr(value, "title", ""),
)
def test_a_layer_that_would_need_too_much_is_named(layer, declared, shape, largest):
    engine = engine_of(random_stack([layer], declared), max_run_bytes=64 * MIB)
    with pytest.raises(TooLarge, match="--max-run-bytes") as refusal:
        predict(engine, np.ones(shape))
    assert f"'layer0' ({layer.title}) would make a tensor of shape {largest}" in str(refusal.value)


def test_scratch_space_counts_though_every_tensor_fits():
    # The operator unrolls 81 cells for each of the 260,000 places.
    network = random_stack([L.Deconv2D(1, 9)], (1, None, None))
    x = np.ones((1, 1, 512, 512))
    with pytest.raises(TooLarge, match=r"this run needs more.*--max-run-bytes"):
        predict(engine_of(network, max_run_bytes=32 * MIB), x)
    assert predict(engine_of(network), x)["output"].shape == (1, 1, 520, 520)


def test_a_cast_counts():
    engine = engine_of(random_stack([L.Dense(1)], (1024,)), max_run_bytes=MIB)
    engine.make_request(np.ones((256, 1024), "uint8"))
    with pytest.raises(TooLarge, match="1052672 bytes as float32"):
        engine.make_request(np.ones((257, 1024), "uint8"))


def test_requests_that_fit_alone_may_not_fit_together():
    engine = engine_of(random_stack([L.RepeatVector(200_000)], (1,)), max_run_bytes=MIB)
    request = engine.make_request([[2]])
    with pytest.raises(TooLarge):
        engine.run([request, request])
    assert (engine.run([request])[0]["output"] == 2).all()


@pytest.mark.parametrize("op", GROWERS)
def test_a_foreign_graph_cannot_pass_the_cap_whatever_its_inputs_say(tmp_path, op):
    engine = engine_of(grower(tmp_path, op), max_run_bytes=16 * MIB)
    assert not engine.steady
    for count in 8 * MIB, 1000 * MIB:
        with pytest.raises(TooLarge, match=r"the limit is 16777216 \(--max-run-bytes\)"):
            predict(engine, [count])
    assert predict(engine, [MIB])["y"] == MIB


def test_each_model_has_a_cap_of_its_own(tmp_path):
    small, large = (engine_of(grower(tmp_path), max_run_bytes=n * MIB) for n in (1, 64))
    assert predict(large, [4 * MIB])["y"] == 4 * MIB
    with pytest.raises(TooLarge):
        predict(small, [4 * MIB])


def test_what_earlier_runs_left_does_not_count(tmp_path):
    engine = engine_of(grower(tmp_path), max_run_bytes=64 * MIB)
    for count in 2, 4, 8, 14:
        assert predict(engine, [count * MIB])["y"] == count * MIB


def test_weights_do_not_count():
    network = random_stack([L.Dense(2000), L.Dense(2000), L.Dense(1)], (2000,))
    assert predict(engine_of(network, max_run_bytes=MIB), np.ones((2, 2000)))["output"].size == 2


def test_sizes_that_come_from_shapes_are_steady(tmp_path):
    text = "g (float[N] x) => (float[N] y) { size = Shape(x) y = Expand(x, size) }"
    assert engine_of(write_onnx(tmp_path / "g.onnx", text)).steady
    assert engine_of(recurrent_network()).steady


def test_an_endless_loop_can_be_stopped(tmp_path):
    text = LOOP.replace("done =", "target = Add(n, one) done =").replace("TARGET", "target")
    engine = engine_of(write_onnx(tmp_path / "g.onnx", text))
    assert not engine.steady
    stop = Stop()
    threading.Timer(0.05, stop.set).start()
    with pytest.raises(Unavailable, match="the run was stopped"):
        engine.run([engine.make_request([-1])], stop)
    assert engine.run([engine.make_request([6])], Stop())[0]["y"] == 7


def test_a_loop_that_never_ends_on_zeros_fails_the_load(tmp_path, monkeypatch):
    monkeypatch.setattr(warm_up, "_LONGEST_SECONDS", 0.05)
    with pytest.raises(ModelError, match="did not finish a trial run"):
        engine_of(write_onnx(tmp_path / "g.onnx", LOOP.replace("TARGET", "n")))
