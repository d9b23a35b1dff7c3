"""Layers that run other layers."""

import numpy as np

from .dispatch import forward, general_rule
from .layout import channels_first, last_steps


def _channels_last(layer):
    """A wrapper has the layout of the layer inside it."""
    if hasattr(layer, "layer") and not hasattr(layer, "channels_last"):
        return _channels_last(layer.layer)
    return getattr(layer, "channels_last", False)


@general_rule("Chain")
def chain(layer, w, inputs, masks, feeds):
    for part in layer.layers:
        y, mask = forward(part, w, inputs, masks, feeds)
        inputs, masks = [y], [mask]
    return y, mask


@general_rule("Bidirectional")
def bidirectional(layer, w, inputs, masks, feeds):
    [x], [mask] = inputs, masks
    time, channel = (1, -1) if _channels_last(layer) else (2, 1)
    own = {side: {key[1:]: w[key] for key in w if key[0] == side} for side in "fb"}
    ahead, passed_on = forward(layer.layer, own["f"], [x], [mask], feeds)
    flipped = [np.flip(x, time)], [None if mask is None else np.flip(mask, 1)]
    back, _ = forward(layer.backward_layer or layer.layer, own["b"], *flipped, feeds)
    if back.ndim == 3:
        back = np.flip(back, time)
    match layer.mode:
        case "concat":
            return np.concatenate([ahead, back], axis=channel), passed_on
        case "add":
            return ahead + back, passed_on
        case "mul":
            return ahead * back, passed_on
        case "average":
            return (ahead + back) / 2, passed_on


@general_rule("MaskZero")
def mask_zero(layer, w, inputs, masks, feeds):
    y, _ = forward(layer.layer, w, inputs, [_mask_from_values(layer, *inputs)], feeds)
    return y, None


def _mask_from_values(layer, x):
    return (channels_first(x, _channels_last(layer)) != layer.masking_value).any(axis=1)


@general_rule("LastTimeStep")
def last_time_step(layer, w, inputs, masks, feeds):
    y, _ = forward(layer.layer, w, inputs, masks, feeds)
    mask = _innermost_mask(layer.layer, *inputs, *masks)
    return last_steps(channels_first(y, _channels_last(layer)), mask), None


def _innermost_mask(layer, x, mask):
    """DL4J asks the wrapped layer for its mask, which a MaskZero on the way has replaced."""
    if type(layer).__name__ == "MaskZero":
        mask = _mask_from_values(layer, x)
    return _innermost_mask(layer.layer, x, mask) if hasattr(layer, "layer") else mask


@general_rule("TimeDistributed")
def time_distributed(layer, w, inputs, masks, feeds):
    [x], [mask] = inputs, masks
    time, steps = 1 if layer.channels_last else 2, []
    for t in range(x.shape[time]):
        column = None if mask is None else mask[:, [t]]
        y, passed_on = forward(layer.layer, w, [x.take(t, time)], [column], feeds)
        steps.append(y)
    return np.stack(steps, axis=time), None if passed_on is None else mask
