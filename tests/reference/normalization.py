"""Per-channel arithmetic."""

import numpy as np

from .dispatch import rule
from .layout import channels_first, per_channel, restore_layout


@rule("BatchNormalization")
def batch_normalization(layer, w, x, mask):
    x = channels_first(x, layer.channels_last)
    variance = 10 ** (2 * w["log10stdev"]) if layer.use_log_std else w["var"]
    gamma, beta = (layer.gamma, layer.beta) if layer.lock_gamma_beta else (w["gamma"], w["beta"])
    standard = (x - per_channel(w["mean"], x)) / np.sqrt(per_channel(variance, x) + layer.eps)
    y = per_channel(gamma, x) * standard + per_channel(beta, x)
    return restore_layout(y, layer.channels_last), mask


@rule("LocalResponseNormalization")
def local_response_normalization(layer, w, x, mask):
    x = channels_first(x, layer.channels_last)
    reach, y = int(layer.n) // 2, np.zeros_like(x)
    for c in range(x.shape[1]):
        squares = (x[:, max(c - reach, 0) : c + reach + 1] ** 2).sum(axis=1)
        y[:, c] = x[:, c] * (layer.k + layer.alpha * squares) ** -layer.beta
    return restore_layout(y, layer.channels_last), mask


@rule("PReLU")
def prelu(layer, w, x, mask):
    return np.where(x >= 0, x, w["W"] * x), mask
