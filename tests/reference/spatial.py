"""Layers that move cells without computing. The mask passes through them unchanged."""

import numpy as np

from .dispatch import rule
from .layout import channels_first, per_axis, restore_layout


def _spatial_rule(*class_names):
    """Register `function(layer, x) -> y`, which sees channels first."""

    def register(function):
        @rule(*class_names)
        def in_either_layout(layer, w, x, mask):
            y = function(layer, channels_first(x, layer.channels_last))
            return restore_layout(y, layer.channels_last), mask

        return function

    return register


def _edges(amounts, rank):
    """(before, after) for each axis, from one number, one for each axis or two for each."""
    amounts = per_axis(amounts, rank)
    if len(amounts) == rank:
        return [(amount, amount) for amount in amounts]
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@_spatial_rule("ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D")
def zero_padding(layer, x):
    return np.pad(x, [(0, 0), (0, 0), *_edges(layer.padding, x.ndim - 2)])


@_spatial_rule("Cropping1D", "Cropping2D", "Cropping3D")
def cropping(layer, x):
    for axis, (before, after) in enumerate(_edges(layer.cropping, x.ndim - 2), start=2):
        x = x.take(range(before, x.shape[axis] - after), axis)
    return x


@_spatial_rule("Upsampling1D", "Upsampling2D", "Upsampling3D")
def upsampling(layer, x):
    for axis, times in enumerate(per_axis(layer.size, x.ndim - 2), start=2):
        x = x.repeat(times, axis)
    return x


def _phases(x, height, width):
    return [x[:, :, dy::height, dx::width] for dy in range(height) for dx in range(width)]


@_spatial_rule("SpaceToDepth")
def space_to_depth(layer, x):
    return np.concatenate(_phases(x, layer.block_size, layer.block_size), axis=1)


@_spatial_rule("SpaceToBatch")
def space_to_batch(layer, x):
    padded = np.pad(x, [(0, 0), (0, 0), *layer.padding])
    return np.concatenate(_phases(padded, *per_axis(layer.blocks, 2)), axis=0)


@rule("PoolHelper")
def pool_helper(layer, w, x, mask):
    return x[:, :, 1:, 1:], mask
