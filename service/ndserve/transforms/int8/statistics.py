"""What the float32 graph's inner values hold on the calibration data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndserve.core.source import Array
from ndserve.transforms.int8.products import Product


@dataclass
class Range:
    """It includes 0, which padding and rectifiers need to be exact."""

    low: float = 0.0
    high: float = 0.0

    def add(self, values: Array) -> None:
        self.low = min(self.low, float(values.min(initial=0)))
        self.high = max(self.high, float(values.max(initial=0)))


class ChannelStatistics:
    """Describes each channel of a product's input."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: Any = 0.0
        self._squares: Any = 0.0
        self._lows: Any = 0.0
        self._highs: Any = 0.0

    @property
    def means(self) -> Array:
        return np.asarray(self._sums / self._count, np.float32)

    @property
    def rms(self) -> Array:
        return np.asarray(np.sqrt(self._squares / self._count), np.float32)

    @property
    def range(self) -> Range:
        return Range(float(self._lows.min()), float(self._highs.max()))

    def add(self, values: Array, axis: int) -> None:
        channels = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        self._count += channels.shape[1]
        self._sums += channels.sum(1, np.float64)
        self._squares += np.square(channels).sum(1, np.float64)
        self._lows = np.minimum(self._lows, channels.min(1, initial=0))
        self._highs = np.maximum(self._highs, channels.max(1, initial=0))

    def divide(self, factors: Array) -> None:
        for values in self._sums, self._lows, self._highs:
            values /= factors
        self._squares /= factors**2


class CalibrationStatistics:
    def __init__(self, products: Sequence[Product], ranged: Iterable[str]) -> None:
        self.channels = {product: ChannelStatistics() for product in products}
        self.ranges = {name: Range() for name in ranged}

    def list_values(self) -> list[str]:
        return list(dict.fromkeys([*self.ranges, *(product.input for product in self.channels)]))

    def add(self, values: Mapping[str, Array]) -> None:
        for name, found in self.ranges.items():
            found.add(values[name])
        for product, channels in self.channels.items():
            channels.add(values[product.input], -1 if product.is_dense else 1)
