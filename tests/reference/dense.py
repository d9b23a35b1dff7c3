"""Layers that work on one row of features, or one token, at a time."""

import numpy as np

from .activations import activate
from .dispatch import rule
from .layout import channels_first, masked, restore_layout


def standardize(z):
    """Layer norm: the population deviation, no epsilon, and 0 for a constant row."""
    deviation = z.std(axis=1, keepdims=True)
    return (z - z.mean(axis=1, keepdims=True)) / np.where(deviation == 0, 1, deviation)


def bias(layer, w):
    return w["b"] if layer.has_bias else 0


@rule("Dense", "CenterLossOutput")
def dense(layer, w, x, mask):
    z = x @ w["W"]
    if layer.has_layer_norm:
        z = standardize(z) * w["g"]
    return masked(activate(layer.activation, z + bias(layer, w)), mask), mask


@rule("RnnOutput")
def rnn_output(layer, w, x, mask):
    x = channels_first(x, layer.channels_last)
    steps = [x[:, :, t] @ w["W"] + bias(layer, w) for t in range(x.shape[2])]
    y = np.stack([activate(layer.activation, z) for z in steps], axis=2)
    return restore_layout(y, layer.channels_last), None


@rule("ElementWiseMultiplication")
def element_wise_multiplication(layer, w, x, mask):
    return masked(activate(layer.activation, x * w["W"] + w["b"]), mask), mask


@rule("AutoEncoder", "RBM")
def auto_encoder(layer, w, x, mask):
    y = activate(layer.activation, x @ w["W"] + w["b"])
    return activate(layer.activation, y @ w["W"].T + w["vb"]) if layer.reconstruct else y, mask


@rule("VariationalAutoencoder")
def variational_autoencoder(layer, w, x, mask):
    for index in range(len(layer.encoder_layer_sizes)):
        x = activate(layer.activation, x @ w[f"e{index}W"] + w[f"e{index}b"])
    return activate(layer.pzx_activation, x @ w["pZXMeanW"] + w["pZXMeanb"]), mask


@rule("OCNNOutput")
def one_class_output(layer, w, x, mask):
    return activate(layer.activation, x @ w["v"]) @ w["w"], mask


@rule("Embedding")
def embedding(layer, w, x, mask):
    z = w["W"][x.reshape(len(x)).astype(int)] + bias(layer, w)
    return masked(activate(layer.activation, z), mask), mask


@rule("EmbeddingSequence")
def embedding_sequence(layer, w, x, mask):
    z = w["W"][x.reshape(len(x), -1).astype(int)] + bias(layer, w)
    last = layer.channels_last
    y = activate(layer.activation, z if last else z.transpose(0, 2, 1))
    return restore_layout(masked(channels_first(y, last), mask), last), mask
