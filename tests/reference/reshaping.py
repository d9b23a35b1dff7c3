"""The preprocessors between layouts. Where time is folded into rows, row = t*N + n."""

import numpy as np

from .dispatch import general_rule, rule
from .layout import channels_first, restore_layout


def _fold(x):
    return np.concatenate([x[:, :, t] for t in range(x.shape[2])])


def _unfold(x, rows):
    return np.stack([x[start : start + rows] for start in range(0, len(x), rows)], axis=2)


@rule("RnnToFeedForward")
def rnn_to_feed_forward(layer, w, x, mask):
    if x.ndim == 2:
        return x, mask
    return _fold(channels_first(x, layer.channels_last)), (
        None if mask is None else _fold(mask[:, None])
    )


@rule("RnnToCnn")
def rnn_to_cnn(layer, w, x, mask):
    y, mask = rnn_to_feed_forward(layer, w, x, mask)
    return y.reshape(-1, *layer.row_shape), None if mask is None else mask.reshape(-1, 1, 1, 1)


@general_rule("FeedForwardToRnn", "CnnToRnn")
def to_rnn(layer, w, inputs, masks, feeds):
    [x], [mask] = inputs, masks
    y = restore_layout(_unfold(x.reshape(len(x), -1), feeds.rows), layer.channels_last)
    return y, None if mask is None else _unfold(mask.reshape(-1, 1), feeds.rows)[:, 0]


@rule("Flatten")
def flatten(layer, w, x, mask):
    return x.reshape(len(x), -1), None if mask is None else mask.reshape(len(x), -1)


@rule("TensorFlowFlatten")
def tensorflow_flatten(layer, w, x, mask):
    return flatten(layer, w, np.moveaxis(x, 1, -1), mask)


@rule("Unflatten")
def unflatten(layer, w, x, mask):
    return x.reshape(len(x), *layer.row_shape), mask


@rule("Reshape")
def reshape(layer, w, x, mask):
    return x.reshape(len(x), *layer.target_shape), mask


@rule("ReshapeBatch")
def reshape_batch(layer, w, x, mask):
    order = layer.reshape_order.upper()
    y = x.reshape(layer.new_shape, order=order)
    if mask is not None and layer.mask_shape:
        mask = mask.reshape(layer.mask_shape, order=order)
    elif mask is not None and mask.shape[1] == 1 and y.ndim == 3:
        mask = mask.reshape((len(y), y.shape[2]), order=order)
    return y, mask


@rule("Permute")
def permute(layer, w, x, mask):
    axes = layer.permutation_indices
    return x.transpose(axes if len(axes) == x.ndim else (0, *axes)), mask


@rule("RepeatVector")
def repeat_vector(layer, w, x, mask):
    return restore_layout(np.stack([x] * layer.n, axis=2), layer.channels_last), mask
