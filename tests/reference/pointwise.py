"""Layers without weights that keep the shape."""

import numpy as np

from .activations import activate, sigmoid, softmax
from .dispatch import rule
from .layout import channels_first, masked, restore_layout


@rule("ActivationLayer")
def activation_layer(layer, w, x, mask):
    return activate(layer.activation, x), mask


@rule("Dropout")
def dropout(layer, w, x, mask):
    return _mask_rows(x, mask), mask


@rule("Loss")
def loss(layer, w, x, mask):
    return _mask_rows(activate(layer.activation, x), mask), mask


def _mask_rows(x, mask):
    """These layers multiply by the mask as a column vector, which only rows can take."""
    return masked(x, mask) if x.ndim == 2 else x


@rule("RnnLoss", "CnnLoss", "Cnn3DLoss")
def position_loss(layer, w, x, mask):
    axis = -1 if layer.channels_last else 1
    return np.moveaxis(activate(layer.activation, np.moveaxis(x, axis, -1)), -1, axis), None


@rule("Mask")
def mask_layer(layer, w, x, mask):
    return masked(x, mask), mask


@rule("Yolo2Output")
def yolo_output(layer, w, x, mask):
    x = channels_first(x, layer.channels_last)
    parts = []
    for box, prior in zip(np.split(x, len(layer.priors), axis=1), layer.priors, strict=True):
        parts += [
            sigmoid(box[:, 0:2]),
            np.exp(box[:, 2:4]) * np.reshape(prior, (2, 1, 1)),
            sigmoid(box[:, 4:5]),
            softmax(box[:, 5:], axis=1),
        ]
    return restore_layout(np.concatenate(parts, axis=1), layer.channels_last), mask
