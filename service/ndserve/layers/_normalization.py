"""Batch normalization, local response normalization and PReLU: per-channel arithmetic."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from ndserve.core.release import Release
from ndserve.layers._layout import from_channels_first, to_channels_first
from ndserve.layers.tracing.builder import Builder
from ndserve.layers.tracing.layer import Count, Layer
from ndserve.layers.tracing.tensor import Tensor


class BatchNormalization(Layer, dl4j="BatchNormalization"):
    """gamma * (x - mean) / sqrt(var + eps) + beta, with the stored statistics of each channel.

    With `use_log_std` the weight `log10stdev` replaces `var`. With `lock_gamma_beta` the fields
    `gamma` and `beta` replace those weights.
    """

    eps: float = 1e-5
    channels_last: bool = False
    use_log_std: bool = False
    lock_gamma_beta: bool = False
    gamma: float = 1.0
    beta: float = 0.0
    n_out: Count | None = None

    @classmethod
    def from_dl4j(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        variables = config.get("variables", [])
        if (variables and "mean" not in variables) or "usebatchmean" in config:
            raise ValueError("DL4J 0.5.0 and older did not save the layer's mean and variance")
        if variables:
            fields["use_log_std"] = "var" not in variables
        # DL4J's own arithmetic skips both constants unless both differ from their defaults.
        if config.get("gamma") == 1 or config.get("beta") == 0:
            fields |= {"gamma": 1.0, "beta": 0.0}
        return fields

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 2, 3, 4, 5)
        axis = -1 if self.channels_last else 1
        if g.dl4j and x.rank == 3 and not self.channels_last:
            # DL4J puts an axis in front of a sequence, so its "channels" are the batch's rows.
            g.mixes_rows()
            axis = 0
        size = g.size_of(x, axis, self.n_out)
        if self.lock_gamma_beta:
            gamma, beta = (g.full((size,), value) for value in (self.gamma, self.beta))
        else:
            gamma, beta = g.parameter("gamma", size), g.parameter("beta", size)
        mean = g.parameter("mean", size)
        if self.use_log_std:
            variance = g.operand(100.0).combine("Pow", g.parameter("log10stdev", size))
        else:
            variance = g.parameter("var", size)
        first = x.with_size(axis, size).move_axis(axis, 1)
        # Until beta2, DL4J added eps while training, so the stored variance holds it already.
        stored = not (g.variant.backward and g.variant.backward.batch_statistics)
        eps = 0.0 if stored and g.dl4j and g.dl4j < Release.BETA2 else self.eps
        normalized = first.apply("BatchNormalization", gamma, beta, mean, variance, epsilon=eps)
        return normalized.move_axis(1, axis)


class LocalResponseNormalization(Layer, dl4j="LocalResponseNormalization"):
    """x * (k + alpha * S) ** -beta, where S sums x**2 over n // 2 channels on each side."""

    n: Annotated[float, Meta(gt=0, lt=2**31)] = 5.0
    k: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75
    channels_last: bool = False

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        g.require_rank(x, 4)
        size = int(self.n) // 2 * 2 + 1
        # ONNX divides alpha by the size, and DL4J does not.
        normalized = to_channels_first(x, self.channels_last).apply(
            "LRN", size=size, alpha=self.alpha * size, beta=self.beta, bias=self.k
        )
        return from_channels_first(normalized, self.channels_last)


class PReLU(Layer, dl4j="PReLULayer"):
    """x where it is positive, else W * x. W has a row's shape, with 1 on each shared axis."""

    shared_axes: tuple[Count, ...] = ()
    input_shape: tuple[Count, ...] | None = None

    def emit(self, g: Builder, x: Tensor) -> Tensor:
        declared = self.input_shape or (None,) * (x.rank - 1)
        g.require_rank(x, len(declared) + 1)
        shape = [
            1 if axis in self.shared_axes else g.size_of(x, axis, size)
            for axis, size in enumerate(declared, start=1)
        ]
        return x.apply("PRelu", g.parameter("W", *shape, order="F"))
