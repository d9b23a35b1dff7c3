"""Locally connected layers: a convolution with separate weights at every position."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ndserve.core.release import Release
from ndserve.core.source import Array
from ndserve.layers._layout import activate_and_restore, per_axis, to_channels_first
from ndserve.layers._window import Mode, Window
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.component import Activation
from ndserve.layers.tracing.layer import Amounts, Count, Counts, Layer
from ndserve.layers.tracing.sizes import pattern
from ndserve.layers.tracing.tensor import Tensor

# Each cell of a patch has an index in the graph, which protobuf holds to 2 GB.
_MOST_CELLS = 1 << 27


class _LocallyConnected(Layer):
    """The base of the locally connected layers of every rank."""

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
    input_size: Counts | None = None

    axes: ClassVar[int]

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return {"kernel_size": config["kernel"]}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        window = Window.of(self.axes, self.mode, *geometry)
        window.check(g, x)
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
        n_out: The output's channels.
        kernel_size: The size of the kernel.
        stride: How far the kernel moves.
        padding: The cells added at both ends. "same" and "causal" ignore it.
        dilation: As in DL4J, it enters the output size and the padding, but does not spread the
            kernel.
        mode: "truncate" to drop leftover cells, "strict" to refuse them, or "same" or "causal" to
            pad for ceil(size / stride) cells, "causal" only at the start.
        activation: An `Activation`, or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The input's channels. None infers them.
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
        n_out: The output's channels.
        kernel_size: The size of the kernel, as one number or one for each axis.
        stride: How far the kernel moves, as one number or one for each axis.
        padding: The cells added at both ends, as one number or one for each axis. "same" ignores
            it.
        dilation: As in DL4J, it enters the output size and the padding, but does not spread the
            kernel.
        mode: "truncate" to drop leftover cells, "strict" to refuse them, or "same" to pad for
            ceil(size / stride) cells.
        activation: An `Activation`, or its name.
        has_bias: Whether the bias b is added.
        channels_last: Whether the channels are the last axis, and not axis 1.
        n_in: The input's channels. None infers them.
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

    axes = 2
