"""Networks that carry state, and the check that feeding them in pieces changes nothing."""

import numpy as np

import ndserve
from ndserve import layers as L
from tests.layers.case import stack
from tests.layers.drawing import C, T
from tests.layers.harness import DEVICE, assert_close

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


def check_steps_and_chunks(case, folder):
    model, feeds, weights = prepared(case, folder)
    x, time = feeds["input"], 1 + case.shapes["input"].index(T)
    whole = case.expected(weights, {"input": x})["output"]
    steps = fed_in_pieces(model, np.moveaxis(x, time, 0))
    assert_close(np.stack(steps, time), whole, case.tolerance)
    chunks = fed_in_pieces(model, np.split(x, [1, 5], time))
    assert_close(np.concatenate(chunks, time), whole, case.tolerance)
