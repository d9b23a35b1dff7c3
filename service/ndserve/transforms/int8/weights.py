"""Rounds weights to int8, within bounds that keep the sums exact on every CPU."""

from typing import NamedTuple

import numpy as np

from ndserve.core.source import Array

_LARGEST = 127
# Values that are all zero still need a scale to divide by.
LEAST_SCALE = 1e-12


class RoundedWeights(NamedTuple):
    integers: Array
    # There is one for each output, which is the first axis.
    scales: Array

    def restore(self) -> Array:
        return np.transpose(self.integers.T * self.scales)


def round_weights(weights: Array, least_scales: Array | float = 0) -> RoundedWeights:
    """Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits that saturate.

    An input is at most 255, so their two weights may add up to only 128. Bounding that sum leaves
    a weight up to twice the room that 7 bits would.
    """
    # Where the inputs are odd in number, a pair may span two cells of a convolution's window.
    pairs = 2 * weights if weights.shape[1] % 2 else weights[:, ::2] + weights[:, 1::2]
    largest = np.maximum(*(np.abs(x).reshape(len(x), -1).max(1) for x in (weights, pairs)))
    scales = np.maximum(largest / _LARGEST, least_scales).clip(LEAST_SCALE).astype(np.float32)
    return RoundedWeights(np.rint(weights.T / scales).T.astype(np.int8), scales)
