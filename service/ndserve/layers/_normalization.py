"""Layers that rescale each channel: batch normalization, local response normalization and PReLU."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from ndserve.core.release import Release
from ndserve.layers._layout import from_channels_first, to_channels_first
from ndserve.layers.tracing import Builder, Count, Layer, Tensor


class BatchNormalization(Layer, dl4j="BatchNormalization"):
    """Computes gamma * (x - mean) / sqrt(var + eps) + beta, with each channel's stored statistics.

    Args:
        eps: What is added to the variance.
        channels_last: Whether the channels are the last axis, and not axis 1.
        use_log_std: Whether the weights hold log10 of the standard deviation, and not the variance.
        lock_gamma_beta: Whether the fields `gamma` and `beta` replace the weights of those names.
        gamma: The scale of every channel, with `lock_gamma_beta`.
        beta: The shift of every channel, with `lock_gamma_beta`.
        n_out: The number of channels, C. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, ...] of rank 2 to 5, or [N, ..., C] with `channels_last`.

    Output shape:
        The same as the input.

    Weights:
        gamma, beta: [C] each, unless `lock_gamma_beta` is set.
        mean: [C].
        var: [C]. With `use_log_std`, log10stdev takes its place.

    Example:
        >>> layer = layers.BatchNormalization(eps=0, lock_gamma_beta=True)
        >>> net = Network.stack([layer], input_shape=(1,))
        >>> net.set_weights({"layer0/mean": [1], "layer0/var": [4]})
        >>> ndserve.load(net).predict([[7]])["output"].tolist()
        [[3.0]]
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
    """Computes x * (k + alpha * S) ** -beta, where S sums x ** 2 over neighbouring channels.

    Args:
        n: The width of the sum, which takes the channel itself and n // 2 on each side.
        k: The constant term.
        alpha: The factor of the sum. It is not divided by n.
        beta: The exponent.
        channels_last: Whether the channels are the last axis, and not axis 1.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, C, H, W], or [N, H, W, C] with `channels_last`.

    Output shape:
        The same as the input.

    Example:
        >>> net = Network.stack([layers.LocalResponseNormalization(n=3)], input_shape=(4, 5, 5))
        >>> ndserve.load(net).predict(np.ones((2, 4, 5, 5)))["output"].shape
        (2, 4, 5, 5)
    """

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
    """A rectifier with learned slopes: x where it is positive, and W * x elsewhere.

    Args:
        shared_axes: The axes along which one slope is shared, where the batch is axis 0.
        input_shape: A row's shape. None infers it.
        name: The name in a network. None gives a numbered one, such as "layer0".

    Input shape:
        [N, ...].

    Output shape:
        The same as the input.

    Weights:
        W: A row's shape, with size 1 on each shared axis.

    Example:
        >>> net = Network.stack([layers.PReLU()], input_shape=(2,))
        >>> net.set_weights({"layer0/W": [0.5, 0.5]})
        >>> ndserve.load(net).predict([[-2, 2]])["output"].tolist()
        [[-1.0, 2.0]]
    """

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
