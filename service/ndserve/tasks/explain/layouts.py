"""Reads an input as images or as sequences, in whichever shape it was sent."""

import math
from typing import NamedTuple

import numpy as np

from ndserve.core.card import Card, Shape, TensorSpec
from ndserve.core.source import Array
from ndserve.tasks.backward import is_continuous


class Layout(NamedTuple):
    shape: Shape
    channel_axis: int

    @property
    def position_axes(self) -> list[int]:
        return [axis for axis in range(1, len(self.shape)) if axis != self.channel_axis]

    def move_channels(self, array: Array, axis: int) -> Array:
        """Give the array in this layout's shape, but with its channels at `axis`."""
        return np.moveaxis(array.reshape(self.shape), self.channel_axis, axis)


def find_layout(spec: TensorSpec, shape: Shape, rank: int, card: Card) -> Layout | None:
    """Find an input's layout at the rank of an image or a sequence, if it has one."""
    if (form := _unflatten(spec, shape, rank, card)) is None:
        return None
    return Layout(form, rank - 1 if _is_channels_last(spec, form, card) else 1)


def _unflatten(spec: TensorSpec, shape: Shape, rank: int, card: Card) -> Shape | None:
    if len(shape) == rank:
        return shape
    for form in (*spec.also_accepts, *([card.image.shape] if card.image else [])):
        if len(form) == rank and min(form[1:]) > 0 and math.prod(form[1:]) == math.prod(shape[1:]):
            return (shape[0], *form[1:])
    if (len(shape), rank) != (2, 3) or is_continuous(spec):
        return None
    # Tokens are a sequence with one channel.
    return (*shape, 1) if spec.channels_last else (shape[0], 1, shape[1])


def _is_channels_last(spec: TensorSpec, shape: Shape, card: Card) -> bool:
    if spec.time_axis is not None and len(spec.shape) == 3:
        return spec.time_axis == 1
    if spec.channels_last is not None:
        return spec.channels_last
    if card.image and len(shape) == 4:
        return card.image.channels_last
    # Nothing states the layout, so the shorter axis is taken for the channels.
    return shape[-1] < shape[1]
