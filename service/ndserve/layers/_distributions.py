"""What a variational autoencoder's decoder says of a row: its mean, and how likely the row is."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from ndserve.core.source import Array
from ndserve.layers._losses import LossFunction, complement, square
from ndserve.layers.activations import Sigmoid
from ndserve.layers.tracing import Activation, Tensor, activate
from ndserve.layers.tracing.component import as_activation, class_and_fields

# Each has this activation by default.
DISTRIBUTIONS = {"gaussian": "identity", "bernoulli": "sigmoid", "exponential": "identity"}
DRAWS = 1024

# This gives the activation that an object of DL4J's JSON holds.
ReadActivation = Callable[[Mapping[str, Any]], Activation | str]


@dataclass(frozen=True)
class Part:
    """Neighbouring features that share a distribution, or a loss in place of one."""

    kind: str | LossFunction
    size: int
    activation: Activation | str

    @property
    def width(self) -> int:
        """How many of the decoder's outputs are its own."""
        return 2 * self.size if self.kind == "gaussian" else self.size

    def emit_mean(self, z: Tensor) -> Tensor:
        mean = activate(self.activation, z.slice(1, 0, self.size))
        return mean.apply("Neg").apply("Exp") if self.kind == "exponential" else mean

    def emit_log_probability(self, x: Tensor, z: Tensor) -> Tensor:
        """Give it for each value. A loss counts as a negative log probability, as in DL4J."""
        if type(as_activation(self.activation)) is Sigmoid:
            # onnxruntime's own Sigmoid is too coarse near 0 for a logarithm.
            y = (z.apply("Neg").apply("Exp") + 1.0).apply("Reciprocal")
        else:
            y = activate(self.activation, z)
        if isinstance(self.kind, LossFunction):
            return self.kind.emit(x, y).apply("Neg")
        if self.kind == "bernoulli":
            return x * _log_or_zero(y) + complement(x) * _log_or_zero(complement(y))
        if self.kind == "exponential":
            return y - y.apply("Exp") * x
        mean, log_variance = y.slice(1, 0, self.size), y.slice(1, self.size, self.width)
        spread = square(x - mean) / log_variance.apply("Exp")
        return (spread + log_variance + math.log(2 * math.pi)) * -0.5


def _log_or_zero(p: Tensor) -> Tensor:
    """DL4J takes the logarithm of 0 as 0."""
    return p.combine("Equal", 0.0).where(1.0, p).apply("Log")


def list_leaves(entry: Mapping[str, Any], size: int) -> Iterator[tuple[str, int, Any]]:
    """Give the kind, the size and the fields of each distribution in DL4J's JSON."""
    name, fields = class_and_fields(entry)
    kind = name.rpartition(".")[2].removesuffix("ReconstructionDistribution").lower()
    if kind == "composite":
        parts = zip(fields["reconstructionDistributions"], fields["distributionSizes"], strict=True)
        for part, part_size in parts:
            yield from list_leaves(part, part_size)
    elif kind in (*DISTRIBUTIONS, "losswrapper", "lossfunctionwrapper"):
        yield kind, size, fields
    else:
        raise ValueError(f"the reconstruction distribution {name!r} is not one of DL4J's")


def read_parts(entry: str | Mapping[str, Any], size: int, read: ReadActivation) -> list[Part]:
    if isinstance(entry, str):
        kind = entry if entry in DISTRIBUTIONS else LossFunction.read(entry)
        return [Part(kind, size, DISTRIBUTIONS.get(entry, "identity"))]
    return [
        Part(name if name in DISTRIBUTIONS else _read_loss(fields), part_size, read(fields))
        for name, part_size, fields in list_leaves(entry, size)
    ]


def _read_loss(wrapper: Mapping[str, Any]) -> LossFunction:
    loss = LossFunction.read(wrapper["lossFunction"])
    # Where LossMAE scores each row by itself, it divides the sum by 1 and not by the features.
    return replace(loss, name="l1") if loss.name == "mae" else loss


def split(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    x.graph.size_of(x, 1, sum(sizes))
    ends = np.cumsum(sizes).tolist()
    return [x.slice(1, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def make_draws(size: int) -> Array:
    """Make [DRAWS, size] fixed points that stand for a standard normal distribution.

    They follow a Kronecker sequence, in opposite pairs and with the covariance made exact. So their
    mean of a quadratic is right, and what error is left comes from the higher terms alone.
    """
    # Every other model starts sooner without this import.
    from statistics import NormalDist

    half = DRAWS // 2
    primes = (n for n in count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    points = np.outer(np.arange(1, half + 1), np.sqrt(list(islice(primes, size)))) % 1
    quantiles = np.array([NormalDist().inv_cdf((n + 0.5) / half) for n in range(half)])
    left, _, right = np.linalg.svd(quantiles[points.argsort(0).argsort(0)], full_matrices=False)
    whitened = left @ right * math.sqrt(max(half, size))
    return np.concatenate([whitened, -whitened])
