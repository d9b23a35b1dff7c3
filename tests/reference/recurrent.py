"""Recurrent cells, step by step. A masked step gives zero and resets the state."""

import numpy as np

from .activations import activate
from .dense import standardize
from .dispatch import rule
from .layout import channels_first, restore_layout


@rule("SimpleRnn")
def simple_rnn(layer, w, x, mask):
    x, n = channels_first(x, layer.channels_last), layer.n_out
    h, y = np.zeros((len(x), n)), np.zeros((len(x), n, x.shape[2]))
    for t in range(x.shape[2]):
        fresh, carried = x[:, :, t] @ w["W"], h @ w["RW"]
        if layer.has_layer_norm:
            fresh, carried = standardize(fresh) * w["g"][:n], standardize(carried) * w["g"][n:]
        h = activate(layer.activation, fresh + carried + w["b"])
        if mask is not None:
            h = h * mask[:, [t]]
        y[:, :, t] = h
    return restore_layout(y, layer.channels_last), mask


@rule("LSTM", "GravesLSTM")
def lstm(layer, w, x, mask):
    return _lstm_pass(layer, w["W"], w["RW"], w["b"], x, mask, backwards=False), mask


@rule("GravesBidirectionalLSTM")
def graves_bidirectional(layer, w, x, mask):
    ahead = _lstm_pass(layer, w["WF"], w["RWF"], w["bF"], x, mask, backwards=False)
    back = _lstm_pass(layer, w["WB"], w["RWB"], w["bB"], x, mask, backwards=True)
    return ahead + back, mask


def _lstm_pass(layer, inner, recurrent, bias, x, mask, *, backwards):
    x, n = channels_first(x, layer.channels_last), layer.n_out
    peepholes = np.zeros((3, n)) if type(layer).__name__ == "LSTM" else recurrent[:, 4 * n :].T
    forget_peep, output_peep, input_peep = peepholes
    h, c, y = np.zeros((len(x), n)), np.zeros((len(x), n)), np.zeros((len(x), n, x.shape[2]))
    for t in sorted(range(x.shape[2]), reverse=backwards):
        z = x[:, :, t] @ inner + h @ recurrent[:, : 4 * n] + bias
        candidate, forget, output, write = np.split(z, 4, axis=1)
        forget = activate(layer.gate_activation, forget + forget_peep * c)
        write = activate(layer.gate_activation, write + input_peep * c)
        c = forget * c + write * activate(layer.activation, candidate)
        output = activate(layer.gate_activation, output + output_peep * c)
        h = output * activate(layer.activation, c)
        if mask is not None:
            h, c = h * mask[:, [t]], c * mask[:, [t]]
        y[:, :, t] = h
    return restore_layout(y, layer.channels_last)
