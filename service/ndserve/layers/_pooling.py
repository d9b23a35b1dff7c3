"""Pooling over windows and over whole axes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from ndserve.core.release import Release
from ndserve.layers._layout import (
    from_channels_first,
    image_mask,
    mask_steps,
    step_mask,
    time_axis,
    to_channels_first,
)
from ndserve.layers._window import Mode, Window, first_elements
from ndserve.layers.tracing import Amount, Amounts, Builder, Counts, Layer, Tensor

PoolingType = Literal["max", "avg", "sum", "pnorm"]

_LOWEST = float(np.finfo(np.float32).min)


class _Pooling(Layer):
    pooling_type: PoolingType = "max"
    kernel_size: Counts = 2
    # As in Keras, the windows lie side by side unless a stride is given.
    stride: Counts | None = None
    padding: Amounts = 0
    dilation: Counts = 1
    mode: Mode = "truncate"
    pnorm: Amount = 2
    avg_pool_include_pad_in_divisor: bool = False
    channels_last: bool = False

    axes: ClassVar[int] = 2

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        # Files from before the key existed always counted the padding.
        return {"avg_pool_include_pad_in_divisor": config.get("avgpoolincludepadindivisor", True)}

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride or self.kernel_size, self.padding, self.dilation)
        window = Window.over(g, x, self.axes, self.mode, *geometry)
        x = to_channels_first(x, self.channels_last)
        mask = window.reduce_mask(g, x.mask, self.channels_last)
        if g.dl4j and self.mode == "causal":
            # DL4J accepts Causal here, and then pools as in Truncate mode.
            window = replace(window, mode="truncate")
        pooled = self._pool(g, x, window).with_mask(mask)
        result = from_channels_first(pooled, self.channels_last)
        masks = self.axes == 1 and g.mask_is_imposed
        return mask_steps(g, result, self.channels_last) if masks else result

    def _pool(self, g: Builder, x: Tensor, window: Window) -> Tensor:
        def mean(values: Tensor) -> Tensor:
            return window.slide(values, "AveragePool", count_include_pad=1)

        cells = float(math.prod(window.kernel))
        match self.pooling_type:
            case "max":
                if g.dl4j is Release.V0:
                    # Until 1.0.0-alpha, the padding took part as zeros.
                    x = x.pad([(0, 0), (0, 0), *window.pads(x.shape[2:])])
                    window = replace(window, mode="truncate", padding=(0,) * self.axes)
                return window.slide(x, "MaxPool", fill=_LOWEST)
            case "sum":
                return mean(x) * cells
            case "pnorm":
                _require_pnorm(g, self.pnorm)
                return (mean(x.apply("Abs") ** self.pnorm) * cells) ** (1 / self.pnorm)
        if self.avg_pool_include_pad_in_divisor:
            return mean(x)
        if window.builtin_padding(x, "AveragePool") is not None:
            return window.slide(x, "AveragePool", count_include_pad=0)
        return mean(x) / mean(g.full((1, 1, *x.shape[2:]), 1.0))


class Pooling1D(_Pooling, dl4j=["Subsampling1DLayer", "Pooling1D"]):
    """Pools each channel in a window that slides over time.

    A window reads masked steps like any others. A step of the result is masked if its whole window
    is, but "same" and "causal" with stride 1 keep the mask as it is. A masked step gives zero,
    unless the layer comes from a DL4J file, where masks work as they do in DL4J.

    Args:
        pooling_type: What the pooled cells become: their maximum, their mean, their sum or their
            p-norm.
        kernel_size: The size of the window, as one number or one for each axis.
        stride: How far the window moves, as one number or one for each axis. None takes
            `kernel_size`.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the window's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        pnorm: The p of "pnorm", which gives sum(|x| ** p) ** (1 / p).
        avg_pool_include_pad_in_divisor: Whether "avg" counts the padding as cells.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, T], or [N, T, C] with `channels_last`.

    Output shape:
        [N, C, T'], in the input's layout. The sizes are those of `Conv1D`.

    Example:
        >>> net = Network.stack([layers.Pooling1D()], input_shape=(1, 4))
        >>> ndserve.load(net).predict([[[1, 3, 2, 0]]])["output"].tolist()
        [[[3.0, 2.0]]]
    """

    axes = 1

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return super().from_dl4j(config) | first_elements(config)


class Pooling2D(_Pooling, dl4j=["SubsamplingLayer", "Pooling2D"]):
    """Pools each channel in a window that slides over images.

    Args:
        pooling_type: What the pooled cells become: their maximum, their mean, their sum or their
            p-norm.
        kernel_size: The size of the window, as one number or one for each axis.
        stride: How far the window moves, as one number or one for each axis. None takes
            `kernel_size`.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the window's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        pnorm: The p of "pnorm", which gives sum(|x| ** p) ** (1 / p).
        avg_pool_include_pad_in_divisor: Whether "avg" counts the padding as cells.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`.

    Output shape:
        [N, C, H', W'], in the input's layout. The sizes are those of `Conv2D`.

    Example:
        >>> net = Network.stack([layers.Pooling2D("avg")], input_shape=(1, 2, 2))
        >>> ndserve.load(net).predict([[[[1, 2], [3, 6]]]])["output"].tolist()
        [[[[3.0]]]]
    """


class Pooling3D(_Pooling, dl4j="Subsampling3DLayer"):
    """Pools each channel in a window that slides over volumes.

    Args:
        pooling_type: What the pooled cells become: their maximum, their mean, their sum or their
            p-norm.
        kernel_size: The size of the window, as one number or one for each axis.
        stride: How far the window moves, as one number or one for each axis. None takes
            `kernel_size`.
        padding: The cells added at both ends, as one number or one for each axis. The modes "same"
            and "causal" ignore it.
        dilation: The distance between the window's cells, as one number or one for each axis. 1
            leaves no gaps.
        mode: How the ends are treated. "truncate" drops the cells that the last window does not
            reach, and "strict" refuses an input that has such cells. "same" pads so that a size
            becomes ceil(size / stride). "causal", in 1D only, does that with all the padding at the
            start.
        pnorm: The p of "pnorm", which gives sum(|x| ** p) ** (1 / p).
        avg_pool_include_pad_in_divisor: Whether "avg" counts the padding as cells.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, D, H, W], or [N, D, H, W, C] with `channels_last`.

    Output shape:
        [N, C, D', H', W'], in the input's layout. The sizes are those of `Conv3D`.

    Example:
        >>> net = Network.stack([layers.Pooling3D()], input_shape=(3, 4, 6, 7))
        >>> ndserve.load(net).predict(np.ones((2, 3, 4, 6, 7)))["output"].shape
        (2, 3, 2, 3, 3)
    """

    axes = 3

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        # In 3D, DL4J averages the real cells for every type but MAX.
        return {"pooling_type": "max" if config["poolingtype"] == "MAX" else "avg"}


class GlobalPooling(Layer, dl4j="GlobalPoolingLayer"):
    """Pools each channel over all of time or space, skipping what is masked.

    Args:
        pooling_type: What the pooled cells become: their maximum, their mean, their sum or their
            p-norm.
        pooling_dimensions: The axes to pool, where the batch is axis 0. None pools the axes of time
            or space. As in DL4J, the field is ignored if the input has a mask.
        pnorm: The p of "pnorm", which gives sum(|x| ** p) ** (1 / p).
        collapse_dimensions: Whether the axes of time or space are removed, and not kept with size
            1.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, ...] of rank 3 to 5, or [N, ..., C] with `channels_last`.

    Output shape:
        [N, C], or the axes that `pooling_dimensions` leaves.

    Example:
        >>> net = Network.stack([layers.GlobalPooling("avg")], input_shape=(1, 3))
        >>> inputs = {"input": [[[1, 3, 9]]], "input_mask": [[1, 1, 0]]}
        >>> ndserve.load(net).predict(inputs)["output"].tolist()
        [[2.0]]
    """

    pooling_type: PoolingType = "max"
    pooling_dimensions: tuple[int, ...] | None = None
    pnorm: Amount = 2
    collapse_dimensions: bool = True
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 3, 4, 5)
        if x.rank == 3:
            g.spans_time()
        axes = list(range(1, x.rank - 1) if self.channels_last else range(2, x.rank))
        if self.pooling_dimensions and x.mask is None:
            axes = list(self.pooling_dimensions)
            inside = all(-x.rank <= axis < x.rank for axis in axes)
            g.require(inside, f"pools axes {axes}, which shape {{}} lacks", x.shape)
        if any(axis % x.rank == 0 for axis in axes):
            g.mixes_rows()
        pooled = self._pool(g, x, axes).with_mask(None)
        if self.collapse_dimensions:
            return pooled
        ones = [1] * (x.rank - 2)
        g.require_shape(pooled, (x.shape[0], x.shape[-1 if self.channels_last else 1]), "a result")
        rows, channels = pooled.shape
        return pooled.reshape(
            rows, *([*ones, channels] if self.channels_last else [channels, *ones])
        )

    def _pool(self, g: Builder, x: Tensor, axes: list[int]) -> Tensor:
        mask = self._broadcast_mask(g, x)
        if self.pooling_type == "max":
            visible = x if mask is None else mask.combine("Greater", 0.0).where(x, -math.inf)
            return visible.reduce("ReduceMax", axes)
        if self.pooling_type == "avg" and mask is None:
            return x.reduce("ReduceMean", axes)
        x = x if mask is None else x * mask
        if self.pooling_type == "pnorm":
            _require_pnorm(g, self.pnorm)
            return (x.apply("Abs") ** self.pnorm).reduce("ReduceSum", axes) ** (1 / self.pnorm)
        total = x.reduce("ReduceSum", axes)
        if mask is None or self.pooling_type == "sum":
            return total
        # DL4J divides by the sum of the mask as it was given, not as it is broadcast.
        return total / mask.reduce("ReduceSum", range(1, mask.rank)).unsqueeze(1)

    def _broadcast_mask(self, g: Builder, x: Tensor) -> Tensor | None:
        if x.rank != 3:
            return image_mask(g, x)
        mask = step_mask(g, x, time_axis(self.channels_last))
        return mask and mask.unsqueeze(2 if self.channels_last else 1)


def _require_pnorm(g: Builder, pnorm: int) -> None:
    g.require(pnorm > 0, f"needs a positive pnorm, got {pnorm}")
