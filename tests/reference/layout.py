"""Where channels and time lie, and how a mask lines up with its array."""

import numpy as np


def channels_first(x, channels_last):
    return np.moveaxis(x, -1, 1) if channels_last else x


def restore_layout(x, channels_last):
    return np.moveaxis(x, 1, -1) if channels_last else x


def mask_channels_first(mask, channels_last):
    """A sequence's [N, T] mask has no channel axis to move."""
    return channels_first(mask, channels_last and mask is not None and mask.ndim > 2)


def mask_restore_layout(mask, channels_last):
    return restore_layout(mask, channels_last and mask is not None and mask.ndim > 2)


def aligned(mask, x):
    """The mask in a shape that broadcasts against rows, [N, C, T] sequences or images."""
    return mask[:, None, :] if x.ndim == 3 else mask


def masked(x, mask):
    return x if mask is None else x * aligned(mask, x)


def per_channel(values, x):
    return np.reshape(values, (-1,) + (1,) * (x.ndim - 2))


def per_axis(value, rank):
    return (value,) * rank if isinstance(value, int) else tuple(value)


def last_steps(x, mask):
    """[N, C, T] -> [N, C], each row at its last unmasked step."""
    if mask is None:
        return x[:, :, -1]
    return np.stack([row[:, np.flatnonzero(kept)[-1]] for row, kept in zip(x, mask, strict=True)])
