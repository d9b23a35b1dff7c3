"""Nothing, NaN, and masks that leave nothing. The outcomes are those of DL4J 1.0.0-M2.1."""

import numpy as np
import pytest

import ndserve
from ndserve import InputError
from ndserve import layers as L
from tests.layers.case import label
from tests.support.graphs import random_stack, recurrent_network, write_onnx

from .engines import engine_of, predict

X = np.arange(12, dtype="float32").reshape(2, 2, 3) / 10
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 3, 0)], ids=["rows", "steps"])
@pytest.mark.parametrize("state", [None, {}])
def test_no_rows_and_no_steps_are_refused(shape, state):
    with pytest.raises(InputError, match="no size of zero") as refusal:
        engine_of(recurrent_network()).make_request(np.ones(shape), state=state)
    assert refusal.value.status == 400


def test_a_foreign_graph_refuses_no_rows_too(tmp_path):
    path = write_onnx(tmp_path / "g.onnx", "g (float[N] x) => (float[N] y) { y = Neg(x) }")
    with pytest.raises(InputError, match="no size of zero"):
        engine_of(path).make_request([])


@pytest.mark.parametrize(
    ("layer", "want"),
    [
        (L.GlobalPooling("max"), [-INF, -INF]),
        (L.GlobalPooling("avg"), [NAN, NAN]),
        (L.GlobalPooling("sum"), [0, 0]),
        (L.GlobalPooling("pnorm"), [0, 0]),
        (L.SimpleRnn(2), np.zeros((2, 3))),
        # A DL4J file's bare LSTM ignores its mask; a network written in Python does not.
        (L.LSTM(2), np.zeros((2, 3))),
        # Every step has the same penalty, and so the same weight.
        (L.SelfAttention(project_input=False), [[0.7] * 3, [1.0] * 3]),
    ],
    ids=lambda value: label(value) if isinstance(value, L.Layer) else "",
)
def test_a_row_that_is_all_masked(layer, want):
    engine = engine_of(random_stack([layer], (2, None)))
    got = predict(engine, {"input": X, "input_mask": [[1, 1, 1], [0, 0, 0]]})["output"]
    np.testing.assert_allclose(got[1], want, atol=1e-6)
    np.testing.assert_allclose(got[:1], predict(engine, X[:1])["output"], atol=1e-6)


@pytest.mark.parametrize(
    "stack",
    [[L.LastTimeStep(L.LSTM(2)), L.Dense(1)], [L.LSTM(2), L.LastStep()]],
    ids=["wrapper", "vertex"],
)
def test_a_row_with_no_step_has_no_last_one(stack):
    engine = engine_of(random_stack(stack, (2, None)))
    with pytest.raises(InputError, match="no last step in row 1"):
        predict(engine, {"input": X, "input_mask": [[1, 1, 1], [0, 0, 0]]})
    got = predict(engine, {"input": X, "input_mask": [[1, 1, 1], [1, 0, 0]]})["output"]
    np.testing.assert_allclose(got[1:], predict(engine, X[1:, :, :1])["output"], atol=1e-6)


def test_nor_has_a_row_that_its_own_zeros_mask():
    model = ndserve.load(random_stack([L.MaskZero(L.LastTimeStep(L.LSTM(2)))], (2, None)))
    with pytest.raises(InputError, match="no last step in row 0"):
        model.predict(np.stack([0 * X[0], X[1]]))


FROM_THEN_ON = [[False, True, True]] * 2


@pytest.mark.parametrize(
    ("layer", "is_nan"),
    [
        (L.LSTM(2), FROM_THEN_ON),
        (L.GravesLSTM(2), FROM_THEN_ON),
        (L.SimpleRnn(2), FROM_THEN_ON),
        (L.LastTimeStep(L.LSTM(2)), [True, True]),
        (L.ActivationLayer("relu"), [[False, True, False], [False] * 3]),
        (L.GlobalPooling("avg"), [True, False]),
        (L.SelfAttention(project_input=False), [[True] * 3] * 2),
    ],
    ids=lambda value: label(value) if isinstance(value, L.Layer) else "",
)
def test_nan_reaches_what_depends_on_it_and_no_other_row(layer, is_nan):
    engine, x = engine_of(random_stack([layer], (2, None))), X.copy()
    x[1, 0, 1] = NAN
    got = predict(engine, x)["output"]
    assert np.isnan(got[1]).tolist() == is_nan
    np.testing.assert_allclose(got[:1], predict(engine, X[:1])["output"], atol=1e-6)


def test_nan_stays_in_a_sequences_state():
    engine = engine_of(recurrent_network())
    state = predict(engine, [[NAN, 0, 0]], state={}).state
    assert np.isnan(predict(engine, [[0, 0, 0]], state=state)["output"]).all()


def test_nan_is_no_token_and_no_mask():
    engine = engine_of(random_stack([L.EmbeddingSequence(4, 2)], (None,)))
    with pytest.raises(InputError, match="holds nan; expected whole numbers"):
        engine.make_request([[NAN]])
    with pytest.raises(InputError, match="other than 0 and 1"):
        engine.make_request({"input": [[1]], "input_mask": [[NAN]]})
