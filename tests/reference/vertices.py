"""Vertices that join, split, rescale or reorder the arrays of a graph."""

from functools import reduce

import numpy as np

from .dispatch import general_rule, rule
from .layout import channels_first, last_steps, restore_layout

_OPERATIONS = {
    "add": np.add,
    "average": np.add,
    "max": np.maximum,
    "product": np.multiply,
    "subtract": np.subtract,
}


def _either(masks):
    """An input without a mask is present everywhere, and then so is the result."""
    return None if any(mask is None for mask in masks) else reduce(np.maximum, masks)


@general_rule("Merge")
def merge(layer, w, inputs, masks, feeds):
    return np.concatenate(inputs, axis=layer.merge_axis), _either(masks)


@general_rule("ElementWise")
def element_wise(layer, w, inputs, masks, feeds):
    y = reduce(_OPERATIONS[layer.op], inputs)
    return y / len(inputs) if layer.op == "average" else y, _either(masks)


@rule("Subset")
def subset(layer, w, x, mask):
    return x[:, layer.first : layer.last + 1], mask


@general_rule("Stack")
def stack(layer, w, inputs, masks, feeds):
    return _rows_of_all(inputs), None if all(m is None for m in masks) else _rows_of_all(masks)


def _rows_of_all(arrays):
    longest = max(x.shape[-1] for x in arrays)
    return np.concatenate(
        [np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, longest - x.shape[-1])]) for x in arrays]
    )


@rule("Unstack")
def unstack(layer, w, x, mask):
    def part(array):
        return np.split(array, layer.stack_size)[layer.index]

    return part(x), None if mask is None else part(mask)


@rule("Scale")
def scale(layer, w, x, mask):
    return x * layer.scale_factor, mask


@rule("Shift")
def shift(layer, w, x, mask):
    return x + layer.shift_factor, mask


@rule("L2Normalize")
def l2_normalize(layer, w, x, mask):
    norm = np.sqrt((x**2).sum(layer.dimension or tuple(range(1, x.ndim)), keepdims=True))
    return x / np.maximum(norm, layer.eps), mask


@general_rule("L2Distance")
def l2_distance(layer, w, inputs, masks, feeds):
    a, b = inputs
    return np.sqrt(((a - b).reshape(len(a), -1) ** 2).sum(axis=1, keepdims=True)), masks[0]


def _chosen_mask(layer, masks, feeds):
    """The named input's mask. Without a name, a Python network uses the one that arrives."""
    name = layer.mask_array_input_name
    return masks[0] if name is None else feeds.mask(name)


@general_rule("LastStep")
def last_step(layer, w, inputs, masks, feeds):
    x = channels_first(*inputs, layer.channels_last)
    return last_steps(x, _chosen_mask(layer, masks, feeds)), None


@general_rule("DuplicateToTimeSeries")
def duplicate_to_time_series(layer, w, inputs, masks, feeds):
    steps = feeds.arrays[layer.input_name].shape[2]
    return np.stack(inputs * steps, axis=2), feeds.mask(layer.input_name)


@general_rule("ReverseTimeSeries")
def reverse_time_series(layer, w, inputs, masks, feeds):
    x = channels_first(*inputs, layer.channels_last)
    mask, y = _chosen_mask(layer, masks, feeds), np.zeros_like(x)
    for row in range(len(x)):
        steps = np.arange(x.shape[2]) if mask is None else np.flatnonzero(mask[row])
        y[row][:, steps] = x[row][:, steps[::-1]]
    return restore_layout(y, layer.channels_last), masks[0]
