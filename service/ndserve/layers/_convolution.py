"""Convolutions of every rank: plain, depthwise, separable and transposed."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ndserve.layers._dense import with_bias
from ndserve.layers._layout import activate_and_restore, mask_steps, to_channels_first
from ndserve.layers._window import Mode, Window, first_elements
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.component import Activation
from ndserve.layers.tracing.layer import Amounts, Count, Counts, Layer
from ndserve.layers.tracing.sizes import Dim, at_least
from ndserve.layers.tracing.tensor import Tensor


class _Convolution(Layer):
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

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        window = Window.of(self.axes, self.mode, *geometry)
        window.check(g, x)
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
    """[N, n_in, T] -> [N, n_out, T']. Weights: W [n_out, n_in, k], b.

    With `kernel_first`, W keeps that shape but its values are read as [k, n_in, n_out], as DL4J
    does from M1 on.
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
    """[N, n_in, H, W] -> [N, n_out, H', W']. Weights: W [n_out, n_in, kH, kW], b."""


class Conv3D(_Convolution, dl4j="Convolution3D"):
    """[N, n_in, D, H, W] -> [N, n_out, D', H', W']. Weights: W [n_out, n_in, kD, kH, kW], b."""

    axes = 3


class DepthwiseConv2D(_Convolution, dl4j="DepthwiseConvolution2D"):
    """Each channel by itself, into m = n_out / n_in channels. Weights: W [kH, kW, n_in, m], b."""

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
    """Depthwise, then 1x1. Weights: W [m, n_in, kH, kW], pW [n_out, n_in * m, 1, 1], b."""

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
    """Transposed convolution. Weights: W [n_in, n_out, kH, kW], b."""

    def _convolve(
        self, g: Builder, x: Tensor, window: Window, n_in: int, bias: Tensor | None
    ) -> Tensor:
        return _deconvolve(g, x, window, g.parameter("W", n_in, self.n_out, *window.kernel), bias)


class Deconv3D(_Convolution, dl4j="Deconvolution3D"):
    """Transposed convolution. Weights: W [kD, kH, kW, n_out, n_in], b."""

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
