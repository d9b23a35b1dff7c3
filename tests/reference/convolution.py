"""Convolutions and locally connected layers, one cell of one window at a time."""

import math

import numpy as np

from .activations import activate
from .dispatch import rule
from .layout import (
    channels_first,
    mask_channels_first,
    mask_restore_layout,
    masked,
    per_channel,
    restore_layout,
)
from .windows import output_sizes, reduce_mask, slides_of, windows


def correlate(x, kernel, slides):
    """[N, n_in, ...] with a kernel of [n_out, n_in, ...]."""
    y = np.zeros((len(x), len(kernel), *output_sizes(slides, x.shape[2:])))
    for position, pairs in windows(slides, x.shape[2:]):
        for offset, cell in pairs:
            y[..., *position] += x[..., *cell] @ kernel[..., *offset].T
    return y


def _each_channel(x, kernel, slides):
    """With a kernel of [m, n_in, kH, kW], channel c becomes the channels c*m to c*m + m - 1."""
    parts = [correlate(x[:, [c]], kernel[:, [c]], slides) for c in range(x.shape[1])]
    return np.concatenate(parts, axis=1)


def _scatter(x, kernel, slides):
    """Each cell adds a copy of the [n_in, n_out, ...] kernel to the output."""
    sizes, crops = [], []
    for slide, size in zip(slides, x.shape[2:], strict=True):
        if slide.mode == "same":
            sizes.append(slide.stride * size)
            crops.append(math.trunc((slide.span - slide.stride) / 2))
        else:
            sizes.append(slide.stride * (size - 1) + slide.span - 2 * slide.padding)
            crops.append(slide.padding)
    y = np.zeros((len(x), kernel.shape[1], *sizes))
    for cell in np.ndindex(x.shape[2:]):
        for offset in np.ndindex(kernel.shape[2:]):
            target = [
                cell[axis] * slide.stride + offset[axis] * slide.dilation - crops[axis]
                for axis, slide in enumerate(slides)
            ]
            if all(0 <= at < size for at, size in zip(target, sizes, strict=True)):
                y[..., *target] += x[..., *cell] @ kernel[..., *offset]
    return y


def _plain(layer, w, x, slides):
    kernel_first = getattr(layer, "kernel_first", False)
    return correlate(x, w["W"].reshape(w["W"].shape[::-1]).T if kernel_first else w["W"], slides)


def _depthwise(layer, w, x, slides):
    return _each_channel(x, w["W"].transpose(3, 2, 0, 1), slides)


def _separable(layer, w, x, slides):
    return np.einsum("nchw,oc->nohw", _each_channel(x, w["W"], slides), w["pW"][:, :, 0, 0])


def _transposed(layer, w, x, slides):
    return _scatter(x, w["W"].transpose(4, 3, 0, 1, 2) if x.ndim == 5 else w["W"], slides)


_PRODUCTS = {
    "Conv1D": _plain,
    "Conv2D": _plain,
    "Conv3D": _plain,
    "DepthwiseConv2D": _depthwise,
    "SeparableConv2D": _separable,
    "Deconv2D": _transposed,
    "Deconv3D": _transposed,
}


@rule(*_PRODUCTS)
def convolution(layer, w, x, mask):
    last, slides = layer.channels_last, slides_of(layer, x.ndim - 2)
    z = _PRODUCTS[type(layer).__name__](layer, w, channels_first(x, last), slides)
    y = _finish(layer, w, z)
    mask = reduce_mask(mask_channels_first(mask, last), slides)
    # Sequences are multiplied by their mask, and images are not.
    if x.ndim == 3:
        y = restore_layout(masked(channels_first(y, last), mask), last)
    return y, mask_restore_layout(mask, last)


@rule("LocallyConnected1D", "LocallyConnected2D")
def locally_connected(layer, w, x, mask):
    x, slides = channels_first(x, layer.channels_last), slides_of(layer, x.ndim - 2)
    sizes = output_sizes(slides, x.shape[2:])
    kernels = w["W"].reshape(*sizes, x.shape[1], *(s.kernel for s in slides), layer.n_out)
    z = np.zeros((len(x), layer.n_out, *sizes))
    for position, pairs in windows(slides, x.shape[2:], spread=False):
        for offset, cell in pairs:
            z[..., *position] += x[..., *cell] @ kernels[position][:, *offset]
    return _finish(layer, w, z), mask


def _finish(layer, w, z):
    """Softmax takes the last axis of the layer's own layout, so that is restored first."""
    if layer.has_bias:
        z = z + per_channel(w["b"], z)
    return activate(layer.activation, restore_layout(z, layer.channels_last))
