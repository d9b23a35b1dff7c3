"""Functions of one element, and softmax. At a kink, the slope is the one that DL4J takes."""

import math

from ndserve.transforms.builder import Value
from ndserve.transforms.gradients.rules.registry import Gradients, make_refusal, rule, unbroadcast

# Slopes come from the result where they can. Reading the argument would stop onnxruntime from
# fusing the activation into the operator before it.


@rule("Relu")
def relu(g: Value, y: Value, x: Value) -> Value:
    return g * y.step("Greater", 0)


@rule("LeakyRelu")
def leaky_relu(g: Value, y: Value, x: Value, *, alpha: float = 0.01) -> Value:
    return g * ((y if alpha > 0 else x).step("Less", 0) * (alpha - 1) + 1)


@rule("PRelu")
def prelu(g: Value, y: Value, x: Value, slope: Value) -> Gradients:
    return g.unless(x.test("Less", 0), g * slope), unbroadcast(g * x.apply("Min", 0), slope, y)


@rule("ThresholdedRelu")
def thresholded_relu(g: Value, y: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return g * x.step("Greater", alpha)


@rule("Clip")
def clip(
    g: Value, y: Value, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    # DL4J's relu6 is flat at its bounds, and its hard tanh is not.
    rectifies = low and low.constant is not None and not low.constant.any()
    if not rectifies:
        return g * x.step("Equal", y)
    g = g * y.step("Greater", 0)
    return g * y.step("Less", high) if high else g


@rule("Elu")
def elu(g: Value, y: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return g.unless(x.test("Less", 0), g * (y + alpha))


@rule("Celu")
def celu(g: Value, y: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return g.unless(x.test("Less", 0), g * (y / alpha + 1))


@rule("Selu")
def selu(
    g: Value, y: Value, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.0507010
) -> Value:
    return g * (y + alpha * gamma).unless(x.test("Greater", 0), gamma)


@rule("Sigmoid")
def sigmoid(g: Value, y: Value, x: Value) -> Value:
    return g * y * (1 - y)


@rule("HardSigmoid")
def hard_sigmoid(g: Value, y: Value, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    line = x * alpha + beta
    return g * line.step("Equal", line.apply("Clip", 0, 1)) * alpha


@rule("HardSwish")
def hard_swish(g: Value, y: Value, x: Value) -> Value:
    return g * (x / 3 + 0.5).unless(x.test("LessOrEqual", -3)).unless(x.test("Greater", 3), 1)


@rule("Tanh")
def tanh(g: Value, y: Value, x: Value) -> Value:
    return g * (1 - y * y)


@rule("Softplus")
def softplus(g: Value, y: Value, x: Value) -> Value:
    return g * x.apply("Sigmoid")


@rule("Softsign")
def softsign(g: Value, y: Value, x: Value) -> Value:
    divisor = x.apply("Abs") + 1
    return g / (divisor * divisor)


@rule("Mish")
def mish(g: Value, y: Value, x: Value) -> Value:
    gate = x.apply("Softplus").apply("Tanh")
    return g * (gate + x * x.apply("Sigmoid") * (1 - gate * gate))


@rule("Swish")
def swish(g: Value, y: Value, x: Value, *, alpha: float = 1.0) -> Value:
    gate = (x * alpha).apply("Sigmoid")
    return g * (gate + y * alpha * (1 - gate))


@rule("Erf")
def erf(g: Value, y: Value, x: Value) -> Value:
    return g * (-x * x).apply("Exp") * (2 / math.sqrt(math.pi))


@rule("Gelu")
def gelu(g: Value, y: Value, x: Value, *, approximate: str = "none") -> Value:
    root = math.sqrt(2 / math.pi)
    if approximate == "none":
        gate = (x * math.sqrt(0.5)).apply("Erf")
        slope = (x * x * -0.5).apply("Exp") * root
    elif approximate == "tanh":
        gate = (x * (x * x * 0.044715 + 1) * root).apply("Tanh")
        slope = (1 - gate * gate) * (x * x * (3 * 0.044715) + 1) * root
    else:
        raise make_refusal("approximate", approximate)
    return g * (gate + x * slope + 1) * 0.5


@rule("Softmax")
def softmax(g: Value, y: Value, x: Value, *, axis: int = -1) -> Value:
    return y * (g - (g * y).sum([axis], keep=True))


@rule("LogSoftmax")
def log_softmax(g: Value, y: Value, x: Value, *, axis: int = -1) -> Value:
    return g - y.apply("Exp") * g.sum([axis], keep=True)
