"""Convolutions of every rank: plain, depthwise, separable, transposed and locally connected."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ndserve.core.release import Release
from ndserve.core.source import Array
from ndserve.layers._dense import with_bias
from ndserve.layers._layout import activate_and_restore, mask_steps, per_axis, to_channels_first
from ndserve.layers._window import Mode, Window, first_elements
from ndserve.layers.tracing import Activation, Amounts, Builder, Count, Counts, Layer, Tensor
from ndserve.layers.tracing.sizes import Dim, at_least, pattern

# Each cell of a patch has an index in the graph, which protobuf holds to 2 GB.
_MOST_CELLS = 1 << 27


class _Filters(Layer):
    """The fields that convolutions share with locally connected layers."""

    n_out: Count
    kernel_size: Counts
    stride: Counts = 1
    padding: Amounts = 0
    dilation: Counts = 1
    mode: Mode = "truncate"
    activation: Activation | str = "identity"
    has_bias: bool = True
    channels_last: bool = False
    n_in: Count | None = None

    axes: ClassVar[int] = 2


class _Convolution(_Filters):
    def emit(self, g: Builder, x: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        window = Window.over(g, x, self.axes, self.mode, *geometry)
        n_in = g.size_of(x, -1 if self.channels_last else 1, self.n_in)
        x = to_channels_first(x, self.channels_last)
        # DL4J stores a convolution's bias before its weights.
        bias = g.parameter("b", self.n_out) if self.has_bias else None
        z = self._convolve(g, x, window, n_in, bias).with_size(1, self.n_out)
        z = z.with_mask(window.reduce_mask(g, x.mask, self.channels_last))
        result = activate_and_restore(self.activation, z, self.channels_last)
        masks = self.axes == 1 and g.mask_is_imposed
        return mask_steps(g, result, self.channels_last) if masks else result

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        weights = g.parameter("W", self.n_out, n_in, *window.kernel)
        return _convolve(g, x, window, weights, bias)


def _convolve(
    g: Builder, x: Tensor, window: Window, weights: Tensor, bias: Tensor | None, groups: int = 1
) -> Tensor:
    if window.mode == "same" and len(window.kernel) > 1:
        message = "has a stride so much wider than its window that sizes {} need negative padding"
        totals = window.same_totals(x.shape[2:])
        for total, span, stride in zip(totals, window.spans, window.stride, strict=True):
            if stride > span + 1:
                g.require(at_least(total, -1), message, x.shape[2:])
    return window.slide(x, "Conv", *with_bias(weights, bias), group=groups)


class Conv1D(_Convolution, dl4j=["Convolution1DLayer", "Convolution1D"]):
    """A convolution over time.

    A window reads masked steps like any others. A step of the result is masked if its whole window
    is, but "same" and "causal" with stride 1 keep the mask as it is. A masked step gives zero,
    unless the layer comes from a DL4J file, where masks work as they do in DL4J.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        kernel_first: Whether the values of W are read as [k, n_in, n_out], as DL4J reads them from
            release 1.0.0-M1 on. The shape of W stays the same.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T'], in the input's layout.
        In "truncate" and "strict" mode a size becomes
        (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    Weights:
        W: [n_out, n_in, k].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.Conv1D(4, 3, mode="causal")], input_shape=(3, 8))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 8)))["output"].shape
        (2, 4, 8)
    """

    kernel_first: bool = False

    axes = 1

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return first_elements(config)

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        if not self.kernel_first:
            return super()._convolve(g, x, window, n_in, bias)
        stored = g.parameter("W", self.n_out, n_in, *window.kernel)
        weights = stored.reshape(*window.kernel, n_in, self.n_out).transpose(2, 1, 0)
        return _convolve(g, x, window, weights, bias)


class Conv2D(_Convolution, dl4j=["ConvolutionLayer", "Convolution2D"]):
    """A convolution over images.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, H, W], or [N, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, H', W'], in the input's layout.
        In "truncate" and "strict" mode a size becomes
        (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    Weights:
        W: [n_out, n_in, kH, kW].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.Conv2D(4, 3, activation="relu")], input_shape=(3, 8, 8))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 8, 8)))["output"].shape
        (2, 4, 6, 6)
    """


class Conv3D(_Convolution, dl4j="Convolution3D"):
    """A convolution over volumes.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, D, H, W], or [N, D, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, D', H', W'], in the input's layout.
        In "truncate" and "strict" mode a size becomes
        (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    Weights:
        W: [n_out, n_in, kD, kH, kW].
        b: [n_out], with `has_bias`.

    Example:
        >>> layer = layers.Conv3D(4, 3, stride=2, mode="same")
        >>> net = Network.stack([layer], input_shape=(1, 5, 8, 8))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 1, 5, 8, 8)))["output"].shape
        (2, 4, 3, 4, 4)
    """

    axes = 3


class DepthwiseConv2D(_Convolution, dl4j="DepthwiseConvolution2D"):
    """A convolution of each channel by itself, into n_out / n_in channels.

    Args:
        n_out: The number of output channels, which must be a multiple of n_in.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, H, W], or [N, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, H', W'], in the input's layout. The sizes are those of `Conv2D`.

    Weights:
        W: [kH, kW, n_in, n_out / n_in].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.DepthwiseConv2D(6, 3)], input_shape=(3, 8, 8))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 8, 8)))["output"].shape
        (2, 6, 6, 6)
    """

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"n_out": config["nin"] * config["depthmultiplier"]}

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        g.require(self.n_out % n_in == 0, f"needs n_out to be a multiple of its {n_in} channels")
        weights = g.parameter("W", *window.kernel, n_in, self.n_out // n_in)
        filters = weights.transpose(2, 3, 0, 1).reshape(self.n_out, 1, *window.kernel)
        return _convolve(g, x, window, filters, bias, groups=n_in)


class SeparableConv2D(_Convolution, dl4j="SeparableConvolution2D"):
    """A depthwise convolution, followed by a 1x1 convolution.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        depth_multiplier: How many channels the depthwise convolution makes of each input channel.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, H, W], or [N, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, H', W'], in the input's layout. The sizes are those of `Conv2D`.

    Weights:
        W: [depth_multiplier, n_in, kH, kW].
        pW: [n_out, n_in * depth_multiplier, 1, 1].
        b: [n_out], with `has_bias`.

    Example:
        >>> layer = layers.SeparableConv2D(4, 3, depth_multiplier=2)
        >>> net = Network.stack([layer], input_shape=(3, 8, 8))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 8, 8)))["output"].shape
        (2, 4, 6, 6)
    """

    depth_multiplier: Count = 1

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        middle = n_in * self.depth_multiplier
        depthwise = g.parameter("W", self.depth_multiplier, n_in, *window.kernel)
        pointwise = g.parameter("pW", self.n_out, middle, 1, 1)
        filters = depthwise.transpose(1, 0, 2, 3).reshape(middle, 1, *window.kernel)
        spread = _convolve(g, x, window, filters, None, groups=n_in).with_size(1, middle)
        return spread.apply("Conv", *with_bias(pointwise, bias))


class Deconv2D(_Convolution, dl4j="Deconvolution2D"):
    """A transposed convolution over images.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves in the output, as one number or one for each axis.
        padding: The cells cut from both ends of the output, as one number or one for each axis. The
            mode "same" ignores it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: "same" makes each size `stride` times as large. "truncate" and "strict" both use
            `padding`. "causal" is refused.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, H, W], or [N, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, H', W'], in the input's layout.
        Unless the mode is "same", a size becomes
        (size - 1) * stride + dilation * (kernel_size - 1) + 1 - 2 * padding.

    Weights:
        W: [n_in, n_out, kH, kW].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.Deconv2D(4, 3, stride=2, padding=1)], input_shape=(3, 5, 5))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5, 5)))["output"].shape
        (2, 4, 9, 9)
    """

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        return _deconvolve(g, x, window, g.parameter("W", n_in, self.n_out, *window.kernel), bias)


class Deconv3D(_Convolution, dl4j="Deconvolution3D"):
    """A transposed convolution over volumes.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves in the output, as one number or one for each axis.
        padding: The cells cut from both ends of the output, as one number or one for each axis. The
            mode "same" ignores it.
        dilation: The distance between the kernel's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: "same" makes each size `stride` times as large. "truncate" and "strict" both use
            `padding`. "causal" is refused.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, D, H, W], or [N, D, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, D', H', W'], in the input's layout.
        Unless the mode is "same", a size becomes
        (size - 1) * stride + dilation * (kernel_size - 1) + 1 - 2 * padding.

    Weights:
        W: [kD, kH, kW, n_out, n_in].
        b: [n_out], with `has_bias`.

    Example:
        >>> layer = layers.Deconv3D(4, 3, stride=2, mode="same")
        >>> net = Network.stack([layer], input_shape=(1, 2, 3, 3))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 1, 2, 3, 3)))["output"].shape
        (2, 4, 4, 6, 6)
    """

    axes = 3

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        weights = g.parameter("W", *window.kernel, self.n_out, n_in).transpose(4, 3, 0, 1, 2)
        return _deconvolve(g, x, window, weights, bias)


def _deconvolve(
    g: Builder, x: Tensor, window: Window, weights: Tensor, bias: Tensor | None
) -> Tensor:
    full: list[Dim] = []
    crops = []
    geometry = zip(x.shape[2:], window.spans, window.stride, window.padding, strict=True)
    for size, span, stride, pad in geometry:
        full.append((size - 1) * stride + span)
        if window.mode == "same":
            before = int((span - stride) / 2)
            crops.append((before, span - stride - before))
        else:
            message = f"has padding {pad}, which leaves nothing of sizes {{}}"
            g.require(at_least(full[-1], 2 * pad + 1), message, x.shape[2:])
            crops.append((pad, pad))
    # Cropping by Pad keeps ConvTranspose on the GPU, where uneven pads would not. Where the crop
    # is negative it adds cells, and they need the bias too.
    grows = min(min(pair) for pair in crops) < 0
    z = x.apply(
        "ConvTranspose",
        weights,
        None if grows else bias,
        strides=window.stride,
        dilations=window.dilation,
        shape=(x.shape[0], weights.shape[1], *full),
    ).pad([(0, 0), (0, 0), *((-before, -after) for before, after in crops)])
    if grows and bias is not None:
        return z + bias.reshape(*bias.shape, *[1] * len(crops))
    return z


class _LocallyConnected(_Filters):
    """A convolution of any rank, with separate weights at every position."""

    input_size: Counts | None = None

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"kernel_size": config["kernel"]}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        window = Window.over(g, x, self.axes, self.mode, *geometry)
        x = to_channels_first(x, self.channels_last)
        sizes = self.input_size and per_axis(self.input_size, self.axes, "input_size")
        for axis, size in enumerate((self.n_in, *(sizes or [None] * self.axes)), start=1):
            x = x.with_size(axis, g.size_of(x, axis, size))
        outputs = pattern(window.output_sizes(g, x.shape[2:]))
        x = x.pad([(0, 0), (0, 0), *window.pads(x.shape[2:])])

        cells = self._patch_cells(g, pattern(x.shape[1:]), window, outputs)
        patches = x.reshape(x.shape[0], math.prod(pattern(x.shape[1:]))).take(1, cells)
        z = patches.transpose(1, 0, 2) @ g.parameter("W", *cells.shape, self.n_out)
        z = z + g.parameter("b", self.n_out) if self.has_bias else z
        z = z.transpose(1, 2, 0).reshape(x.shape[0], self.n_out, *outputs)
        return activate_and_restore(self.activation, z, self.channels_last)

    def _patch_cells(
        self, g: Builder, padded: tuple[int, ...], window: Window, outputs: tuple[int, ...]
    ) -> Array:
        """For each position, where its patch lies in the flattened input."""
        if math.prod(padded) * math.prod(window.kernel) > _MOST_CELLS:
            g.fail(f"would take over {_MOST_CELLS} cells from an input of {list(padded)}")
        numbered = np.arange(math.prod(padded)).reshape(padded)
        spatial = tuple(range(1, self.axes + 1))
        windows = np.lib.stride_tricks.sliding_window_view(numbered, window.kernel, axis=spatial)
        starts = (slice(0, n * s, s) for n, s in zip(outputs, window.stride, strict=True))
        patches = np.moveaxis(windows[(slice(None), *starts)], 0, self.axes)
        if self.axes == 2 and g.dl4j is Release.M1:
            # Since M1, DL4J numbers the patches by column but still lays the results out by row.
            patches = patches.swapaxes(0, 1)
        return patches.reshape(math.prod(outputs), -1)


class LocallyConnected1D(_LocallyConnected, dl4j="LocallyConnected1D"):
    """A convolution over one fixed T, with separate weights at every position.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: It changes the output's size and the padding as in a convolution. As in DL4J, it
            leaves no gaps between the kernel's cells.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        input_size: The input's T. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, T], or [N, T, n_in] with `channels_last`.

    Output shape:
        [N, n_out, T'], in the input's layout. T' is that of `Conv1D`.

    Weights:
        W: [T', n_in * k, n_out].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.LocallyConnected1D(4, 3)], input_shape=(3, 8))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 8)))["output"].shape
        (2, 4, 6)
    """

    axes = 1


class LocallyConnected2D(_LocallyConnected, dl4j="LocallyConnected2D"):
    """A convolution over one fixed H and W, with separate weights at every position.

    Args:
        n_out: The number of output channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: It changes the output's size and the padding as in a convolution. As in DL4J, it
            leaves no gaps between the kernel's cells.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        activation: The function applied to the result, as an `Activation` or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The number of input channels. None infers it.
        input_size: The input's (H, W), or one number for both. None infers them.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, n_in, H, W], or [N, H, W, n_in] with `channels_last`.

    Output shape:
        [N, n_out, H', W'], in the input's layout. The sizes are those of `Conv2D`.

    Weights:
        W: [H' * W', n_in * kH * kW, n_out].
        b: [n_out], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.LocallyConnected2D(4, 3)], input_shape=(3, 5, 5))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 3, 5, 5)))["output"].shape
        (2, 4, 3, 3)
    """
