"""Layers that move cells without computing: padding, cropping, upsampling and regrouping."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ndserve.layers._layout import crop, from_channels_first, per_axis, to_channels_first
from ndserve.layers.tracing import Amount, Amounts, Builder, Count, Counts, Layer, Tensor
from ndserve.layers.tracing.sizes import at_least, equal


class _Spatial(Layer):
    """As in DL4J, the mask passes through these layers unchanged."""

    axes: ClassVar[int] = 2

    def _channels_first(self, g: Builder, x: Tensor, channels_last: bool) -> Tensor:
        g.require_rank(x, self.axes + 2)
        if self.axes == 1:
            g.spans_time()
        return to_channels_first(x, channels_last)

    def _pairs(self, amounts: int | tuple[int, ...], name: str) -> list[tuple[int, int]]:
        """(before, after) for each axis, from one number, one for each axis, or two for each."""
        if not isinstance(amounts, int) and len(amounts) == self.axes:
            return [(amount, amount) for amount in amounts]
        flat = per_axis(amounts, 2 * self.axes, name)
        return list(zip(flat[::2], flat[1::2], strict=True))


class _ZeroPadding(_Spatial):
    padding: Amounts = 1
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        x = self._channels_first(g, x, self.channels_last)
        padded = x.pad([(0, 0), (0, 0), *self._pairs(self.padding, "padding")])
        return from_channels_first(padded, self.channels_last)


class ZeroPadding1D(_ZeroPadding, dl4j="ZeroPadding1DLayer"):
    """Adds zeros at the ends of a sequence. A mask is passed on as it is.

    Args:
        padding: The cells to add: one number for both ends, or (before, after).
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        [N, C, T'], in the input's layout. A size grows by the padding at its two ends.

    Example:
        >>> net = Network.stack([layers.ZeroPadding1D((1, 0))], input_shape=(1, 2))
        >>> ndserve.load(net).predict([[[1, 2]]])["output"].tolist()
        [[[0.0, 1.0, 2.0]]]
    """

    axes = 1


class ZeroPadding2D(_ZeroPadding, dl4j="ZeroPaddingLayer"):
    """Adds zeros at the sides of an image. A mask is passed on as it is.

    Args:
        padding: The cells to add: one number, (rows, columns), or (top, bottom, left, right).
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`.

    Output shape:
        [N, C, H', W'], in the input's layout. A size grows by the padding at its two ends.

    Example:
        >>> net = Network.stack([layers.ZeroPadding2D((1, 2))], input_shape=(3, 4, 4))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 4)))["output"].shape
        (2, 3, 6, 8)
    """


class ZeroPadding3D(_ZeroPadding, dl4j="ZeroPadding3DLayer"):
    """Adds zeros at the sides of a volume. A mask is passed on as it is.

    Args:
        padding: The cells to add: one number, one for each axis, or before and after for depth,
            height and width in turn.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, D, H, W], or [N, D, H, W, C] with `channels_last`.

    Output shape:
        [N, C, D', H', W'], in the input's layout. A size grows by the padding at its two ends.

    Example:
        >>> net = Network.stack([layers.ZeroPadding3D(1)], input_shape=(1, 2, 3, 4))
        >>> ndserve.load(net).predict(np.ones((2, 1, 2, 3, 4)))["output"].shape
        (2, 1, 4, 5, 6)
    """

    axes = 3


class _Cropping(_Spatial):
    cropping: Amounts = 1
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        x = self._channels_first(g, x, self.channels_last)
        for axis, (before, after) in enumerate(self._pairs(self.cropping, "cropping"), start=2):
            message = f"crops {before} + {after} cells, which leaves nothing of {{}}"
            g.require(at_least(x.shape[axis], before + after + 1), message, x.shape[axis])
            x = crop(x, axis, before, after)
        return from_channels_first(x, self.channels_last)


class Cropping1D(_Cropping, dl4j="Cropping1D"):
    """Cuts cells from the ends of a sequence. A mask is passed on as it is.

    Args:
        cropping: The cells to cut: one number for both ends, or (before, after).
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        [N, C, T'], in the input's layout. A size shrinks by the cropping at its two ends.

    Example:
        >>> net = Network.stack([layers.Cropping1D((1, 0))], input_shape=(1, 3))
        >>> ndserve.load(net).predict([[[1, 2, 3]]])["output"].tolist()
        [[[2.0, 3.0]]]
    """

    axes = 1


class Cropping2D(_Cropping, dl4j="Cropping2D"):
    """Cuts cells from the sides of an image. A mask is passed on as it is.

    Args:
        cropping: The cells to cut: one number, (rows, columns), or (top, bottom, left, right).
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`.

    Output shape:
        [N, C, H', W'], in the input's layout. A size shrinks by the cropping at its two ends.

    Example:
        >>> net = Network.stack([layers.Cropping2D((1, 0, 2, 2))], input_shape=(3, 8, 8))
        >>> ndserve.load(net).predict(np.ones((2, 3, 8, 8)))["output"].shape
        (2, 3, 7, 4)
    """


class Cropping3D(_Cropping, dl4j="Cropping3D"):
    """Cuts cells from the sides of a volume. A mask is passed on as it is.

    Args:
        cropping: The cells to cut: one number, one for each axis, or before and after for depth,
            height and width in turn.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, D, H, W], or [N, D, H, W, C] with `channels_last`.

    Output shape:
        [N, C, D', H', W'], in the input's layout. A size shrinks by the cropping at its two ends.

    Example:
        >>> net = Network.stack([layers.Cropping3D(1)], input_shape=(1, 4, 5, 6))
        >>> ndserve.load(net).predict(np.ones((2, 1, 4, 5, 6)))["output"].shape
        (2, 1, 2, 3, 4)
    """

    axes = 3


class _Upsampling(_Spatial):
    size: Counts = 2
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        x = self._channels_first(g, x, self.channels_last)
        factors = (1, 1, *per_axis(self.size, self.axes, "size"))
        repeated = x.apply(
            "Resize",
            None,
            np.array(factors, np.float32),
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
            shape=tuple(size * factor for size, factor in zip(x.shape, factors, strict=True)),
        )
        return from_channels_first(repeated, self.channels_last)


class Upsampling1D(_Upsampling, dl4j="Upsampling1D"):
    """Repeats each step. A mask is passed on as it is.

    Args:
        size: How many times each cell is repeated, as one number or one for each axis.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        [N, C, T'], in the input's layout. A size is multiplied by its factor.

    Example:
        >>> net = Network.stack([layers.Upsampling1D(2)], input_shape=(1, 2))
        >>> ndserve.load(net).predict([[[1, 2]]])["output"].tolist()
        [[[1.0, 1.0, 2.0, 2.0]]]
    """

    axes = 1

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"size": int(np.ravel(config["size"])[0])}


class Upsampling2D(_Upsampling, dl4j="Upsampling2D"):
    """Repeats each pixel. A mask is passed on as it is.

    Args:
        size: How many times each cell is repeated, as one number or one for each axis.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`.

    Output shape:
        [N, C, H', W'], in the input's layout. A size is multiplied by its factor.

    Example:
        >>> net = Network.stack([layers.Upsampling2D((2, 3))], input_shape=(3, 4, 4))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 4)))["output"].shape
        (2, 3, 8, 12)
    """


class Upsampling3D(_Upsampling, dl4j="Upsampling3D"):
    """Repeats each voxel. A mask is passed on as it is.

    Args:
        size: How many times each cell is repeated, as one number or one for each axis.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, D, H, W], or [N, D, H, W, C] with `channels_last`.

    Output shape:
        [N, C, D', H', W'], in the input's layout. A size is multiplied by its factor.

    Example:
        >>> net = Network.stack([layers.Upsampling3D(2)], input_shape=(1, 2, 3, 4))
        >>> ndserve.load(net).predict(np.ones((2, 1, 2, 3, 4)))["output"].shape
        (2, 1, 4, 6, 8)
    """

    axes = 3


def _require_whole_blocks(g: Builder, x: Tensor, blocks: tuple[int, ...]) -> None:
    message = f"needs sizes that are multiples of {list(blocks)}, got {{}}"
    for size, block in zip(x.shape[2:], blocks, strict=True):
        g.require(equal(size % block, 0), message, x.shape[2:])


class SpaceToDepth(_Spatial, dl4j="SpaceToDepthLayer"):
    """Moves each square block of pixels into the channels.

    Args:
        block_size: The side of a block, b.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`. H and W are multiples of b.

    Output shape:
        [N, b * b * C, H / b, W / b], in the input's layout. Channel c at (dy, dx) of a block
        becomes channel (dy * b + dx) * C + c.

    Example:
        >>> net = Network.stack([layers.SpaceToDepth(2)], input_shape=(3, 4, 6))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 6)))["output"].shape
        (2, 12, 2, 3)
    """

    block_size: Count = 2
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        x, block = self._channels_first(g, x, self.channels_last), self.block_size
        _require_whole_blocks(g, x, (block, block))
        rows, channels, height, width = x.shape
        shape = (rows, channels * block**2, height // block, width // block)
        regrouped = x.apply("SpaceToDepth", blocksize=block, shape=shape)
        return from_channels_first(regrouped, self.channels_last)


class SpaceToBatch(_Spatial, dl4j="SpaceToBatchLayer"):
    """Moves each block of pixels into the rows of the batch.

    Args:
        blocks: A block's (bH, bW), or one number for both.
        padding: The zeros to add first, as ((top, bottom), (left, right)).
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`. Once padded, H and W are multiples of bH
        and bW.

    Output shape:
        [bH * bW * N, C, H / bH, W / bW] of the padded sizes, in the input's layout. Row n at (dy,
        dx) of a block becomes row (dy * bW + dx) * N + n.

    Example:
        >>> net = Network.stack([layers.SpaceToBatch(2)], input_shape=(3, 4, 6))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 6)))["output"].shape
        (8, 3, 2, 3)
    """

    blocks: Counts = 2
    padding: tuple[tuple[Amount, Amount], tuple[Amount, Amount]] = ((0, 0), (0, 0))
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.mixes_rows()
        x = self._channels_first(g, x, self.channels_last).pad([(0, 0), (0, 0), *self.padding])
        down, across = per_axis(self.blocks, 2, "blocks")
        _require_whole_blocks(g, x, (down, across))
        rows, channels, height, width = x.shape
        height, width = height // down, width // across
        tiles = x.reshape(rows, channels, height, down, width, across).transpose(3, 5, 0, 1, 2, 4)
        regrouped = tiles.reshape(rows * (down * across), channels, height, width)
        return from_channels_first(regrouped, self.channels_last)
