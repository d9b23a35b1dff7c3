"""Pooling over windows and over whole axes."""

import math

import numpy as np

from .dispatch import rule
from .layout import (
    aligned,
    channels_first,
    mask_channels_first,
    mask_restore_layout,
    masked,
    restore_layout,
)
from .windows import reduce_mask, reduce_windows, slides_of


def _pool(layer, x, axes, divisor):
    match layer.pooling_type:
        case "max":
            return x.max(axes, keepdims=True)
        case "sum":
            return x.sum(axes, keepdims=True)
        case "avg":
            return x.sum(axes, keepdims=True) / divisor
        case "pnorm":
            return (np.abs(x) ** layer.pnorm).sum(axes, keepdims=True) ** (1 / layer.pnorm)


@rule("Pooling1D", "Pooling2D", "Pooling3D")
def windowed_pooling(layer, w, x, mask):
    last, slides = layer.channels_last, slides_of(layer, x.ndim - 2)
    whole_kernel = math.prod(slide.kernel for slide in slides)

    def reduce(cells):
        divisor = whole_kernel if layer.avg_pool_include_pad_in_divisor else cells.shape[-1]
        return _pool(layer, cells, -1, divisor)[..., 0]

    y = reduce_windows(channels_first(x, last), slides, reduce)
    mask = reduce_mask(mask_channels_first(mask, last), slides)
    if x.ndim == 3:
        y = masked(y, mask)
    return restore_layout(y, last), mask_restore_layout(mask, last)


@rule("GlobalPooling")
def global_pooling(layer, w, x, mask):
    last = layer.channels_last
    axes = tuple(range(1, x.ndim - 1) if last else range(2, x.ndim))
    if mask is None:
        axes = layer.pooling_dimensions or axes
        divisor = math.prod(x.shape[axis] for axis in axes)
    else:
        mask = restore_layout(aligned(mask_channels_first(mask, last), x), last)
        # MaskedReductionUtil sums the mask as it is given, not as it is broadcast.
        divisor = mask.sum(tuple(range(1, x.ndim)), keepdims=True)
        x = np.where(mask != 0, x, -np.inf if layer.pooling_type == "max" else 0)
    y = _pool(layer, x, axes, divisor)
    return y.squeeze(axes) if layer.collapse_dimensions else y, None
