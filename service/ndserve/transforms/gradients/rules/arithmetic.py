"""Elementwise arithmetic, which broadcasts."""

from ndserve.transforms.builder import Unsupported, Value
from ndserve.transforms.gradients.rules.registry import Gradients, keep_zeros, rule, unbroadcast


@rule("Identity")
def identity(g: Value, y: Value, x: Value) -> Value:
    return g


@rule("Cast", "CastLike")
def cast(
    g: Value, y: Value, x: Value, like: Value | None = None, *, to: int = 0, saturate: int = 1
) -> Gradients:
    return g.cast(x.dtype), None


@rule("Dropout")
def dropout(
    g: Value,
    y: Value,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int = 0,
) -> Value:
    if training_mode and (training_mode.constant is None or training_mode.constant.any()):
        raise Unsupported("has training_mode, and so is random")
    return g


@rule("Add", "Sum")
def add(g: Value, y: Value, *terms: Value) -> Gradients:
    return [unbroadcast(g, x, y) for x in terms]


@rule("Mean")
def mean(g: Value, y: Value, *terms: Value) -> Gradients:
    return [unbroadcast(g / len(terms), x, y) for x in terms]


@rule("Sub")
def subtract(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return unbroadcast(g, a, y), -unbroadcast(g, b, y)


@rule("Mul")
def multiply(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return unbroadcast(g * b, a, y), unbroadcast(g * a, b, y)


@rule("Div")
def divide(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    share = g / b
    if b.constant is None or not b.constant.all():
        # Nothing passes a division by zero, such as the mean of a row that is all masked.
        share = share.unless(b.test("Equal", 0))
    return unbroadcast(share, a, y), -unbroadcast(keep_zeros(share * y, share), b, y)


@rule("Pow")
def power(g: Value, y: Value, x: Value, exponent: Value) -> Gradients:
    p = exponent.cast(x.dtype)
    # A root is infinitely steep at 0. It counts as flat, so that the p-norm of zeros has slope 0.
    steep = x.test("Equal", 0).apply("And", p.test("Less", 1))
    to_base = g * (p * x.apply("Pow", p - 1)).unless(steep)
    to_exponent = g * (y * x.apply("Log")).unless(x.test("Equal", 0))
    return (
        unbroadcast(keep_zeros(to_base, g), x, y),
        unbroadcast(keep_zeros(to_exponent, g), exponent, y).cast(exponent.dtype),
    )


@rule("Sqrt")
def square_root(g: Value, y: Value, x: Value) -> Value:
    return keep_zeros((g / (y * 2)).unless(y.test("Equal", 0)), g)


@rule("Max", "Min")
def extreme(g: Value, y: Value, *candidates: Value) -> Gradients:
    """In a tie, the first takes all."""
    gradients = []
    for x in candidates:
        rest = g.unless(x.test("Equal", y))
        gradients.append(unbroadcast(g - rest, x, y))
        g = rest
    return gradients


@rule("Where")
def where(g: Value, y: Value, condition: Value, a: Value, b: Value) -> Gradients:
    return (
        None,
        unbroadcast(g.unless(condition.apply("Not")), a, y),
        unbroadcast(g.unless(condition), b, y),
    )


@rule("Neg")
def negate(g: Value, y: Value, x: Value) -> Value:
    return -g


@rule("Abs")
def absolute(g: Value, y: Value, x: Value) -> Value:
    return g * x.apply("Sign")


@rule("Reciprocal")
def reciprocal(g: Value, y: Value, x: Value) -> Value:
    return keep_zeros(-g * y * y, g)


@rule("Exp")
def exponential(g: Value, y: Value, x: Value) -> Value:
    return keep_zeros(g * y, g)


@rule("Log")
def logarithm(g: Value, y: Value, x: Value) -> Value:
    return keep_zeros(g / x, g)


@rule("Sin")
def sine(g: Value, y: Value, x: Value) -> Value:
    return g * x.apply("Cos")


@rule("Cos")
def cosine(g: Value, y: Value, x: Value) -> Value:
    return -g * x.apply("Sin")
