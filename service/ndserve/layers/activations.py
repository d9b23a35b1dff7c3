"""DL4J's activation functions. A layer takes one of these, or its name in any case."""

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
    def emit(self, x: Tensor) -> Tensor:
        return x

    def in_fused_rnn(self) -> Fused:
        return "Affine", [1.0], [0.0]


class ReLU(Activation, dl4j="ActivationReLU"):
    """x from `threshold` up and `negative_slope` * (x - `threshold`) below, capped at `max`."""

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
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Clip", 0.0, 6.0)


class LeakyReLU(Activation, dl4j="ActivationLReLU"):
    alpha: float = 0.01

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("LeakyRelu", alpha=self.alpha)


class RReLU(Activation, dl4j="ActivationRReLU"):
    """At inference DL4J uses the mean of the two slopes as a floor, not as a slope."""

    l: float = 1 / 8  # noqa: E741 (DL4J's name)
    u: float = 1 / 3

    def emit(self, x: Tensor) -> Tensor:
        return x.combine("Max", (self.l + self.u) / 2)


class ThresholdedReLU(Activation, dl4j="ActivationThresholdedReLU"):
    theta: float = 1.0

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("ThresholdedRelu", alpha=self.theta)


class ELU(Activation, dl4j="ActivationELU"):
    alpha: float = 1.0

    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Elu", alpha=self.alpha)


class SELU(Activation, dl4j="ActivationSELU"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Selu")


class GELU(Activation, dl4j="ActivationGELU"):
    """Neither form is ONNX's Gelu: in the precise one, DL4J cubes the constant along with x."""

    precise: bool = False

    def emit(self, x: Tensor) -> Tensor:
        if not self.precise:
            return x * (x * 1.702).apply("Sigmoid")
        inner = (x + x * x * x * 0.044715**3) * math.sqrt(2 / math.pi)
        return x * 0.5 * (inner.apply("Tanh") + 1.0)


class Sigmoid(Activation, dl4j="ActivationSigmoid"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Sigmoid")

    def in_fused_rnn(self) -> Fused:
        return "Sigmoid", [], []


class HardSigmoid(Activation, dl4j="ActivationHardSigmoid"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("HardSigmoid", alpha=0.2, beta=0.5)

    def in_fused_rnn(self) -> Fused:
        return "HardSigmoid", [0.2], [0.5]


class Tanh(Activation, dl4j="ActivationTanH"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Tanh")

    def in_fused_rnn(self) -> Fused:
        return "Tanh", [], []


class HardTanh(Activation, dl4j="ActivationHardTanH"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Clip", -1.0, 1.0)


class RationalTanh(Activation, dl4j="ActivationRationalTanh"):
    def emit(self, x: Tensor) -> Tensor:
        y = x * (2 / 3)
        square = y * y
        # With Sign and Abs, the slope at 0 would come out as 0.
        sign = y.combine("Less", 0.0).where(-1.0, 1.0)
        reciprocal = (y * sign + square + square * square * 1.41645 + 1.0).apply("Reciprocal")
        return sign * (reciprocal - 1.0) * -1.7159


class RectifiedTanh(Activation, dl4j="ActivationRectifiedTanh"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Tanh").apply("Relu")


class SoftPlus(Activation, dl4j="ActivationSoftPlus"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Softplus")


class SoftSign(Activation, dl4j="ActivationSoftSign"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Softsign")

    def in_fused_rnn(self) -> Fused:
        return "Softsign", [], []


class Swish(Activation, dl4j="ActivationSwish"):
    def emit(self, x: Tensor) -> Tensor:
        return x * x.apply("Sigmoid")


class Mish(Activation, dl4j="ActivationMish"):
    def emit(self, x: Tensor) -> Tensor:
        return x.apply("Mish")


class Cube(Activation, dl4j="ActivationCube"):
    def emit(self, x: Tensor) -> Tensor:
        return x * x * x


class Softmax(Activation, dl4j="ActivationSoftmax"):
    """Over the last axis, whatever that holds. The loss layers put channels there first."""

    elementwise = False

    def emit(self, x: Tensor) -> Tensor:
        if x.rank == 3 and isinstance(x.shape[-1], Size):
            x.graph.spans_time()
        return x.apply("Softmax", axis=-1)
