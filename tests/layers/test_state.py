"""A sequence fed in pieces with `state` gives what the reference gives for the whole."""

import numpy as np
import pytest

import ndserve
from ndserve import layers as L

from .case import label, stack
from .drawing import C, T
from .harness import DEVICE, assert_close

CARRY_STATE = [
    stack(L.SimpleRnn(8), (C, T)),
    stack(L.SimpleRnn(8, has_layer_norm=True), (C, T), tolerance=1e-4),
    stack(L.LSTM(8), (C, T)),
    stack(L.LSTM(8, "swish"), (C, T)),
    stack(L.GravesLSTM(8, channels_last=True), (T, C)),
    stack([L.GravesLSTM(8), L.SimpleRnn(6), L.RnnOutput(3, "softmax")], (C, T)),
    stack([L.Conv1D(3, 1), L.LSTM(8), L.TimeDistributed(L.Dense(2))], (C, T)),
    stack([L.RnnToFeedForward(), L.Dense(3), L.FeedForwardToRnn(), L.LSTM(8)], (C, T)),
]

LOOK_AHEAD = [
    L.Bidirectional(L.LSTM(2)),
    L.GravesBidirectionalLSTM(2),
    L.ReverseTimeSeries(),
    L.SelfAttention(2),
    L.RecurrentAttention(2),
    L.Conv1D(2, 3, mode="same"),
    L.Pooling1D("max", 2, 1, mode="same"),
]


def prepared(case, folder):
    """The model from its export, whole inputs with a mask, and the weights."""
    random = case.random()
    sizes = case.draw_sizes(random)
    network = case.draw_network(random, sizes, free=True)
    network.export(folder / "model.onnx")
    feeds = case.draw_inputs(random, sizes) | case.draw_masks(random, sizes, {"input": (T,)})
    return ndserve.load(folder / "model.onnx", device=DEVICE), feeds, network.get_weights()


def fed_in_pieces(model, pieces):
    state, outputs = {}, []
    for piece in pieces:
        answer = model.predict(piece, state=state)
        state = answer.state
        outputs.append(answer["output"])
    return outputs


@pytest.mark.parametrize("case", CARRY_STATE, ids=lambda case: case.name)
def test_steps_and_chunks_equal_the_whole(case, tmp_path):
    model, feeds, weights = prepared(case, tmp_path)
    x, time = feeds["input"], 1 + case.shapes["input"].index(T)
    whole = case.expected(weights, {"input": x})["output"]
    steps = fed_in_pieces(model, np.moveaxis(x, time, 0))
    assert_close(np.stack(steps, time), whole, case.tolerance)
    chunks = fed_in_pieces(model, np.split(x, [1, 5], time))
    assert_close(np.concatenate(chunks, time), whole, case.tolerance)


@pytest.mark.parametrize("case", CARRY_STATE, ids=lambda case: case.name)
def test_masked_chunks_equal_the_masked_whole(case, tmp_path):
    model, feeds, weights = prepared(case, tmp_path)
    time, cuts = 1 + case.shapes["input"].index(T), [2, 5]
    pieces = zip(
        np.split(feeds["input"], cuts, time), np.split(feeds["input_mask"], cuts, 1), strict=True
    )
    chunks = fed_in_pieces(model, ({"input": x, "input_mask": mask} for x, mask in pieces))
    whole = case.expected(weights, feeds)["output"]
    assert_close(np.concatenate(chunks, time), whole, case.tolerance)


@pytest.mark.parametrize("layer", LOOK_AHEAD, ids=label)
def test_a_network_that_looks_ahead_refuses_state(layer, tmp_path):
    model, feeds, _ = prepared(stack([L.LSTM(4), layer], (C, T)), tmp_path)
    with pytest.raises(ndserve.InputError, match=r"cannot take state.*layer1"):
        model.predict(feeds["input"], state={})


def test_a_network_with_nothing_to_remember_refuses_state(tmp_path):
    model, feeds, _ = prepared(stack(L.RnnOutput(2), (C, T)), tmp_path)
    with pytest.raises(ndserve.InputError, match="no recurrent layer"):
        model.predict(feeds["input"], state={})
