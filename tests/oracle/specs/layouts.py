"""Preprocessors: changes between flat, sequence, image and volume layouts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..recipe import Recipe, new, static
from .dense import dense, dense_recipe
from .draft import FLAT, IMAGE, SEQUENCE, VOLUME, Draft, Tensor, feature, require
from .recurrent import cell, recurrent
from .spatial import convolution, pointwise

_FLATTENED = {"extent": (), "channels_last": False}


def resized(d: Draft, x: Tensor, width: int) -> Tensor:
    """A layer with weights that changes the number of channels and nothing else."""
    if x.rank == FLAT:
        return d.layer(dense_recipe(d, x.channels, width), x, channels=width)
    if x.rank == SEQUENCE and d.chance(0.7):
        return d.layer(cell(d, x, width), x, channels=width)
    return pointwise(d, x, width)


def flattened(d: Draft, x: Tensor) -> Tensor:
    """What a dense layer sees of `x`."""
    if x.rank == FLAT:
        return x
    if x.rank == SEQUENCE:
        require(x.batch == d.batch)
        fold = new("RnnToFeedForwardPreProcessor", *x.layout_arguments)
        return d.convert(x, fold, folded_steps=x.extent[0], **_FLATTENED)
    if x.rank == IMAGE:
        flatten = new("CnnToFeedForwardPreProcessor", *x.extent, x.channels, *x.layout_arguments)
    else:
        flatten = new("Cnn3DToFeedForwardPreProcessor", *x.extent, x.channels, not x.channels_last)
    return d.convert(x, flatten, channels=x.size, **_FLATTENED)


def unfolded(d: Draft, x: Tensor) -> Tensor:
    """What a recurrent layer sees of flat vectors or images."""
    require(x.batch == d.batch and x.rank in (FLAT, IMAGE))
    result = Tensor("", x.batch, x.size, (x.folded_steps or 1,), not d.typed and d.chance(0.2))
    if x.rank == FLAT:
        unfold = new("FeedForwardToRnnPreProcessor", *result.layout_arguments)
    else:
        require(not x.channels_last)
        # DL4J would take each pixel of an image's mask for a step.
        require(all(source.mask is None or source.mask.ndim == 2 for source in d.inputs))
        unfold = new("CnnToRnnPreProcessor", *x.extent, x.channels, *result.layout_arguments)
    changes = {"extent": result.extent, "channels_last": result.channels_last}
    return d.convert(x, unfold, channels=x.size, folded_steps=0, **changes)


def _through(x: Tensor, preprocessor: Recipe, **changes: Any) -> Tensor:
    """A preprocessor that DL4J never inserts by itself."""
    return replace(x, pending=(*x.pending, preprocessor), **changes)


def _picture(d: Draft, x: Tensor, rank: int) -> Tensor:
    sizes = [int(n) for n in d.rng.permutation([2, 3, 4, 5 if rank == IMAGE else 2])]
    return Tensor("", x.batch, sizes[0], tuple(sizes[1 : rank + 1]))


@feature(SEQUENCE, IMAGE, VOLUME)
def dense_after(d: Draft, x: Tensor) -> Tensor:
    return dense(d, flattened(d, x))


@feature(FLAT, IMAGE, filler=False)
def recurrent_after(d: Draft, x: Tensor) -> Tensor:
    return recurrent(d, unfolded(d, x))


@feature(SEQUENCE)
def dense_per_step(d: Draft, x: Tensor) -> Tensor:
    return recurrent(d, unfolded(d, dense(d, flattened(d, x))))


@feature(FLAT, filler=False)
def flat_to_image(d: Draft, x: Tensor) -> Tensor:
    image = _picture(d, x, IMAGE)
    reshape = new("FeedForwardToCnnPreProcessor", *image.extent, image.channels)
    x = resized(d, x, image.size)
    return convolution(d, _through(x, reshape, channels=image.channels, extent=image.extent))


@feature(FLAT, filler=False)
def flat_to_volume(d: Draft, x: Tensor) -> Tensor:
    volume, last = _picture(d, x, VOLUME), d.chance(0.4)
    reshape = new("FeedForwardToCnn3DPreProcessor", *volume.extent, volume.channels, not last)
    x = _through(resized(d, x, volume.size), reshape, channels_last=last)
    return convolution(d, replace(x, channels=volume.channels, extent=volume.extent))


@feature(IMAGE, first=True)
def flat_image_input(d: Draft, x: Tensor) -> Tensor:
    require(not x.channels_last)
    source = d.inputs[0]
    source.input_type = static("InputType", "convolutionalFlat", *x.extent, x.channels)
    source.mask = None
    if d.chance(0.7):
        source.data = source.data.reshape(x.batch, -1)
    return convolution(d, d.convert(x, new("FeedForwardToCnnPreProcessor", *x.extent, x.channels)))


@feature(SEQUENCE, filler=False)
def convolution_per_step(d: Draft, x: Tensor) -> Tensor:
    require(x.batch == d.batch)
    image = Tensor("", x.batch, 2, d.pick([(3, 4), (4, 3)]))
    fold = new("RnnToCnnPreProcessor", *image.extent, image.channels, *x.layout_arguments)
    x = _through(resized(d, x, image.size), fold, folded_steps=x.extent[0], channels_last=False)
    x = convolution(d, replace(x, channels=image.channels, extent=image.extent))
    return recurrent(d, unfolded(d, x))


@feature(IMAGE, filler=False)
def composed_preprocessors(d: Draft, x: Tensor) -> Tensor:
    require(not x.channels_last)
    extent = (x.extent[1], x.extent[0])
    x = _through(x, new("CnnToFeedForwardPreProcessor", *x.extent, x.channels))
    x = _through(x, new("FeedForwardToCnnPreProcessor", *extent, x.channels), extent=extent)
    return convolution(d, x)


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def keras_reshape(d: Draft, x: Tensor) -> Tensor:
    require(not d.typed and not x.folded_steps)
    if x.rank == FLAT:
        target = _picture(d, x, d.pick([SEQUENCE, IMAGE]))
        x = resized(d, x, target.size)
    else:
        regrouped = Tensor("", x.batch, x.extent[0], (x.size // x.extent[0],))
        target = d.pick([Tensor("", x.batch, x.size), regrouped])
    start = d.integer(0, 1)
    shapes = list(x.shape[start:]), list(target.shape[start:])
    x = _through(x, new("ReshapePreprocessor", *shapes, start == 0), channels_last=False)
    x = replace(x, channels=target.channels, extent=target.extent)
    return resized(d, x, d.width(x))


@feature(SEQUENCE, IMAGE, filler=False)
def keras_permute(d: Draft, x: Tensor) -> Tensor:
    require(not d.typed and not x.channels_last)
    axes = [2, 1] if x.rank == SEQUENCE else d.pick([[2, 3, 1], [3, 1, 2], [1, 3, 2]])
    channels, *extent = (x.shape[axis] for axis in axes)
    permute = new("PermutePreprocessor", d.pick([axes, [0, *axes]]))
    x = _through(x, permute, channels=channels, extent=tuple(extent))
    return resized(d, x, d.width(x))


@feature(SEQUENCE, filler=False)
def keras_flatten(d: Draft, x: Tensor) -> Tensor:
    flatten = new("KerasFlattenRnnPreprocessor", x.channels, *x.extent)
    return dense(d, _through(x, flatten, channels=x.size, **_FLATTENED))


@feature(IMAGE, filler=False)
def tensorflow_flatten(d: Draft, x: Tensor) -> Tensor:
    require(not x.channels_last)
    flatten = new("TensorFlowCnnToFeedForwardPreProcessor", *x.extent, x.channels)
    return dense(d, _through(x, flatten, channels=x.size, **_FLATTENED))
