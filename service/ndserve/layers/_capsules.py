"""Capsule networks. Their tensors are [N, capsules, dimensions]."""

import math
from typing import Annotated

from msgspec import Meta

from ndserve.core.release import Release
from ndserve.layers._window import Mode, Window
from ndserve.layers.tracing import Amount, Amounts, Builder, Count, Counts, Layer, Tensor
from ndserve.layers.tracing.sizes import equal


def _squash(x: Tensor) -> Tensor:
    square = (x * x).reduce("ReduceSum", [-1], keep=True)
    return x * (square / ((square + 1.0) * (square + 1e-5).apply("Sqrt")))


class PrimaryCapsules(Layer, dl4j="PrimaryCapsules"):
    """A 2D convolution whose result is cut into capsules, each squashed to a length below 1.

    Args:
        capsule_dimensions: The size of each output capsule.
        channels: The number of capsules for each position.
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
        has_bias: Whether the bias is added.
        use_relu: Whether a leaky ReLU follows the convolution.
        leak: The slope of the leaky ReLU below zero, with `use_relu`.
        input_channels: The number of input channels. None infers it.
        capsules: The number of output capsules to check for. 0 allows any number.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, input_channels, H, W].

    Output shape:
        [N, channels * H' * W', capsule_dimensions], with H' and W' as in `Conv2D`.

    Weights:
        weight: [kH, kW, input_channels, channels * capsule_dimensions].
        bias: [channels * capsule_dimensions], with `has_bias`.

    Example:
        >>> layer = layers.PrimaryCapsules(4, 2, kernel_size=3)
        >>> net = Network.stack([layer], input_shape=(1, 7, 7))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 1, 7, 7)))["output"].shape
        (2, 18, 4)
    """

    capsule_dimensions: Count
    channels: Count
    kernel_size: Counts = 9
    stride: Counts = 2
    padding: Amounts = 0
    dilation: Counts = 1
    mode: Mode = "truncate"
    has_bias: bool = True
    use_relu: bool = False
    leak: float = 0.0
    input_channels: Count | None = None
    capsules: Amount = 0

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        window = Window.over(g, x, 2, self.mode, *geometry)
        n_in, n_out = g.size_of(x, 1, self.input_channels), self.channels * self.capsule_dimensions
        weights = g.parameter("weight", *window.kernel, n_in, n_out).transpose(3, 2, 0, 1)
        z = window.slide(x, "Conv", weights, g.parameter("bias", n_out) if self.has_bias else None)
        z = z.with_size(1, n_out)
        if self.use_relu:
            z = z.apply("LeakyRelu", alpha=self.leak)
        found = math.prod(z.shape[2:]) * self.channels
        capsules = self.capsules or found
        g.require(
            equal(found, capsules), "needs {} capsules, but its input gives {}", capsules, found
        )
        return _squash(z.reshape(x.shape[0], capsules, self.capsule_dimensions))


class Capsules(Layer, dl4j="CapsuleLayer"):
    """A layer of capsules with dynamic routing.

    Args:
        capsules: The number of output capsules.
        capsule_dimensions: The size of each output capsule.
        routings: The rounds of routing, from 1 to 100.
        has_bias: Whether the bias is added.
        input_capsules: The number of input capsules. None infers it.
        input_capsule_dimensions: The size of each input capsule. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, input_capsules, input_capsule_dimensions].

    Output shape:
        [N, capsules, capsule_dimensions].

    Weights:
        weight: [1, input_capsules, capsules * capsule_dimensions, input_capsule_dimensions, 1].
        bias: [1, 1, capsules, capsule_dimensions, 1], with `has_bias`.

    Example:
        >>> net = Network.stack([layers.Capsules(3, 8)], input_shape=(6, 4))
        >>> net.randomize_weights()
        >>> ndserve.load(net).predict(np.ones((2, 6, 4)))["output"].shape
        (2, 3, 8)
    """

    capsules: Count
    capsule_dimensions: Count
    # The rounds are bounded because each is written out in the graph.
    routings: Annotated[int, Meta(gt=0, le=100)] = 3
    has_bias: bool = False
    input_capsules: Count | None = None
    input_capsule_dimensions: Count | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 3)
        g.spans_time()
        sources = g.size_of(x, 1, self.input_capsules)
        n_in = g.size_of(x, 2, self.input_capsule_dimensions)
        rows, target = x.shape[0], (self.capsules, self.capsule_dimensions)
        n_out = self.capsules * self.capsule_dimensions
        weights = g.parameter("weight", 1, sources, n_out, n_in, 1).reshape(sources, n_out, n_in)
        bias = g.parameter("bias", 1, 1, *target, 1).squeeze(-1) if self.has_bias else 0.0

        votes = x.with_size(1, sources).transpose(1, 0, 2) @ weights.transpose(0, 2, 1)
        votes = votes.transpose(1, 0, 2).reshape(rows, sources, *target)

        def route(logits: Tensor) -> Tensor:
            # Before beta7 this softmax ran over an axis of size 1, so every vote counted in full.
            axis = 3 if g.dl4j and g.dl4j < Release.BETA7 else 2
            weighted = votes * logits.apply("Softmax", axis=axis)
            return _squash(weighted.reduce("ReduceSum", [1], keep=True) + bias)

        logits = g.full((1, sources, self.capsules, 1), 0.0)
        for _ in range(self.routings - 1):
            logits = logits + (votes * route(logits)).reduce("ReduceSum", [3], keep=True)
        return route(logits).squeeze(1)


class CapsuleStrength(Layer, dl4j="CapsuleStrengthLayer"):
    """The Euclidean length of each capsule.

    Args:
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, capsules, dimensions].

    Output shape:
        [N, capsules].

    Example:
        >>> net = Network.stack([layers.CapsuleStrength()], input_shape=(1, 2))
        >>> ndserve.load(net).predict([[[3, 4]]])["output"].tolist()
        [[5.0]]
    """

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 3)
        g.spans_time()
        return x.reduce("ReduceL2", [2])
