"""An answer and gradients of the example LeNet that no code of ndserve works out."""

import zipfile

import numpy as np

from tests.support.paths import MODELS


def work_out_blank():
    """What the example LeNet makes of a black picture, worked out from the weights in its zip.

    Every place in a channel then has the same value, so a convolution is a product with the sums
    of its kernels, and pooling changes nothing. The gradients are those of the score for a seven.
    """
    sizes = [20, 20 * 25, 50, 50 * 20 * 25, 800 * 128, 128, 128 * 10, 10]
    with zipfile.ZipFile(MODELS / "digits/model.zip") as archive:
        values = np.frombuffer(archive.read("coefficients.bin")[-4 * sum(sizes) :], ">f4")
    b1, w1, b2, w2, w3, b3, w4, b4 = np.split(values.astype(float), np.cumsum(sizes[:-1]))
    w1, w2 = w1.reshape(20, 25).sum(axis=1), w2.reshape(50, 20, 25).sum(axis=2)
    w3, w4 = w3.reshape(128, 800), w4.reshape(10, 128)
    conv2 = np.maximum(w2 @ np.maximum(b1, 0) + b2, 0)
    flat = np.repeat(conv2, 16)
    dense = np.maximum(w3 @ flat + b3, 0)
    powers = np.exp(w4 @ dense + b4)
    scores = powers / powers.sum()
    at_dense = (scores[7] * (np.eye(10)[7] - scores)) @ w4 * (dense > 0)
    at_conv2 = (at_dense @ w3).reshape(50, 16).sum(axis=1)
    at_input = ((at_conv2 * (conv2 > 0)) @ w2 * (b1 > 0)) @ w1
    gradients = {"input": at_input, "conv2": at_conv2, "dense/W": np.outer(flat, at_dense)}
    return scores, gradients
