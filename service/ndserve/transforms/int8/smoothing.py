"""Shrinks the outlier channels of a value, and enlarges their weights, as SmoothQuant does.

All channels share one scale, so a few large ones would leave the rest with few levels.
"""

from collections.abc import Iterable

import numpy as np

from ndserve.transforms.int8.editor import Int8Editor
from ndserve.transforms.int8.products import Product, group_by_input
from ndserve.transforms.int8.statistics import CalibrationStatistics
from ndserve.transforms.int8.weights import LEAST_SCALE

# Smoothing is a pass over the value, so it has to gain some precision.
_LEAST_FACTOR = 1.5


def smooth_inputs(
    editor: Int8Editor, products: Iterable[Product], found: CalibrationStatistics
) -> None:
    for layers in group_by_input(products):
        first, rms = layers[0], found.channels[layers[0]].rms
        usual = np.median(rms[rms > LEAST_SCALE]) if rms.max() > LEAST_SCALE else 1
        # The root splits each excess evenly between the value and the weights.
        factors = np.sqrt(np.maximum(rms / usual, 1))
        if factors.max() < _LEAST_FACTOR:
            continue
        window = (1,) * (first.weights.ndim - 2)
        smoothed = editor.read(first.input) * editor.store(1 / factors.reshape(-1, *window))
        for layer in layers:
            layer.node.input[0] = smoothed.name
            by_group = factors.reshape(layer.groups, -1, *window)
            layer.weights = layer.weights * by_group.repeat(len(layer.weights) // layer.groups, 0)
            found.channels[layer].divide(factors)
        found.ranges[smoothed.name] = found.channels[first].range
