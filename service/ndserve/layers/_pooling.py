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
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.layer import Amount, Amounts, Counts, Layer
from ndserve.layers.tracing.tensor import Tensor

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
        window = Window.of(self.axes, self.mode, *geometry)
        window.check(g, x)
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
    """[N, C, T] -> [N, C, T']."""

    axes = 1

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        return super().from_dl4j(config) | first_elements(config)


class Pooling2D(_Pooling, dl4j=["SubsamplingLayer", "Pooling2D"]):
    """[N, C, H, W] -> [N, C, H', W']."""


class Pooling3D(_Pooling, dl4j="Subsampling3DLayer"):
    """[N, C, D, H, W] -> [N, C, D', H', W']."""

    axes = 3

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        # In 3D, DL4J averages the real cells for every type but MAX.
        return {"pooling_type": "max" if config["poolingtype"] == "MAX" else "avg"}


class GlobalPooling(Layer, dl4j="GlobalPoolingLayer"):
    """Pools time or space away, skipping what is masked: [N, C, ...] -> [N, C].

    `pooling_dimensions` picks other axes, except under a mask, where DL4J ignores it.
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
