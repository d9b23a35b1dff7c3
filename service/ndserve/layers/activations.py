"""DL4J's activation functions, which are in `ndserve.layers.activations`.

A layer takes an instance, such as `LeakyReLU(alpha=0.1)`, or a class's name in any case, such as
"relu". Each function gives a result in the shape of its input x.
"""

import math

from ndserve.layers.tracing.component import Activation
from ndserve.layers.tracing.sizes import Size
from ndserve.layers.tracing.tensor import Tensor

__all__ = [
    "ELU", "GELU", "SELU", "Cube", "HardSigmoid", "HardTanh", "Identity", "LeakyReLU", "Mish",
    "RReLU", "RationalTanh", "ReLU", "ReLU6", "RectifiedTanh", "Sigmoid", "SoftPlus", "SoftSign",
    "Softmax", "Swish", "Tanh", "ThresholdedReLU",
]  # fmt: skip

Fused = tuple[str, list[float], list[float]] | None


class Identity(Activation, dl4j="ActivationIdentity"):
    """x itself. It is also known by the name "linear".

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Identity())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-1.  2.]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x

    def in_fused_rnn(self) -> Fused:
        return "Affine", [1.0], [0.0]


class ReLU(Activation, dl4j="ActivationReLU"):
    """x from `threshold` up and `negative_slope` * (x - `threshold`) below, capped at `max`.

    Args:
        max: The highest output. None sets no cap.
        threshold: The value from which x passes unchanged.
        negative_slope: The slope below the threshold.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.ReLU(max=2))
        >>> model = ndserve.load(Network.stack([layer], input_shape=(3,)))
        >>> print(model.predict([[-1, 1, 3]])["output"].round(2))
        [[0. 1. 2.]]
    """

    max: float | None = None
    threshold: float = 0.0
    negative_slope: float = 0.0

    def emit(self, x: Tensor) -> Tensor:
        if self.threshold:
            below = (x - self.threshold) * self.negative_slope
            x = x.combine("Less", self.threshold).where(below, x)
        elif self.negative_slope:
            x = x.apply("LeakyRelu", alpha=self.negative_slope)
        else:
            x = x.apply("Relu")
        return x if self.max is None else x.combine("Min", self.max)

    def in_fused_rnn(self) -> Fused:
        return ("Relu", [], []) if self == ReLU() else None


class ReLU6(Activation, dl4j="ActivationReLU6"):
    """x, clipped to the range from 0 to 6.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.ReLU6())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(3,)))
        >>> print(model.predict([[-1, 1, 7]])["output"].round(2))
        [[0. 1. 6.]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Clip", 0.0, 6.0)


class LeakyReLU(Activation, dl4j="ActivationLReLU"):
    """x where it is positive, and alpha * x elsewhere.

    Args:
        alpha: The slope below zero.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.LeakyReLU(alpha=0.1))
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-2, 2]])["output"].round(2))
        [[-0.2  2. ]]
    """

    alpha: float = 0.01

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("LeakyRelu", alpha=self.alpha)


class RReLU(Activation, dl4j="ActivationRReLU"):
    """DL4J's randomized ReLU at inference: max(x, (l + u) / 2).

    DL4J thus uses the mean of the two slopes as a floor, and not as a slope.

    Args:
        l: The lowest slope in training.
        u: The highest slope in training.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.RReLU(l=0.1, u=0.3))
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-2, 2]])["output"].round(2))
        [[0.2 2. ]]
    """

    l: float = 1 / 8  # noqa: E741 (DL4J's name)
    u: float = 1 / 3

    def emit(self, x: Tensor) -> Tensor:
        return x.combine("Max", (self.l + self.u) / 2)


class ThresholdedReLU(Activation, dl4j="ActivationThresholdedReLU"):
    """x where it is above theta, and 0 elsewhere.

    Args:
        theta: The threshold.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.ThresholdedReLU())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[1, 2]])["output"].round(2))
        [[0. 2.]]
    """

    theta: float = 1.0

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("ThresholdedRelu", alpha=self.theta)


class ELU(Activation, dl4j="ActivationELU"):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere.

    Args:
        alpha: How far below zero the output can fall.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.ELU())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-0.63  2.  ]]
    """

    alpha: float = 1.0

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Elu", alpha=self.alpha)


class SELU(Activation, dl4j="ActivationSELU"):
    """About 1.0507 times an `ELU` whose alpha is about 1.6733.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.SELU())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-1.11  2.1 ]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Selu")


class GELU(Activation, dl4j="ActivationGELU"):
    """DL4J's Gaussian error linear unit: x * sigmoid(1.702 * x).

    Neither this form nor the `precise` one equals ONNX's Gelu: in the precise form, DL4J cubes the
    constant along with x.

    Args:
        precise: Whether to use x / 2 * (1 + tanh(sqrt(2 / pi) * (x + (0.044715 * x) ** 3)))
            instead.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.GELU())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-0.15  1.94]]
    """

    precise: bool = False

    def emit(self, x: Tensor) -> Tensor:
        if not self.precise:
            return x * (x * 1.702).apply("Sigmoid")
        inner = (x + x * x * x * 0.044715**3) * math.sqrt(2 / math.pi)
        return x * 0.5 * (inner.apply("Tanh") + 1.0)


class Sigmoid(Activation, dl4j="ActivationSigmoid"):
    """1 / (1 + exp(-x)).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Sigmoid())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[0, 2]])["output"].round(2))
        [[0.5  0.88]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Sigmoid")

    def in_fused_rnn(self) -> Fused:
        return "Sigmoid", [], []


class HardSigmoid(Activation, dl4j="ActivationHardSigmoid"):
    """0.2 * x + 0.5, clipped to the range from 0 to 1.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.HardSigmoid())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(3,)))
        >>> print(model.predict([[-3, 1, 3]])["output"].round(2))
        [[0.  0.7 1. ]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("HardSigmoid", alpha=0.2, beta=0.5)

    def in_fused_rnn(self) -> Fused:
        return "HardSigmoid", [0.2], [0.5]


class Tanh(Activation, dl4j="ActivationTanH"):
    """The hyperbolic tangent.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Tanh())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-0.76  0.96]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Tanh")

    def in_fused_rnn(self) -> Fused:
        return "Tanh", [], []


class HardTanh(Activation, dl4j="ActivationHardTanH"):
    """x, clipped to the range from -1 to 1.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.HardTanh())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(3,)))
        >>> print(model.predict([[-2, 0.5, 2]])["output"].round(2))
        [[-1.   0.5  1. ]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Clip", -1.0, 1.0)


class RationalTanh(Activation, dl4j="ActivationRationalTanh"):
    """A rational approximation of 1.7159 * tanh(y), where y = 2 * x / 3.

    It is 1.7159 * sign(y) * (1 - 1 / (1 + |y| + y ** 2 + 1.41645 * y ** 4)).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.RationalTanh())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1.5, 1.5]])["output"].round(2))
        [[-1.33  1.33]]
    """

    def emit(self, x: Tensor) -> Tensor:
        y = x * (2 / 3)
        square = y * y
        # With Sign and Abs, the slope at 0 would come out as 0.
        sign = y.combine("Less", 0.0).where(-1.0, 1.0)
        reciprocal = (y * sign + square + square * square * 1.41645 + 1.0).apply("Reciprocal")
        return sign * (reciprocal - 1.0) * -1.7159


class RectifiedTanh(Activation, dl4j="ActivationRectifiedTanh"):
    """max(0, tanh(x)).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.RectifiedTanh())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[0.   0.96]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Tanh").apply("Relu")


class SoftPlus(Activation, dl4j="ActivationSoftPlus"):
    """log(1 + exp(x)).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.SoftPlus())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[0, 2]])["output"].round(2))
        [[0.69 2.13]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Softplus")


class SoftSign(Activation, dl4j="ActivationSoftSign"):
    """x / (1 + |x|).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.SoftSign())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 3]])["output"].round(2))
        [[-0.5   0.75]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Softsign")

    def in_fused_rnn(self) -> Fused:
        return "Softsign", [], []


class Swish(Activation, dl4j="ActivationSwish"):
    """x * sigmoid(x).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Swish())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-0.27  1.76]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x * x.apply("Sigmoid")


class Mish(Activation, dl4j="ActivationMish"):
    """x * tanh(log(1 + exp(x))).

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Mish())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-0.3   1.94]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Mish")


class Cube(Activation, dl4j="ActivationCube"):
    """x ** 3.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Cube())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[-1, 2]])["output"].round(2))
        [[-1.  8.]]
    """

    def emit(self, x: Tensor) -> Tensor:
        return x * x * x


class Softmax(Activation, dl4j="ActivationSoftmax"):
    """exp(x) / sum(exp(x)) over the last axis, whatever that axis holds.

    `RnnOutput`, `RnnLoss`, `CnnLoss` and `Cnn3DLoss` apply it across the channels in either layout.

    Shape:
        Any, and the output has the input's.

    Example:
        >>> layer = layers.ActivationLayer(layers.activations.Softmax())
        >>> model = ndserve.load(Network.stack([layer], input_shape=(2,)))
        >>> print(model.predict([[0, 1]])["output"].round(2))
        [[0.27 0.73]]
    """

    elementwise = False

    def emit(self, x: Tensor) -> Tensor:
        if x.rank == 3 and isinstance(x.shape[-1], Size):
            x.graph.spans_time()
        return x.apply("Softmax", axis=-1)
